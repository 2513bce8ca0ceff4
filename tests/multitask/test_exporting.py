import json
import runpy

import numpy as np
import pytest
import torch

import extrabert as eb
from extrabert.auto.detect_kind import detect_task
from tests.cli.test_cli import cli
from tests.model.test_families import LONG, SHORT, random_checkpoint
from tests.support import BUILT_IN_KINDS, EXAMPLES_OF_KIND, ROOT, rated_pairs, run_python, train

Server = runpy.run_path(str(ROOT / "examples/serve_onnx.py"))["Server"]
TEXTS = ["the cat naps", "a very good film and a dull dog", "it"]
PAIRS = [(text, other) for text in TEXTS for other in TEXTS[:2]]


def test_one_graph_serves_every_kind_without_torch(tiny, tmp_path):
    data = {kind: EXAMPLES_OF_KIND[kind](40) for kind in BUILT_IN_KINDS}
    tasks = {kind: detect_task(examples, kind) for kind, examples in data.items()}
    tasks["apart"] = eb.Regression(head=eb.heads.Siamese(top=eb.heads.MLP()))
    model = eb.MultiTaskModel(eb.BertEncoder.from_pretrained(tiny, precision="fp32"), tasks)
    train(model, data | {"apart": rated_pairs(40, unit=1e5)}, 3, learning_rate=3e-3)
    model.save_pretrained(tmp_path)
    assert json.loads(cli("export", tmp_path, "--out", tmp_path, "--json").stdout)["largest_difference"] < 1e-4
    assert str(ROOT).encode() not in (tmp_path / "model.onnx").read_bytes()

    server = Server(tmp_path)
    for size in (1, 3):
        texts, pairs = TEXTS[:size], PAIRS[:size]
        for name, inputs in [("classification", texts), ("multi_label", texts), ("next_sentence", pairs)]:
            assert server.predict(name, inputs) == model.predict(name, inputs)
        for name in ("regression", "apart"):
            assert server.predict(name, pairs) == pytest.approx(model.predict(name, pairs), rel=1e-4)
        assert server.predict("tagging", texts) == model.predict("tagging", texts)
        answers = [answer["text"] for answer in model.predict("question_answering", pairs)]
        assert server.predict("question_answering", pairs) == answers
    masked = ["a [MASK] naps [MASK]", "no mask", "[MASK] cat"]
    assert server.predict("masked_lm", masked) == model.predict("masked_lm", masked)

    assert server.predict("next_sentence", [list(PAIRS[0])]) == model.predict("next_sentence", PAIRS[:1])
    for name, inputs, message in [("tagging", ["cat " * 999], "Split it"), ("tagging", [None], "single strings")]:
        with pytest.raises(ValueError, match=message):
            server.predict(name, inputs)

    code = (
        "import runpy, sys; runpy.run_path('examples/serve_onnx.py', None, '__main__'); print('torch' in sys.modules)"
    )
    assert run_python(code, tmp_path, "classification", "it").split() == [
        str(model.predict("classification", ["it"])),
        "False",
    ]
    with pytest.raises(eb.InputError, match="already holds 'model"):
        model.export_onnx(tmp_path)


@pytest.mark.parametrize(("family", "precision"), [("roberta", "int8"), ("distilbert", "bf16"), ("modernbert", "fp32")])
def test_families_export_in_fp32(family, precision, tiny, tmp_path):
    random_checkpoint(tmp_path, tiny, family)
    model = eb.MultiTaskModel(eb.BertEncoder.from_pretrained(tmp_path, precision=precision), {"x": eb.Regression()})
    model.predict("x", SHORT)
    model.export_onnx(tmp_path)
    assert model.encoder.precision == precision
    model.encoder.use_precision("fp32")
    np.testing.assert_allclose(Server(tmp_path).predict("x", SHORT + LONG), model.predict("x", SHORT + LONG), atol=1e-4)
    np.testing.assert_allclose(Server(tmp_path).predict("x", PAIRS), model.predict("x", PAIRS), atol=1e-4)


@pytest.mark.parametrize("kind", ["wordpiece", "bpe"])
@pytest.mark.parametrize("tags", ["O B-a I-a B-b I-b", "O B-a I-a E-a S-a I-b", "noun verb"])
def test_the_server_finds_the_entities_that_the_task_does(kind, tags):
    texts = ["O'Neil's cat-flap, in  New York.", "東京でカードを", "cafe\u0301 in\u200b Paris 😀!", " a quiz", ""]
    tokenizer, task = eb.train_tokenizer(TEXTS + texts[:1], 300, kind), eb.Tagging(tags.split())
    random = np.random.default_rng(0)
    for text in texts * 20:
        encoding, [item] = (
            tokenizer.backend.encode(text),
            task.encode([eb.data.Example(text)], tokenizer, labelled=False),
        )
        chances = random.random((len(encoding), task.outputs))
        rows = chances[[start for tokens in item.sequences for start, _ in tokens.spans]]
        assert [Server.tagged(text, encoding, chances, task.serving_notes())] == task.decode(torch.tensor(rows), [item])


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
