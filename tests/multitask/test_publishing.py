"""Uploads go to a stand-in that enforces the signatures of the real `HfApi`."""

import shutil
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from huggingface_hub import HfApi, ModelCard, RepoUrl

import extrabert as eb
from extrabert import hub
from extrabert.data import Example, Splits
from tests.support import train, unseen

SECRET = "the secret text"


@pytest.fixture
def api(monkeypatch):
    api = mock.create_autospec(HfApi, instance=True)
    api.create_repo.return_value = RepoUrl("https://huggingface.co/me/model", endpoint="https://huggingface.co")
    api.repo_info.return_value = SimpleNamespace(private=True)
    api.files = {}
    api.upload_folder.side_effect = lambda folder_path, **_: api.files.update(
        {path.name: path.read_bytes() for path in Path(folder_path).iterdir()}
    )
    monkeypatch.setattr("huggingface_hub.HfApi", lambda token: api)
    return api


@pytest.fixture
def model(make_model):
    model = make_model({"mood": eb.Classification(["bad", "good"])})
    examples = [Example(SECRET, label=label) for label in ("bad", "good")]
    train(model, {"mood": Splits(examples, unseen(examples))})
    return model


def test_a_private_upload_has_a_card_and_no_text_and_loads_by_name(model, api, tmp_path, monkeypatch, device):
    from huggingface_hub.utils import filter_repo_objects

    assert model.push_to_hub("model") == "https://huggingface.co/me/model"
    assert api.create_repo.call_args.kwargs["private"] is True
    assert not any(SECRET.encode() in content for content in api.files.values())
    card = api.files["README.md"].decode()
    assert "'bad', 'good'" in card and "accuracy 0.500" in card

    def download(name, *, allow_patterns, **options):
        assert name == "me/model"
        for file in filter_repo_objects(api.files, allow_patterns=allow_patterns):
            (tmp_path / file).write_bytes(api.files[file])
        return tmp_path

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    usage = {}
    exec(card.split("```")[1].removeprefix("python"), usage)
    assert usage["model"].tasks == model.tasks


def test_a_public_repository_gets_nothing_unasked(model, api):
    api.repo_info.return_value = SimpleNamespace(private=False)
    with pytest.raises(eb.InputError, match="is public"):
        model.push_to_hub("me/model")
    assert not api.files
    model.push_to_hub("me/model", private=False)
    assert api.files


def test_names_and_labels_stay_text_in_the_card(make_model):
    hostile = "<b>x</b> | [y](http://a.example)\n```\n# z"
    card = make_model({hostile: eb.Classification([hostile, "b"])}).model_card("me/model")
    table, code = card.split("```python")
    row = next(line for line in table.splitlines() if "classification" in line)
    assert row.count("|") == 4 and not set(row) & set("<>[]`")
    assert [line for line in code.splitlines() if line.lstrip().startswith("```")] == ["```"]


def test_a_lost_connection_gets_one_clear_error(model, api, monkeypatch):
    lost = hub.network_error()("Connection refused")
    api.create_repo.side_effect = lost
    monkeypatch.setattr("huggingface_hub.snapshot_download", mock.Mock(side_effect=lost))
    for call in (model.push_to_hub, eb.MultiTaskModel.from_pretrained):
        with pytest.raises(eb.ExtrabertError, match="network"):
            call("me/model")


def test_the_card_names_the_base_model_and_its_licence_after_any_save(tiny, tmp_path, monkeypatch):
    cache = shutil.copytree(tiny, tmp_path / "cache")
    (cache / "README.md").write_text("---\nlanguage: en\nlicense: apache-2.0\n---\nlicense: other")
    monkeypatch.setattr(hub, "download", lambda *arguments, **options: cache)
    for name, expected in [("owner/base", ("owner/base", "apache-2.0")), (cache, (None, None))]:
        eb.MultiTaskModel(eb.BertEncoder.from_pretrained(name), {"x": eb.Regression()}).save_pretrained(tmp_path / "m")
        data = ModelCard(eb.MultiTaskModel.from_pretrained(tmp_path / "m").model_card("me/model")).data
        assert (data.base_model, data.license) == expected
