"""What stands before every route: who may call, how much they may send, and the form of errors."""

import asyncio
import hmac
from contextlib import ExitStack, suppress
from http import HTTPStatus

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.serving.service import Service
from deepspeech_pt.serving.sites import SiteCheck

_SLOWEST_UPLOAD = 1000  # bytes a second, so that a trickle cannot hold a connection for ever
_LINGER_SECONDS = 5


class Guard:
    def __init__(self, app: ASGIApp, service: Service, key: str | None) -> None:
        self._app, self._service, self._key = app, service, key
        self._check_site = SiteCheck(service.settings.access)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        client = HTTPConnection(scope)
        is_work = scope.get("method") not in ("GET", "HEAD")  # a WebSocket has no method
        with ExitStack() as admission:
            try:
                self._check_site(client)
                if is_work or scope["path"].startswith("/v1/"):
                    self._check_key(client)
                if is_work:
                    admission.enter_context(self._service.admitted())
                if is_work and scope["type"] == "http":
                    self._check_size(int(client.headers.get("content-length", 0)))
                    receive = self._limited(receive)
            except HTTPException as refusal:
                await error_response(client, refusal)(scope, receive, send)
                return
            await self._app(scope, receive, send)

    def _check_key(self, client: HTTPConnection) -> None:
        if not self._key:
            return
        scheme, _, given = client.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            is_socket = client.scope["type"] == "websocket"  # a browser cannot give it a header
            given = client.query_params.get("api_key", "") if is_socket else ""
        if not hmac.compare_digest(given.strip().encode(), self._key.encode()):
            message = "The API key is missing or wrong. Send it as 'Authorization: Bearer KEY'."
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})

    def _check_size(self, size: int) -> None:
        if size > 1e6 * (most := self._service.settings.limits.max_upload_mb):
            message = f"The upload exceeds the --max_upload_mb of {most:g}. Compress or split it."
            raise HTTPException(413, message)

    def _limited(self, receive: Receive) -> Receive:
        clock, idle = asyncio.get_running_loop().time, self._service.settings.limits.idle_seconds
        started, size, is_complete = clock(), 0, False

        async def limited() -> Message:
            nonlocal size, is_complete
            if is_complete:
                return await receive()
            try:
                async with asyncio.timeout_at(
                    idle + min(clock(), started + size / _SLOWEST_UPLOAD)
                ):
                    message = await receive()
            except TimeoutError:
                raise self._service.stalled() from None
            size, is_complete = size + len(message.get("body", b"")), not message.get("more_body")
            self._check_size(size)
            return message

        return limited


class Lingering:
    """Lets a refused client send the rest of its request before its connection is closed.

    Most read no answer until then, and a close with unread bytes would give them only a reset.
    uvicorn does this itself for a connection that is kept alive.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection = HTTPConnection(scope).headers.get("connection", "").lower()
        will_close = "close" in connection or scope.get("http_version") == "1.0"
        is_unread, is_held = will_close and scope.get("method") == "POST", False

        async def watched() -> Message:
            nonlocal is_unread
            message = await receive()
            is_unread = is_unread and message.get("more_body", False)
            return message

        async def holding(message: Message) -> None:
            nonlocal is_held
            is_held = is_unread and message["type"] == "http.response.body"
            await send({**message, "more_body": True} if is_held else message)

        await self._app(scope, watched, holding)
        if is_held:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LINGER_SECONDS):
                    while is_unread:
                        await watched()
            await send({"type": "http.response.body"})


def as_refusal(error: Exception) -> HTTPException:
    if isinstance(error, HTTPException):
        return error
    if isinstance(error, InputError):
        return HTTPException(400, str(error))
    if isinstance(error, TimeoutError | ClientDisconnect):
        return HTTPException(408, "The client stopped reading.")
    return HTTPException(500, "The server failed. Its log says why.")


def code_of(refusal: HTTPException) -> str:
    codes = {401: "invalid_api_key", 413: "too_large"}  # Python's name for 413 has changed
    return codes.get(refusal.status_code) or HTTPStatus(refusal.status_code).name.lower()


def error_response(_client: HTTPConnection, error: Exception) -> JSONResponse:
    """In OpenAI's form."""
    refusal = as_refusal(error)
    kind = "server_error" if refusal.status_code >= 500 else "invalid_request_error"
    fields = {"message": refusal.detail, "type": kind, "param": None, "code": code_of(refusal)}
    return JSONResponse({"error": fields}, refusal.status_code, refusal.headers)
