"""`extrabert serve`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from extrabert.cli import console
from extrabert.errors import importing_extra


@click.command()
@click.argument("model_name", metavar="MODEL")
@click.option("--host", default="127.0.0.1", show_default=True, help="Another address needs a key, or --no-api-key.")
@click.option("--port", type=click.IntRange(0, 65535), default=8080, show_default=True, help="0 takes a free one.")
@click.option("--api-key", envvar="EXTRABERT_API_KEY", show_envvar=True, help="Clients send it as a bearer token.")
@click.option("--no-api-key", is_flag=True, help="Answer anyone who can reach the address.")
@click.option("--task", "tasks", multiple=True, help="The tasks to serve.  [default: all]")
@click.option("--max-inputs", "inputs", type=click.IntRange(1), help="In one request.  [default: 256]")
@click.option("--max-body-bytes", "body_bytes", type=click.IntRange(1), help="[default: 2000000]")
@click.option("--max-concurrent-requests", "concurrent_requests", type=click.IntRange(1), help="[default: 512]")
@click.option("--max-batch-tokens", "batch_tokens", type=click.IntRange(1), help="[default: 4096]")
@console.hardware_options
@console.backend_option
@console.import_option
def serve(
    model_name: str, host: str, port: int, api_key: str | None, no_api_key: bool, tasks: Sequence[str], **options: Any
) -> None:
    """Answer HTTP requests with a saved or exported model. Open the address in a browser to try it.

    \b
      extrabert serve model
      curl 127.0.0.1:8080/predict_all --json '{"inputs": "Where is my parcel?"}'
    """
    with importing_extra("serve"):
        from extrabert.serving.http import server
        from extrabert.serving.http.app import create_app
        from extrabert.serving.http.guard import Access
        from extrabert.serving.http.limits import Limits
        from extrabert.serving.runtime.engines import sharing_cores
    if api_key and no_api_key:
        raise click.UsageError("There is an API key, from --api-key or EXTRABERT_API_KEY. Leave --no-api-key out.")
    if not (api_key or no_api_key or server.is_local(host)):
        raise click.UsageError(f"Other machines can reach {host}. Give --api-key, or --no-api-key to let anyone in.")

    with sharing_cores():
        model = console.load_model(model_name, options)
    # Clients see the name, and have no need of the folder's path.
    name = Path(model_name).resolve().name if Path(model_name).expanduser().exists() else model_name
    access, limits = Access(api_key, open_to_all=no_api_key), Limits(**console.given(options))
    app = create_app(model, name, list(tasks or model.tasks), access, limits)
    model.embed(["The first pass is the slowest, so no client should get it."], "mean")
    console.say(model.encoder.describe_device())
    server.run(app, host, port)
