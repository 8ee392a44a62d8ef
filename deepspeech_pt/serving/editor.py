"""The routes behind the page in page/: its files, a recording's draft, and the corrected text."""

import asyncio
import json
import math
import tempfile
from base64 import b64encode
from collections.abc import AsyncIterator, Iterator
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import soundfile
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.importers.fingerprints import untouched
from deepspeech_pt.importers.segments import read_annotations
from deepspeech_pt.inference.transcript import Segment
from deepspeech_pt.serving.keepalive import JSON_LINES
from deepspeech_pt.serving.lines import EditorLine, PeakMeter, document, parsing, text_in
from deepspeech_pt.serving.service import Service
from deepspeech_pt.serving.uploads import Answer, Part, Upload, UploadRoute, opened

PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; media-src 'self' blob:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}
_TYPES = {".css": "text/css", ".js": "text/javascript"}
_HIGHEST_RATE = 22_050  # of the copy that the page plays
_PIECE = 1 << 19  # bytes of that copy in a line


def routes(service: Service) -> list[Route]:
    index = (files(__package__) / "page" / "index.html").read_bytes()
    draft = Answer(JSON_LINES, _draft_lines)
    return [
        Route("/", partial(_file, index, "text/html")),
        *module_routes(__package__, "/page"),
        Route("/page/draft", UploadRoute(service, lambda _: draft), methods=["POST"]),
        Route("/page/download", _download, methods=["POST"]),
        Route("/page/lines/{format}", _lines, methods=["POST"]),
    ]


def module_routes(package: str, prefix: str) -> Iterator[Route]:
    """A route for each script and style sheet in a package's page/."""
    for file in (files(package) / "page").iterdir():
        if kind := _TYPES.get(Path(file.name).suffix):
            yield Route(f"{prefix}/{file.name}", partial(_file, file.read_bytes(), kind))


async def _file(content: bytes, kind: str, _: Request) -> Response:
    return Response(content, headers=PAGE_HEADERS, media_type=kind)


async def _draft_lines(upload: Upload) -> AsyncIterator[str]:
    """The sound, then the lines of each segment, then `done`. With `after`, only later lines."""
    with parsing(str(upload.form.get("after", -1)).encode()) as given:
        after = float(given)
    if after < 0:
        async for piece in upload.service.in_turns(_playable(upload)):
            yield json.dumps(piece) + "\n"
    async for until, segments in _written(upload, after):
        lines = [EditorLine.of(each)._asdict() for each in segments]
        yield json.dumps({"lines": lines, "until": until}) + "\n"
    yield json.dumps({"done": True}) + "\n"


async def _written(upload: Upload, after: float) -> AsyncIterator[tuple[float, list[Segment]]]:
    """In the written form, a part waits for the next, which shows whether its sentence ends."""
    rewrite, held, before = upload.rewrite, None, dict[str | None, str]()

    def written(part: Part, following: list[Segment]) -> tuple[float, list[Segment]]:
        earlier = before.get(part.lines[0].speaker, "") if part.lines else ""
        lines = rewrite([*part.lines, *following], earlier)[: len(part.lines)]
        before.update((line.speaker, line.text) for line in lines if line.words)
        return part.until, lines

    async for part in upload.parts(after):
        if not rewrite.form:
            yield part.until, part.lines
            continue
        if held:
            yield written(held, part.lines)
        held = part
    if held:
        yield written(held, [])


def _playable(upload: Upload) -> Iterator[dict[str, Any]]:
    """As FLAC, since browsers cannot play some formats, and seek in others only roughly."""
    with opened(upload.file) as sound, tempfile.TemporaryFile() as copy:
        meter = PeakMeter(rate := min(sound.rate, _HIGHEST_RATE))
        with soundfile.SoundFile(copy, "w", rate, 1, "PCM_16", format="FLAC") as flac:
            for block in meter.measuring(sound.resampled(rate)):
                flac.write(block.clip(-1, 1))
                yield {}
        copy.seek(0)
        while piece := copy.read(_PIECE):
            yield {"sound": b64encode(piece).decode()}
    letters = upload.recogniser.acoustic.description.alphabet
    yield {
        "duration": upload.duration,
        "peaks": b64encode(meter.peaks).decode(),
        "letters": [] if letters.bytes_mode else list(letters.labels),
    }


async def _download(request: Request) -> Response:
    def content(body: bytes) -> bytes:
        with parsing(body) as given:
            name = Path(text_in(given["audio"])).name
            lines = list(map(EditorLine.parse, given["lines"]))
            return document(str(given["format"]), lines, name, float(given["duration"]))

    made = await asyncio.to_thread(content, await request.body())
    return Response(made, media_type="application/octet-stream")


async def _lines(request: Request) -> Response:
    lines = await asyncio.to_thread(_read, request.path_params["format"], await request.body())
    return JSONResponse([line._asdict() for line in lines])


def _read(format: str, content: bytes) -> list[EditorLine]:
    """A file that the page once gave, or one like it. Its links are not followed."""
    if format not in ("eaf", "textgrid", "srt", "vtt"):
        raise InputError("Give an ELAN, Praat, SRT or WebVTT file.")
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, f"transcript.{format}")).write_bytes(content)
        try:
            (file,) = read_annotations(path, speaker_labels=True)
        except InputError as error:
            raise InputError(str(error).replace(str(path), "The file")) from None
    tiers = [tier for tier in file.filled_tiers if tier.partition("@")[0] == "lines"]
    if len(file.filled_tiers) > 1 and not tiers:
        raise InputError("The file has several tiers. Name the one with the transcript `lines`.")
    found = [
        each
        for each in file.annotations
        if (each.tier in tiers or not tiers) and 0 <= each.start < each.end < math.inf
    ]
    # SubRip cannot say which of its lines are a model's.
    drafts = untouched([(each.start, each.end, each.text) for each in found], file.draft)
    return [
        EditorLine(
            each.start,
            each.end,
            " ".join(each.text.splitlines()) if each.text != "..." else "",
            speaker=each.speaker or each.tier.partition("@")[2],
            state="draft" if n in drafts else "edited" if format == "srt" else "checked",
        )
        for n, each in enumerate(found)
    ]
