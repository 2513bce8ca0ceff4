"""Retrieval on SQuAD's (question, paragraph) pairs, beside `sentence-transformers`. Test articles are unseen.

The peer has its documented recipe: MultipleNegativesRankingLoss, batches of 32 with no repeated paragraph, and a linear
schedule. It runs in a plain loop with fused AdamW, which is quicker than its trainer. Both sides are timed from the
pairs to a trained model, for the same number of epochs.
"""

import argparse
import logging
import random

import numpy as np
import torch
from common import clock, data_folder, hardware, peak_memory

import extrabert as eb
from extrabert.data import Example, Splits, read

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def pairs(file: str, paragraphs: int, seed: int = 0) -> list[Example]:
    """All the questions on a sample of the paragraphs."""
    questions = [Example(e.text, e.text_pair) for e in read(data_folder() / "squad" / file)]
    every = list(dict.fromkeys(example.text_pair for example in questions))
    chosen = set(random.Random(seed).sample(every, min(paragraphs, len(every))))
    return [example for example in questions if example.text_pair in chosen]


def recall_at_1(embed_queries, embed_passages, test: list[Example]) -> float:
    passages = list(dict.fromkeys(example.text_pair for example in test))
    best = (embed_queries([example.text for example in test]) @ embed_passages(passages).T).argmax(1)
    return float(np.mean([passages[at] == example.text_pair for at, example in zip(best, test, strict=True)]))


def ours(encoder: str, train: list[Example], test: list[Example], epochs: int | None, **options) -> tuple[float, float]:
    """Eight dev pairs keep it from holding out any of the training pairs."""
    start, data = clock(), {"search": Splits(train, test[:8])}
    model = eb.train(data, encoder, epochs, tasks={"search": "retrieval"}, keep_best=None, progress=False, **options)
    return clock() - start, recall_at_1(model.embed, lambda texts: model.embed(texts, prompt_name="passage"), test)


def peer(encoder: str, train: list[Example], test: list[Example], epochs: int, rate: float) -> tuple[float, float]:
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
    from transformers import get_linear_schedule_with_warmup

    start, model, rng = clock(), SentenceTransformer(encoder), random.Random(0)
    batches = [batch for _ in range(epochs) for batch in _without_repeats(rng.sample(train, len(train)))]
    loss, optimizer = (
        MultipleNegativesRankingLoss(model),
        torch.optim.AdamW(model.train().parameters(), rate, fused=True),
    )
    schedule = get_linear_schedule_with_warmup(optimizer, len(batches) // 10, len(batches))
    has_bf16 = eb.model.hardware.has_native_bf16(model.device)
    for batch in batches:
        columns = [model.preprocess(list(texts)) for texts in zip(*(example.texts for example in batch), strict=True)]
        features = [{k: v.to(model.device) if torch.is_tensor(v) else v for k, v in c.items()} for c in columns]
        with torch.autocast(model.device.type, torch.bfloat16, enabled=has_bf16):
            value = loss(features, None)
        value.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step(), schedule.step(), optimizer.zero_grad()

    def embed(texts):
        return model.encode(texts, normalize_embeddings=True)

    return clock() - start, recall_at_1(embed, embed, test)


def _without_repeats(examples: list[Example]) -> list[list[Example]]:
    batches: list[dict] = []
    for example in examples:
        free = next((batch for batch in batches if len(batch) < 32 and example.text_pair not in batch), None)
        if free is None:
            batches.append(free := {})
        free[example.text_pair] = example
    return [list(batch.values()) for batch in batches if len(batch) > 1]


def memory(encoder: str, size: int) -> None:
    """One step of this many pairs, each with a paragraph of its own."""
    train = list({example.text_pair: example for example in pairs("dev-v1.1.json.gz", size)}.values())
    model = eb.MultiTaskModel(eb.BertEncoder.from_pretrained(encoder), {"search": eb.Retrieval()})
    eb.MultiTaskTrainer(model, batch_size=size, progress=False).fit({"search": train}, max_steps=1)
    print(f"A step of {len(train):,} pairs peaks at {peak_memory():.2f} GB.")


def beside_banking(encoder: str, train: list[Example], test: list[Example], rows: int) -> None:
    intents, intents_test = (list(read(data_folder() / f"banking77/{part}.csv")) for part in ("train", "test"))
    data = {"search": Splits(train, test[:8]), "intent": random.Random(0).sample(intents, rows)}
    for names in (["search"], ["intent"], ["search", "intent"]):
        tasks = {"search": "retrieval"} if "search" in names else {}
        model, scores = eb.train({name: data[name] for name in names}, encoder, tasks=tasks, progress=False), {}
        scores |= {"recall at 1": model.evaluate("search", test)["recall_at_1"]} if tasks else {}
        scores |= {"accuracy": model.evaluate("intent", intents_test)["accuracy"]} if "intent" in names else {}
        print(
            f"{' with '.join(names)}: {', '.join(f'{name} {value:.3f}' for name, value in scores.items())}", flush=True
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoder", default=MINILM)
    parser.add_argument("--paragraphs", type=int, default=500, help="to train on; each has about five questions")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--rates", type=float, nargs="+", default=[2e-5], help="the peer's")
    parser.add_argument("--memory", type=int, metavar="PAIRS", help="only measure a step of this size")
    parser.add_argument("--banking", type=int, metavar="ROWS", help="only train beside this many rows of Banking77")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    if options.memory:
        return memory(options.encoder, options.memory)
    train, test = pairs("train-v1.1-subset.json.gz", options.paragraphs), pairs("dev-v1.1.json.gz", 800)
    if options.banking:
        return beside_banking(options.encoder, train, test, options.banking)
    print(f"{hardware(eb.BertEncoder.from_pretrained(options.encoder))}; {len(train):,} pairs, {len(test):,} to test")
    print("| Who | Seconds | Recall at 1 |\n|---|---|---|")
    print("| extrabert | {:.1f} | {:.3f} |".format(*ours(options.encoder, train, test, options.epochs)), flush=True)
    for rate in options.rates:
        result = peer(options.encoder, train, test, options.epochs, rate)
        print("| sentence-transformers at {:g} | {:.1f} | {:.3f} |".format(rate, *result), flush=True)
    return None


if __name__ == "__main__":
    main()
