"""An exported task, opened by `transformers` itself."""

from dataclasses import replace

import pytest
import torch
import transformers

import extrabert as eb
from extrabert.heads import Dense, Linear
from extrabert.model.families import FAMILIES
from tests.cli.test_cli import cli
from tests.model.test_families import random_checkpoint
from tests.model.test_parity import padded

TEXTS = ["the cat naps", "a very good film and a dull dog"]
LABELS = ["low", "mid", "high"]


def model_of(family, task, tiny, tmp_path):
    random_checkpoint(tmp_path / "encoder", tiny, family)
    return eb.MultiTaskModel(
        eb.BertEncoder.from_pretrained(tmp_path / "encoder", device="cpu", precision="fp32"), {"x": task}
    )


def fitting_head(family, pooling="first"):
    return Dense("gelu", 1e-5, pooling=pooling) if family == "modernbert" else Linear()


@pytest.mark.parametrize(
    ("family", "head"),
    [
        *((family, fitting_head(family)) for family in FAMILIES),
        ("bert", Linear(pooling="pooler")),
        *((family, Linear(pooling="mean")) for family in ("bert", "roberta", "distilbert")),
        ("roberta", Dense()),
        ("distilbert", Dense("relu")),
        ("modernbert", fitting_head("modernbert", "mean")),
    ],
)
@pytest.mark.parametrize(
    "task", [eb.Classification(LABELS, tuned_temperature=1.7), eb.MultiLabel(LABELS), eb.Regression(center=3, scale=2)]
)
def test_a_pipeline_answers_the_same(family, head, task, tiny, tmp_path):
    model = model_of(family, replace(task, head=head), tiny, tmp_path)
    model.export_transformers(tmp_path / "out")
    theirs = transformers.pipeline("text-classification", str(tmp_path / "out"), device="cpu")(TEXTS, top_k=None)
    is_number = isinstance(task, eb.Regression)
    ours = (
        [{"value": x} for x in model.predict("x", TEXTS)]
        if is_number
        else model.predict("x", TEXTS, probabilities=True)
    )
    for actual, expected in zip(theirs, ours, strict=True):
        assert {entry["label"]: entry["score"] for entry in actual} == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("kind", ["TokenClassification", "QuestionAnswering", "MaskedLM"])
@torch.no_grad()
def test_each_tokens_outputs_are_the_same(family, kind, tiny, tmp_path):
    head = fitting_head(family)
    tasks = {"TokenClassification": eb.Tagging(LABELS, head=head), "QuestionAnswering": eb.QuestionAnswering(head=head)}
    model = model_of(family, tasks.get(kind, eb.MaskedLM()), tiny, tmp_path)
    model.export_transformers(tmp_path / "out", "x")
    theirs, loading = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(
        tmp_path / "out", output_loading_info=True
    )
    assert not loading["missing_keys"] and not loading["unexpected_keys"]
    outputs = theirs(**padded(transformers.AutoTokenizer.from_pretrained(tmp_path / "out"), TEXTS[:1]))
    actual = outputs.logits[0] if "logits" in outputs else torch.stack(list(outputs.values()), -1)[0]
    expected = model.head("x")(torch.from_numpy(model.encoder.token_vectors(TEXTS[:1])[0].layers[-1]))
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("family", "head", "advice"),
    [
        ("bert", eb.heads.MLP(), "Linear(pooling='first')"),
        ("mpnet", Linear(pooling="mean"), "Linear(pooling='first')"),
        ("modernbert", Linear(), "Dense('gelu', 1e-05, pooling='first')"),
    ],
)
def test_a_head_with_no_form_there_gets_the_one_to_train(family, head, advice, tiny, tmp_path):
    model_of(family, eb.Classification(LABELS, head=head), tiny, tmp_path).save_pretrained(tmp_path / "model")
    refusal = cli("export", tmp_path / "model", "--format", "transformers", "--out", tmp_path / "out", status=1)
    assert f"head=eb.heads.{advice}" in refusal.stderr and not (tmp_path / "out").exists()
