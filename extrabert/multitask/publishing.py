"""The model card, and uploads to the hub."""

import re
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from extrabert import hub, storage
from extrabert.errors import ExtrabertError, require
from extrabert.multitask.scores import Scores
from extrabert.tasks import Task


def model_card(name: str, tasks: Mapping[str, Task], scores: Scores | None) -> str:
    """Tasks, labels, scores and a usage example. No training text goes in."""

    def row(task: str) -> str:
        values = scores.tasks.get(task, {}) if scores else {}
        cells = [task, tasks[task].describe(), ", ".join(f"{metric} {value:.3f}" for metric, value in values.items())]
        return "| " + " | ".join(_as_markdown_text(cell or "not scored") for cell in cells) + " |"

    def call(task: str) -> str:
        example = ("A first text.", "A second text.") if tasks[task].takes_pairs else "A text."
        return f"model.predict({task!r}, [{example!r}])"

    return "\n".join(
        [
            "---\nlibrary_name: extrabert\ntags:\n- bert\n- multitask\n---\n",
            f"# {_as_markdown_text(name)}\n",
            "One BERT encoder with a head for each task, trained with extrabert.\n",
            "| Task | What it does | Dev scores |\n|---|---|---|",
            *map(row, tasks),
            "\nThe dev data may have chosen these weights, so expect slightly lower scores on new data.\n",
            f"```python\nimport extrabert as eb\n\nmodel = eb.MultiTaskModel.from_pretrained({name!r})",
            *map(call, tasks),
            "```\n",
            "`transformers.AutoModel` opens the encoder alone. `transformers.pipeline` would put a fresh, random "
            "head on it, so first export the task that you want:\n",
            f"    model.export_transformers('exported', task={next(iter(tasks))!r})\n",
        ]
    )


def push(
    name: str, write_files: Callable[[Path], None], card: Callable[[str], str], private: bool, token: str | None
) -> str:
    from huggingface_hub import HfApi, errors

    api = HfApi(token=token)
    try:
        repository = api.create_repo(name, private=private, exist_ok=True)
        # For a repository that exists, the hub ignores `private`.
        require(
            not private or api.repo_info(repository.repo_id).private,
            f"{repository.repo_id} exists and is public. Pass private=False to publish there, or choose another name.",
        )
        # A fresh folder, so that a report with the user's texts can never come along.
        with tempfile.TemporaryDirectory() as folder:
            write_files(Path(folder))
            storage.write_digests(Path(folder))
            (Path(folder) / "README.md").write_text(card(repository.repo_id), encoding="utf-8")
            api.upload_folder(repo_id=repository.repo_id, folder_path=folder, commit_message="Upload the model")
    except (hub.network_error(), errors.HFValidationError, errors.OfflineModeIsEnabled) as error:
        raise ExtrabertError(
            f"Could not upload to {name}. Check the name and the network, and run `hf auth login` with a token "
            f"that may write. ({error})"
        ) from error
    return str(repository)


def _as_markdown_text(text: str) -> str:
    """Character references show as themselves, and start no link, tag or table cell."""
    return re.sub(
        r"[\\`*\[\]<>|&#~$@]|:(?! )|(?<![^\W_])_|_(?![^\W_])", lambda mark: f"&#{ord(mark[0])};", " ".join(text.split())
    )
