"""Live audio on a WebSocket, in the protocol of Vosk's server."""

import asyncio
import json
from contextlib import suppress
from typing import Any

from starlette.exceptions import HTTPException
from starlette.websockets import WebSocket, WebSocketDisconnect

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.decoding.settings import DecoderSettings
from deepspeech_pt.inference.recogniser import Metadata, WordMetadata
from deepspeech_pt.inference.samples import checked_rate, has_file_header
from deepspeech_pt.inference.settings import PauseSettings
from deepspeech_pt.serving.guard import as_refusal
from deepspeech_pt.serving.service import LiveAudio, PcmFormat, Service, texts_in
from deepspeech_pt.transcription.live import plain_wav_header

_MOST_ALTERNATIVES = 100
_CLOSE_CODES = {400: 1007, 408: 1008, 413: 1009, 500: 1011, 503: 1012}  # by HTTP status
_LONGEST_REASON = 123  # bytes in a close frame
_FAREWELL_SECONDS = 2


async def converse(service: Service, socket: WebSocket) -> None:
    await socket.accept()
    conversation = _Conversation(service, socket)
    try:
        await conversation.run()
    except WebSocketDisconnect:
        pass
    except Exception as error:
        await conversation.refuse(refusal := as_refusal(error))
        if refusal.status_code == 500:
            raise
    finally:
        if conversation.audio:
            conversation.audio.close()


class _Conversation:
    def __init__(self, service: Service, socket: WebSocket) -> None:
        self._service, self._socket = service, socket
        self._config: dict[str, Any] = {}
        self._recogniser, self._rate = service.recogniser, service.settings.input_sample_rate
        self.audio: LiveAudio | None = None

    async def run(self) -> None:
        """Each message but a config gets exactly one reply."""
        while True:
            async with self._service.awaiting_client():
                message = await self._socket.receive()
            if message["type"] == "websocket.disconnect":
                return
            if (content := message.get("bytes")) is not None:
                await self._send(await self._hear(content))
            elif "config" in (command := _command(message["text"])):
                await self._configure(command["config"])
            else:
                await self._send(self._result(await self.audio.finish() if self.audio else []))
                if "eof" in command:
                    await self._socket.close()
                    return

    async def refuse(self, refusal: HTTPException) -> None:
        """What was heard is not lost. Vosk has no form for errors, so the close says it too."""
        replies: list[dict[str, Any]] = [{"error": refusal.detail}]
        if self.audio and refusal.status_code != 500:
            replies.insert(0, self._result(await self.audio.finish()))
        reason = refusal.detail.encode()[:_LONGEST_REASON].decode(errors="ignore")
        with suppress(TimeoutError, WebSocketDisconnect):
            async with asyncio.timeout(_FAREWELL_SECONDS):
                for reply in replies:
                    await self._socket.send_json(reply)
                await self._socket.close(_CLOSE_CODES[refusal.status_code], reason)

    async def _send(self, reply: dict[str, Any]) -> None:
        async with asyncio.timeout(self._service.settings.limits.idle_seconds):
            await self._socket.send_text(json.dumps(reply, ensure_ascii=False))

    async def _configure(self, given: object) -> None:
        if not isinstance(given, dict):
            raise InputError('config must be an object, such as {"sample_rate": 16000}.')
        if self.audio:
            if any(self._config.get(name) != value for name, value in given.items()):
                raise InputError("The config cannot change after audio. Connect again.")
            return
        config = self._config | given
        if isinstance(rate := config.get("sample_rate"), str) and rate.isdecimal():
            rate = float(rate)  # Vosk takes it as text too
        self._rate = checked_rate(rate, self._rate)
        alternatives = config.setdefault("max_alternatives", 0)
        if not isinstance(alternatives, int) or not 0 <= alternatives <= _MOST_ALTERNATIVES:
            raise InputError(f"max_alternatives must be from 0 to {_MOST_ALTERNATIVES}.")
        listed = texts_in(config.get("phrase_list"), "phrase_list")
        phrases = [text for phrase in listed if (text := phrase.replace("[unk]", " ").strip())]
        if not isinstance(boosts := config.get("hot_words"), dict):
            boosts = DecoderSettings(hot_words=tuple(texts_in(boosts, "hot_words"))).boosts()
        self._recogniser = await self._service.recogniser_for(phrases, boosts)
        self._config = config

    async def _hear(self, content: bytes) -> dict[str, Any]:
        if not self.audio:
            format = PcmFormat(self._rate)
            if header := plain_wav_header(content):  # many clients send a file as it is
                format, content = PcmFormat(header.rate, header.channels), content[header.start :]
            elif has_file_header(content):
                raise InputError("Send 16-bit PCM, or upload the file to /v1/audio/transcriptions.")
            pauses = PauseSettings(split_above=0, min_pause=self._service.settings.live_pause)
            n_best = self._config.get("max_alternatives") or 1
            self.audio = LiveAudio(self._service, self._recogniser, format, pauses, n_best)
        ended = await self.audio.feed(content)
        return self._result(ended) if ended else {"partial": self.audio.partial}

    def _result(self, ended: list[Metadata]) -> dict[str, Any]:
        """One long message may end several utterances. The alternatives differ in the last."""
        earlier = [word for each in ended[:-1] for word in each.transcripts[0].words]
        endings = [(c.words, c.confidence) for last in ended[-1:] for c in last.transcripts]
        endings = endings or [([], 0.0)]
        if self._config.get("max_alternatives"):
            found = [{"confidence": score} | self._text(earlier + each) for each, score in endings]
            return {"alternatives": found}
        result = self._text(earlier + endings[0][0])
        if ended and self._config.get("utterance_times"):
            first, last = ended[0].transcripts[0], ended[-1].transcripts[0]
            result |= {"start": first.start_time, "end": last.end_time}
        return result

    def _text(self, words: list[WordMetadata]) -> dict[str, Any]:
        text = {"text": " ".join(word.text for word in words)}
        if not (words and self._config.get("words", True)):
            return text
        timed = [
            {
                "conf": round(w.confidence, 6),
                "end": w.end_time,
                "start": w.start_time,
                "word": w.text,
            }
            for w in words
        ]
        return {"result": timed} | text


def _command(text: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        command = json.loads(text)
        if isinstance(command, dict) and command.keys() & {"config", "eof", "reset"}:
            return command
    raise InputError('A text message is JSON with "config", "eof" or "reset". Audio is binary.')
