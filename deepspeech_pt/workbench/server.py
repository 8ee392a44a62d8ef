"""Opens a project, and serves it to those who have its token."""

import hmac
import json
import logging
import os
import secrets
import socket
import sqlite3
import sys
import threading
import webbrowser
from contextlib import ExitStack, suppress
from importlib.resources import files
from pathlib import Path
from types import FrameType

import uvicorn
from filelock import FileLock, Timeout
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from deepspeech_pt.base.atomic import atomic_path, require_writable_folder
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.serving.editor import PAGE_HEADERS, module_routes
from deepspeech_pt.serving.guard import error_response
from deepspeech_pt.serving.server import address_of, listening
from deepspeech_pt.serving.settings import Access
from deepspeech_pt.serving.sites import SiteCheck
from deepspeech_pt.workbench.project import DATABASE, Project
from deepspeech_pt.workbench.routes import Workbench
from deepspeech_pt.workbench.searching import waiting_search
from deepspeech_pt.workbench.supervisor import Supervisor
from deepspeech_pt.workbench.uploading import adopt_uploads

_USUAL_PORT = 2701
_ADDRESS = ".address.json"  # the token and the port, which stay, so that open pages carry on
_OWN_NAMES = ("train.csv", "dev.csv", "test.csv", "recordings", "runs", "models")


def serve(folder: Path, host: str, port: int | None, opens_browser: bool) -> None:
    """Until SIGTERM or Ctrl-C."""
    access = Access(host=host)
    if not access.is_local:
        warn("Other machines can reach the workbench. Its address, and all else, go unencrypted.")
    for name in _OWN_NAMES if not (folder / DATABASE).exists() else ():
        if (folder / name).exists():
            raise InputError(
                f"{folder} is no project, and holds {name}, which a project writes to. Name a new "
                "folder, and add this one from the page."
            )
    require_writable_folder(folder, "FOLDER")
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder / ".server.lock", timeout=0))
        except Timeout:
            raise InputError(f"Another ds-workbench has {folder} open. Use its page.") from None
        project = Project(folder)
        token, listener = _token_and_socket(folder / _ADDRESS, host, port)
        stack.enter_context(listener)
        with suppress(sqlite3.OperationalError):  # a full disk: the next start does it
            adopt_uploads(project)
        to_train = "SELECT 1 FROM models WHERE state = 'training'"
        chores = Supervisor(project, "chores", lambda: True)
        training = Supervisor(project, "training", lambda: project.one(to_train))
        searches = Supervisor(project, "searches", lambda: waiting_search(project))
        for supervisor in (chores, training, searches):
            stack.callback(supervisor.close)
        config = uvicorn.Config(
            _application(Workbench(project, chores, training, searches), access, token),
            http="h11",
            ws="none",
            lifespan="off",
            log_level=logging.CRITICAL,  # a player drops its requests, which uvicorn would log
            server_header=False,
            timeout_graceful_shutdown=1,
        )
        logging.getLogger("uvicorn.error").setLevel(logging.ERROR)
        address = f"http://{address_of(listener)}/?token={token}"
        address = address.replace("//0.0.0.0:", f"//{socket.gethostname()}:")
        print(f"The workbench is at {address}", flush=True)
        note("Keep this window open while you work. Ctrl-C stops it.")
        # Without a desktop, Python would start a text browser in this terminal.
        has_desktop = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & {*os.environ}
        if opens_browser and (has_desktop or "BROWSER" in os.environ):
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        _Server(config).run([listener])


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """uvicorn's own would raise the signal again in the end, for an exit status of failure."""
        self.should_exit = True


def _token_and_socket(file: Path, host: str, port: int | None) -> tuple[str, socket.socket]:
    """A browser keeps unsent edits by address, so a project comes back at its last port."""
    try:
        stored = json.loads(file.read_bytes())
        token, last_port = str(stored["token"]), int(stored["port"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        stored, token, last_port = {}, secrets.token_hex(16), _USUAL_PORT
    try:
        listener = listening(host, last_port if port is None else port, "")
    except InputError:
        if port is not None:
            raise
        listener = listening(host, 0, "")
    if (now := {"token": token, "port": listener.getsockname()[1]}) != stored:
        with atomic_path(file) as partial:
            partial.write_text(json.dumps(now))
        file.chmod(0o600)
    return token, listener


def _application(bench: Workbench, access: Access, token: str) -> Starlette:
    """All but the page lie under /TOKEN/, so that its scripts' relative links carry the token."""
    index = (files(__package__) / "page" / "index.html").read_text("utf-8")

    async def page(_: Request) -> Response:
        return HTMLResponse(index.replace("{token}", token))

    async def refuse(request: Request, error: Exception) -> Response:
        if isinstance(error, OSError | sqlite3.OperationalError):
            reason = getattr(error, "strerror", None) or error
            error = HTTPException(507, f"The project cannot be written to ({reason}). Free space.")
        return error_response(request, error)

    routes = [
        *module_routes("deepspeech_pt.serving", "/serving/page"),
        *module_routes(__package__, "/workbench/page"),
        Mount("/api", routes=list(bench.routes())),
    ]
    errors = [HTTPException, InputError, ClientDisconnect, OSError, sqlite3.OperationalError, 500]
    return Starlette(
        routes=[Route("/", page), Mount(f"/{token}", routes=routes)],
        middleware=[Middleware(_TokenGuard, SiteCheck(access), token)],
        exception_handlers=dict.fromkeys(errors, refuse),
    )


class _TokenGuard:
    def __init__(self, app: ASGIApp, check_site: SiteCheck, token: str) -> None:
        self._app, self._check_site, self._token = app, check_site, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(PAGE_HEADERS)
            await send(message)

        client = HTTPConnection(scope)
        given = scope["path"][1:].partition("/")[0] or client.query_params.get("token", "")
        try:
            if not hmac.compare_digest(given.encode(errors="replace"), self._token.encode()):
                raise HTTPException(403, "Open the whole address that ds-workbench has printed.")
            self._check_site(client)
            if "transfer-encoding" in client.headers or (
                scope["method"] == "PUT" and "content-length" not in client.headers
            ):
                raise HTTPException(411, "A request must state its length.")
        except HTTPException as refusal:
            await error_response(client, refusal)(scope, receive, with_headers)
        else:
            await self._app(scope, receive, with_headers)
