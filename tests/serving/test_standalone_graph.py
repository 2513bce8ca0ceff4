import json

import numpy as np
import onnxruntime
import pytest
import tokenizers
import torch

import extrabert as eb
from extrabert.auto.detect_kind import detect_task
from tests.cli.test_cli import cli
from tests.model.test_families import LONG, SHORT, random_checkpoint
from tests.support import BUILT_IN_KINDS, EXAMPLES_OF_KIND, ROOT, rated_pairs, train

TEXTS = ["the cat naps", "a very good film and a dull dog", "it"]
PAIRS = [(text, other) for text in TEXTS for other in TEXTS[:2]]


def served(folder, name, inputs):
    """As the manual describes it, with nothing of ours."""
    task = json.loads((folder / "onnx_tasks.json").read_text())[name]
    texts = [text for pair in inputs for text in pair] if task["siamese"] else inputs
    batch = tokenizers.Tokenizer.from_file(str(folder / "onnx_tokenizer.json")).encode_batch(texts)
    parts = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    feed = {key: np.array([getattr(encoding, part) for encoding in batch]) for key, part in parts.items()}
    return onnxruntime.InferenceSession(folder / "model.onnx").run([task["output"]], feed)[0], task


def test_one_graph_holds_every_kind(tiny, tmp_path):
    data = {kind: EXAMPLES_OF_KIND[kind](40) for kind in BUILT_IN_KINDS}
    tasks = {kind: detect_task(examples, kind) for kind, examples in data.items()}
    tasks["apart"] = eb.Regression(head=eb.heads.Siamese(top=eb.heads.MLP()))
    model = eb.MultiTaskModel(eb.BertEncoder.from_pretrained(tiny, precision="fp32"), tasks)
    train(model, data | {"apart": rated_pairs(40, unit=1e5)}, 3, learning_rate=3e-3)
    model.save_pretrained(tmp_path)
    assert json.loads(cli("export", tmp_path, "--out", tmp_path, "--json").stdout)["largest_difference"] < 1e-4
    assert str(ROOT).encode() not in (tmp_path / "model.onnx").read_bytes()

    for size in (1, 3):
        texts, pairs = TEXTS[:size], PAIRS[:size]
        for name, inputs in [("classification", texts), ("multi_label", texts), ("next_sentence", pairs)]:
            outputs, task = served(tmp_path, name, inputs)
            for row, expected in zip(outputs, model.predict(name, inputs, probabilities=True), strict=True):
                assert dict(zip(task["labels"], row, strict=True)) == pytest.approx(expected, abs=1e-4)
        for name in ("regression", "apart"):
            assert served(tmp_path, name, pairs)[0] == pytest.approx(model.predict(name, pairs), rel=1e-4)
    outputs, task = served(tmp_path, "tagging", TEXTS)
    tags = [task["labels"][index] for index in outputs[0, 1:4].argmax(1)]
    assert [tags] == model.predict("tagging", [TEXTS[0].split()])
    assert served(tmp_path, "question_answering", PAIRS)[0].shape[::2] == (len(PAIRS), 2)
    masks, _ = served(tmp_path, "masked_lm", ["a [MASK] naps [MASK]"])
    assert [list(map(model.encoder.tokenizer.spell, masks.argmax(1)))] == model.predict(
        "masked_lm", ["a [MASK] naps [MASK]"]
    )
    with pytest.raises(eb.InputError, match="already holds 'export"):
        model.export_onnx(tmp_path)


@pytest.mark.parametrize(("family", "precision"), [("roberta", "int8"), ("distilbert", "bf16"), ("modernbert", "fp32")])
def test_families_export_in_fp32(family, precision, tiny, tmp_path):
    random_checkpoint(tmp_path, tiny, family)
    model = eb.MultiTaskModel(eb.BertEncoder.from_pretrained(tmp_path, precision=precision), {"x": eb.Regression()})
    model.predict("x", SHORT)
    model.export_onnx(tmp_path)
    assert model.encoder.precision == precision
    model.encoder.use_precision("fp32")
    for inputs in (SHORT + LONG, PAIRS):
        np.testing.assert_allclose(served(tmp_path, "x", inputs)[0], model.predict("x", inputs), atol=1e-4)


def test_a_graph_that_differs_is_not_written(make_model, tmp_path):
    class Unfaithful(torch.nn.Module):
        def forward(self, rows):
            return rows[:, :1] + torch.compiler.is_compiling()

    model = make_model({"x": eb.Regression()})
    model.heads[0] = Unfaithful()
    with pytest.raises(eb.ExtrabertError, match="differ from the model's"):
        model.export_onnx(tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_opset_does_not_follow_torchs_default(make_model, tmp_path, monkeypatch):
    import onnx

    monkeypatch.setattr("torch.onnx._constants.ONNX_DEFAULT_OPSET", 18)
    make_model({"x": eb.Regression()}).export_onnx(tmp_path)
    assert {entry.domain: entry.version for entry in onnx.load(tmp_path / "model.onnx").opset_import}[""] == 20
