"""Retrieval, against `sentence-transformers` and against itself in micro-batches and processes."""

import json
import random
from collections import Counter
from dataclasses import replace

import numpy as np
import openpyxl
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
from sklearn.metrics import label_ranking_average_precision_score, top_k_accuracy_score

import extrabert as eb
from extrabert.data import Example, Splits, read
from extrabert.gradients.own_steps import OwnSteps
from extrabert.model.checkpoints.weight_names import to_hub_names
from extrabert.tasks.retrieval import Match
from extrabert.training.step import compute_gradients
from tests.cli.test_cli import cli, write_csv
from tests.support import (
    encode,
    every_strategy,
    finish,
    flat_gradient,
    moods,
    relative_error,
    rows_of,
    same_weights,
    searches,
    sentence,
    snapshot,
    start_processes,
)
from tests.training.test_resume import interrupt

TEXTS = ["a good cat", "the film was very dull and it runs", ""]


def distinct_pairs(count, negatives=0):
    rng = random.Random(0)
    texts = iter(dict.fromkeys(f"{sentence(rng)} cat {sentence(rng)}" for _ in range(20 * count)))
    return [Example(next(texts), next(texts), [next(texts) for _ in range(negatives)]) for _ in range(count)]


def gradient(model, data, strategy=None, **options):
    model.zero_grad()
    result = compute_gradients(model.train(), strategy or eb.Sum(), rows_of(encode(model, data)), 0, **options)
    return flat_gradient(model), result.losses


@pytest.mark.parametrize("negatives", [0, 2])
@pytest.mark.parametrize("tokens_per_pass", [10_000, 60])
def test_the_gradient_is_that_of_sentence_transformers(negatives, tokens_per_pass, make_model, tiny):
    model, pairs = make_model({"search": eb.Retrieval()}, dropout=0), distinct_pairs(12, negatives)
    _, [loss] = gradient(model, {"search": pairs}, tokens_per_pass=tokens_per_pass)
    theirs = SentenceTransformer(str(tiny), device="cpu").eval()
    columns = zip(*([*pair.texts, *pair.label] for pair in pairs), strict=True)
    expected = MultipleNegativesRankingLoss(theirs)([theirs.preprocess(list(texts)) for texts in columns], None)
    expected.backward()
    assert float(loss) == pytest.approx(expected.item(), rel=1e-5)
    found = {name: weight.grad.cpu() for name, weight in model.encoder.named_parameters() if weight.grad is not None}
    ours, weights = to_hub_names(model.encoder.config.family, found), dict(theirs[0].auto_model.named_parameters())
    flat = (torch.cat([part[name].flatten() for name in ours]) for part in (ours, {n: weights[n].grad for n in ours}))
    assert relative_error(*flat) < 1e-5


def mixed_step(tiny, name, tokens_per_pass, device="cpu"):
    tasks = {"search": eb.Retrieval(), "mood": eb.Classification(["bad", "good"], head=eb.heads.Linear(dropout=0))}
    model = eb.MultiTaskModel(eb.BertEncoder.from_pretrained(tiny, device=device, precision="fp32", dropout=0), tasks)
    data = {"search": [*searches(40), *distinct_pairs(3, 2)], "mood": moods(9)}
    return gradient(model, data, every_strategy()[name], tokens_per_pass=tokens_per_pass)


@pytest.mark.parametrize("name", every_strategy())
def test_micro_batches_give_one_batchs_gradient_under_every_strategy(name, tiny, device):
    for split, whole in zip(mixed_step(tiny, name, 50, device), mixed_step(tiny, name, 10_000, device), strict=True):
        assert relative_error(split, whole) < 1e-5


def test_two_processes_give_one_batchs_gradient(tiny, tmp_path):
    code = f"""
import torch
from extrabert import distributed
from tests.tasks.test_retrieval import mixed_step
distributed.initialize(torch.device("cpu"))
found = {{name: mixed_step({str(tiny)!r}, name, size) for name, size in [("sum", 10_000), ("projection", 50)]}}
torch.save(found, f"{tmp_path}/{{distributed.rank()}}")
"""
    for status, output in finish(start_processes(2, "-c", code)):
        assert status == 0, output
    for rank in "01":
        for name, found in torch.load(tmp_path / rank).items():
            for shared, whole in zip(found, mixed_step(tiny, name, 10_000), strict=True):
                assert relative_error(shared, whole) < 1e-5


def test_both_passes_have_the_same_dropout(make_model):
    model, passes = make_model({"search": eb.Retrieval()}, dropout=0.3), []
    model.head("search").register_forward_hook(lambda module, inputs, outputs: passes.append(outputs.detach()))
    gradient(model, {"search": distinct_pairs(12)}, tokens_per_pass=100)
    assert len(passes) >= 4 and torch.equal(*torch.cat(passes).chunk(2))


def test_no_passage_of_a_query_is_its_negative(make_model):
    model = make_model({"search": eb.Retrieval()}, dropout=0)
    one_passage = [Example(f"{word} cat", "The dog", ["the DOG"]) for word in ("a", "the", "good", "bad", "it", "is")]
    one_query = [Example("a cat", f"{word} dog") for word in ("a", "good", "bad")]
    for pairs in (one_passage, one_query):
        assert gradient(model, {"search": pairs})[1].item() == 0
    vectors = torch.from_numpy(model.embed(["a cat", "good film", "a dog", "good dog", "bad dog", "it runs"]))
    scores = 20 * vectors[:2] @ vectors[2:].T
    expected = sum(-scores[0, [at, 3]].log_softmax(0)[0] for at in range(3)) - scores[1].log_softmax(0)[3]
    loss = gradient(model, {"search": [*one_query, Example("good film", "it runs")]})[1]
    assert loss.item() == pytest.approx(expected.item() / 4, rel=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_scores_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    passages, own = rng.normal(size=(30, 8)), np.r_[np.arange(30), rng.integers(30, size=700)]
    queries = passages[own] + rng.normal(size=(len(own), 8))
    matches = [Match(f"query {at}", f"passage {p}", queries[at], passages[p]) for at, p in enumerate(own)]
    scores = queries @ passages.T
    expected = {f"recall_at_{k}": top_k_accuracy_score(own, scores, k=k) for k in (1, 10)}
    expected["mrr"] = label_ranking_average_precision_score(np.eye(30)[own], scores)
    assert eb.Retrieval().score(matches, [None] * len(own)) == pytest.approx(expected)
    alike = [match._replace(query_vector=np.zeros(8)) for match in matches]
    assert eb.Retrieval().score(alike, [None] * len(own))["recall_at_10"] == 0


@pytest.fixture(scope="module")
def saved(tiny, tmp_path_factory):
    folder, data = (
        tmp_path_factory.mktemp("search"),
        {"search": Splits(searches(200), searches(30, 1)), "mood": moods(80)},
    )
    options = {"max_steps": 20, "device": "cpu", "precision": "fp32", "progress": False}
    eb.train(data, tiny, tasks={"search": "retrieval"}, out=folder, **options)
    return folder


def load(folder, **options):
    return eb.MultiTaskModel.from_pretrained(folder, device="cpu", precision="fp32", **options)


def test_every_interface_gives_the_same_vectors(saved, tmp_path):
    model, sequences = load(saved), []
    vectors = model.embed(TEXTS, task="search")
    assert (
        vectors.dtype == np.float32
        and np.allclose(np.linalg.norm(vectors, axis=1), 1)
        and model.embed([]).shape == (0, 32)
    )
    pack = model.encoder.pack
    model.encoder.pack = lambda given: sequences.extend(given) or pack(given)
    found = [model.predict_all(TEXTS)["search"]]
    assert len(sequences) == len(TEXTS)
    assert model.predict("search", [TEXTS[:2]]) == pytest.approx([vectors[0] @ vectors[1]], abs=1e-5)

    write_csv(tmp_path / "new.csv", [("text",), *zip(TEXTS[:2])])
    lines = cli("predict", saved, tmp_path / "new.csv", "--json", "--precision", "fp32").stdout.splitlines()
    found.append([*(json.loads(line)["search_prediction"] for line in lines), vectors[2]])
    found.append(SentenceTransformer(str(saved), device="cpu").encode(TEXTS))
    load(saved).export_onnx(tmp_path / "served")
    exported = eb.ExportedModel.from_pretrained(tmp_path / "served")
    found += [exported.embed(TEXTS), exported.predict_all(TEXTS)["search"]]
    assert exported.evaluate("search", searches(30, 1)) == pytest.approx(model.evaluate("search", searches(30, 1)))
    for other in found:
        np.testing.assert_allclose(other, vectors, atol=1e-5)


@pytest.mark.parametrize("include_prompt", [True, False])
def test_a_checkpoints_prompts_are_used_and_saved(include_prompt, tiny, tmp_path):
    theirs = SentenceTransformer(str(tiny), device="cpu", prompts={"query": "it is ", "document": "the "})
    theirs[1].include_prompt = include_prompt
    theirs.save(str(tmp_path / "start"))
    encoder = eb.BertEncoder.from_pretrained(tmp_path / "start", device="cpu", precision="fp32")
    model = eb.MultiTaskModel(encoder, {"search": eb.Retrieval()})
    for _ in range(2):
        np.testing.assert_allclose(model.embed(TEXTS), theirs.encode_query(TEXTS, normalize_embeddings=True), atol=1e-5)
        passages = theirs.encode_document(TEXTS, normalize_embeddings=True)
        np.testing.assert_allclose(model.embed(TEXTS, prompt_name="passage"), passages, atol=1e-5)
        assert model.predict("search", [TEXTS[:2]]) == pytest.approx([model.embed(TEXTS)[0] @ passages[1]], abs=1e-5)
        eb.train({"search": searches(20)}, model, max_steps=3, out=tmp_path / "out", overwrite=True, progress=False)
        theirs = SentenceTransformer(str(tmp_path / "out"), device="cpu")


def test_a_task_with_its_own_layers_is_exported_and_leaves_no_stale_files(saved, tmp_path):
    model = load(saved)
    model.save_pretrained(tmp_path / "model")
    model.remove_task("search")
    tasks = {"search": eb.Retrieval(dimensions=8)}
    eb.train({"search": searches(40)}, model, tasks=tasks, max_steps=3, progress=False).save_pretrained(
        tmp_path / "model"
    )
    assert model.own_layers["search"] and not (tmp_path / "model/modules.json").exists()
    model.export_transformers(tmp_path / "theirs", "search")
    ours = eb.BertEncoder.from_pretrained(tmp_path / "theirs", device="cpu", precision="fp32").embed(TEXTS)
    for found in (SentenceTransformer(str(tmp_path / "theirs"), device="cpu").encode(TEXTS), ours):
        np.testing.assert_allclose(found, model.embed(TEXTS), atol=1e-5)


def test_hard_negatives_are_read_as_they_are_written(tmp_path):
    rows = [("query", "positive", "negative_1", "negative 2"), ("a?", "b.", "No, C; d|e", "1"), ("f?", "g.", "", "")]
    rows.append(("h?", "i.", "j.", "k."))
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(tmp_path / "pairs.xlsx")
    records = [{"query": "a?", "passage": "b.", "negatives": ["No, C; d|e", "1"]}, {"query": "f?", "passage": "g."}]
    for source in (write_csv(tmp_path / "pairs.csv", rows), tmp_path / "pairs.xlsx", records):
        split = read(source)
        assert [(e.texts, e.label) for e in split][:2] == [(("a?", "b."), ["No, C; d|e", "1"]), (("f?", "g."), [])]
        assert split.task == {"kind": "retrieval"}
    marks = read([{"text": "a", "text_pair": "b", "negative": 1}, {"text": "c", "text_pair": "d", "negative": 0}])
    assert [example.label for example in marks] == [1, 0]


def test_pairs_without_labels_are_pointed_to_it_and_labelled_ones_are_refused(tiny, tmp_path):
    write_csv(tmp_path / "pairs.csv", [("query", "passage"), *(pair.texts for pair in searches(20))])
    with pytest.raises(eb.InputError, match="kind 'retrieval'"):
        eb.train({"search": read(tmp_path / "pairs.csv")}, tiny)
    assert "retrieval" in cli("train", tmp_path / "pairs.csv", status=1).stderr
    write_csv(
        tmp_path / "marked.csv",
        [("query", "passage", "label"), *((*e.texts, at % 2) for at, e in enumerate(searches(20)))],
    )
    command = ["train", tmp_path / "marked.csv", "--kind", "retrieval", "--encoder", tiny, "--out", tmp_path / "model"]
    assert (
        "marked.csv, line 2: it has the label 0" in (message := cli(*command, status=1).stderr)
        and "--no-label" in message
    )
    cli(*command, "--no-label", "--max-steps", 1)
    for example, problem in [(Example("a"), "single text"), (replace(searches(1)[0], text=" "), "empty")]:
        with pytest.raises(eb.InputError, match=problem):
            eb.train({"search": [example]}, tiny, tasks={"search": "retrieval"})


@pytest.mark.parametrize("seed", range(5))
def test_its_own_steps_hold_the_same_rows_as_shared_ones(seed):
    rng = random.Random(seed)
    sizes, size = {name: rng.randint(1, 300) for name in ("a", "search", "b")}, rng.randint(1, 40)
    own, shared = (strategy.plan(sizes, size, 0, 2) for strategy in (OwnSteps(["search"]), eb.Sum()))
    assert sum(map(Counter, own), Counter()) == sum(map(Counter, shared), Counter())
    assert all(sum(step.values()) == size for step in own[:-2])
    assert all(len(step) == 1 for step in own if "search" in step)


def test_beside_another_task_it_stops_and_resumes_exactly(tiny, tmp_path):
    def run(**options):
        data, tasks = {"search": searches(150), "mood": moods(60)}, {"search": "retrieval"}
        return eb.train(data, tiny, 2, tasks=tasks, device="cpu", progress=False, **options)

    with pytest.raises(KeyboardInterrupt):
        run(out=tmp_path, callbacks=interrupt(2))
    resumed = run(out=tmp_path, resume=True)
    assert same_weights(snapshot(resumed), snapshot(run()))
    assert all(len(entry.tasks) == 1 for entry in resumed.report.losses)
