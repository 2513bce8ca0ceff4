"""The model card, and uploads to the hub."""

import re
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from extrabert import hub
from extrabert.errors import ExtrabertError, require
from extrabert.inference.scores import Scores
from extrabert.model import BertEncoder
from extrabert.storage.folders import write_digests
from extrabert.tasks import Task


def model_card(name: str, encoder: BertEncoder, tasks: Mapping[str, Task], scores: Scores | None) -> str:
    """Tasks, labels, scores and a usage example. No training text goes in."""
    from huggingface_hub import ModelCard, ModelCardData

    def row(task: str) -> list[str]:
        values = scores.tasks.get(task, {}) if scores else {}
        cells = [task, tasks[task].describe(), ", ".join(f"{metric} {value:.3f}" for metric, value in values.items())]
        return [_as_markdown_text(cell or "not scored") for cell in cells]

    inputs = {False: "A text.", True: ("A first text.", "A second text.")}
    base_model, licence = map(encoder.base_model.get, ("name", "license"))
    card = ModelCard.from_template(
        ModelCardData(library_name="extrabert", tags=["bert", "multitask"], base_model=base_model, license=licence),
        template_str=Path(__file__).with_name("model_card.md").read_text(encoding="utf-8"),
        title=_as_markdown_text(name),
        name=repr(name),
        rows=list(map(row, tasks)),
        calls=[(repr(task), repr(inputs[bool(tasks[task].takes_pairs)])) for task in tasks],
    )
    return f"{card}\n"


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
            write_digests(Path(folder))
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
    markup = r"[\\`*\[\]<>|&#~$@]|:(?! )|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(markup, lambda mark: f"&#{ord(mark[0])};", " ".join(text.split()))
