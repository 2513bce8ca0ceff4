"""Time extrabert and its peers in turn, on real texts. Loading is not timed, nor is tokenizing for training."""

import argparse
import random
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec

import ours
import peer_kinds
import peers
from common import FAMILIES, data_folder, hardware, paper_data, paper_tasks, random_bert_base
from race import race

import extrabert as eb
from extrabert.auto.detect_kind import detect_task
from extrabert.data import Example, read


@dataclass(frozen=True)
class Setup:
    folder: str
    scorer: str
    precision: str
    flash: bool
    graphs: bool
    compiled: bool
    scale: int
    repeats: int


def sorted_batches(examples, tokenizer, count, size):
    """Evenly spaced batches from the whole set sorted by length: all but free of padding, and of typical length."""
    lengths = list(map(len, tokenizer.encode([example.input for example in examples])))
    ordered = [examples[index] for index in sorted(range(len(examples)), key=lengths.__getitem__)]
    starts = [int((step + 0.5) / count * (len(ordered) - size)) for step in range(count)]
    return [ordered[start : start + size] for start in starts]


def train(setup, tokenizer):
    data, steps = paper_data(), 3 * setup.scale
    tasks = paper_tasks(data)
    batches = {name: sorted_batches(splits.train[:8000], tokenizer, steps, 32) for name, splits in data.items()}
    shuffled = {}
    for name, parts in batches.items():
        examples = random.Random(0).sample([example for part in parts for example in part], 32 * steps)
        shuffled[name] = [examples[start::steps] for start in range(setup.scale)]
    contenders = {
        "extrabert": partial(ours.train, setup, tasks, batches),
        "transformers, tuned": partial(peers.train, setup, tasks, batches),
        "transformers, defaults": partial(peers.train, setup, tasks, shuffled, tuned=False),
    }
    counts = dict.fromkeys(contenders, 96 * steps) | {"transformers, defaults": 96 * setup.scale}
    race("Train on three tasks", contenders, counts, setup.repeats)


def serve(setup, tokenizer):
    data, on_cpu = paper_data(), peers.DEVICE == "cpu"
    peers.save_scorer(setup, onnx=on_cpu)
    engines = ["transformers", *(["OpenVINO"] if on_cpu and find_spec("openvino") else [])]
    engines += ["ONNX Runtime", "ONNX Runtime int8"] if on_cpu else []
    pairs = [example.input for example in data["paraphrase"].dev[: 256 * setup.scale]]
    for title, groups in [("Predict Quora pairs", [pairs]), ("One pair at a time", [[pair] for pair in pairs[:32]])]:
        contenders = {"extrabert": partial(ours.score_pairs, setup, groups)}
        contenders |= {"extrabert int8": partial(ours.score_pairs, setup, groups, "int8")} if on_cpu else {}
        contenders |= {engine: partial(peers.score_pairs, setup, groups, engine) for engine in engines}
        race(title, contenders, sum(map(len, groups)), setup.repeats, latency=len(groups) > 1)

    texts = [example.text for example in data["sentiment"].dev[: 128 * setup.scale]]
    tasks = {name: eb.Classification(range(5)) for name in "abc"}
    contenders = {"extrabert": partial(ours.predict, setup, tasks, texts)}
    for engine in (engine for engine in engines if "int8" not in engine):
        contenders[f"{engine}, three models"] = partial(peers.score_pairs, setup, [texts], engine, copies=3)
    contenders = {name: partial(_without_outputs, contender) for name, contender in contenders.items()}
    race("Three tasks on the same texts", contenders, len(texts), setup.repeats)


def embed(setup, tokenizer):
    folder = data_folder() / "cs224n"
    for title, examples in [
        ("short", eb.data.sst5(folder).train[: 256 * setup.scale]),
        ("long", eb.data.cfimdb(folder).train[: 24 * setup.scale]),
    ]:
        texts = [example.text for example in examples]
        sides = {"extrabert": ours.embed, "sentence-transformers": peers.embed}
        race(f"Embed {title} texts", {n: partial(s, setup, texts) for n, s in sides.items()}, len(texts), setup.repeats)


def kinds(setup, tokenizer):
    for kind, (short, long) in _examples_by_kind().items():
        task = detect_task([*short, *long], kind, **({"length": 512} if kind == "masked_lm" else {}))
        for title, examples, size in [("short", short, 32), ("long", long, 4 if peers.DEVICE == "cpu" else 32)]:
            batches = sorted_batches(examples, tokenizer, 2 * setup.scale, size)
            sides = {
                "extrabert": partial(ours.train, setup, {kind: task}, {kind: batches}),
                "transformers": partial(peer_kinds.train, setup, task, batches),
            }
            race(f"Train {kind}, {title}", sides, size * len(batches), setup.repeats)
            if kind == "masked_lm":
                batches = [[replace(e, text=f"{tokenizer.mask_token} {e.text}") for e in batch] for batch in batches]
            sides = {
                "extrabert": partial(ours.predict, setup, {kind: task}, [e for batch in batches for e in batch]),
                "transformers": partial(peer_kinds.predict, setup, task, batches),
            }
            race(f"Predict {kind}, {title}", sides, size * len(batches), setup.repeats)


def families(setup, tokenizer):
    """Each has its own checkpoint, whatever `--encoder` is."""
    data = paper_data()["paraphrase"]
    tasks = {"paraphrase": eb.Classification(data.labels)}
    pairs = [example.input for example in data.dev[: 128 * setup.scale]]
    for name in FAMILIES:
        its, tokenizer = replace(setup, folder=name), eb.BertEncoder.from_pretrained(name).tokenizer
        batches = {"paraphrase": sorted_batches(data.train[:8000], tokenizer, 2 * setup.scale, 32)}
        sides = {"extrabert": ours.train, "transformers": peers.train}
        contenders = {side: partial(job, its, tasks, batches) for side, job in sides.items()}
        race(f"Train {name}", contenders, 64 * setup.scale, setup.repeats)
        with tempfile.TemporaryDirectory() as scorer:
            its = replace(its, scorer=scorer)
            peers.save_scorer(its, onnx=False)
            contenders = {
                "extrabert": partial(ours.score_pairs, its, [pairs]),
                "transformers": partial(peers.score_pairs, its, [pairs], "transformers"),
            }
            race(f"Predict with {name}", contenders, len(pairs), setup.repeats)


def _examples_by_kind():
    """Short and long ones. The long ones have about 200 to 400 tokens, and so fit one window."""
    folder = data_folder()
    tagged = list(read(folder / "ud_ewt/en_ewt-ud-dev.conllu.gz"))
    runs = [tagged[start : start + 18] for start in range(0, len(tagged), 6)]
    joined = [Example([w for e in run for w in e.words], label=[t for e in run for t in e.label]) for run in runs]
    questions = read(folder / "squad/dev-v1.1.json.gz")
    emotions = list(read(folder / "goemotions/dev.tsv", text=0, label=1, label_separator=","))
    reviews = [e for e in eb.data.cfimdb(folder / "cs224n").train if 900 < len(e.text) < 1500]
    sentences = eb.NextSentence().expand(read(folder / "wikitext2/wiki.valid.raw.gz", format="documents"), None)
    halves = [Example(e.text[:500], e.text[500:], "next") for e in reviews]
    return {
        "tagging": (tagged, [example for example in joined if 900 < len(example.text) < 1500]),
        "question_answering": (
            [example for example in questions if len(example.text_pair) < 300],
            [example for example in questions if 900 < len(example.text_pair) < 1400],
        ),
        "multi_label": (emotions, [replace(example, label=[len(example.text) % 28]) for example in reviews]),
        "masked_lm": (emotions, reviews),
        "next_sentence": ([example for example in sentences if len("".join(example.texts)) < 200], halves),
    }


def _without_outputs(contender):
    job = contender()
    return lambda: job() is None


JOBS = {job.__name__: job for job in (train, serve, embed, kinds, families)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of {', '.join(JOBS)}; by default all")
    parser.add_argument(
        "--encoder", default="google-bert/bert-base-uncased", help="or 'random', for a random BERT-base"
    )
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--scale", type=int, default=1 if peers.DEVICE == "cpu" else 10, help="multiplies the texts")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--flash", action="store_true", help="use variable-length flash attention on CUDA")
    parser.add_argument("--graphs", action="store_true", help="use CUDA graphs")
    parser.add_argument("--compile", action="store_true", help="compile our layers")
    options = parser.parse_args()

    is_random = options.encoder == "random"
    encoder = random_bert_base() if is_random else eb.BertEncoder.from_pretrained(options.encoder)
    print(f"{options.encoder} on {hardware(encoder.use_precision(options.precision))}")
    print(*(f"{name} {version(name)}" for name in ("transformers", "onnxruntime", "openvino") if find_spec(name)))
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as scorer:
        encoder.save_pretrained(folder)
        setup = Setup(
            folder,
            scorer,
            encoder.precision,
            options.flash,
            options.graphs,
            options.compile,
            options.scale,
            options.repeats,
        )
        for name in options.jobs or JOBS:
            JOBS[name](setup, encoder.tokenizer)
