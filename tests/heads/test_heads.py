from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn

import extrabert as eb
from extrabert.heads import HEADS, MLP, Siamese
from extrabert.inference import recipes
from extrabert.tasks import TASKS
from tests.support import train


def kinds(module):
    return [type(part) for part in module.modules() if not isinstance(part, nn.Sequential)]


@pytest.mark.parametrize("name", HEADS.built_in)
def test_shapes(name):
    head = HEADS[name]()
    assert head.build(8, 3)(torch.randn(5, 2, 8) if head.siamese else torch.randn(5, 8)).shape == (5, 3)


def test_the_papers_sentiment_head():
    block = [nn.Dropout, nn.Linear, nn.BatchNorm1d, nn.ReLU]
    assert kinds(MLP(depth=5, pooling="pooler").build(8, 5)) == [*block * 5, nn.Dropout, nn.Linear]


@pytest.mark.parametrize(
    ("feature", "c_of"), [("cosine", lambda cosine: 5 * cosine - 4), ("|cosine|", lambda cosine: cosine.abs())]
)
def test_the_papers_pair_heads(feature, c_of):
    top = MLP(batch_norm=False, output_dropout=0)
    head = Siamese(["u", "v", "|u-v|", feature], top, projection=6, cosine_range=(-9, 1), pooling="pooler")
    module = head.build(8, 2).eval()
    project, hidden, output = (part for part in module.modules() if isinstance(part, nn.Linear))
    assert [part.p for part in module.modules() if isinstance(part, nn.Dropout)] == [0.1, 0.1, 0]

    u, v = torch.randn(2, 20, 8, generator=torch.Generator().manual_seed(0))
    a, b = project(u), project(v)
    c = c_of((a * b).sum(1) / a.norm(dim=1) / b.norm(dim=1))
    expected = output(hidden(torch.cat([u, v, (u - v).abs(), c[:, None]], 1)).relu())
    torch.testing.assert_close(module(torch.stack([u, v], 1)), expected)


def test_the_default_siamese_head_ignores_order():
    module, pairs = Siamese().build(8, 1).eval(), torch.randn(4, 2, 8)
    torch.testing.assert_close(module(pairs), module(pairs.flip(1)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Siamese(["u+v"]), r"u\*v"),
        (lambda: Siamese(top=Siamese()), "top"),
        (lambda: MLP(depth=0), "depth"),
        (lambda: MLP(dropout=1), "dropout"),
        (lambda: MLP(pooling="max"), "mean"),
        (lambda: eb.Regression(head="mlp"), r"MLP\(\)"),
        (lambda: eb.Regression(head=MLP), r"MLP\(\)"),
    ],
)
def test_wrong_arguments(make, message):
    with pytest.raises(eb.InputError, match=message):
        make()


def test_a_name_cannot_be_taken_twice_but_a_class_can_be_defined_again(monkeypatch):
    monkeypatch.setattr(HEADS, "custom", {})

    def define(name):
        @eb.register_head(name)
        @dataclass(frozen=True)
        class Again(MLP):
            pass

        return Again

    earlier, later = define("again"), define("again")
    assert HEADS["again"] is later and HEADS.name_of(earlier()) == "again"
    with pytest.raises(eb.InputError, match="belongs to"):
        eb.register_head("again")(type("Other", (MLP,), {"__module__": __name__}))
    with pytest.raises(eb.InputError, match="belongs to"):
        HEADS.custom.clear()
        recipes.to_json(define("mlp")())


def test_a_head_can_pool_the_windows_of_each_example(make_model, monkeypatch):
    class MeanOfWindows(nn.Linear):
        def forward(self, rows, boundaries):
            return super().forward(boundaries.mean(rows))

    @dataclass(frozen=True)
    class Pooled(eb.TaskHead):
        sees_boundaries = True

        def build(self, width, outputs):
            return MeanOfWindows(width, outputs)

    class BySentence(eb.Regression):
        def encode(self, examples, tokenizer, *, labelled):
            targets = [np.array([self.target(e.label)]) if labelled else None for e in examples]
            return [
                eb.Encoded(tuple(tokenizer.encode(e.text.split("."))), t)
                for e, t in zip(examples, targets, strict=True)
            ]

    for registry, cls in [(HEADS, Pooled), (TASKS, BySentence)]:
        monkeypatch.setattr(registry, "custom", {"own": cls})
    model, texts = make_model({"x": BySentence(head=Pooled())}), ["good", "bad", "good.bad.bad"]
    train(model, {"x": [eb.data.Example(text, label=at) for at, text in enumerate(texts)]})
    good, bad, mixed = model.predict("x", texts)
    assert good != bad and mixed == pytest.approx((good + 2 * bad) / 3, abs=1e-5)


def test_dense_takes_every_activation_that_an_encoder_may_have():
    from extrabert.heads import dense
    from extrabert.model.config import ACTIVATIONS

    assert set(dense._ACTIVATIONS) == set(ACTIVATIONS)
