"""The user's Prefect server or, without one, a server on loopback that never outlives its starter."""

import os
import secrets
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import httpx
from prefect.settings import (
    PREFECT_API_AUTH_STRING,
    PREFECT_API_URL,
    PREFECT_SERVER_API_AUTH_STRING,
    PREFECT_UI_URL,
    get_current_settings,
    temporary_settings,
)

from trendlink.schemas.problems import Problem, Refusal

LOOPBACK = "127.0.0.1"
START_SECONDS, STOP_SECONDS = 300, 15


@contextmanager
def prefect_server(
    say: Callable[[str], None], port: int | None = None, schedules: bool = False
) -> Iterator[bool]:
    """Yields whether the server is our own. Only one for `schedules` has a scheduler and the web page."""
    if url := get_current_settings().api.url:
        if port is not None:
            rule = "--port is for trendlink's own server, and PREFECT_API_URL names another"
            raise Refusal(Problem(rule=rule, fix="Leave out one of the two."))
        _require_answer(url)
        yield False
        return
    say("Starting Prefect.")
    # Requests to our own server must not go through a proxy.
    for name in ("no_proxy", "NO_PROXY"):
        others = os.environ.get(name) or os.environ.get(name.swapcase())
        os.environ[name] = others if others == "*" else ",".join(filter(None, [others, LOOPBACK]))
    # Nobody else has any business with the server of a single update.
    login = f"trendlink:{secrets.token_hex(16)}"
    locked: dict[Any, str] = (
        {} if schedules else dict.fromkeys((PREFECT_API_AUTH_STRING, PREFECT_SERVER_API_AUTH_STRING), login)
    )
    with _listening(port or 0) as listener, temporary_settings(locked):
        address = f"http://{LOOPBACK}:{listener.getsockname()[1]}"
        process = _started(listener, address, schedules)
    try:
        _await_health(process, address)
        with temporary_settings(locked | {PREFECT_API_URL: f"{address}/api", PREFECT_UI_URL: address}):
            yield True
    finally:
        try:
            process.communicate(timeout=STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _require_answer(url: str) -> None:
    from prefect.client.orchestration import get_client

    with get_client(sync_client=True) as client:
        if client.api_healthcheck() is not None:
            # The host alone, since the address can hold a password.
            rule = f"the Prefect server at {urlsplit(url).netloc.rpartition('@')[2]} does not answer"
            raise Refusal(
                Problem(rule=rule, fix="Start it, or unset PREFECT_API_URL, or use `update --direct`.")
            )


def _listening(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except (OSError, OverflowError):
        raise Refusal(Problem(rule=f"port {port} cannot be used", fix="Name another with --port.")) from None


def _started(listener: socket.socket, address: str, schedules: bool) -> subprocess.Popen[bytes]:
    settings = {
        "PREFECT_UI_API_URL": f"{address}/api",
        "PREFECT_UI_ENABLED": str(schedules),
        # Prefect's default lets any page in the operator's browser call the server.
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": address,
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    }
    return subprocess.Popen(
        [
            sys.executable,
            "-P",
            "-m",
            __name__,
            str(listener.fileno()),
            "schedules" if schedules else "records",
        ],
        env=os.environ | get_current_settings().to_environment_variables(exclude_unset=True) | settings,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        pass_fds=[listener.fileno()],
        start_new_session=True,  # so that it still records the end of a run after Ctrl-C
    )


def _await_health(process: subprocess.Popen[bytes], address: str) -> None:
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        try:
            if httpx.get(f"{address}/api/health", timeout=10, trust_env=False).is_success:
                return
        except httpx.TransportError:
            pass
        time.sleep(0.1)
    fix = "Check that Prefect's folder (PREFECT_HOME) can be written, or use `update --direct`."
    raise Refusal(Problem(rule="Prefect's server did not start", fix=fix))


def _serve(descriptor: int, schedules: bool) -> None:
    """Serve until standard input closes, which it does however the starter ends."""
    import uvicorn
    from prefect.server.api.server import create_app
    from starlette.middleware.trustedhost import TrustedHostMiddleware

    app = TrustedHostMiddleware(create_app(ephemeral=not schedules, final=True), [LOOPBACK, "localhost"])
    server = uvicorn.Server(
        uvicorn.Config(app, log_level="error", lifespan="on", timeout_graceful_shutdown=3)
    )

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        server.should_exit = True
        time.sleep(STOP_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    server.run([socket.socket(fileno=descriptor)])


if __name__ == "__main__":
    _serve(int(sys.argv[1]), sys.argv[2] == "schedules")
