"""The user's Prefect server or, without one, a server on loopback that never outlives its starter."""

import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx
from prefect import get_client
from prefect.context import get_settings_context
from prefect.settings import (
    PREFECT_API_AUTH_STRING,
    PREFECT_API_URL,
    PREFECT_UI_URL,
    get_current_settings,
    temporary_settings,
)

from trendlink.flows.cli.printing import remark
from trendlink.flows.cli.server_thread import LOOPBACK, origins_of, serving
from trendlink.flows.orchestration.flow import ON_OWN_SERVER
from trendlink.flows.warehouse.files import replacing
from trendlink.flows.warehouse.system import OWNER_WRITES
from trendlink.schemas.problems import Problem, Refusal

# A single update needs its runs recorded, and none of the services that take most of a server's start.
FOR_ONE_UPDATE = {
    "server.services.triggers.enabled": False,
    "server.services.event_persister.batch_size": 500,
    "server.register_blocks_on_start": False,
    "server.ui.enabled": False,
}


@dataclass(frozen=True)
class OwnServer:
    address: str
    login: str  # user:password

    def __repr__(self) -> str:
        return f"OwnServer({self.address})"


@contextmanager
def prefect_server(port: int | None = None, password_file: Path | None = None) -> Iterator[OwnServer | None]:
    """Yield the server that was started for this block, or None where Prefect's settings name one.

    With a `password_file`, the server has a scheduler and its web page, and keeps its password there.
    """
    if url := get_current_settings().api.url:
        _require_configured(url, port)
        yield None
        return
    remark("Starting Prefect.")
    # Requests to our own server must not go through a proxy.
    for name in ("no_proxy", "NO_PROXY"):
        others = os.environ.get(name) or os.environ.get(name.swapcase())
        os.environ[name] = others if others == "*" else ",".join(filter(None, [others, LOOPBACK]))
    try:
        listener = socket.create_server((LOOPBACK, port or 0))
    except (OSError, OverflowError):
        if port is None:
            raise
        raise Refusal(Problem(rule=f"port {port} cannot be used", fix="Name another with --port.")) from None
    server, schedules = OwnServer(origins_of(listener)[0], _login(password_file)), password_file is not None
    with (
        listener,
        _server_settings(server, listener, schedules),
        serving(listener, schedules),
        connected_to(server),
    ):
        yield server


@contextmanager
def connected_to(server: OwnServer | None) -> Iterator[None]:
    """Send this block's runs to trendlink's own server, if there is one."""
    settings: dict[Any, str] = {}
    if server is not None:
        settings = {
            PREFECT_API_URL: f"{server.address}/api",
            PREFECT_UI_URL: server.address,
            PREFECT_API_AUTH_STRING: server.login,
        }
    token = ON_OWN_SERVER.set(server is not None)
    try:
        with temporary_settings(settings):
            yield
    finally:
        ON_OWN_SERVER.reset(token)


def _require_configured(url: str, port: int | None) -> None:
    """Say which server will receive the runs, and refuse one that does not answer."""
    profile = get_settings_context().profile
    if os.environ.get("PREFECT_API_URL"):
        source = "PREFECT_API_URL"
    elif profile.settings.get(PREFECT_API_URL) == url:
        source = f'the Prefect profile "{profile.name}"'
    else:
        source = "a Prefect settings file in this folder"
    # Without what stands before the host, which can be a password.
    server = f"the Prefect server at {urlsplit(url).netloc.rpartition('@')[2]}, which {source} names"
    if port is not None:
        rule = f"--port is for trendlink's own server, and not for {server}"
        raise Refusal(Problem(rule=rule, fix="Leave out one of the two."))
    with get_client(sync_client=True) as client:
        try:
            client.read_flow_runs(limit=1)
        except httpx.HTTPError as error:
            if isinstance(error, httpx.HTTPStatusError):
                rule = f"{server}, answers with the status {error.response.status_code}"
                fix = "Check its address, and its password in PREFECT_API_AUTH_STRING"
            else:
                rule, fix = f"{server}, does not answer", "Start it"
            fix += ", or remove the setting, or use `update --direct`."
            raise Refusal(Problem(rule=rule, fix=fix)) from None
    remark(f"Runs are recorded on {server}.")


def _login(password_file: Path | None) -> str:
    """A new password for a single update. That of a schedule is kept, so that a restart logs nobody out."""
    login = f"trendlink:{secrets.token_hex(16)}"
    if password_file is None:
        return login
    if (chosen := get_current_settings().server.api.auth_string) and chosen.get_secret_value():
        remark("The server's password is that of PREFECT_SERVER_API_AUTH_STRING.")
        return chosen.get_secret_value()
    if password_file.exists():
        login = password_file.read_text(encoding="utf-8").strip() or login
    with replacing(password_file, OWNER_WRITES) as draft:
        draft.write_text(login, encoding="utf-8")
    remark(f"The server's password is in {password_file}")
    return login


def _server_settings(server: OwnServer, listener: socket.socket, schedules: bool) -> Any:
    settings = get_current_settings()
    values: dict[Any, Any] = {
        "server.api.auth_string": server.login,
        "api.auth_string": server.login,
        "server.api.cors_allowed_origins": ",".join(origins_of(listener)),
        "server.ui.api_url": f"{server.address}/api",
        # By default Prefect copies its web page into its own installation.
        "server.ui.static_directory": settings.server.ui.static_directory or str(settings.home / "ui"),
        "server.services.task_run_recorder.batch_size": 100,
        "server.services.task_run_recorder.flush_interval": 1,  # Prefect cuts it to whole seconds
    }
    if not schedules:
        values.update(FOR_ONE_UPDATE)
    return temporary_settings(values)
