import json
import os
import shutil
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import extrabert as eb
from extrabert.model import hardware
from tests.support import SMALL, relative_error, run_python

TEXTS = ["the cat naps", "a dog runs and runs and it is very good", ""]


@pytest.fixture
def copy(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "copy")


def take_weights(folder):
    weights = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    (folder / "model.safetensors").unlink()
    return weights


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").write_text(json.dumps({key: value for key, value in config.items() if value is not None}))


def vectors(folder, **options):
    return eb.BertEncoder.from_pretrained(folder, **{"precision": "fp32", **options}).embed(TEXTS)


def test_an_old_repository_loads(tiny, copy):
    old_names = {"LayerNorm.weight": "LayerNorm.gamma", "LayerNorm.bias": "LayerNorm.beta"}
    weights = {"cls.predictions.bias": torch.zeros(3)}
    for name, tensor in take_weights(copy).items():
        for new, old in old_names.items():
            name = name.replace(new, old)
        weights[f"bert.{name}"] = tensor
    torch.save(weights, copy / "pytorch_model.bin")
    edit_config(copy, model_type=None)
    np.testing.assert_array_equal(vectors(copy), vectors(tiny))


def test_sharded_weights_load(tiny, copy):
    weights = take_weights(copy)
    shard_of = {name: f"model-{index % 2}.safetensors" for index, name in enumerate(weights)}
    for shard in set(shard_of.values()):
        save_file({name: weights[name] for name in weights if shard_of[name] == shard}, copy / shard)
    (copy / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    np.testing.assert_array_equal(vectors(copy), vectors(tiny))


def test_a_pickle_with_code_is_refused_unrun(copy, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save(take_weights(copy) | {"extra": MakesFolder()}, copy / "pytorch_model.bin")
    with pytest.raises(eb.InputError, match=r"pytorch_model\.bin"):
        vectors(copy)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("replacement", [{}, {"encoder.layer.1.attention.self.key.weight": torch.zeros(32, 31)}])
def test_a_missing_or_misshapen_tensor_is_an_error(copy, replacement):
    weights = take_weights(copy)
    del weights["encoder.layer.1.attention.self.key.weight"]
    save_file(weights | replacement, copy / "model.safetensors")
    with pytest.raises(eb.InputError, match=r"encoder\.layer\.1\.attention\.self\.key\.weight"):
        vectors(copy)


def test_a_missing_pooler_is_never_made_up(tiny, copy):
    save_file({k: v for k, v in take_weights(copy).items() if "pooler" not in k}, copy / "model.safetensors")
    np.testing.assert_array_equal(vectors(copy), vectors(tiny))
    with pytest.raises(eb.InputError, match="no pooler"):
        task = eb.Regression(head=eb.heads.Linear(pooling="pooler"))
        eb.MultiTaskModel(eb.BertEncoder.from_pretrained(copy), {"x": task})


@pytest.mark.parametrize("name", ["config.json", "tokenizer_config.json"])
def test_a_word_list_for_another_tokenizer_is_refused(copy, name):
    settings = json.loads((copy / name).read_text()) if (copy / name).exists() else {}
    (copy / name).write_text(json.dumps(settings | {"tokenizer_class": "BertJapaneseTokenizer"}))
    with pytest.raises(eb.InputError, match="needs BertJapaneseTokenizer"):
        vectors(copy)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "vocab.txt"])
def test_a_missing_or_damaged_file_is_named(copy, name):
    (copy / name).write_bytes(b"\xff{")
    with pytest.raises(eb.InputError, match=name):
        vectors(copy)
    (copy / name).unlink()
    with pytest.raises(eb.NotFoundError, match=name):
        vectors(copy)


def test_another_architecture_is_refused(copy):
    edit_config(copy, model_type="gpt2")
    with pytest.raises(eb.InputError, match=r"gpt2.*bert"):
        vectors(copy)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"device": "gpu"}, "'cuda'"),
        ({"device": "cuda:99"}, "auto"),
        ({"precision": "x"}, "bf16"),
        ({"max_length": 65}, "64"),
    ],
)
def test_a_wrong_option_names_the_right_ones(tiny, option, message):
    with pytest.raises(eb.InputError, match=message):
        vectors(tiny, **option)


def test_offline_the_cache_serves_and_anything_else_gets_one_error(from_hub):
    revision = from_hub(SMALL).name
    code = """
        import sys, extrabert as eb
        print(eb.BertEncoder.from_pretrained(sys.argv[1]).width)
        print(eb.BertEncoder.from_pretrained(sys.argv[1], revision=sys.argv[2]).width)
        for load in (lambda: eb.BertEncoder.from_pretrained("nobody/nothing"), eb.data.snli):
            try:
                load()
            except eb.NotFoundError as error:
                print(error)
    """
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    lines = run_python(code, SMALL, revision, env=offline).splitlines()
    assert lines[:2] == ["128", "128"]
    assert "nobody/nothing" in lines[2] and "network" in lines[2]


def test_a_missing_folder_is_not_looked_up_on_the_hub(tmp_path):
    with pytest.raises(eb.NotFoundError, match="not a folder"):
        eb.BertEncoder.from_pretrained(str(tmp_path / "absent"))


def test_embed_edge_cases(tiny, device):
    encoder = eb.BertEncoder.from_pretrained(tiny, device=device, precision="fp32")
    assert encoder.embed([]).shape == (0, 32)
    assert np.isfinite(encoder.embed(["", "cat " * 5000])).all()
    np.testing.assert_allclose(encoder.embed(TEXTS[:1]), encoder.embed(TEXTS)[:1], atol=1e-5)
    for wrong in ("a bare string", [None], [("a", "b", "c")], ["half \ud83d"]):
        with pytest.raises(eb.InputError):
            encoder.embed(wrong)


def test_bf16_is_close_to_fp32_and_keeps_fp32_weights(tiny, device):
    encoder = eb.BertEncoder.from_pretrained(tiny, device=device, precision="bf16")
    assert {parameter.dtype for parameter in encoder.parameters()} == {torch.float32}
    error = relative_error(torch.tensor(encoder.embed(TEXTS)), torch.tensor(vectors(tiny)))
    assert 0 < error < 0.02


@pytest.mark.parametrize("native", [True, False])
def test_auto_precision_follows_the_processor(tiny, monkeypatch, native):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native}, raising=False)
    monkeypatch.setattr(hardware, "_cpu_has", hardware._cpu_has.__wrapped__)
    assert eb.BertEncoder.from_pretrained(tiny, device="cpu").precision == ("bf16" if native else "fp32")


def test_auto_device_takes_cuda_where_there_is_one(tiny):
    assert eb.BertEncoder.from_pretrained(tiny).device.type == ("cuda" if torch.cuda.is_available() else "cpu")


def test_prediction_on_a_cpu_uses_few_shapes(tiny):
    encoder, shapes = eb.BertEncoder.from_pretrained(tiny, device="cpu", precision="fp32"), set()
    alone = encoder.embed(TEXTS[:1])
    for layer in encoder.layers:
        layer.up.register_forward_pre_hook(lambda _, inputs: shapes.add(len(inputs[0])))
    for count in range(30, 130):
        np.testing.assert_allclose(encoder.embed(TEXTS[:1] * count), alone.repeat(count, 0), atol=1e-5)
    assert all(rows % 16 == 0 for rows in shapes)


@pytest.mark.parametrize("filler", ["the cat naps ", "cats" + " " * 300, "a" * 500 + " cat "])
def test_only_the_start_of_a_very_long_text_is_tokenized(filler, tiny):
    tokenizer, text = eb.BertEncoder.from_pretrained(tiny).tokenizer, filler * 5000
    inputs = [text, ("a dog", text), (text, "a dog")]
    reference = type(tokenizer.backend).from_str(tokenizer.backend.to_str())
    reference.enable_truncation(tokenizer.max_length)
    tokenizer.backend = Mock(wraps=tokenizer.backend)
    for ours, whole in zip(tokenizer.encode(inputs), inputs, strict=True):
        assert ours.cut and ours.ids.tolist() == reference.encode(*([whole] if whole is text else whole)).ids
    assert max(len(str(given)) for call in tokenizer.backend.mock_calls for given in call.args[0]) < len(text) / 8
