"""The process of trendlink's own Prefect server. Its arguments are the port, and 1 if it runs schedules.

It prints the port that it listens on, and serves until its standard input closes. That happens however the
starter ends, so the server can ignore signals and still record how a run ended.
"""

import os
import signal
import socket
import sys
import threading
import time
from contextlib import nullcontext

import uvicorn
from starlette.datastructures import Headers
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

LOOPBACK = "127.0.0.1"
HOSTS = (LOOPBACK, "localhost")
STOP_SECONDS = 5


class _DeafServer(uvicorn.Server):
    capture_signals = nullcontext  # type: ignore[assignment]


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


def serve(listener: socket.socket, schedules: bool) -> None:
    origins = [f"http://{host}:{listener.getsockname()[1]}" for host in HOSTS]
    os.environ.update(
        PREFECT_UI_API_URL=f"{origins[0]}/api", PREFECT_SERVER_CORS_ALLOWED_ORIGINS=",".join(origins)
    )
    # Prefect reads its settings when it is imported.
    from prefect.server.api.server import create_app

    app = same_origin_only(create_app(ephemeral=not schedules, final=True), origins)
    config = uvicorn.Config(
        TrustedHostMiddleware(app, HOSTS), log_level="error", lifespan="on", timeout_graceful_shutdown=1
    )
    server = _DeafServer(config)

    def stop_with_the_starter() -> None:
        os.read(sys.stdin.fileno(), 1)
        server.should_exit = True
        time.sleep(STOP_SECONDS)
        os._exit(1)

    threading.Thread(target=stop_with_the_starter, daemon=True).start()
    server.run([listener])


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        bound = socket.create_server((LOOPBACK, int(sys.argv[1])))
    except (OSError, OverflowError):
        raise SystemExit(1) from None
    print(bound.getsockname()[1], flush=True)
    # Nobody reads more, and a full pipe would block the server.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    serve(bound, sys.argv[2] == "1")
