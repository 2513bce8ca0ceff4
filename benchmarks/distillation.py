"""A MiniLM distilled from BERT-base, beside its teacher and beside the same MiniLM trained on the labels alone.

With few labels the teacher is MPNet, as `eb.train` chooses then. BERT-base learns less from them than MiniLM does.
The speed is that of the student's int8 export over that of ONNX Runtime's int8 on the teacher, for a single task.
"""

import argparse
import logging
import statistics
from dataclasses import replace
from pathlib import Path

import peer_graphs
import trained
from common import in_turn

import extrabert as eb

SETS = {"hwu64": trained.hwu64, "sst-sts": trained.sst_and_sts}
FEW = 500


def speed_ratios(teacher: Path, student: Path, task: str, texts: list) -> str:
    if not (teacher / "peer/tokenizer.json").exists():
        peer_graphs.write(teacher, task)
    theirs = peer_graphs.predictor(teacher / "peer", "onnx", "int8")
    ours = eb.MultiTaskModel.from_pretrained(student, backend="onnx", precision="int8")
    ratios = []
    for calls in ([[text] for text in texts[:100]], [texts]):
        runs = {
            "theirs": lambda calls=calls: list(map(theirs, calls)),
            "ours": lambda calls=calls: [ours.predict(task, some) for some in calls],
        }
        seconds = in_turn(runs, 3)
        ratios.append(statistics.median(seconds["theirs"]) / statistics.median(seconds["ours"]))
    return f"The student is {ratios[0]:.1f} times as fast for one request, and {ratios[1]:.1f} in bulk."


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the trained models")
    parser.add_argument("set", choices=SETS)
    parser.add_argument(
        "--few", action="store_true", help=f"keep {FEW} labelled rows of each task, also for the teacher"
    )
    parser.add_argument("--rows", type=int, help="cut each task's training set to this size")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    data, name, unlabelled = SETS[options.set](), options.set + "-few" * options.few, []
    data = {task: replace(part, train=part.train[: options.rows]) for task, part in data.items()}
    if options.few:
        unlabelled = [example.input for part in data.values() for example in part.train[FEW:]]
        data = {task: replace(part, train=part.train[:FEW]) for task, part in data.items()}

    teacher, alone = (
        trained.model(options.folder, encoder, data, name) for encoder in ("mpnet" if options.few else "base", "minilm")
    )
    student = options.folder / f"{name}-student"
    if not (student / "extrabert.json").exists():
        eb.distil(teacher, data, unlabelled=unlabelled, out=student, overwrite=True, progress=False)
    models = {
        "Teacher": eb.MultiTaskModel.from_pretrained(teacher),
        "On the labels alone": eb.MultiTaskModel.from_pretrained(alone),
        "Student": eb.MultiTaskModel.from_pretrained(student),
        "Student in int8": eb.MultiTaskModel.from_pretrained(student, backend="onnx", precision="int8"),
    }
    print(f"| {name}: test (dev) | {' | '.join(data)} |\n|---|{'---|' * len(data)}")
    for who, model in models.items():
        test, dev = (model.evaluate_all({task: getattr(data[task], part) for task in data}) for part in ("test", "dev"))
        cells = ["{:.3f} ({:.3f})".format(*(next(iter(part[task].values())) for part in (test, dev))) for task in data]
        print(f"| {who} | {' | '.join(cells)} |", flush=True)
    if not options.few:
        task = next(iter(data))
        print(speed_ratios(teacher, student, task, [example.input for example in data[task].test]))


if __name__ == "__main__":
    main()
