"""The routes behind the page in page/: its files, a recording's draft, and the corrected text."""

import asyncio
import json
import tempfile
from collections.abc import AsyncIterator
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any, get_args

import numpy as np
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus.row import Row
from deepspeech_pt.corpus.writing import manifest_writer
from deepspeech_pt.inference.transcript import Segment, Transcript, WordMetadata
from deepspeech_pt.serving.keepalive import JSON_LINES
from deepspeech_pt.serving.service import Service
from deepspeech_pt.serving.uploads import Answer, Upload, UploadRoute
from deepspeech_pt.transcription.formats import WriteOptions, format_named
from deepspeech_pt.transcription.settings import TimedFormat

_FILES = {
    "/": ("index.html", "text/html"),
    "/page/page.css": ("page.css", "text/css"),
    "/page/page.js": ("page.js", "text/javascript"),
    "/page/microphone.js": ("microphone.js", "text/javascript"),
    "/page/transcript.js": ("transcript.js", "text/javascript"),
    "/page/worklet.js": ("worklet.js", "text/javascript"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; media-src blob:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_LEVELS_PER_SECOND = 20  # as in page.js
_LATEST = 1e7  # seconds


def routes(service: Service) -> list[Route]:
    folder, draft = files(__package__) / "page", Answer(JSON_LINES, _draft_lines)
    return [
        *(
            Route(path, partial(_file, (folder / name).read_bytes(), kind), methods=["GET"])
            for path, (name, kind) in _FILES.items()
        ),
        Route("/page/draft", UploadRoute(service, lambda _: draft), methods=["POST"]),
        Route("/page/download", _download, methods=["POST"]),
    ]


async def _file(content: bytes, kind: str, _: Request) -> Response:
    return Response(content, headers=_HEADERS, media_type=kind)


async def _draft_lines(upload: Upload) -> AsyncIterator[str]:
    """A line for each segment, with its peaks for the waveform; then one that says it is done."""
    rate = upload.recogniser.sample_rate
    async for heard, _, segments in upload.parts():
        starts = np.arange(0, len(heard.samples), rate / _LEVELS_PER_SECOND).astype(int)
        peaks = np.maximum.reduceat(np.abs(heard.samples), starts) if len(starts) else starts
        lines = list(map(_line, segments))
        levels = {"start": heard.start / rate, "levels": peaks.astype(float).round(3).tolist()}
        yield json.dumps({"duration": upload.duration, "lines": lines} | levels) + "\n"
    yield json.dumps({"duration": upload.duration, "done": True}) + "\n"


async def _download(request: Request) -> Response:
    content = await asyncio.to_thread(_document, await request.body())
    return Response(content, media_type="application/octet-stream")


def _document(body: bytes) -> bytes:
    try:
        given = json.loads(body)
        format, duration = str(given["format"]), _seconds(given["duration"])
        name = Path(given["audio"]).name  # the file is taken to lie beside the download
        segments = list(map(_segment, given["lines"]))
        (name + Transcript(segments).text).encode()  # no half of a character
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"This is no transcript from the page ({type(error).__name__}).") from None
    if format == "txt":
        return "".join(f"{each.text}\n" for each in segments if each.text).encode()
    if format == "csv":
        return _training_rows(name, segments)
    if format not in get_args(TimedFormat):
        raise InputError(f"There is no format {format[:20]!r}.")
    transcript = Transcript(segments, duration, Clip(Path("/", name)))
    return format_named(format).write(transcript, WriteOptions(folder=Path("/"))).encode()


def _training_rows(name: str, segments: list[Segment]) -> bytes:
    if all(each.is_draft or not each.text for each in segments):
        raise InputError("No line is checked yet. Correct a line, or tick it if it is right.")
    with tempfile.TemporaryDirectory() as folder:
        manifest = Path(folder, "rows.csv")
        with manifest_writer(manifest) as add:
            for number, each in enumerate(segments, 1):
                if each.text and not each.is_draft and each.end_time > each.start_time:
                    clip = Clip(
                        Path(folder, name), None, each.start_time, each.end_time - each.start_time
                    )
                    add(Row(manifest, number, clip, each.text))
        return manifest.read_bytes()


def _line(segment: Segment) -> dict[str, Any]:
    """As transcript.js has it."""
    words = [
        {"start": word.start_time, "end": word.end_time, "text": word.text}
        | {"space": " " * word.is_spaced, "confidence": word.confidence}
        for word in segment.words
    ]
    return {"start": segment.start_time, "end": segment.end_time, "words": words}


def _segment(line: dict[str, Any]) -> Segment:
    words = [
        WordMetadata(str(word["text"]), *_times(word), is_spaced=bool(word["space"]))
        for word in line["words"]
    ]
    return Segment(*_times(line), words, is_draft=not line.get("isChecked"))


def _times(item: dict[str, Any]) -> tuple[float, float]:
    return _seconds(item["start"]), _seconds(item["end"])


def _seconds(given: float) -> float:
    if not 0 <= given <= _LATEST:
        raise ValueError(given)
    return float(given)
