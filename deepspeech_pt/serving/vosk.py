"""Live audio on a WebSocket, in the protocol of Vosk's server."""

import asyncio
import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

from starlette.exceptions import HTTPException
from starlette.websockets import WebSocket, WebSocketDisconnect

from deepspeech_pt.audio.arrays import checked_rate
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.decoding.hot_words import parse_hot_word
from deepspeech_pt.inference.settings import PauseSettings
from deepspeech_pt.inference.transcript import Segment, Transcript, WordMetadata, joined
from deepspeech_pt.serving.grammar import UNKNOWN, WordGrammar
from deepspeech_pt.serving.guard import as_refusal
from deepspeech_pt.serving.messages import AudioMessages
from deepspeech_pt.serving.service import LiveAudio, Service, check_list_size, texts_in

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
        self._grammar: WordGrammar | None = None
        self._warning: dict[str, str] = {}  # for the next reply, since a config gets none
        self._messages: AudioMessages | None = None
        self.audio: LiveAudio | None = None

    async def run(self) -> None:
        """Each message but a config gets exactly one reply."""
        while True:
            async with self._service.awaiting_client():
                message = await self._socket.receive()
            if message["type"] == "websocket.disconnect":
                return
            if (content := message.get("bytes")) is not None:
                ended = await self._feed(content)
                await self._send(self._result(ended) if ended else self._partial())
            elif "config" in (command := _command(message["text"])):
                await self._configure(command["config"])
            else:
                await self._send(self._result(await self._finish()))
                if "eof" in command:
                    await self._socket.close()
                    return

    async def refuse(self, refusal: HTTPException) -> None:
        """What was heard is not lost. Vosk has no form for errors, so the close says it too."""
        replies: list[dict[str, Any]] = [{"error": refusal.detail}]
        if self._messages and refusal.status_code != 500:
            with suppress(InputError):  # it was no audio
                replies.insert(0, self._result(await self._finish()))
        reason = refusal.detail.encode()[:_LONGEST_REASON].decode(errors="ignore")
        with suppress(TimeoutError, WebSocketDisconnect):
            async with asyncio.timeout(_FAREWELL_SECONDS):
                for reply in replies:
                    await self._socket.send_json(reply)
                await self._socket.close(_CLOSE_CODES[refusal.status_code], reason)

    async def _send(self, reply: dict[str, Any]) -> None:
        reply, self._warning = reply | self._warning, {}
        async with asyncio.timeout(self._service.settings.limits.idle_seconds):
            await self._socket.send_text(json.dumps(reply, ensure_ascii=False))

    async def _configure(self, given: object) -> None:
        if not isinstance(given, dict):
            raise InputError('config must be an object, such as {"sample_rate": 16000}.')
        if self._messages:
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
        await self._choose_decoder(config)
        self._config = config

    async def _choose_decoder(self, config: dict[str, Any]) -> None:
        service, phrases = self._service, texts_in(config.get("phrases"), "phrases")
        if not isinstance(boosts := config.get("hot_words"), dict):
            boosts = dict(map(parse_hot_word, texts_in(boosts, "hot_words")))
        listed = texts_in(config.get("phrase_list"), "phrase_list")
        self._grammar, self._warning = None, {}
        if not "".join(listed).replace(UNKNOWN, "").strip():
            self._recogniser = await service.recogniser_for(phrases, boosts)
            return
        if phrases or boosts:
            raise InputError("A phrase_list takes no phrases or hot_words. Remove one of the two.")
        check_list_size(listed)
        model = service.recogniser.acoustic.description
        self._grammar = await asyncio.to_thread(WordGrammar, listed, model)
        self._recogniser = replace(service.recogniser, decoder=self._grammar.decoder)
        if left_out := self._grammar.left_out:
            shown = ", ".join(repr(word[:40]) for word in left_out[:10])
            message = f"The model cannot write {len(left_out)} of the phrase_list's words"
            self._warning = {"warning": f"{message}, which are left out: {shown}."}

    async def _feed(self, content: bytes, is_last: bool = False) -> list[Segment]:
        self._messages = self._messages or AudioMessages(self._rate)
        ended: list[Segment] = []
        async for format, samples in self._messages.samples(content, is_last):
            if not self.audio:
                pauses = PauseSettings(split_above=0, min_pause=self._service.settings.live_pause)
                n_best = self._config.get("max_alternatives") or 1
                self.audio = LiveAudio(self._service, self._recogniser, format, pauses, n_best)
            ended += await self.audio.feed(samples)
        return ended

    async def _finish(self) -> list[Segment]:
        is_held = self._messages and not self.audio
        ended = await self._feed(b"", is_last=True) if is_held else []
        return ended + (await self.audio.finish() if self.audio else [])

    def _partial(self) -> dict[str, Any]:
        text = self.audio.partial if self.audio else ""
        if self._grammar:  # its last word may be the start of a listed one
            text = " ".join(map(self._grammar.masked, text.split())).removesuffix(UNKNOWN).strip()
        return {"partial": text}

    def _result(self, ended: list[Segment]) -> dict[str, Any]:
        """One long message may end several utterances. The alternatives differ in the last."""
        earlier, last = Transcript(ended[:-1]).words, ended[-1] if ended else Segment(0, 0, [])
        if self._config.get("max_alternatives"):
            found: dict[str, dict[str, Any]] = {}  # several spellings may all be [unk]
            for ending in (last, *last.alternatives):
                text = self._text([*earlier, *ending.words])
                found.setdefault(text["text"], {"confidence": ending.score} | text)
            return {"alternatives": list(found.values())}
        result = self._text([*earlier, *last.words])
        if ended and self._config.get("utterance_times"):
            result |= {"start": ended[0].start_time, "end": last.end_time}
        return result

    def _text(self, words: list[WordMetadata]) -> dict[str, Any]:
        if self._grammar:
            words = [replace(word, text=self._grammar.masked(word.text)) for word in words]
        text = {"text": joined(words)}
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
