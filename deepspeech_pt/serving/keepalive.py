"""Answers that may take longer than their client will wait in silence.

OpenAI's Node client gives up after 300 s without headers, and its Python client after 600 s without
a byte; both then send the upload again. So a slow answer gets its headers early, and then filler
that changes nothing in what the client reads.
"""

import asyncio
import gzip
import math
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import anyio
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Send

from deepspeech_pt.base.progress import warn
from deepspeech_pt.serving.guard import as_refusal, error_response

T = TypeVar("T")

JSON, TEXT = "application/json", "text/plain"  # these come in one piece
EVENTS, JSON_LINES = "text/event-stream", "application/x-ndjson"

_FILLERS = {JSON: b" ", JSON_LINES: b" ", EVENTS: b":\n\n"}
# Plain text has no room for filler, but gzip has: any number of blocks that hold nothing.
_GZIP_HEADER, _EMPTY_BLOCK = gzip.compress(b"", mtime=0)[:10], b"\0\0\0\xff\xff"
_TAKES_GZIP = re.compile(r"\bgzip\b(?!\s*;\s*q=0(?![.0]*[1-9]))", re.IGNORECASE)

# The longest silences, in seconds. A refusal needs its status, so the checks get longer.
_WHILE_CHECKING, _WHILE_ANSWERING = 30.0, 1.0
_STATED_TIMEOUTS = ("x-stainless-read-timeout", "x-stainless-timeout")  # by OpenAI's clients


async def respond(
    request: Request,
    send: Send,
    media_type: str,
    checks: Awaitable[T],
    body: Callable[[T], AsyncIterator[str]],
) -> None:
    """Sends the `body` of what `checks` gives. The work stops when the client leaves."""
    reply = _Reply(request, send, media_type)
    pieces: asyncio.Queue[str | Exception | None] = asyncio.Queue(1)

    async def work() -> None:
        try:
            checked = await checks
            await pieces.put("")
            async for piece in body(checked):
                await pieces.put(piece)
            await pieces.put(None)
        except Exception as error:
            await pieces.put(error)

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        tasks.cancel_scope.cancel()

    failure = None
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(work)
        tasks.start_soon(watch)
        failure = await _relay(pieces, reply, _patience(request))
        tasks.cancel_scope.cancel()
    if failure:
        await reply.fail(failure)


async def _relay(
    pieces: asyncio.Queue[str | Exception | None], reply: "_Reply", patience: float
) -> Exception | None:
    silence = _WHILE_CHECKING
    while True:
        try:
            async with asyncio.timeout(min(silence, patience)):
                piece = await pieces.get()
        except TimeoutError:
            await reply.keep_alive()
        else:
            if isinstance(piece, Exception):
                return piece
            if piece is None:
                await reply.finish()
                return None
            await reply.add(piece.encode())
        silence = _WHILE_ANSWERING


def _patience(request: Request) -> float:
    """Half of the timeout that the client states."""
    for name in _STATED_TIMEOUTS:
        with suppress(KeyError, ValueError):
            return max(0.1, float(request.headers[name]) / 2)
    return math.inf


class _Reply:
    """An answer in one piece that needs no filler is an ordinary response, with its length."""

    def __init__(self, request: Request, send: Send, media_type: str) -> None:
        self._request, self._send, self._media_type = request, send, media_type
        takes_gzip = _TAKES_GZIP.search(request.headers.get("accept-encoding", ""))
        self._is_gzip = media_type == TEXT and bool(takes_gzip)  # once it has started
        self._filler = _EMPTY_BLOCK if self._is_gzip else _FILLERS.get(media_type)
        self._has_started, self._whole = False, b""

    async def keep_alive(self) -> None:
        if self._filler:
            await self._write(self._filler)

    async def add(self, piece: bytes) -> None:
        if self._media_type in (JSON, TEXT):
            self._whole += piece
        elif piece:
            await self._write(piece)

    async def finish(self) -> None:
        if not self._has_started:
            response = Response(self._whole, media_type=self._media_type)
            await response(self._request.scope, self._request.receive, self._send)
        elif self._is_gzip:
            packed = gzip.compress(self._whole, mtime=0)
            await self._write(packed[len(_GZIP_HEADER) :], is_last=True)
        else:
            await self._write(self._whole, is_last=True)

    async def fail(self, error: Exception) -> None:
        """Once the status has gone, an error must not pass for a transcript.

        Events have a form for errors. Any other body is left unfinished, for which the connection
        is closed and every client raises.
        """
        if not self._has_started:
            raise error
        content, refusal = bytes(error_response(self._request, error).body), as_refusal(error)
        if self._media_type == EVENTS:
            await self._write(b"data: %b\n\n" % content, is_last=True)
        elif not self._is_gzip:
            await self._write(content)
        if refusal.status_code == 500:
            raise error
        warn(f"An upload was refused after its answer had begun. {refusal.detail}")

    async def _write(self, content: bytes, is_last: bool = False) -> None:
        if not self._has_started:
            headers = {"X-Accel-Buffering": "no"}  # or nginx would hold the filler back
            if self._is_gzip:
                headers["Content-Encoding"], content = "gzip", _GZIP_HEADER + content
            head = Response(headers=headers, media_type=self._media_type)
            del head.headers["content-length"]
            start = {"type": "http.response.start", "status": 200, "headers": head.raw_headers}
            await self._send(start)
            self._has_started = True
        await self._send({"type": "http.response.body", "body": content, "more_body": not is_last})
