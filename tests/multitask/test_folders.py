"""A saved folder gives back the model that was saved, or a clear error: never a mixture, and never another's loss."""

import json
import random
import shutil
import subprocess
import sys
import time
from dataclasses import replace

import pytest
from tokenizers import Tokenizer

import extrabert as eb
from tests.support import ROOT, documents, moods, rated_pairs, same_weights, snapshot, three_data, train, with_dev

SAVER = """
import itertools, random, sys, time, extrabert as eb
models, pauses = [eb.MultiTaskModel.from_pretrained(folder) for folder in sys.argv[2:]], random.Random(0)
for count, model in enumerate(itertools.cycle(models)):
    model.save_pretrained(sys.argv[1])
    print(count, flush=True)
    time.sleep(pauses.choice([0, 0, 0.005]))
"""


@pytest.mark.parametrize("savers", [1, 2])
def test_every_load_during_saves_is_one_of_the_saved_models(savers, make_model, tmp_path, request):
    first, second = make_model(), make_model()
    train(second, three_data())
    weights = [snapshot(first), snapshot(second)]
    for name, model in [("first", first), ("second", second)]:
        model.save_pretrained(tmp_path / name)
    command = [sys.executable, "-c", SAVER, *(tmp_path / name for name in ("shared", "first", "second"))]
    started = [subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) for _ in range(savers)]
    try:
        assert all(saver.stdout.readline() for saver in started)
        seen, pauses = set(), random.Random(0)
        for _ in range(request.config.getoption("--loads")):
            loaded = snapshot(eb.MultiTaskModel.from_pretrained(tmp_path / "shared", device=first.encoder.device))
            [which] = [at for at, expected in enumerate(weights) if same_weights(loaded, expected)]
            seen.add(which)
            time.sleep(pauses.random() / 200)
        assert seen == {0, 1} and all(saver.poll() is None for saver in started)
    finally:
        for saver in started:
            saver.kill()
            saver.communicate()


@pytest.mark.parametrize("remove", [lambda model: model.tasks.pop("mood"), lambda model: model.remove_task("mood")])
def test_a_task_takes_its_head_with_it(remove, make_model, tmp_path, device):
    model = make_model()
    train(model, with_dev(three_data()))
    expected = model.predict("joint", rated_pairs(5))
    remove(model)
    model.save_pretrained(tmp_path)
    for each in (model, eb.MultiTaskModel.from_pretrained(tmp_path, device=device, precision="fp32")):
        assert each.predict("joint", rated_pairs(5)) == expected and list(each.scores.tasks) == ["joint", "apart"]


def test_a_task_cannot_be_put_on_a_head_that_is_not_its_own(make_model):
    model = make_model()
    model.tasks["mood"] = replace(model.tasks["mood"], tuned_temperature=2)
    for name, task in [("new", model.tasks["mood"]), ("mood", model.tasks["joint"])]:
        with pytest.raises(eb.InputError, match="add_task"):
            model.tasks[name] = task
    with pytest.raises(eb.InputError, match="remove_task"):
        model.tasks = {"joint": model.tasks["joint"]}
    assert list(model.tasks) == ["mood", "joint", "apart"] and model.tasks["mood"].tuned_temperature == 2


def test_an_encoder_keeps_its_length_and_the_heads_that_it_was_pre_trained_with(tiny, tmp_path):
    tasks = {"words": "masked_lm", "order": "next_sentence"}
    model = eb.train(dict.fromkeys(tasks, documents(20)), tiny, 2, tasks=tasks, max_length=20, progress=False)
    model.encoder.save_pretrained(tmp_path / "once")
    eb.BertEncoder.from_pretrained(tmp_path / "once").save_pretrained(tmp_path / "twice")
    again = eb.MultiTaskModel(eb.BertEncoder.from_pretrained(tmp_path / "twice"), model.tasks)
    assert again.encoder.tokenizer.max_length == 20 and same_weights(snapshot(again), snapshot(model))


@pytest.mark.parametrize("name", ["model.safetensors", "heads.safetensors", "config.json", "tokenizer.json"])
def test_a_file_that_changed_is_refused(name, make_model, tmp_path):
    make_model().save_pretrained(tmp_path)
    content = (tmp_path / name).read_bytes()
    edited = content.replace(b'"gelu"', b'"relu"').replace(b'"cat"', b'"cow"')
    (tmp_path / name).write_bytes(edited if name.endswith("json") else content[:-200] + bytes(200))
    with pytest.raises(eb.InputError, match=f"{name} is damaged, or has changed"):
        eb.MultiTaskModel.from_pretrained(tmp_path)


def test_windows_line_ends_are_no_change(make_model, tmp_path):
    make_model().save_pretrained(tmp_path)
    for path in tmp_path.glob("*.json"):
        path.write_bytes(path.read_bytes().replace(b"\r", b"").replace(b"\n", b"\r\n"))
    assert eb.MultiTaskModel.from_pretrained(tmp_path).tasks == make_model().tasks


def test_anyones_checkpoint_must_fit_its_config_and_tokenizer(tiny, tmp_path):
    config = shutil.copytree(tiny, tmp_path / "layers") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"num_hidden_layers": 1}))
    with pytest.raises(eb.InputError, match=r"layers that config\.json lacks"):
        eb.BertEncoder.from_pretrained(config.parent)
    tokenizer = Tokenizer.from_str(eb.BertEncoder.from_pretrained(tiny).tokenizer.backend.to_str())
    tokenizer.add_tokens(["parcel"])
    tokenizer.save(str(shutil.copytree(tiny, tmp_path / "tokens") / "tokenizer.json"))
    with pytest.raises(eb.InputError, match="token ids up to"):
        eb.BertEncoder.from_pretrained(tmp_path / "tokens")


def places(value, path=()):
    parts = value.items() if isinstance(value, dict) else enumerate(value[:2]) if isinstance(value, list) else ()
    return [path, *(place for key, part in parts for place in places(part, (*path, key)))]


@pytest.mark.parametrize("name", ["extrabert.json", "config.json", "extrabert_encoder.json", "tokenizer_config.json"])
def test_json_that_was_edited_by_hand_works_or_gets_a_clear_error(name, tiny, tmp_path):
    rows = eb.data.read([{"body": e.text, "mood": e.label} for e in moods(40)], missing=["?"])
    model = eb.train({"mood": rows, "stars": rated_pairs(40, unit=1.5)}, tiny, max_steps=1, progress=False)
    model.encoder.fit_standardiser(moods(9))
    model.save_pretrained(tmp_path)
    (tmp_path / "extrabert_digests.json").unlink(missing_ok=True)
    original, raw_errors = (tmp_path / name).read_text(), []
    for place in places(json.loads(original)):
        for wrong in (None, "x", -1, 1.5, [], [1], {}):
            parent = holder = {"file": json.loads(original)}
            *path, last = "file", *place
            for key in path:
                parent = parent[key]
            parent[last] = wrong
            (tmp_path / name).write_text(json.dumps(holder["file"]))
            try:
                loaded = eb.MultiTaskModel.from_pretrained(tmp_path)
                loaded.predict("mood", moods(2), confidence=True), loaded.predict("stars", rated_pairs(2))
                loaded.model_card("a"), loaded.columns, loaded.encoder.embed(["cat"], standardised=True)
            except eb.ExtrabertError:
                pass
            except Exception as error:
                raw_errors.append((place, wrong, repr(error)))
    assert raw_errors == []


@pytest.mark.parametrize("part", [lambda model: model, lambda model: model.encoder], ids=["model", "encoder"])
def test_a_users_own_files_are_not_replaced_unasked(part, make_model, tmp_path):
    for name in ("config.json", "README.md"):
        (tmp_path / name).write_text("mine")
    with pytest.raises(eb.InputError, match=r"config\.json.*overwrite=True"):
        part(make_model()).save_pretrained(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"] * 2
    part(make_model()).save_pretrained(tmp_path, overwrite=True)
    part(make_model()).save_pretrained(tmp_path)
    assert (tmp_path / "README.md").read_text() == "mine" and eb.BertEncoder.from_pretrained(tmp_path).width == 32


def test_the_readme_follows_the_model_and_says_how_to_load_it(make_model, tmp_path):
    make_model().save_pretrained(tmp_path)
    make_model({"stars": eb.Regression()}).save_pretrained(tmp_path)
    readme = (tmp_path / "README.md").read_text()
    assert "MultiTaskModel.from_pretrained" in readme and "export_transformers('exported', task='stars')" in readme
