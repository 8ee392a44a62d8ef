"""Puts the routes together, listens, and stops without dropping what is in hand."""

import asyncio
import logging
import re
import signal
import socket
import sys
import time
from contextlib import ExitStack
from functools import partial
from types import FrameType
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, WebSocketRoute

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.serving import editor, uploads, vosk, wyoming
from deepspeech_pt.serving.guard import Guard, Lingering, error_response
from deepspeech_pt.serving.service import LARGEST_MESSAGE, Service

_MOST_SILENT_CONNECTIONS = 500  # that have sent no request
_OPEN_FILES = 10_240  # the most that macOS gives. An upload takes two, and many systems allow 1,024
# Seconds. A thread that leaves native code waits this long for another's Python, by default 5 ms.
_SWITCH_INTERVAL = 0.0005


def serve(service: Service, key: str | None) -> None:
    """Until SIGTERM or Ctrl-C."""
    access = service.settings.access
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < (wanted := _OPEN_FILES if hard < 0 else min(hard, _OPEN_FILES)):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    with ExitStack() as sockets:
        web, home = sockets.enter_context(listening(access.host, access.port, "")), None
        if access.wyoming_port is not None:
            host = access.wyoming_address(has_key=bool(key))
            home = sockets.enter_context(listening(host, access.wyoming_port, "wyoming_"))
            if key and access.wyoming_host is None and not access.is_local:
                note("Wyoming has no keys, so it stays on this machine. See --wyoming_host.")
            if not service.languages:
                warn("Home Assistant is told that the model is for English. See --language.")
        config = uvicorn.Config(
            _application(service, key),
            http="h11",
            ws="websockets-sansio",
            ws_max_size=LARGEST_MESSAGE,
            ws_ping_interval=None,  # a pong would queue behind the audio of a fast client
            ws_per_message_deflate=False,
            lifespan="off",
            log_level=logging.ERROR,
            access_log=False,
            server_header=False,
        )
        logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # the client is told
        sys.setswitchinterval(_SWITCH_INTERVAL)
        _Server(config, service, home).run([web])


def _application(service: Service, key: str | None) -> Starlette:
    model = {"id": service.name, "object": "model", "created": int(time.time())}
    model["owned_by"] = "deepspeech_pt"

    async def health(_: Request) -> Response:
        return JSONResponse({"status": "ok", "connections": service.connections})

    async def models(request: Request) -> Response:
        is_one = "name" in request.path_params
        return JSONResponse(model if is_one else {"object": "list", "data": [model]})

    async def refuse(request: Request, error: Exception) -> Response:
        return error_response(request, error)

    transcriptions = uploads.UploadRoute(service, uploads.transcription)
    listed = "|".join(map(re.escape, service.settings.access.origins))
    return Starlette(
        routes=[
            Route("/health", health),
            Route("/v1/models", models),
            Route("/v1/models/{name:path}", models),
            Route("/v1/audio/transcriptions", transcriptions, methods=["POST"]),
            *editor.routes(service),
            WebSocketRoute("/{any:path}", partial(vosk.converse, service)),
        ],
        middleware=[
            Middleware(Lingering),
            Middleware(
                CORSMiddleware,
                allow_origin_regex=f"(?i){listed}" if listed else None,
                allow_methods=["GET", "POST"],
                allow_headers=["*"],
                allow_private_network=True,
            ),
            Middleware(Guard, service, key),
        ],
        exception_handlers=dict.fromkeys(
            [HTTPException, InputError, ClientDisconnect, 500], refuse
        ),
    )


class _Server(uvicorn.Server):
    def __init__(
        self, config: uvicorn.Config, service: Service, home: socket.socket | None
    ) -> None:
        super().__init__(config)
        self._service, self._home = service, home

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._watch = asyncio.create_task(self._drop_stalled())
        if self._home:
            converse = partial(wyoming.converse, self._service)
            home = await asyncio.start_server(converse, sock=self._home, limit=LARGEST_MESSAGE)
            self.servers.append(home)
            note(f"Wyoming is at tcp://{address_of(self._home)}")
        for web in sockets or ():
            note(f"Serving {self._service.name} at http://{address_of(web)}")

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """uvicorn's own would raise the signal again in the end, for an exit status of failure."""
        self.should_exit = True
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """uvicorn would close the WebSockets at once."""
        for server in self.servers:
            server.close()
        self._service.stop()
        if count := self._service.connections:
            note(f"Finishing what is in hand ({count}). A second signal stops at once.")
        while self._service.connections:
            await asyncio.sleep(0.05)
        await super().shutdown(sockets)

    async def _drop_stalled(self) -> None:
        """uvicorn waits for ever for a request's headers, and for a client to read its answer."""
        idle = self._service.settings.limits.idle_seconds
        stalled: dict[tuple[Any, ...], float] = {}  # a connection and its progress: since when
        while True:
            await asyncio.sleep(min(idle / 4, 1))
            now, before, stalled = time.monotonic(), stalled, {}
            for connection in self.server_state.connections:
                unsent = connection.transport.get_write_buffer_size()
                request: Any = getattr(connection, "cycle", False)  # False for a WebSocket
                if unsent or request is None or (request and request.response_complete):
                    stalled[connection, request, unsent] = before.get(
                        (connection, request, unsent), now
                    )
            newest_first = sorted(stalled, key=stalled.__getitem__, reverse=True)
            for place, state in enumerate(newest_first):
                if now - stalled[state] > idle or place >= _MOST_SILENT_CONNECTIONS:
                    state[0].transport.abort()


def listening(host: str, port: int, prefix: str) -> socket.socket:
    """`prefix` is that of the two flags."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host.strip("[]"), port), family=family)
    except (OSError, TypeError) as error:  # TypeError: a name that cannot be encoded
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise InputError(
            f"Cannot listen on {host}, port {port}: {reason}. "
            f"Choose another --{prefix}port or --{prefix}host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # its connections inherit this
    return listener


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
