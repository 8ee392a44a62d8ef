"""Wyoming, in which Home Assistant sends a spoken command and gets its text."""

import asyncio
from contextlib import closing, suppress
from typing import Any, cast

from starlette.exceptions import HTTPException
from wyoming import asr
from wyoming.error import Error
from wyoming.event import Event, async_read_event, async_write_event
from wyoming.info import AsrModel, AsrProgram, Attribution, Info
from wyoming.ping import Pong

from deepspeech_pt import __version__
from deepspeech_pt.audio.arrays import checked_rate
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.inference.transcript import Segment, Transcript
from deepspeech_pt.serving.guard import as_refusal, code_of
from deepspeech_pt.serving.service import LARGEST_MESSAGE, LiveAudio, PcmFormat, Service, texts_in

DEFAULT_LANGUAGE = "en"  # Home Assistant offers no model that has none
_FAREWELL_SECONDS = 2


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

    def close(self) -> None:
        if self._audio:
            self._audio.close()
        self._audio, self._ended = None, []

    async def run(self) -> None:
        while event := await self._read():
            if reply := await self._answer(event):
                async with asyncio.timeout(self._service.settings.limits.idle_seconds):
                    await async_write_event(reply, self._writer)

    async def _read(self) -> Event | None:
        async with self._service.awaiting_client():
            with suppress(AttributeError, KeyError, TypeError, RecursionError):
                event = await async_read_event(cast(asyncio.StreamReader, self._reader))
                if not self._reader.line or (event and isinstance(event.data or {}, dict)):
                    return event
        raise InputError("This is no Wyoming event: a line of JSON with a type, then its data.")

    async def _answer(self, event: Event) -> Event | None:
        """The protocol has a server ignore the events that it does not know."""
        data = event.data or {}
        match event.type:
            case "describe":
                return _info(self._service).event()
            case "ping":
                text = data.get("text")  # JSON can spell half a character, which UTF-8 cannot
                return Pong(text and str(text).encode(errors="replace").decode()).event()
            case "transcribe":
                names = ("transcript_names", "transcript_terms")
                hints = [text for name in names for text in texts_in(data.get(name), name)]
                self._recogniser = await self._service.recogniser_for([], {}, hints)
            case "audio-start":
                self.close()
            case "audio-chunk":
                self._ended += await self._audio_in(data).feed(event.payload or b"")
            case "audio-stop":
                ended = self._ended + (await self._audio.finish() if self._audio else [])
                self.close()
                self._recogniser = self._service.recogniser
                return asr.Transcript(Transcript(ended).text).event()
        return None

    def _audio_in(self, data: dict[str, Any]) -> LiveAudio:
        if not data.keys() >= {"rate", "channels", "width"} or data["rate"] is None:
            raise InputError("An audio-chunk needs its rate, width and channels.")
        format = PcmFormat(checked_rate(data["rate"], 0), data["channels"], data["width"])
        self._audio = self._audio or LiveAudio(
            self._service,
            self._recogniser,
            format,
            self._service.settings.pauses,
            has_partials=False,
        )
        if format != self._audio.format:
            raise InputError("The audio's format changed. Send audio-stop first.")
        return self._audio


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
    return Info(asr=[program])
