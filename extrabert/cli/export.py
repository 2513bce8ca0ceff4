"""`extrabert export`."""

from collections.abc import Sequence

import click

from extrabert.cli import console


@click.command()
@click.argument("model_name", metavar="MODEL")
@click.option("--out", metavar="FOLDER", default="onnx", show_default=True, help="For the graph and its two files.")
@click.option("--task", "tasks", multiple=True, help="[default: all]")
@click.option("--overwrite", is_flag=True, help="Replace the graph in that folder.")
@console.import_option
@console.json_option
def export(model_name: str, out: str, tasks: Sequence[str], overwrite: bool, as_json: bool) -> None:
    """Write one ONNX graph with all heads, to serve without torch."""
    from extrabert.multitask import MultiTaskModel

    model = MultiTaskModel.from_pretrained(model_name, device="cpu", precision="fp32")
    difference = model.export_onnx(out, tasks or None, overwrite=overwrite)
    text = f"Wrote the graph to {out}. Its outputs are within {difference:.1e} of the model's."
    console.show(as_json, {"out": out, "largest_difference": difference}, text)
