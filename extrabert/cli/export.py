"""`extrabert export`."""

from collections.abc import Sequence

import click

from extrabert.cli import console


@click.command()
@click.argument("model_name", metavar="MODEL")
@click.option("--format", type=click.Choice(["onnx", "transformers"]), default="onnx", show_default=True)
@click.option("--out", metavar="FOLDER", help="[default: onnx, or for transformers, exported]")
@click.option("--task", "tasks", multiple=True, help="[default: all]")
@click.option("--int8", is_flag=True, help="Quantise the encoder: a quarter of the size, and faster.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier export in that folder.")
@console.import_option
@console.json_option
def export(
    model_name: str, format: str, out: str | None, tasks: Sequence[str], int8: bool, overwrite: bool, as_json: bool
) -> None:
    """Write ONNX graphs, which predict, evaluate and serve run without torch; or one task as a transformers model."""
    if format == "transformers" and len(tasks) > 1:
        raise click.UsageError("A transformers model has one task. Give --task once.")
    if format == "transformers" and int8:
        raise click.UsageError("Only ONNX graphs are quantised. Leave --int8 or --format out.")
    from extrabert.multitask import MultiTaskModel

    model = MultiTaskModel.from_pretrained(model_name, device="cpu", precision="fp32")
    if format == "transformers":
        model.export_transformers(out := out or "exported", *tasks, overwrite=overwrite)
        console.show(as_json, {"out": out}, f"Wrote the task to {out}, which transformers.pipeline opens.")
        return
    difference = model.export_onnx(out := out or "onnx", tasks or None, int8=int8, overwrite=overwrite)
    text = f"Wrote the graphs to {out}. Their outputs are within {difference:.1e} of the model's."
    console.show(as_json, {"out": out, "largest_difference": difference}, text)
