"""What every request passes before it is parsed: the key, the host's name, the number in flight and the size."""

import asyncio
import hmac
import re
import time
import traceback
from dataclasses import dataclass

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from extrabert.log import logger
from extrabert.serving.http.limits import Limits, RefusedError, overloaded
from extrabert.serving.http.metrics import Metrics

_OPEN_ROUTES = ("/", "/health")
_LOCAL_HOST = re.compile(rb"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Access:
    """With no key, only requests to a local name are answered, unless the server is `open_to_all`."""

    api_key: str | None = None
    open_to_all: bool = False


class Guard:
    def __init__(self, app: ASGIApp, access: Access, limits: Limits, metrics: Metrics, routes: set[str]) -> None:
        self._app, self._access, self._limits, self._metrics, self._routes = app, access, limits, metrics, routes
        self._in_flight = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, route, status = time.perf_counter(), scope["path"], 0

        async def send_noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._admit(scope, receive, send_noting_status)
        except RefusedError as refusal:
            await refusal.response(route)(scope, receive, send_noting_status)
        except Exception as error:
            # An error's message can quote a text, so only its type and place are logged.
            logger.error("".join([f"{type(error).__name__} at:\n", *traceback.format_tb(error.__traceback__)]))
            if not status:
                await RefusedError(500, "The model failed on this request.").response(route)(
                    scope, receive, send_noting_status
                )
        self._metrics.requests.labels(route if route in self._routes else "other", status).inc()
        if scope["method"] == "POST" and status == 200:
            self._metrics.seconds.observe(time.perf_counter() - started)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        self._require_access(scope["path"], headers)
        if scope["method"] != "POST":
            await self._app(scope, receive, send)
            return
        self._require_size(int(headers.get(b"content-length", 0)))
        if self._in_flight >= self._limits.concurrent_requests:
            raise overloaded()
        self._in_flight += 1
        try:
            unread = [{"type": "http.request", "body": await self._read_body(receive)}]

            async def replay() -> Message:
                return unread.pop() if unread else await receive()

            await self._app(scope, replay, send)
        finally:
            self._in_flight -= 1

    def _require_access(self, route: str, headers: dict[bytes, bytes]) -> None:
        if key := self._access.api_key:
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            if route not in _OPEN_ROUTES and not (
                scheme.lower() == b"bearer" and hmac.compare_digest(given, key.encode())
            ):
                raise RefusedError(401, "Send the server's API key, as 'Authorization: Bearer KEY'.")
        elif not (self._access.open_to_all or _LOCAL_HOST.fullmatch(headers.get(b"host", b"localhost"))):
            # A web page can point a name of its own at this machine, and then read the answers.
            raise RefusedError(403, "This server answers only as localhost. For another name, give it an API key.")

    async def _read_body(self, receive: Receive) -> bytes:
        body = bytearray()
        try:
            async with asyncio.timeout(self._limits.seconds_to_send):
                while True:
                    message = await receive()
                    body += message.get("body", b"")
                    self._require_size(len(body))
                    if not message.get("more_body"):
                        return bytes(body)
        except TimeoutError:
            raise RefusedError(
                408, f"The request took over {self._limits.seconds_to_send:g} seconds to send."
            ) from None

    def _require_size(self, size: int) -> None:
        if size > self._limits.body_bytes:
            raise RefusedError(413, f"The body has over {self._limits.body_bytes:,} bytes. Split the request.")
