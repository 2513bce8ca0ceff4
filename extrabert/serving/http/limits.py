"""What the server refuses, and how it says so."""

from dataclasses import dataclass

from pydantic_core import to_json
from starlette.responses import Response

OPENAI_ROUTE = "/v1/embeddings"
_ERROR_TYPES = {424: "Backend", 429: "Overloaded", 500: "Backend"}


@dataclass(frozen=True)
class Limits:
    body_bytes: int = 2_000_000
    inputs: int = 256
    concurrent_requests: int = 512
    batch_tokens: int = 4096
    waiting_tokens: int = 250_000
    seconds_to_send: float = 30


class RefusedError(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.status, self.message = status, message

    def response(self, route: str) -> Response:
        kind = _ERROR_TYPES.get(self.status, "Validation")
        content = {"message": self.message, "code": self.status} if route == OPENAI_ROUTE else {"error": self.message}
        headers = {429: {"Retry-After": "1"}, 401: {"WWW-Authenticate": "Bearer"}}.get(self.status)
        return as_json(content | {"error_type": kind}, self.status, headers)


def overloaded() -> RefusedError:
    return RefusedError(429, "The server is overloaded. Try again in a moment.")


def as_json(content: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """Several times as fast as FastAPI's own encoding. The fallback is for numpy values from a user's own kind."""
    body = to_json(content, inf_nan_mode="null", fallback=lambda value: value.tolist())
    return Response(body, status, headers, "application/json")
