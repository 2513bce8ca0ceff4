"""`extrabert demo`."""

from dataclasses import asdict
from pathlib import Path

import click

from extrabert.cli import console

_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_TOY = "This is a toy: a small encoder and 400 model-labelled rows. Its scores say nothing about real data."
_QUESTIONS: dict[str, list[str | tuple[str, str]]] = {
    "sentiment": ["A lovely film with excellent music.", "The food was awful and the waiter was rude."],
    "paraphrase": [("How do I boil rice?", "How is rice boiled?"), ("How do I boil rice?", "How do I sell a boat?")],
    "similarity": [("A cat naps.", "A cat is napping."), ("A cat naps.", "The rent is due on Friday.")],
}


@click.command()
@click.option("--out", metavar="FOLDER", default="model", show_default=True, help="Where to save the model.")
@click.option("--overwrite", is_flag=True, help="Replace the model in that folder.")
@console.json_option
def demo(out: str, overwrite: bool, as_json: bool) -> None:
    """Train a small model on three toy tasks, in under a minute."""
    from extrabert.auto import train
    from extrabert.data.datasets.toy import toy_data

    console.say(_TOY)
    tasks = {"similarity": "regression"}
    model = train(toy_data(), _ENCODER, tasks=tasks, out=out, overwrite=overwrite)
    answers = {task: list(zip(inputs, model.predict(task, inputs), strict=True)) for task, inputs in _QUESTIONS.items()}
    lines = [
        f"  {task}: {question!r} -> {round(answer, 1) if isinstance(answer, float) else answer}"
        for task, pairs in answers.items()
        for question, answer in pairs
    ]
    saved = f"Saved the model in {out}. Open {Path(out) / 'report.html'} for the report."
    text = "\n".join(["Held-out scores on the toy data:", str(model.scores), "Predictions:", *lines, saved])
    console.show(as_json, {"out": out, "scores": model.scores and asdict(model.scores), "predictions": answers}, text)
