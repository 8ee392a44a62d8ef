"""Uploaded recordings, and OpenAI's routes for them."""

import json
import math
import re
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

from starlette.datastructures import FormData, UploadFile
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from deepspeech_pt.audio.clip import AudioError, Clip, Span
from deepspeech_pt.audio.decoders import decode
from deepspeech_pt.audio.reading import Sound
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.decoding.settings import DecoderSettings
from deepspeech_pt.inference.pauses import Segment, split_at_pauses
from deepspeech_pt.inference.recogniser import CandidateTranscript, Recogniser, WordMetadata
from deepspeech_pt.serving.service import LONGEST_LISTS, Service, texts_in
from deepspeech_pt.transcription.documents import Draft
from deepspeech_pt.transcription.subtitles import Utterance, timed_text

_FORMATS = ("json", "text", "srt", "vtt", "verbose_json")
_MOST_FIELDS = 20_000  # a client sends each item of a list as a field
_BOOST_FIELD = re.compile(r"hot_words\[(.+)\]")  # and each of a mapping so


class Part(NamedTuple):
    """A segment of a recording, transcribed."""

    segment: Segment
    transcript: CandidateTranscript
    utterances: list[Utterance]  # from pause to pause; some may have no words


@dataclass
class Upload:
    """A recording that has been found sound, and within the limits."""

    service: Service
    request: Request
    form: FormData
    file: UploadFile
    recogniser: Recogniser
    duration: float

    def parts(self) -> AsyncIterator[Part]:
        """As `ds-transcribe` would find them."""
        return self.service.in_turns(self._parts())

    def _parts(self) -> Iterator[Part]:
        rate, pauses = self.recogniser.sample_rate, self.service.settings.pauses
        with _opened(self.file) as sound:
            for segment in split_at_pauses(sound.resampled(rate), rate, pauses):
                result, draft = self.recogniser.recognise([segment])[0], Draft("", pauses)
                draft.add(result, None if segment.speech else (segment.samples, rate))
                yield Part(segment, result.transcripts[0], draft.utterances)


@dataclass
class UploadRoute:
    """Keeps the upload open until its answer, which may be streamed, has been sent."""

    service: Service
    answer: Callable[[Upload], Awaitable[Response]]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        limits = {"max_files": 1, "max_fields": _MOST_FIELDS, "max_part_size": 4 * LONGEST_LISTS}
        with suppress(ClientDisconnect):
            async with request.form(**limits) as form:
                response = await self.answer(await self._checked(request, form))
                await response(scope, receive, send)

    async def _checked(self, request: Request, form: FormData) -> Upload:
        if not isinstance(file := form.get("file"), UploadFile):
            raise InputError("Send the audio itself as `file`, in a multipart form.")
        if form.get("response_format", "json") not in _FORMATS:
            raise InputError(f"response_format must be one of {', '.join(_FORMATS)}.")
        hot_words = _listed(form, "hot_words")
        for name, boost in form.items():
            if match := _BOOST_FIELD.fullmatch(name):
                hot_words.append(f"{match[1]}:{boost}")
        recogniser = await self.service.recogniser_for(
            _listed(form, "phrases"),
            DecoderSettings(hot_words=tuple(hot_words)).boosts(),
            _listed(form, "keywords"),
        )
        duration = 0.0
        async for stated, decoded in self.service.in_turns(_lengths(file)):
            self.service.check_duration(max(stated, duration := duration + decoded))
            await _require_client(request)
        return Upload(self.service, request, form, file, recogniser, duration)


@contextmanager
def _opened(file: UploadFile) -> Iterator[Sound]:
    """Neither its name nor its stated type reaches a decoder."""
    clip = Clip("upload")
    try:
        with ExitStack() as cleanup:
            yield Sound(decode(clip, Span(file.file, 0, file.size or 0), cleanup), clip)
    except AudioError as error:
        raise InputError(f"The upload cannot be used: {error.detail}") from None


def _lengths(file: UploadFile) -> Iterator[tuple[float, float]]:
    """The header's seconds, enough to refuse a file but not to take it, and each block's."""
    with _opened(file) as sound:
        for block in sound.blocks:
            yield sound.stated_seconds, len(block) / sound.rate


def _listed(form: FormData, name: str) -> list[str]:
    """A field for each item, a line for each, or a JSON list."""
    items: list[str] = []
    for value in map(str, form.getlist(name) + form.getlist(f"{name}[]")):
        try:
            is_json = re.match(r'\s*(\[\s*["\]]|\{)', value)
            items += texts_in(json.loads(value), name) if is_json else value.splitlines()
        except (json.JSONDecodeError, RecursionError):
            raise InputError(f"{name} starts like JSON, but is none.") from None
    return [item.strip() for item in items if item.strip()]


async def _require_client(request: Request) -> None:
    if await request.is_disconnected():
        raise ClientDisconnect


async def transcription(upload: Upload) -> Response:
    format = upload.form.get("response_format", "json")
    if str(upload.form.get("stream")).lower() == "true":
        return StreamingResponse(_events(upload), media_type="text/event-stream")
    words: list[WordMetadata] = []
    utterances: list[Utterance] = []
    async for part in upload.parts():
        words += part.transcript.words
        utterances += part.utterances
        await _require_client(upload.request)
    text = " ".join(word.text for word in words)
    if format == "json":
        return JSONResponse({"text": text})
    if format == "text":
        return PlainTextResponse(text + "\n")
    if format != "verbose_json":
        return PlainTextResponse(timed_text(str(format), utterances, upload.duration))
    return JSONResponse(
        {
            "task": "transcribe",
            "language": next(iter(upload.service.languages), "und"),
            "duration": round(upload.duration, 3),
            "text": text,
            "words": list(map(_word, words)),
            "segments": [_segment(*each) for each in enumerate(u for u in utterances if u.words)],
        }
    )


async def _events(upload: Upload) -> AsyncIterator[str]:
    text = ""
    async for part in upload.parts():
        if part.transcript.text:
            text += (delta := " " * bool(text) + part.transcript.text)
            yield f"data: {json.dumps({'type': 'transcript.text.delta', 'delta': delta})}\n\n"
    yield f"data: {json.dumps({'type': 'transcript.text.done', 'text': text})}\n\n"
    yield "data: [DONE]\n\n"


def _word(word: WordMetadata) -> dict[str, Any]:
    times = {"start": word.start_time, "end": word.end_time}
    return {"word": word.text, **times, "probability": round(word.confidence, 4)}


def _segment(number: int, utterance: Utterance) -> dict[str, Any]:
    """Clients insist on the fields of Whisper's decoder."""
    content = utterance.text.encode()
    log_prob = fmean(math.log(max(word.confidence, 1e-9)) for word in utterance.words)
    return {
        "id": number,
        "seek": 0,
        "start": round(utterance.start, 6),
        "end": round(utterance.end, 6),
        "text": utterance.text,
        "tokens": [],
        "temperature": 0.0,
        "avg_logprob": round(log_prob, 4),
        "compression_ratio": round(len(content) / len(zlib.compress(content)), 4),
        "no_speech_prob": 0.0,
    }
