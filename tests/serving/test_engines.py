import json
import os
import re
import shutil
from dataclasses import dataclass
from importlib.metadata import requires
from importlib.util import find_spec

import numpy as np
import pytest
import torch

import extrabert as eb
from extrabert.auto.detect_kind import detect_task
from extrabert.serving.export import cache, onnx_export
from tests.cli.test_cli import cli
from tests.model.test_families import LONG, SHORT, random_checkpoint
from tests.support import BUILT_IN_KINDS, EXAMPLES_OF_KIND, ROOT, SMALL, moods, rated_pairs, run_python, train

BACKENDS = ["onnx", pytest.param("openvino", marks=pytest.mark.skipif(not find_spec("openvino"), reason="no OpenVINO"))]
TEXTS = ["the cat naps", "a very good film and a dull dog", "it", "", "the dog runs and it was very bad . " * 25]
PAIRS = [(text, other) for text in TEXTS[:3] for other in TEXTS]
MASKED = ["a [MASK] naps [MASK]", "no mask", "the cat naps . " * 30 + "[MASK] cat"]


class WithMean(torch.nn.Linear):
    def forward(self, rows, boundaries):
        return super().forward(torch.cat([rows, boundaries.mean(rows)[boundaries.example_of_row]], dim=1))


@eb.register_head("engines-in-context")
@dataclass(frozen=True)
class InContext(eb.TaskHead):
    sees_boundaries = True

    def build(self, width, outputs):
        return WithMean(2 * width, outputs)


@eb.register_task("engines-doubled")
@dataclass(frozen=True)
class Doubled(eb.Regression):
    def decode(self, outputs, encoded):
        return outputs[:, 0].mul(2).tolist()


@pytest.fixture(scope="module")
def everything(tiny, tmp_path_factory):
    data = {kind: EXAMPLES_OF_KIND[kind](40) for kind in BUILT_IN_KINDS}
    tasks = {kind: detect_task(examples, kind) for kind, examples in data.items()}
    tasks["apart"] = eb.Regression(0, 2, sigmoid=True, head=eb.heads.Siamese(top=eb.heads.MLP()))
    tasks["windows"] = eb.Classification(["bad", "good"], head=eb.heads.Linear(pooling="mean"), max_windows=8)
    tasks["pooled"] = eb.Classification(["bad", "good"], head=eb.heads.Linear(pooling="pooler"), max_windows=2)
    tasks["own head"] = eb.Tagging(tasks["tagging"].labels, head=InContext())
    data |= {"apart": rated_pairs(40), "windows": moods(40), "pooled": moods(40), "own head": data["tagging"]}
    model = eb.MultiTaskModel(eb.BertEncoder.from_pretrained(tiny, precision="fp32", device="cpu"), tasks)
    train(model, data, 3, learning_rate=3e-3)
    folder = tmp_path_factory.mktemp("export")
    assert model.export_onnx(folder) < 1e-4
    return model, folder, data


def approximately(value):
    if isinstance(value, dict):
        return {key: approximately(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(approximately, value))
    return pytest.approx(value, abs=1e-4) if isinstance(value, float) else value


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_kind_answers_as_in_torch(everything, backend):
    model, folder, data = everything
    fast = eb.ExportedModel.from_pretrained(folder, backend=backend, precision="fp32")
    for name, task in model.tasks.items():
        inputs = MASKED if name == "masked_lm" else PAIRS if task.takes_pairs else TEXTS
        for some in (inputs, [], *([each] for each in inputs[:5])):
            expected = model.predict(name, some, confidence=True)
            assert fast.predict(name, some, confidence=True) == approximately(expected), name
    assert fast.predict_all(TEXTS, probabilities=True) == approximately(model.predict_all(TEXTS, probabilities=True))
    assert fast.predict("masked_lm", MASKED, top=3) == approximately(model.predict("masked_lm", MASKED, top=3))
    assert fast.evaluate_all(data).tasks == approximately(model.evaluate_all(data).tasks)
    for pooling in (None, "first"):
        np.testing.assert_allclose(fast.embed(TEXTS + PAIRS, pooling), model.embed(TEXTS + PAIRS, pooling), atol=1e-4)
    assert fast.embed([]).shape == (0, 32)


def test_an_export_answers_with_only_its_own_dependencies(everything, tmp_path):
    model, folder, _ = everything
    (tmp_path / "new.csv").write_text("text\nthe cat naps\n")
    code = """
        import runpy, sys
        sys.modules.update(dict.fromkeys(["torch", "scipy", "safetensors", "pyarrow", "onnx", "jinja2", "filelock"]))
        import extrabert as eb
        folder, file = sys.argv[1:]
        model = eb.ExportedModel.from_pretrained(folder)
        for name, task in model.tasks.items():
            model.predict(name, [("a", "cat")] if task.takes_pairs else ["a [MASK] cat"], confidence=True)
        sys.argv[1:] = [folder, "classification", "it"]
        runpy.run_path("examples/serve_onnx.py")
        from extrabert.cli import main
        main(["predict", folder, file, "--task", "windows", "--json"])
    """
    first, second = run_python(code, folder, tmp_path / "new.csv").splitlines()
    assert first == str(model.predict("classification", ["it"]))
    assert [json.loads(second)["windows_prediction"]] == model.predict("windows", ["the cat naps"])
    assert not any(str(ROOT).encode() in path.read_bytes() for path in folder.iterdir())


@pytest.mark.parametrize("family", ["roberta", "distilbert", "modernbert", "mpnet"])
def test_every_family_runs_on_the_engines(family, tiny, tmp_path):
    random_checkpoint(tmp_path, tiny, family)
    encoder = eb.BertEncoder.from_pretrained(tmp_path, precision="fp32")
    eb.MultiTaskModel(encoder, {"x": eb.Regression()}).save_pretrained(tmp_path / "model")
    expected = encoder.embed(SHORT + LONG)
    for backend in ["onnx", "openvino"][: 1 + bool(find_spec("openvino"))]:
        for precision, tolerance in [("fp32", 1e-4), ("int8", 0.1)]:
            fast = eb.MultiTaskModel.from_pretrained(tmp_path / "model", backend=backend, precision=precision)
            assert np.linalg.norm(fast.embed(SHORT + LONG) - expected) < tolerance * np.linalg.norm(expected)


def test_int8_is_small_and_keeps_the_answers(from_hub, real_data, tmp_path):
    rows = eb.data.read(real_data / "banking77/test.csv")
    model = eb.train({"x": rows[::2]}, from_hub(SMALL), frozen=True, precision="fp32", out=tmp_path / "model")
    cli("export", tmp_path / "model", "--int8", "--out", tmp_path / "int8")
    size, whole = (sum(p.stat().st_size for p in (tmp_path / name).glob("*.*")) for name in ("int8", "model"))
    assert size < whole / 3
    fast = eb.ExportedModel.from_pretrained(tmp_path / "int8")
    assert fast.encoder.precision == "int8"
    assert fast.evaluate("x", rows[1::2])["accuracy"] >= model.evaluate("x", rows[1::2])["accuracy"] - 0.005


def test_sentence_vectors_survive_an_export(from_hub, tmp_path):
    from sentence_transformers import SentenceTransformer

    folder = from_hub("sentence-transformers/all-MiniLM-L6-v2")
    eb.MultiTaskModel(eb.BertEncoder.from_pretrained(folder), {"x": eb.Regression()}).export_onnx(tmp_path, int8=True)
    ours, theirs = (
        eb.ExportedModel.from_pretrained(tmp_path).embed(TEXTS),
        SentenceTransformer(str(folder)).encode(TEXTS),
    )
    assert (ours * theirs).sum(1) == pytest.approx(1, abs=0.005)


def test_graphs_are_built_once_for_each_model(make_model, tmp_path, monkeypatch):
    monkeypatch.setenv("EXTRABERT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_MODELS_KEPT", 1)
    builds, write = [], onnx_export.write_for_runtime
    monkeypatch.setattr(onnx_export, "write_for_runtime", lambda *given: builds.append(write(*given)))
    model = make_model({"x": Doubled()})

    def answers():
        model.save_pretrained(tmp_path / "model")
        fast = eb.MultiTaskModel.from_pretrained(tmp_path / "model", backend="onnx")
        assert fast.predict("x", TEXTS) == pytest.approx(model.predict("x", TEXTS), abs=1e-4)
        return fast

    answers(), answers()
    assert len(builds) == 1
    with torch.no_grad():
        model.encoder.layers[0].up.bias += 1e-4
    answers()
    [entry] = (tmp_path / "cache/graphs").glob("*/")
    (entry / "export_encoder.onnx").write_bytes(b"damaged")
    fast = answers()
    assert len(builds) == 3
    assert os.name == "nt" or entry.parent.stat().st_mode & 0o077 == 0
    with pytest.raises(eb.InputError, match="cannot be trained"):
        eb.train({"x": rated_pairs(20)}, fast)


def test_a_new_export_leaves_nothing_of_the_old_one(everything, tmp_path):
    model, folder, _ = everything
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(eb.InputError, match="already holds"):
        model.export_onnx(tmp_path, ["windows"], int8=True)
    model.export_onnx(tmp_path, ["windows"], int8=True, overwrite=True)
    names = {"export.json", "export_encoder.onnx", "export_head_0.onnx", "export_tokenizer.json", "notes.txt"}
    assert {path.name for path in tmp_path.iterdir()} == names
    assert list(eb.MultiTaskModel.from_pretrained(tmp_path, backend="onnx").tasks) == ["windows"]


def test_wrong_uses_name_their_cause(everything, tmp_path):
    _, folder, _ = everything
    for options, message in [
        ({}, "is an export, which torch cannot run"),
        ({"backend": "tensorrt"}, "Unknown backend"),
        ({"backend": "onnx", "precision": "int8"}, "exported in fp32"),
        ({"backend": "onnx", "precision": "bf16"}, "Unknown precision"),
        ({"backend": "onnx", "device": "cuda"}, "runs on the CPU"),
    ]:
        with pytest.raises(eb.InputError, match=message):
            eb.MultiTaskModel.from_pretrained(folder, **options)
    with pytest.raises(eb.NotFoundError, match=r"has no export\.json"):
        eb.ExportedModel.from_pretrained(tmp_path)
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    shutil.copy(tmp_path / "export_head_0.onnx", tmp_path / "export_head_1.onnx")
    with pytest.raises(eb.InputError, match=r"export_head_1\.onnx is missing, damaged or changed"):
        eb.ExportedModel.from_pretrained(tmp_path)


@pytest.mark.skipif(not find_spec("openvino"), reason="needs OpenVINO")
def test_a_signal_is_survived_after_openvino_models_are_dropped():
    code = """
        import gc, signal, extrabert as eb
        for _ in range(3):
            model = eb.ExportedModel.from_pretrained("tests/fixtures/export-1", backend="openvino")
        del model
        gc.collect()
        signal.signal(signal.SIGTERM, lambda *_: print("handled"))
        signal.raise_signal(signal.SIGTERM)
    """
    assert run_python(code).split() == ["handled"]


def test_an_export_needs_only_the_libraries_that_the_manual_installs_for_it(tmp_path):
    manual = (ROOT / "docs/serving.md").read_text("utf-8")
    installed = " ".join(line for line in manual.splitlines() if line.startswith("pip install"))
    required = (re.match(r"[\w-]+", line)[0] for line in requires("extrabert") if ";" not in line)
    absent = [name.replace("-", "_") for name in required if name not in installed]
    (tmp_path / "new.csv").write_text("text\na good film\n")
    code = """
        import sys
        sys.modules.update(dict.fromkeys(sys.argv[2:]))
        import extrabert.serving.http.server
        from extrabert.cli import main
        main(["predict", "tests/fixtures/export-1", sys.argv[1], "--task", "mood"])
    """
    assert "torch" in absent and "mood_prediction" in run_python(code, tmp_path / "new.csv", *absent)
