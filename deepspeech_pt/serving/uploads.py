"""Uploaded recordings, and OpenAI's routes for them."""

import asyncio
import heapq
import json
import math
import re
import zlib
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from deepspeech_pt.audio.clip import AudioError, Clip, Span, channel_name
from deepspeech_pt.audio.decoders import decode
from deepspeech_pt.audio.reading import Sound
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.decoding.hot_words import parse_hot_word
from deepspeech_pt.inference.channels import channels_to_hear
from deepspeech_pt.inference.pauses import SpeechSegment, split_at_pauses
from deepspeech_pt.inference.recogniser import Recogniser, segment_of
from deepspeech_pt.inference.rewriting import Rewriter
from deepspeech_pt.inference.transcript import Segment, Transcript, WordMetadata
from deepspeech_pt.serving.keepalive import EVENTS, JSON, TEXT, respond
from deepspeech_pt.serving.service import LONGEST_LISTS, Service, texts_in
from deepspeech_pt.transcription.formats import WriteOptions, format_named
from deepspeech_pt.transcription.lines import lines_of

_FORMATS = ("json", "text", "srt", "vtt", "verbose_json")
_LARGEST_FIELD = 12 * LONGEST_LISTS  # bytes: JSON may spell a character in twelve
_MOST_FIELDS = 20_000  # a client sends each item of a list as a field
_BOOST_FIELD = re.compile(r"hot_words\[(.+)\]")  # and each of a mapping so
_PAST_FORM_LIMITS = re.compile("exceeded maximum size|Too many fields")  # Starlette's messages


class Part(NamedTuple):
    """A stretch of a recording, transcribed."""

    until: float  # the `after` for the parts that follow it
    segment: Segment
    lines: list[Segment]  # the same, from pause to pause


@dataclass
class Upload:
    """A recording that has been found sound, and within the limits."""

    service: Service
    form: FormData
    file: UploadFile
    recogniser: Recogniser
    duration: float

    @property
    def rewrite(self) -> Rewriter:
        return Rewriter(self.recogniser.acoustic.written_form)

    def parts(self, after: float = -1) -> AsyncIterator[Part]:
        """As `ds-transcribe` would find them; but not those that lie mostly before `after`."""
        return self.service.in_turns(self._parts(after))

    def _parts(self, after: float) -> Iterator[Part]:
        rate, pauses = self.recogniser.sample_rate, self.service.settings.pauses
        sides = map(self._heard, channels_to_hear(partial(opened, self.file)))
        for heard, speaker in heapq.merge(*sides, key=lambda pair: _middle(pair[0])):
            if _middle(heard) < after * rate:
                continue
            (result,) = self.recogniser.recognise([heard])
            lines = [
                replace(line, speaker=speaker) for line in lines_of(result, heard, rate, pauses)
            ]
            until = _middle(heard) + 0.25 if speaker else heard.start + len(heard.samples)
            yield Part(until / rate, segment_of(result), lines)

    def _heard(self, channel: int | None) -> Iterator[tuple[SpeechSegment, str | None]]:
        rate, pauses = self.recogniser.sample_rate, self.service.settings.pauses
        if channel is not None:  # or a short clip would give all of one side before the other
            pauses = replace(pauses, split_above=0)
        with opened(self.file, channel) as sound:
            for heard in split_at_pauses(sound.resampled(rate), rate, pauses):
                yield heard, channel_name(channel)


def _middle(heard: SpeechSegment) -> float:
    return heard.start + len(heard.samples) / 2


class Answer(NamedTuple):
    media_type: str
    body: Callable[[Upload], AsyncIterator[str]]


@dataclass
class UploadRoute:
    """Keeps the upload open until its answer, which may be streamed, has been sent."""

    service: Service
    answer_to: Callable[[FormData], Answer]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        form = await _form_of(request := Request(scope, receive))
        try:
            answer = self.answer_to(form)
            await respond(request, send, answer.media_type, self._checked(form), answer.body)
        finally:
            await form.close()

    async def _checked(self, form: FormData) -> Upload:
        file = form["file"]
        assert isinstance(file, UploadFile)
        hot_words = _listed(form, "hot_words")
        for name, boost in form.items():
            if match := _BOOST_FIELD.fullmatch(name):
                hot_words.append(f"{match[1]}:{boost}")
        recogniser = await self.service.recogniser_for(
            _listed(form, "phrases"),
            dict(map(parse_hot_word, hot_words)),
            _listed(form, "keywords"),
        )
        duration = 0.0
        async for stated, decoded in self.service.in_turns(_lengths(file), is_check=True):
            self.service.check_duration(max(stated, duration := duration + decoded))
        return Upload(self.service, form, file, recogniser, duration)


async def _form_of(request: Request) -> FormData:
    limits = {"max_files": 1, "max_fields": _MOST_FIELDS, "max_part_size": _LARGEST_FIELD}
    try:
        form = await request.form(**limits)
    except HTTPException as refusal:
        if not _PAST_FORM_LIMITS.search(refusal.detail):
            raise
        message = f"Beside its file, a form may have {LONGEST_LISTS:,} characters"
        raise HTTPException(413, f"{message}, in {_MOST_FIELDS:,} fields. Give fewer.") from None
    if not isinstance(form.get("file"), UploadFile):
        await form.close()
        raise InputError("Send the audio itself as `file`, in a multipart form.")
    return form


@contextmanager
def opened(file: UploadFile, channel: int | None = None) -> Iterator[Sound]:
    """Neither its name nor its stated type reaches a decoder."""
    clip = Clip("upload", channel=channel)
    try:
        with ExitStack() as cleanup:
            yield Sound(decode(clip, Span(file.file, 0, file.size or 0), cleanup), clip)
    except AudioError as error:
        raise InputError(f"The upload cannot be used: {error.detail}") from None


def _lengths(file: UploadFile) -> Iterator[tuple[float, float]]:
    """The header's seconds, enough to refuse a file but not to take it, and each block's."""
    with opened(file) as sound:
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


def transcription(form: FormData) -> Answer:
    if (format := form.get("response_format", "json")) not in _FORMATS:
        raise InputError(f"response_format must be one of {', '.join(_FORMATS)}.")
    if str(form.get("stream")).lower() == "true":
        return Answer(EVENTS, _events)
    return Answer(JSON if format in ("json", "verbose_json") else TEXT, _document)


async def _document(upload: Upload) -> AsyncIterator[str]:
    whole, lines = Transcript(), Transcript(duration=upload.duration)
    async for part in upload.parts():
        whole.segments.append(part.segment)
        lines.segments += part.lines
    text = whole.text
    match format := str(upload.form.get("response_format", "json")):
        case "json":
            yield json.dumps({"text": text}, ensure_ascii=False)
        case "text":
            yield text + "\n"
        case "verbose_json":
            spoken = (line for line in lines.segments if line.words)
            verbose = {
                "task": "transcribe",
                "language": next(iter(upload.service.languages), "und"),
                "duration": round(upload.duration, 3),
                "text": text,
                "words": list(map(_word, whole.words)),
                "segments": [_segment(*each) for each in enumerate(spoken)],
            }
            yield json.dumps(verbose, ensure_ascii=False)
        case _:
            lines.segments = await asyncio.to_thread(upload.rewrite, lines.segments)
            yield format_named(format).write(lines, WriteOptions())


async def _events(upload: Upload) -> AsyncIterator[str]:
    text = ""
    async for part in upload.parts():
        if part.segment.text:
            text += (delta := " " * bool(text) + part.segment.text)
            yield f"data: {json.dumps({'type': 'transcript.text.delta', 'delta': delta})}\n\n"
    yield f"data: {json.dumps({'type': 'transcript.text.done', 'text': text})}\n\n"
    yield "data: [DONE]\n\n"


def _word(word: WordMetadata) -> dict[str, Any]:
    times = {"start": word.start_time, "end": word.end_time}
    return {"word": word.text, **times, "probability": round(word.confidence, 4)}


def _segment(number: int, line: Segment) -> dict[str, Any]:
    """Clients insist on the fields of Whisper's decoder."""
    content = line.text.encode()
    log_prob = fmean(math.log(max(word.confidence, 1e-9)) for word in line.words)
    return {
        "id": number,
        "seek": 0,
        "start": round(line.start_time, 6),
        "end": round(line.end_time, 6),
        "text": line.text,
        "tokens": [],
        "temperature": 0.0,
        "avg_logprob": round(log_prob, 4),
        "compression_ratio": round(len(content) / len(zlib.compress(content)), 4),
        "no_speech_prob": 0.0,
    }
