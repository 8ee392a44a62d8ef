"""Wyoming, in which Home Assistant gets the text of a command, or waits for a wake word."""

import asyncio
from contextlib import closing, suppress
from typing import Any, cast

from starlette.exceptions import HTTPException
from wyoming import asr, wake
from wyoming.error import Error
from wyoming.event import Event, async_read_event, async_write_event
from wyoming.info import AsrModel, AsrProgram, Attribution, Info, WakeModel, WakeProgram
from wyoming.ping import Pong

from deepspeech_pt import __version__
from deepspeech_pt.audio.arrays import checked_rate
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.decoding.keywords import Keyword, typed_keywords
from deepspeech_pt.inference.keyword_stream import TICK, KeywordHit, KeywordStream
from deepspeech_pt.inference.transcript import Segment, Transcript
from deepspeech_pt.serving.guard import as_refusal, code_of
from deepspeech_pt.serving.service import LARGEST_MESSAGE, LiveAudio, PcmFormat, Service, texts_in

DEFAULT_LANGUAGE = "en"  # Home Assistant offers no model that has none
_FAREWELL_SECONDS = 2
_MOST_WAKE_WORDS = 100  # that a client may name


async def converse(
    service: Service, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    with closing(writer):
        try:
            with service.admitted(), closing(_Conversation(service, reader, writer)) as talk:
                await talk.run()
        except (ConnectionError, asyncio.IncompleteReadError):
            pass
        except Exception as error:
            await _refuse(refusal := as_refusal(error), reader, writer)
            if refusal.status_code == 500:
                raise


async def _refuse(
    refusal: HTTPException, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """Home Assistant ignores errors, and waits until the connection ends."""
    try:
        async with asyncio.timeout(_FAREWELL_SECONDS):
            await async_write_event(Error(refusal.detail, code_of(refusal)).event(), writer)
            writer.write_eof()
            while await reader.read(LARGEST_MESSAGE):  # a close with unread bytes resets the error
                pass
    except OSError:
        writer.transport.abort()


class _BoundedReader:
    """The library would buffer a payload of any stated length."""

    def __init__(self, reader: asyncio.StreamReader) -> None:
        self._reader, self.line = reader, b"?"

    async def readline(self) -> bytes:
        try:
            self.line = await self._reader.readline()
        except ValueError:  # the reader's limit
            raise _too_large() from None
        return self.line

    async def readexactly(self, size: int) -> bytes:
        if size > LARGEST_MESSAGE:
            raise _too_large()
        return await self._reader.readexactly(size)


def _too_large() -> HTTPException:
    return HTTPException(413, f"An event may have {LARGEST_MESSAGE:,} bytes. Send smaller ones.")


class _Conversation:
    def __init__(
        self, service: Service, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._service, self._reader, self._writer = service, _BoundedReader(reader), writer
        self._recogniser = service.recogniser
        self._audio: LiveAudio | None = None
        self._ended: list[Segment] = []
        self._wake: _WakeRequest | None = None

    def close(self) -> None:
        if self._audio:
            self._audio.close()
        self._audio, self._ended = None, []

    async def run(self) -> None:
        while event := await self._read():
            for reply in await self._answer(event):
                async with asyncio.timeout(self._service.settings.limits.idle_seconds):
                    await async_write_event(reply, self._writer)

    async def _read(self) -> Event | None:
        async with self._service.awaiting_client():
            with suppress(AttributeError, KeyError, TypeError, RecursionError):
                event = await async_read_event(cast(asyncio.StreamReader, self._reader))
                if not self._reader.line or (event and isinstance(event.data or {}, dict)):
                    return event
        raise InputError("This is no Wyoming event: a line of JSON with a type, then its data.")

    async def _answer(self, event: Event) -> list[Event]:
        """The protocol has a server ignore the events that it does not know."""
        data = event.data or {}
        match event.type:
            case "describe":
                return [_info(self._service).event()]
            case "ping":
                text = data.get("text")  # JSON can spell half a character, which UTF-8 cannot
                return [Pong(text and str(text).encode(errors="replace").decode()).event()]
            case "transcribe":
                names = ("transcript_names", "transcript_terms")
                hints = [text for name in names for text in texts_in(data.get(name), name)]
                self._recogniser = await self._service.recogniser_for([], {}, hints)
                self._wake = None
            case "detect":
                self.close()
                self._wake = _WakeRequest(self._service, texts_in(data.get("names"), "names"))
            case "audio-start" if self._wake:
                self._wake.restart()
            case "audio-chunk" if self._wake:
                return await self._wake.feed(data, event.payload or b"")
            case "audio-stop" if self._wake:
                return await self._wake.finish()
            case "audio-start":
                self.close()
            case "audio-chunk":
                self._ended += await self._audio_in(data).feed(event.payload or b"")
            case "audio-stop":
                ended = self._ended + (await self._audio.finish() if self._audio else [])
                self.close()
                self._recogniser = self._service.recogniser
                return [asr.Transcript(Transcript(ended).text).event()]
        return []

    def _audio_in(self, data: dict[str, Any]) -> LiveAudio:
        format = _format_in(data, self._audio.format if self._audio else None)
        self._audio = self._audio or LiveAudio(
            self._service,
            self._recogniser,
            format,
            self._service.settings.pauses,
            has_partials=False,
        )
        return self._audio


class _WakeRequest:
    """It may last for months, so --max_audio_minutes does not apply."""

    def __init__(self, service: Service, names: list[str]) -> None:
        self._service, self._keywords = service, _wake_words(service, names)
        self.restart()

    def restart(self) -> None:
        self._heard: tuple[PcmFormat, KeywordStream] | None = None
        self._unheard, self._has_detected = b"", False
        self._began = 0  # the client's timestamp for the first sample, in milliseconds

    async def feed(self, data: dict[str, Any], content: bytes) -> list[Event]:
        format = _format_in(data, self._heard[0] if self._heard else None)
        if not self._heard:
            acoustic = self._service.recogniser.acoustic
            threshold = self._service.settings.wake.keyword_threshold
            self._heard = format, KeywordStream(acoustic, self._keywords, format.rate, threshold)
            self._began = stamp if isinstance(stamp := data.get("timestamp"), int) else 0
        self._unheard += content
        hits, size = [], format.size_of(TICK / 2)
        while len(self._unheard) >= size:
            piece, self._unheard = self._unheard[:size], self._unheard[size:]
            hits += await asyncio.to_thread(self._heard[1].feed, format.samples(piece))
        return self._detections(hits)

    async def finish(self) -> list[Event]:
        events = []
        if self._heard:
            format, stream = self._heard
            frame = format.channels * format.width
            rest = format.samples(self._unheard[: len(self._unheard) // frame * frame])
            events = self._detections(
                await asyncio.to_thread(lambda: stream.feed(rest) + stream.finish())
            )
        events += [] if self._has_detected else [wake.NotDetected().event()]
        self.restart()
        return events

    def _detections(self, hits: list[KeywordHit]) -> list[Event]:
        self._has_detected |= bool(hits)
        return [
            wake.Detection(hit.text, self._began + round(1000 * hit.end_time)).event()
            for hit in hits
        ]


def _wake_words(service: Service, names: list[str]) -> list[Keyword]:
    """A name is its own phrase. Satellites write one with underscores, as in hey_jarvis."""
    if len(names) > _MOST_WAKE_WORDS:
        raise HTTPException(413, f"A request may name {_MOST_WAKE_WORDS} wake words. Give fewer.")
    if not (names or service.keywords):
        raise InputError("Name a wake word, or start the server with --keywords.")
    model = service.recogniser.acoustic.description
    return [
        typed_keywords([name.replace("_", " ")], model)[0]._replace(text=name)
        for name in dict.fromkeys(name.encode(errors="replace").decode() for name in names)
    ] or service.keywords


def _format_in(chunk: dict[str, Any], earlier: PcmFormat | None) -> PcmFormat:
    if not chunk.keys() >= {"rate", "channels", "width"} or chunk["rate"] is None:
        raise InputError("An audio-chunk needs its rate, width and channels.")
    format = PcmFormat(checked_rate(chunk["rate"], 0), chunk["channels"], chunk["width"])
    if earlier and format != earlier:
        raise InputError("The audio's format changed. Send audio-stop first.")
    return format


def _info(service: Service) -> Info:
    about: dict[str, Any] = {"attribution": Attribution("deepspeech_pt", ""), "installed": True}
    languages = service.languages or [DEFAULT_LANGUAGE]
    model = AsrModel(service.name, description=None, version=None, languages=languages, **about)
    program = AsrProgram(
        "deepspeech_pt",
        description="Speech recognition",
        version=__version__,
        models=[model],
        **about,
    )
    words = [
        WakeModel(text, description=text, version=None, languages=languages, phrase=text, **about)
        for text in (keyword.text for keyword in service.keywords)
    ]
    waker = WakeProgram(
        "deepspeech_pt", description="Wake words", version=__version__, models=words, **about
    )
    return Info(asr=[program], wake=[waker] if words else [])
