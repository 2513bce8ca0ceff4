"""`embed` against `sentence-transformers` itself."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from sentence_transformers import SentenceTransformer

import extrabert as eb
from tests.support import moods, tagged

TEXTS = ["the film was good", "A DULL cat", "", " it naps ", "the cat naps and " * 40]


def checkpoint(tiny, folder, pooling, dense=(), normalised=False, length=20, **settings):
    """In the layout of version 2, which most of the hub's checkpoints have."""

    def write(name, content):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))

    shutil.copytree(tiny, folder)
    flags = {f"pooling_mode_{mode}": mode in pooling for mode in ("cls_token", "mean_tokens", *pooling)}
    write(
        "1_Pooling/config.json", {"word_embedding_dimension": 32, "include_prompt": settings.pop("pools", True)} | flags
    )
    modules = [("Transformer", ""), ("Pooling", "1_Pooling")]
    torch.manual_seed(0)
    for activation in dense:
        modules.append(("Dense", f"{len(modules)}_Dense"))
        shape = {"in_features": 32, "out_features": 32, "bias": True}
        write(f"{modules[-1][1]}/config.json", shape | {"activation_function": f"torch.nn.modules.{activation}"})
        weights = {"linear.weight": torch.randn(32, 32) / 6, "linear.bias": torch.randn(32)}
        save_file(weights, folder / modules[-1][1] / "model.safetensors")
    modules += [("Normalize", f"{len(modules)}_Normalize")] * normalised
    kinds = "sentence_transformers.models"
    write(
        "modules.json",
        [{"idx": n, "name": str(n), "path": p, "type": f"{kinds}.{k}"} for n, (k, p) in enumerate(modules)],
    )
    write("sentence_bert_config.json", {"max_seq_length": length, "do_lower_case": False})
    write("config_sentence_transformers.json", settings)
    return folder


PROMPTS = {"prompts": {"query": "it is a dog . ", "passage": "very "}, "default_prompt_name": "query"}
FORMS = {
    "as LaBSE": {"pooling": ["cls_token"], "dense": ["activation.Tanh"], "normalised": True},
    "two layers": {"pooling": ["mean_tokens"], "dense": ["linear.Identity", "activation.ReLU"]},
    "every pooling": {
        "pooling": [
            "cls_token",
            "max_tokens",
            "mean_tokens",
            "mean_sqrt_len_tokens",
            "weightedmean_tokens",
            "lasttoken",
        ]
    },
    "a prompt": {"pooling": ["mean_tokens"], **PROMPTS},
    "a prompt that is not pooled": {"pooling": ["mean_tokens"], "pools": False, **PROMPTS},
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("saved_by", ["version 2", "this version", "extrabert"])
def test_embed_gives_what_sentence_transformers_gives(form, saved_by, tiny, tmp_path, device):
    folder = checkpoint(tiny, tmp_path / "original", **FORMS[form])
    reference = SentenceTransformer(str(folder), device="cpu")
    if saved_by == "this version":
        reference.save(str(folder := tmp_path / "saved"), create_model_card=False)
    elif saved_by == "extrabert":
        eb.BertEncoder.from_pretrained(folder).save_pretrained(folder := tmp_path / "saved")
    encoder = eb.BertEncoder.from_pretrained(folder, device=device, precision="fp32")
    np.testing.assert_allclose(encoder.embed(TEXTS), reference.encode(TEXTS), atol=1e-4)
    assert encoder.embed([]).shape == (0, reference.encode(TEXTS).shape[1])
    if "prompts" in FORMS[form]:
        expected = reference.encode(TEXTS, prompt_name="passage")
        np.testing.assert_allclose(encoder.embed(TEXTS, prompt_name="passage"), expected, atol=1e-4)


@pytest.mark.parametrize("options", [{"pooling": "mean"}, {"pooling": "first"}, {"layer": 1}])
def test_an_option_gives_the_plain_encoders_vectors(options, tiny, tmp_path):
    folder = checkpoint(tiny, tmp_path / "a", **FORMS["as LaBSE"], **PROMPTS)
    ours, plain = (eb.BertEncoder.from_pretrained(each).embed(TEXTS, **options) for each in (folder, tiny))
    assert np.array_equal(ours, plain)


def test_a_layer_that_cannot_be_run_is_refused_by_name(tiny, tmp_path):
    encoder = eb.BertEncoder.from_pretrained(checkpoint(tiny, tmp_path / "a", ["mean_tokens"], ["activation.Mish"]))
    with pytest.raises(eb.InputError, match=r"'Mish'.*pooling="):
        encoder.embed(TEXTS)


def test_heads_default_to_the_checkpoints_pooling(tiny, tmp_path):
    data = {"plain": moods(20), "chosen": moods(20), "mlp": moods(20), "tags": tagged(20)}
    tasks = {"chosen": {"head": eb.heads.Linear(pooling="first")}, "mlp": {"head": eb.heads.MLP()}}
    folder, options = checkpoint(tiny, tmp_path / "a", ["mean_tokens"]), {"max_steps": 1, "progress": False}
    eb.train(data, folder, tasks=tasks, out=tmp_path / "model", **options)
    model = eb.train(data, eb.MultiTaskModel.from_pretrained(tmp_path / "model"), tasks=tasks, **options)
    assert [task.head.pooling for task in model.tasks.values()] == ["mean", "first", "mean", "first"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("name", ["all-MiniLM-L6-v2", "all-mpnet-base-v2", "paraphrase-multilingual-MiniLM-L12-v2"])
def test_real_checkpoints_on_short_and_over_long_texts(name, from_hub):
    from_hub(name := f"sentence-transformers/{name}")
    texts = [
        "Where is my parcel?",
        "Wo ist mein Paket? 荷物はどこ",
        "The parcel was late, and then it was lost. " * 900,
    ]
    encoder = eb.BertEncoder.from_pretrained(name, device="cpu", precision="fp32")
    np.testing.assert_allclose(encoder.embed(texts), SentenceTransformer(name, device="cpu").encode(texts), atol=1e-4)
