"""The user's Prefect server or, without one, a server on loopback that never outlives its starter."""

import os
import secrets
import subprocess
import sys
import time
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

from trendlink.flows.cli import server_process
from trendlink.flows.cli.printing import remark
from trendlink.flows.cli.server_process import LOOPBACK, STOP_SECONDS
from trendlink.flows.orchestration.flow import ON_OWN_SERVER
from trendlink.flows.warehouse.files import replacing
from trendlink.flows.warehouse.system import OWNER_WRITES
from trendlink.schemas.problems import Problem, Refusal

START_SECONDS = 300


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
    login = _login(password_file)
    process = _start(port or 0, login, schedules=password_file is not None)
    try:
        server = OwnServer(_await_address(process, port), login)
        with connected_to(server):
            yield server
    finally:
        try:
            process.communicate(timeout=STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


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


def _start(port: int, login: str, schedules: bool) -> subprocess.Popen[bytes]:
    settings = get_current_settings()
    environment = os.environ | settings.to_environment_variables(exclude_unset=True)
    # By default Prefect copies its web page into its own installation.
    environment.setdefault("PREFECT_UI_STATIC_DIRECTORY", str(settings.home / "ui"))
    environment |= {
        "PREFECT_SERVER_API_AUTH_STRING": login,
        "PREFECT_API_AUTH_STRING": login,
        "PREFECT_UI_ENABLED": str(schedules),
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    }
    command = [sys.executable, "-P", server_process.__file__, str(port), str(int(schedules))]
    return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def _await_address(process: subprocess.Popen[bytes], port: int | None) -> str:
    assert process.stdout is not None
    bound = process.stdout.readline().decode().strip()
    if not bound and port is not None:
        raise Refusal(Problem(rule=f"port {port} cannot be used", fix="Name another with --port."))
    address, deadline = f"http://{LOOPBACK}:{bound}", time.monotonic() + START_SECONDS
    while bound and process.poll() is None and time.monotonic() < deadline:
        try:
            if httpx.get(f"{address}/api/health", timeout=10, trust_env=False).is_success:
                return address
        except httpx.TransportError:
            time.sleep(0.1)
    fix = "Check that Prefect's folder (PREFECT_HOME) can be written, or use `update --direct`."
    raise Refusal(Problem(rule="Prefect's server did not start", fix=fix))
