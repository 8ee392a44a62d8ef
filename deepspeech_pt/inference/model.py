"""`Model`: the `deepspeech` package's class of that name, and what it lacked."""

import io
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from io import IOBase
from itertools import islice
from pathlib import Path
from typing import Any

from deepspeech_pt.audio.arrays import checked_rate
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import ModelError, as_model_errors, checked_count
from deepspeech_pt.base.installed import naming_what_to_install
from deepspeech_pt.base.settings import settings_from, typed_path
from deepspeech_pt.config.flags import ModelFlags
from deepspeech_pt.decoding.decoder import Decoder, normalised_boosts
from deepspeech_pt.decoding.joint import JointDecoder, joint_of_model
from deepspeech_pt.decoding.keywords import typed_keywords
from deepspeech_pt.decoding.stream import as_number
from deepspeech_pt.inference.acoustic import open_acoustic_model
from deepspeech_pt.inference.alignment import AlignedLine, align_lines
from deepspeech_pt.inference.emissions import in_batches
from deepspeech_pt.inference.keyword_stream import KeywordStream
from deepspeech_pt.inference.pauses import SpeechSegment, split_at_pauses
from deepspeech_pt.inference.recogniser import CandidateTranscript, Metadata, Recogniser
from deepspeech_pt.inference.samples import Audio, blocks_of, clip_of
from deepspeech_pt.inference.settings import PauseSettings
from deepspeech_pt.inference.stream import OnlineStream, Stream
from deepspeech_pt.scorer.discovery import scorer_of_model
from deepspeech_pt.scorer.reader import open_scorer
from deepspeech_pt.scorer.scorer import Scorer
from deepspeech_pt.text.alphabet import Alphabet

_OK, _SCORER_NOT_ENABLED = 0, 0x2004  # the `deepspeech` package's status codes
_CLIPS_READ_TOGETHER = 64
_PAUSE_WITH_KEYWORDS = 0.6  # seconds, for a model that can transcribe only at pauses

_Phrases = Iterable[str] | None
_HotWords = Mapping[str, float] | None


@dataclass(frozen=True)
class _Decoding:
    beam_width: int
    scorer: Scorer | None = None
    alpha: float | None = None
    beta: float | None = None
    hot_words: dict[str, float] = field(default_factory=dict)


class Model:
    """A trained model: an export, a checkpoint folder, one of DeepSpeech's files, or a hub name.

    A scorer in that folder is used, until `disableExternalScorer` or another takes its place.

    Audio is a file's path, an array of int16 or floats, or 16-bit PCM bytes. An array is at the
    model's rate unless `sample_rate` says otherwise. Threads may share a model; a change to its
    decoding applies to the calls and streams that start afterwards.

    With `phrases`, the text is one of them, or empty where something else was said. `hot_words`
    maps words or phrases to boosts. Each holds for that call or stream alone.

    The network runs on `device`: cpu, cuda or cuda:N. `threads` bounds the cores that one call to
    it uses. `model_flags`, such as `alphabet_config_path`, supply what a TensorFlow checkpoint does
    not record. `ctc_weight` is --ctc_weight, for a model that comes with Whisper's decoder.
    """

    def __init__(
        self,
        model_path: str | os.PathLike[str],
        device: str = "cpu",
        *,
        threads: int | None = None,
        ctc_weight: float | None = None,
        **model_flags: Any,
    ) -> None:
        threads = None if threads is None else checked_count("threads", threads)
        with as_model_errors(), naming_what_to_install():
            flags, path = settings_from(ModelFlags, model_flags), typed_path(model_path)
            self._acoustic = open_acoustic_model(path, flags, threads, str(device))
            share = None if ctc_weight is None else as_number("ctc_weight", ctc_weight, 0, 1)
            self._joint = joint_of_model(path, self._acoustic.description, threads, share)
            if self._joint:
                self._joint.search.whisper.load()
        self._lock = threading.RLock()
        scorer = scorer_of_model(path, self.alphabet)
        self._decoding = _Decoding(self._acoustic.beam_width, scorer)
        self._built: Recogniser | None = None  # until it is next needed, after a hot word changed
        self._change()

    @property
    def alphabet(self) -> Alphabet:
        """The labels of `log_probs`."""
        return self._acoustic.description.alphabet

    def sampleRate(self) -> int:
        return self._acoustic.description.features.sample_rate

    def beamWidth(self) -> int:
        return self._decoding.beam_width

    def setBeamWidth(self, beam_width: int) -> int:
        self._change(beam_width=checked_count("beam_width", beam_width))
        return _OK

    def enableExternalScorer(self, scorer_path: str | os.PathLike[str]) -> None:
        """Use a .scorer, ARPA file or KenLM binary, with its own alpha and beta."""
        with as_model_errors():
            scorer = open_scorer(Path(scorer_path))
        self._change(scorer=scorer, alpha=None, beta=None)

    def disableExternalScorer(self) -> int:
        """Zero, or not zero if there was no scorer."""
        return self._change_scorer(scorer=None, alpha=None, beta=None)

    def setScorerAlphaBeta(self, alpha: float, beta: float) -> int:
        """Zero, or not zero if there is no scorer."""
        return self._change_scorer(alpha=alpha, beta=beta)

    def addHotWord(self, word: str, boost: float) -> None:
        """Favour a word or phrase; a negative boost discourages it."""
        with self._lock:
            if word in self._decoding.hot_words:
                raise ModelError(f"{word!r} is already a hot word. Erase it to change its boost.")
            with as_model_errors():
                normalised_boosts(
                    {word: boost}, self.alphabet, self._acoustic.description.text_rules
                )
            self._decoding.hot_words[word], self._built = boost, None

    def eraseHotWord(self, word: str) -> None:
        with self._lock:
            if self._decoding.hot_words.pop(word, None) is None:
                raise ModelError(f"{word!r} is not a hot word, so it cannot be erased.")
            self._built = None

    def clearHotWords(self) -> None:
        self._change(hot_words={})

    def stt(
        self,
        audio_buffer: Audio,
        *,
        sample_rate: int | None = None,
        phrases: _Phrases = None,
        hot_words: _HotWords = None,
    ) -> str:
        return self.sttBatch(
            [audio_buffer], sample_rate=sample_rate, phrases=phrases, hot_words=hot_words
        )[0]

    def sttWithMetadata(
        self,
        audio_buffer: Audio,
        num_results: int = 1,
        *,
        sample_rate: int | None = None,
        phrases: _Phrases = None,
        hot_words: _HotWords = None,
    ) -> Metadata:
        return self.sttBatchWithMetadata(
            [audio_buffer],
            num_results,
            sample_rate=sample_rate,
            phrases=phrases,
            hot_words=hot_words,
        )[0]

    def sttBatch(
        self,
        clips: Iterable[Audio],
        *,
        sample_rate: int | None = None,
        phrases: _Phrases = None,
        hot_words: _HotWords = None,
    ) -> list[str]:
        """What `stt` gives for each clip, sooner."""
        results = self.sttBatchWithMetadata(
            clips, sample_rate=sample_rate, phrases=phrases, hot_words=hot_words
        )
        return [result.transcripts[0].text for result in results]

    def sttBatchWithMetadata(
        self,
        clips: Iterable[Audio],
        num_results: int = 1,
        *,
        sample_rate: int | None = None,
        phrases: _Phrases = None,
        hot_words: _HotWords = None,
    ) -> list[Metadata]:
        if isinstance(clips, str | bytes | os.PathLike | Mapping | IOBase):
            raise ModelError("A batch is a list of clips. Put this one in a list, or use stt().")
        recogniser, n_best = (
            self._recogniser_for(phrases, hot_words),
            checked_count("num_results", num_results),
        )
        segments = (SpeechSegment(clip_of(clip, sample_rate, self.sampleRate())) for clip in clips)
        results: list[Metadata] = []
        while group := list(islice(segments, _CLIPS_READ_TOGETHER)):
            results += recogniser.recognise(group, n_best)
        return results

    def sttSegments(
        self,
        audio: Audio,
        *,
        sample_rate: int | None = None,
        min_pause: float = PauseSettings.min_pause,
        phrases: _Phrases = None,
        hot_words: _HotWords = None,
    ) -> Iterator[CandidateTranscript]:
        """Each stretch of speech between pauses, timed from the start of the recording.

        A file of any length is read in bounded memory.
        """
        recogniser, rate = self._recogniser_for(phrases, hot_words), self.sampleRate()
        settings = _at_every_pause(min_pause)
        segments = split_at_pauses(blocks_of(audio, sample_rate, rate), rate, settings)
        for batch in in_batches(segments, rate):
            found = (result.transcripts[0] for result in recogniser.recognise(batch))
            yield from (best for best in found if best.text)

    def align(
        self, audio: Audio, lines: str | Iterable[str], *, sample_rate: int | None = None
    ) -> list[AlignedLine]:
        """When each non-empty line of a text, and each of its words, is spoken.

        Either may hold more than the other. A file of any length is read in pieces.
        """
        if isinstance(lines, str):
            lines = io.StringIO(lines, newline=None)
        typed = list(lines) if isinstance(lines, Iterable) else [lines]
        if not all(isinstance(line, str) for line in typed):
            raise ModelError("`lines` is the text itself: a list of strings, or one string.")
        blocks = blocks_of(audio, sample_rate, self.sampleRate())
        return align_lines(self._acoustic, blocks, [line.rstrip("\r\n") for line in typed])

    def log_probs(self, audio: Audio, *, sample_rate: int | None = None) -> Floats:
        """The network's output: [frames, labels + 1], with the blank last."""
        return self._acoustic.log_probs(clip_of(audio, sample_rate, self.sampleRate()))

    def createStream(
        self,
        *,
        sample_rate: int | None = None,
        min_pause: float | None = None,
        phrases: _Phrases = None,
        hot_words: _HotWords = None,
        keywords: Iterable[str] | None = None,
        keyword_threshold: float | None = None,
    ) -> Stream:
        """With `min_pause`, a pause of so many seconds ends an utterance, and any model will do.

        `takeKeywords` gives the `keywords` that were said, also in the middle of other speech.
        """
        recogniser = self._recogniser_for(phrases, hot_words)
        if keywords is not None and min_pause is None and not self._acoustic.streams:
            min_pause = _PAUSE_WITH_KEYWORDS
        with as_model_errors():
            pauses = None if min_pause is None else _at_every_pause(min_pause)
            rate = checked_rate(sample_rate, self.sampleRate())
            online = OnlineStream(recogniser, rate, pauses)
            if keywords is None:
                return Stream(online)
            spelt = typed_keywords(keywords, self._acoustic.description)
            return Stream(online, KeywordStream(self._acoustic, spelt, rate, keyword_threshold))

    def _recogniser_for(self, phrases: _Phrases, hot_words: _HotWords) -> Recogniser:
        with as_model_errors():
            return self._recogniser.adapted(phrases, hot_words)

    @property
    def _recogniser(self) -> Recogniser:
        with self._lock:
            if not self._built:
                self._change()
            assert self._built
            return self._built

    def _change_scorer(self, **changes: Any) -> int:
        with self._lock:
            if self._decoding.scorer is None:
                return _SCORER_NOT_ENABLED
            self._change(**changes)
        return _OK

    def _change(self, **changes: Any) -> None:
        """A change that is refused leaves the model as it was."""
        with self._lock, as_model_errors():
            decoding = replace(self._decoding, **changes)
            decoder = Decoder(
                self.alphabet,
                decoding.scorer,
                decoding.beam_width,
                decoding.alpha,
                decoding.beta,
                hot_words=decoding.hot_words,
                text_rules=self._acoustic.description.text_rules,
            )
            if self._joint:
                decoder = JointDecoder(decoder, self._joint)
            self._decoding, self._built = decoding, Recogniser(self._acoustic, decoder)


def _at_every_pause(min_pause: float) -> PauseSettings:
    return settings_from(PauseSettings, {"split_above": 0, "min_pause": min_pause})
