"""Prefect's server in a thread of this process, so that it shares its imports and never outlives it."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context

import uvicorn
from starlette.datastructures import Headers
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from trendlink.schemas.problems import Problem, Refusal

LOOPBACK = "127.0.0.1"
HOSTS = (LOOPBACK, "localhost")
STOP_SECONDS = 5


def same_origin_only(app: ASGIApp, origins: list[str]) -> ASGIApp:
    """Refuse what another site's page sends from the operator's browser. CORS would only hide the answer."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        origin = None if scope["type"] == "lifespan" else Headers(scope=scope).get("origin")
        if origin is None or origin in origins:
            await app(scope, receive, send)
        elif scope["type"] == "http":
            await PlainTextResponse("Requests from other origins are refused.", 403)(scope, receive, send)
        else:
            await WebSocketClose()(scope, receive, send)

    return guarded


def origins_of(listener: socket.socket) -> list[str]:
    return [f"http://{host}:{listener.getsockname()[1]}" for host in HOSTS]


@contextmanager
def serving(listener: socket.socket, schedules: bool) -> Iterator[None]:
    """Serve during the block, under Prefect's current settings."""
    from prefect.server.api.server import create_app

    app = same_origin_only(create_app(ephemeral=not schedules, ignore_cache=True), origins_of(listener))
    config = uvicorn.Config(
        TrustedHostMiddleware(app, HOSTS), log_level="error", lifespan="on", timeout_graceful_shutdown=1
    )
    server = uvicorn.Server(config)

    def serve() -> None:
        with suppress(SystemExit):  # uvicorn's way of saying that it could not start
            server.run([listener])

    thread = threading.Thread(target=copy_context().run, args=(serve,), daemon=True)
    thread.start()
    try:
        while thread.is_alive() and not server.started:
            thread.join(0.02)
        if not server.started:
            fix = "Check that Prefect's folder (PREFECT_HOME) can be written, or use `update --direct`."
            raise Refusal(Problem(rule="Prefect's server did not start", fix=fix))
        yield
    finally:
        server.should_exit = True
        thread.join(STOP_SECONDS)
