"""The ASGI application for one model."""

import base64
import hashlib
import re
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import prometheus_client
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import HTMLResponse, Response

from extrabert.errors import InputError
from extrabert.inference.predictor import Predictor
from extrabert.serving.http.batcher import Batcher
from extrabert.serving.http.guard import Access, Guard
from extrabert.serving.http.limits import OPENAI_ROUTE, Limits, RefusedError, as_json
from extrabert.serving.http.metrics import Metrics
from extrabert.serving.http.routes import Routes
from extrabert.tasks import TASKS, Classification
from extrabert.version import __version__

_DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16", "int8": "int8"}
_SEND_JSON = "Send a JSON object, as 'Content-Type: application/json'."


def create_app(model: Predictor, name: str, tasks: Sequence[str], access: Access, limits: Limits) -> FastAPI:
    metrics = Metrics()
    routes = Routes(model, name, tasks, Batcher(limits, metrics), limits)
    description, page = (
        _describe(model, name, tasks, limits),
        files(__package__).joinpath("page.html").read_text("utf-8"),
    )
    # FastAPI's pages of documentation load their scripts from elsewhere.
    app = FastAPI(title="extrabert", version=__version__, docs_url=None, redoc_url=None)
    app.post("/predict")(routes.predict)
    app.post("/predict_all")(routes.predict_all)
    app.post("/embed")(routes.embed)
    app.post("/rerank")(routes.rerank)
    app.post(OPENAI_ROUTE)(routes.openai_embeddings)

    @app.get("/health")
    async def health() -> Response:
        return Response()

    @app.get("/info")
    async def info() -> Response:
        return as_json(description)

    @app.get("/metrics")
    async def prometheus() -> Response:
        return Response(
            prometheus_client.generate_latest(metrics.registry), media_type=prometheus_client.CONTENT_TYPE_LATEST
        )

    @app.get("/", include_in_schema=False)
    async def try_it() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": _policy(page)})

    for error in (RefusedError, InputError, RequestValidationError, HTTPException):
        app.add_exception_handler(error, _refuse)
    paths = {getattr(route, "path", "") for route in app.routes}
    app.add_middleware(Guard, access=access, limits=limits, metrics=metrics, routes=paths)
    return app


async def _refuse(request: Request, error: Exception) -> Response:
    match error:
        case RefusedError():
            refusal = error
        case RequestValidationError():
            # FastAPI's own answer would quote the whole body.
            problem = error.errors()[0]
            field = next((part for part in problem["loc"][1:2] if isinstance(part, str)), None)
            wrong = "Should be text, or a list of texts" if field in ("input", "inputs") else problem["msg"]
            message = f"{field!r} is missing" if problem["type"] == "missing" else f"{field!r}: {wrong}"
            refusal = RefusedError(422, f"{message}." if field else _SEND_JSON)
        case HTTPException(status_code=400):
            refusal = RefusedError(422, _SEND_JSON)
        case HTTPException():
            refusal = RefusedError(error.status_code, f"{error.detail}. /openapi.json lists the routes.")
        case _:
            refusal = RefusedError(422, str(error))
    return refusal.response(request.scope["path"])


def _describe(model: Predictor, name: str, names: Sequence[str], limits: Limits) -> dict[str, Any]:
    tasks = {task: model.task(task) for task in names}
    vectors = model.encoder.sentence_vectors
    model_type: dict[str, Any] = {"embedding": {"pooling": vectors.poolings[0] if vectors else "mean"}}
    if isinstance(first := tasks[names[0]], Classification):
        labels = dict(enumerate(map(str, first.labels)))
        model_type = {"classifier": {"id2label": labels, "label2id": {label: at for at, label in labels.items()}}}
    return {
        "model_id": name,
        "model_dtype": _DTYPES[model.encoder.precision],
        "model_type": model_type,
        "max_concurrent_requests": limits.concurrent_requests,
        "max_input_length": max(task.length_limit(model.encoder.tokenizer) for task in tasks.values()),
        "max_batch_tokens": limits.batch_tokens,
        "max_client_batch_size": limits.inputs,
        "auto_truncate": True,
        "tokenization_workers": 1,
        "version": __version__,
        "tasks": {
            key: {"kind": TASKS.name_of(task), "pairs": task.takes_pairs, "labels": getattr(task, "labels", None)}
            for key, task in tasks.items()
        },
    }


def _policy(page: str) -> str:
    """The browser may run the page's own script and style, and fetch from this server alone."""
    allowed = ["default-src 'none'", "connect-src 'self'", "img-src data:", "frame-ancestors 'none'"]
    for tag, content in re.findall(r"<(script|style)>(.*?)</\1>", page, re.S):
        allowed.append(f"{tag}-src 'sha256-{base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()}'")
    return "; ".join(allowed)
