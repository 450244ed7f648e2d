"""The server's socket, and uvicorn on it."""

import gc
import socket
import sys
from contextlib import suppress

import uvicorn
from starlette.types import ASGIApp

from jaxdeleg.errors import InputError
from jaxdeleg.messages import quoted
from jaxdeleg.providers.hosted import is_loopback
from jaxdeleg.serve.server.access import KEY_VARIABLE

_BACKLOG = 4096
_KEEP_ALIVE_SECONDS = 75  # Longer than clients keep a connection, so that they are who closes it.
_MOST_FILES = 2**16


def bound_socket(host: str, port: int, *, has_key: bool) -> socket.socket:
    """Returns a socket that has its address, but accepts nobody yet.

    Raises:
        InputError: If the address is taken, or reaches beyond this machine without a key.
    """
    if not (has_key or is_loopback(host)):
        raise InputError(
            f"on {quoted(host)} others could spend your money; set {KEY_VARIABLE} to a key for "
            "your clients"
        )
    listener = socket.socket(
        socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP
    )
    try:
        if sys.platform != "win32":  # There it would let two servers share the port.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
    except (OSError, TypeError) as error:
        listener.close()
        cause = getattr(error, "strerror", error)
        raise InputError(f"cannot listen on {quoted(host)}, port {port}: {cause}") from None
    return listener


def make_server(app: ASGIApp, deadline: float) -> uvicorn.Server:
    """Returns a server that, when told to stop, first finishes the requests that it has."""
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        ws="none",
        lifespan="on",
        backlog=_BACKLOG,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=int(deadline) + 2,
    )
    return uvicorn.Server(config)


def prepare_process() -> None:
    """Makes room for two sockets a request, and keeps garbage collections short and frequent."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        most = _MOST_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000, 5, 5)
