"""Listen on an address until a signal comes, and then finish the requests that were accepted."""

import gc
import ipaddress
import signal
import socket

import uvicorn
from starlette.types import ASGIApp

from extrabert.errors import InputError
from extrabert.log import logger


def is_local(host: str) -> bool:
    return ipaddress.ip_address(_resolve(host)[1]).is_loopback


def run(app: ASGIApp, host: str, port: int) -> None:
    family, address = _resolve(host)
    try:
        listener = socket.create_server((address, port), family=family, backlog=2048)
    except OSError as error:
        raise InputError(f"Cannot listen on port {port} of {host}: {error.strerror}. Choose another.") from error
    # Headers and body are written apart, and the body would otherwise wait for the client's acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # An access log would hold each request's address, where a client may put a text.
    server = uvicorn.Server(uvicorn.Config(app, access_log=False, log_level="error", server_header=False, ws="none"))
    # When uvicorn has finished it raises the signal again, which by default would end the process as a failure.
    signal.signal(signal.SIGTERM, server.handle_exit)
    # The model's objects live as long as the server, and looking through them would pause it now and then.
    gc.freeze()
    shown = f"[{address}]" if family == socket.AF_INET6 else address
    logger.info(f"Listening on http://{shown}:{listener.getsockname()[1]}")
    server.run([listener])


def _resolve(host: str) -> tuple[socket.AddressFamily, str]:
    try:
        family, *_, address = min(socket.getaddrinfo(host, None, type=socket.SOCK_STREAM))
    except (OSError, UnicodeError) as error:
        raise InputError(f"Unknown host {host!r}. Give an address of this machine, such as 127.0.0.1.") from error
    return family, str(address[0])
