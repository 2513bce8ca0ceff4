"""Encoders that run through `transformers`, against that library itself."""

import io
import json
import sys

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

import extrabert as eb
from extrabert.data import Splits
from tests.model.test_families import LONG, SHORT, random_checkpoint
from tests.model.test_parity import every_token, padded
from tests.support import BUILT_IN_KINDS, EXAMPLES_OF_KIND, documents, moods, relative_error, same_weights, snapshot
from tests.tasks.test_kinds import inputs_of, task_of

# DeBERTa's module uses torch.jit as it is imported.
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")
DEBERTA_V3 = {
    "relative_attention": True,
    "position_biased_input": False,
    "pos_att_type": ["p2c", "c2p"],
    "position_buckets": 16,
    "share_att_key": True,
    "norm_rel_ebd": "layer_norm",
}
ARCHITECTURES = {
    "deberta-v2": DEBERTA_V3,
    "albert": {},
    "eurobert": {"num_key_value_heads": 1, "bos_token_id": 2, "eos_token_id": 3, "mask_token_id": 4},
    "data2vec-text": {},
    "roformer": {},
}


@pytest.fixture(scope="module")
def deberta(tiny, tmp_path_factory):
    random_checkpoint(folder := tmp_path_factory.mktemp("deberta"), tiny, "deberta-v2", **DEBERTA_V3)
    return folder


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_states_gradients_and_saving(name, tiny, tmp_path, device):
    _, tokenizer = random_checkpoint(tmp_path / "first", tiny, name, "AutoModelForMaskedLM", **ARCHITECTURES[name])
    theirs = AutoModel.from_pretrained(tmp_path / "first")
    ours = eb.BertEncoder.from_pretrained(tmp_path / "first", device=device, precision="fp32", dropout=0).train()
    ours.save_pretrained(tmp_path / "second")
    again, loading = AutoModel.from_pretrained(tmp_path / "second", output_loading_info=True)
    assert type(again) is type(theirs) and not loading["missing_keys"] and not loading["unexpected_keys"]
    assert same_weights(snapshot(eb.BertEncoder.from_pretrained(tmp_path / "second", device=device)), snapshot(ours))

    for inputs in (SHORT, LONG, list(zip(SHORT, LONG, strict=False))):
        batch = padded(tokenizer, inputs)
        if name == "eurobert":
            del batch["token_type_ids"]
        expected = theirs(**batch).last_hidden_state[batch.attention_mask.bool()]
        actual = every_token(ours, inputs).cpu()
        assert (actual - expected).abs().max() < 1e-4
        direction = torch.randn(expected.shape, generator=torch.Generator().manual_seed(0))
        expected.backward(direction)
        actual.backward(direction)
    flat = [torch.cat([p.grad.flatten().cpu() for p in m.parameters() if p.grad is not None]) for m in (ours, theirs)]
    assert relative_error(*flat) < 1e-3
    assert np.isfinite(ours.embed(["cat " * 999])).all()


@pytest.mark.parametrize("kind", BUILT_IN_KINDS)
@pytest.mark.parametrize("name", ["deberta-v2", "albert"])
def test_every_kind_trains_saves_and_predicts(name, kind, tiny, tmp_path, device):
    random_checkpoint(tmp_path / "start", tiny, name, **ARCHITECTURES[name])
    encoder = eb.BertEncoder.from_pretrained(tmp_path / "start", dropout=0, device=device, precision="fp32")
    options = {
        "max_steps": 60 if kind == "next_sentence" else 24,
        "learning_rate": 3e-3,
        "probe": False,
        "keep_best": None,
        "out": tmp_path / "out",
    }
    model = eb.train({kind: EXAMPLES_OF_KIND[kind](12)}, encoder, tasks={kind: task_of(kind)}, **options)
    losses = [entry.tasks[kind] for entry in model.report.losses]
    assert np.mean(losses[-6:]) < 0.9 * np.mean(losses[:3]) and not same_weights(
        snapshot(model.encoder), snapshot(encoder)
    )
    loaded = eb.MultiTaskModel.from_pretrained(tmp_path / "out", device=device, precision="fp32")
    assert loaded.predict(kind, inputs_of(model, kind)) == model.predict(kind, inputs_of(model, kind))


def test_the_defaults_learn_and_a_later_task_changes_no_answer(deberta):
    model = eb.train({"mood": Splits(moods(1100), moods(100, 1))}, deberta, progress=False)
    before = model.predict("mood", SHORT, probabilities=True)
    eb.train({"later": moods(60, 2)}, model, progress=False)
    assert model.scores["mood"]["accuracy"] > 0.95 and model.predict("mood", SHORT, probabilities=True) == before


def test_each_option_that_cannot_work_is_refused_by_name(deberta, tmp_path):
    def train(**options):
        return eb.train({"mood": moods(20)}, deberta, max_steps=1, progress=False, **options)

    model = train(out=tmp_path / "model")
    for name, call in {
        "frozen_layers": lambda: train(frozen_layers=1),
        "layer_decay": lambda: train(layer_decay=0.9),
        "activation_checkpointing": lambda: train(activation_checkpointing=True),
        "own_layers": lambda: train(own_layers=1),
        "pooler": lambda: model.embed(SHORT, "pooler"),
        "int8": lambda: model.encoder.use_precision("int8"),
        "compile": model.encoder.compile,
        "layer=": lambda: model.encoder.embed(SHORT, layer=0),
        "token_vectors": lambda: model.encoder.token_vectors(SHORT),
        "export_onnx": lambda: model.export_onnx(tmp_path / "graphs"),
        "export_transformers": lambda: model.export_transformers(tmp_path / "theirs"),
        "backend": lambda: eb.MultiTaskModel.from_pretrained(tmp_path / "model", backend="onnx"),
        "student=": lambda: eb.distil(model, {"mood": moods(20)}, student=1),
    }.items():
        with pytest.raises(eb.InputError, match=f"{name}.* does not work on a 'deberta-v2' encoder"):
            call()


def test_a_repositorys_code_is_never_run(tiny, tmp_path):
    random_checkpoint(tmp_path, tiny, "albert")
    (tmp_path / "theirs.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    settings = json.loads((tmp_path / "config.json").read_text())
    settings |= {"auto_map": {"AutoModel": "theirs.Model", "AutoConfig": "theirs.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(settings | {"_attn_implementation": "someone/kernel"}))
    encoder = eb.BertEncoder.from_pretrained(tmp_path)
    assert encoder.embed(SHORT).shape == (3, 32) and "theirs.Model" not in json.dumps(encoder.config.to_json())
    (tmp_path / "config.json").write_text(json.dumps(settings | {"model_type": "their-own"}))
    with pytest.raises(eb.InputError, match="not a bidirectional encoder that transformers knows"):
        eb.BertEncoder.from_pretrained(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_sentencepiece_tokenizer_is_converted(tiny, tmp_path):
    import sentencepiece

    random_checkpoint(tmp_path, tiny, "deberta-v2")
    for file in [*tmp_path.glob("tokenizer*"), *tmp_path.glob("vocab.txt")]:
        file.unlink()
    with pytest.raises(eb.InputError, match="tokenizer"):
        eb.BertEncoder.from_pretrained(tmp_path)
    special = {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3, "unk_piece": "[UNK]", "pad_piece": "[PAD]"}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(example.text.lower().replace(".", "") for example in documents(50)),
        model_writer=(written := io.BytesIO()),
        vocab_size=26,
        bos_piece="[CLS]",
        eos_piece="[SEP]",
        minloglevel=2,
        **special,
    )
    (tmp_path / "spm.model").write_bytes(written.getvalue())
    found = eb.BertEncoder.from_pretrained(tmp_path).tokenizer.encode(SHORT)
    assert [tokens.ids.tolist() for tokens in found] == AutoTokenizer.from_pretrained(tmp_path)(SHORT).input_ids


def test_missing_weights_and_a_missing_library_are_named(deberta, tiny, tmp_path, monkeypatch):
    random_checkpoint(tmp_path, tiny, "roformer")
    settings = json.loads((tmp_path / "config.json").read_text())
    for change, message in [({"num_hidden_layers": 4}, "lacks the tensor"), ({"intermediate_size": 8}, "do not fit")]:
        (tmp_path / "config.json").write_text(json.dumps(settings | change))
        with pytest.raises(eb.InputError, match=message):
            eb.BertEncoder.from_pretrained(tmp_path)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(eb.InputError, match="`transformers` extra"):
        eb.BertEncoder.from_pretrained(deberta)
