"""Small data and helpers that tests share."""

import os
import random
import socket
import subprocess
import sys
import textwrap
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import torch

import extrabert as eb
from extrabert.data import Example
from extrabert.tasks import TASKS
from extrabert.training.sampler import Sampler
from extrabert.training.task_data import TaskData

ROOT = Path(__file__).parent.parent
SMALL = "google/bert_uncased_L-2_H-128_A-2"
ON_LOOPBACK = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "OMP_NUM_THREADS": "1"}
GOOD = ["good", "great", "fine", "lovely"]
BAD = ["bad", "awful", "dull", "poor"]
PLAIN = ["the", "a", "cat", "dog", "film", "was", "is", "very", "naps", "runs", "and", "it"]
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", "##s", *GOOD, *BAD, *PLAIN]


def sentence(rng, longest=12):
    return " ".join(rng.choices(PLAIN, k=rng.randint(1, longest)))


def moods(count, seed=0):
    rng = random.Random(seed)
    labels = [("bad", "good")[index % 2] for index in range(count)]
    return [Example(f"{sentence(rng)} {rng.choice(GOOD if label == 'good' else BAD)}", label=label) for label in labels]


def rated_pairs(count, seed=0, unit=1):
    """A pair's score, from 0 to 2 units, counts its good words."""
    rng = random.Random(seed)
    pairs = []
    for _ in range(count):
        words = rng.choices(GOOD + BAD, k=2)
        texts = [f"{sentence(rng, 5)} {word}" for word in words]
        pairs.append(Example(*texts, label=unit * sum(word in GOOD for word in words)))
    return pairs


def three_tasks():
    return {
        "mood": eb.Classification(["bad", "good"], head=eb.heads.Linear(dropout=0)),
        "joint": eb.Regression(0, 2, head=eb.heads.Linear(dropout=0, pooling="mean"), weight=0.5),
        "apart": eb.Classification([0, 1, 2], head=eb.heads.Siamese(top=eb.heads.Linear(dropout=0))),
    }


def three_data(counts=(24, 16, 12)):
    return {"mood": moods(counts[0]), "joint": rated_pairs(counts[1], 1), "apart": rated_pairs(counts[2], 2)}


def encode(model, data):
    tokenizer = model.encoder.tokenizer
    return {name: model.tasks[name].encode(examples, tokenizer, labelled=True) for name, examples in data.items()}


def tagged(count, seed=0, longest=12):
    """Good words are entities of one word, and "very" and a bad word are one of two."""
    rng = random.Random(seed)
    examples = []
    for _ in range(count):
        words = sentence(rng, longest).replace("very", "a").split()
        entity, tags = rng.choice([([rng.choice(GOOD)], ["B-good"]), (["very", rng.choice(BAD)], ["B-bad", "I-bad"])])
        at = rng.randint(0, len(words))
        examples.append(Example(words[:at] + entity + words[at:], label=["O"] * at + tags + ["O"] * (len(words) - at)))
    return examples


def questions(count, seed=0, longest=12):
    """The answer is the passage's good word. Every fourth has none."""
    rng = random.Random(seed)
    examples = []
    for index in range(count):
        before, word = sentence(rng, longest), rng.choice(GOOD if index % 4 else BAD)
        answers = [{"text": word, "answer_start": len(before) + 1}] if index % 4 else []
        examples.append(Example(sentence(rng, 5), f"{before} {word} {sentence(rng, longest)}", answers))
    return examples


def topics(count, seed=0):
    rng = random.Random(seed)
    texts = [sentence(rng) for _ in range(count)]
    return [Example(text, label=[word for word in ("cat", "dog", "film") if word in text.split()]) for text in texts]


def tickets(count, seed=0):
    """A table with two columns of text, a class, a score and two columns of 0 and 1."""
    import pandas

    rng = random.Random(seed)
    rows = [
        {"subject": rng.choice(["it", "the film"]), "body": f"{e.text} {sentence(rng)}", "mood": e.label}
        for e in moods(count, seed)
    ]
    for row in rows:
        words = row["body"].split()
        row |= {"size": len(words) / 8, "cat": int("cat" in words), "dog": int("dog" in words)}
    return pandas.DataFrame(rows)


def documents(count, seed=0):
    """Each keeps to a few words of its own."""
    rng = random.Random(seed)
    own = (rng.sample(GOOD + BAD + PLAIN, 2) for _ in range(count))
    return [Example(" ".join(" ".join(rng.choices(w, k=6)).capitalize() + "." for _ in range(4))) for w in own]


def searches(count, seed=0):
    """A query's good or bad word and its noun each stand for another word in its passage."""
    rng, words, nouns = random.Random(seed), GOOD + BAD, ["cat", "dog", "film"]
    picks = [(rng.randrange(8), rng.randrange(3)) for _ in range(count)]
    fillers = ([rng.choice(["the", "a", "was", "is", "and", "it"]) for _ in range(4)] for _ in picks)
    return [
        Example(" ".join([*filler, words[a], nouns[b]]), f"very {words[a - 1]} {nouns[b - 1]}" + " naps" * (seed % 2))
        for (a, b), filler in zip(picks, fillers, strict=True)
    ]


EXAMPLES_OF_KIND = {
    "classification": moods,
    "regression": rated_pairs,
    "multi_label": topics,
    "tagging": tagged,
    "question_answering": questions,
    "retrieval": searches,
    "masked_lm": documents,
    "next_sentence": documents,
}
BUILT_IN_KINDS = list(TASKS.built_in)


def train(model, data, epochs=1, strategy=None, **settings):
    for_fit = {key: settings.pop(key) for key in ("max_steps", "minutes", "checkpoint", "resume") if key in settings}
    return eb.MultiTaskTrainer(model, strategy, progress=False, **settings).fit(data, epochs, **for_fit)


def every_strategy():
    """By name. Those from TorchJD come only where it is installed."""
    ours = {
        "sum": eb.Sum(),
        "sequential": eb.Sequential(),
        "projection": eb.PCGrad(main="mood"),
        "all pairs": eb.PCGrad(),
        "uncertainty": eb.Uncertainty(),
    }
    return ours | ({name: eb.TorchJD(name) for name in ("UPGrad", "GradVac")} if find_spec("torchjd") else {})


def with_dev(data):
    return {name: eb.data.Splits(examples, unseen(examples[:5])) for name, examples in data.items()}


def unseen(examples):
    """The same rows with one more word at the end, because rows that are trained on are never scored."""

    def changed(example):
        if example.spans is not None:
            return Example([*example.words, "cats"], label=[*example.label, "O"])
        return replace(example, text=f"{example.text} cats")

    return list(map(changed, examples))


class AtStep(eb.Callback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_step(self, step, progress):
        if step == self.step:
            self.action()


def start_processes(count, *arguments, **options):
    """Start Python as torchrun would, but with no supervisor to end the others when one dies."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = ON_LOOPBACK | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": str(count)}
    return [
        subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            env=shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)},
            cwd=ROOT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            **options,
        )
        for rank in range(count)
    ]


def finish(started):
    """Each process's exit status and output."""
    try:
        outputs = [process.communicate(timeout=200)[0] for process in started]
    finally:
        for process in started:
            process.kill()
    return [(process.returncode, output) for process, output in zip(started, outputs, strict=True)]


def snapshot(module):
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}


def same_weights(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def flat_gradient(module):
    return torch.cat([(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in module.parameters()])


def relative_error(actual, expected):
    return float((actual.double() - expected.double()).norm() / expected.double().norm())


def run_python(code, *arguments, **options):
    """Run code in a new process, and return what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, timeout=300, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def drawing(task, examples, tokenizer):
    """A function that draws the task's next training examples."""
    sampler = Sampler({"x": TaskData("x", task, eb.data.Splits(examples), tokenizer)}, seed=0)
    return lambda count: [row["x"] for row in sampler.draw(count)]


def rows_of(batch):
    return [{name: item} for name, items in batch.items() for item in items]
