"""Searches over Whisper's tokens: greedily as it was published, or jointly with CTC and a scorer.

The joint search is that of Watanabe et al. (2017). CTC and the scorer judge each hypothesis as the
normaliser spells it, so capitals and punctuation are Whisper's own affair.
"""

import codecs
import math
import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, islice
from typing import NamedTuple

import numpy as np

from deepspeech_pt._native import decoder as native
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.checkpoints.whisper_file import JointWeights
from deepspeech_pt.decoding.hypothesis import Hypothesis
from deepspeech_pt.decoding.whisper import SAMPLE_RATE, DecoderState, Whisper, samples_of
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.normaliser import Normaliser
from deepspeech_pt.text.rules import TextRules

BEAM_WIDTH = 5
_TOKENS_TRIED, _TOKENS_PROPOSED = 10, 3  # after each hypothesis: Whisper's best, and CTC's
_MARGIN = 8.0  # below the best hypothesis
_RECOVERY = 3.0  # what a hypothesis may yet gain on one that has ended
_FOREIGN_LETTER = -8.0  # stands in for CTC's ln P of one that the alphabet lacks
_NO_SPEECH, _DOUBTFUL = 0.6, -1.0  # a probability, and a mean ln P, as in Whisper's own program
_LONGEST_TOKEN = 16  # bytes, of those that CTC proposes
_TOKENS_A_SECOND, _FEWEST_TOKENS = 45, 20  # only a loop has more. Some scripts go byte by byte
_SHORTHAND = re.compile(r"[\d%$€£¥°&+=]")  # for words that a transcript spells out


class TokenPath(NamedTuple):
    """A hypothesis. Whisper's, CTC's and the text model's scores are logarithms."""

    tokens: tuple[int, ...] = ()
    token_log_probs: tuple[float, ...] = ()
    written: bytes = b""
    text: str = ""  # as the normaliser spells it
    ctc: float = 0
    text_score: float = 0
    labels: int = 0
    frame: int = -1  # of the last label
    score: float = 0
    parent: int = 0  # its row in the beam


@dataclass(frozen=True)
class WhisperSearch:
    """Immutable and thread-safe. Without an alphabet, capitals and punctuation stay."""

    whisper: Whisper
    language: str
    alphabet: Alphabet | None = None
    rules: TextRules = TextRules()

    def __post_init__(self) -> None:
        if self.language not in self.whisper.header.prompts:
            raise InputError(f"{self.whisper.file} has no language {self.language!r}.")

    def transcribe(self, samples: Floats, spells_numbers: bool = False) -> tuple[str, float]:
        """Greedily, at any length. Also gives the mean ln P of its tokens."""
        parts = (samples_of(window, samples) for window in self.whisper.windows(samples))
        paths = [self.greedy(part, spells_numbers) for part in parts]
        mean = np.mean([log_prob for path in paths for log_prob in path.token_log_probs])
        return self.spelt(b" ".join(path.written for path in paths)), float(mean)

    def greedy(self, samples: Floats, spells_numbers: bool = False) -> TokenPath:
        (state, log_probs, no_speech), path = self._started(samples), TokenPath()
        for step in self._steps(samples):
            log_probs = state.extend([0], path.tokens[-1:]) if step else log_probs
            (allowed,) = self._allowed(log_probs, step, spells_numbers)
            path = self._extended(path, token := int(allowed.argmax()), float(allowed[token]))
            if token == self.whisper.end_token:
                break
        if no_speech > _NO_SPEECH and np.mean(path.token_log_probs) < _DOUBTFUL:
            path = self._extended(TokenPath(), self.whisper.end_token, math.log(no_speech))
        return path._replace(text=self.spelt(path.written), score=sum(path.token_log_probs))

    def joint(
        self, samples: Floats, judge: native.PrefixScorer, guide: Hypothesis, weights: JointWeights
    ) -> list[TokenPath]:
        """Those that have ended, best first. `guide` is CTC's own best, with the same hot words."""
        (state, log_probs, no_speech), end = self._started(samples), self.whisper.end_token
        beam, proposals = [TokenPath()], _Proposals(self.whisper, guide)
        ended: dict[str, TokenPath] = {}
        if no_speech > _NO_SPEECH:
            ended[""] = self._judged(
                self._extended(beam[0], end, math.log(no_speech)), judge, weights
            )
        for step in self._steps(samples):
            if step:
                log_probs = state.extend([p.parent for p in beam], [p.tokens[-1] for p in beam])
            candidates = []
            for row, (path, allowed) in enumerate(
                zip(beam, self._allowed(log_probs, step), strict=True)
            ):
                for token in {*_best(allowed, _TOKENS_TRIED), *proposals.after(path, allowed), end}:
                    longer = self._extended(path._replace(parent=row), token, float(allowed[token]))
                    if (longer := self._judged(longer, judge, weights)).score > -math.inf:
                        candidates.append(longer)
            candidates.sort(key=lambda path: -path.score)
            for path in (path for path in candidates if path.tokens[-1] == end):
                if path.text not in ended or path.score > ended[path.text].score:
                    ended[path.text] = path
            bars = [path.score - _RECOVERY for path in ended.values()]
            bar = max(bars + [path.score - _MARGIN for path in candidates[:1]], default=0)
            going_on = self._distinct([path for path in candidates if path.score > bar])
            if not (beam := list(islice(going_on, BEAM_WIDTH))):
                break
        return sorted(ended.values(), key=lambda path: -path.score)

    def spelt(self, written: bytes) -> str:
        return self._normaliser(written.decode(errors="ignore"))

    def labels_of(self, text: str) -> list[int]:
        """Without the letters that the alphabet lacks."""
        assert self.alphabet
        while unknown := self.alphabet.unknown(text):
            text = text.translate(dict.fromkeys(map(ord, "".join(unknown))))
        return self.alphabet.encode(text)

    def character_log_probs(self, path: TokenPath) -> Floats:
        """For each character of its text, that of the token which wrote it."""
        tokens = (self._bytes_of(token) for token in path.tokens)
        ends = np.maximum.accumulate([len(self.spelt(part)) for part in accumulate(tokens)])
        writers = np.searchsorted(ends, np.arange(len(path.text)), "right")
        return np.array(path.token_log_probs, np.float32)[writers]

    @cached_property
    def _normaliser(self) -> Normaliser:
        return Normaliser(self.alphabet, replace(self.rules, normalize=True))

    @cached_property
    def _shorthand(self) -> list[int]:
        """Tokens that neither the alphabet nor a replacement has a spelling for."""

        def is_unspelt(token: bytes) -> bool:
            signs = _SHORTHAND.findall(self.spelt(token))
            return bool(self.alphabet.unknown("".join(signs)) if self.alphabet else signs)

        return [
            number
            for number, token in enumerate(self.whisper.header.tokens)
            if _SHORTHAND.search(token.decode(errors="ignore")) and is_unspelt(token)
        ]

    @property
    def _prompt(self) -> list[int]:
        return self.whisper.header.prompts[self.language]

    def _started(self, samples: Floats) -> tuple[DecoderState, Floats, float]:
        """With the first token's log-probabilities, and the probability that nobody speaks."""
        log_probs = (state := self.whisper.encode(samples)).start(self._prompt)
        return state, log_probs[-1:], math.exp(log_probs[0, self._prompt[-1] - 1])

    def _steps(self, samples: Floats) -> range:
        speakable = _FEWEST_TOKENS + _TOKENS_A_SECOND * len(samples) // SAMPLE_RATE
        return range(min(speakable, self.whisper.header.positions - len(self._prompt)))

    def _allowed(self, log_probs: Floats, step: int, spells_numbers: bool = True) -> Floats:
        """Those of the text's tokens and of its end, renormalised."""
        end = self.whisper.end_token
        log_probs = log_probs[:, : end + 1]
        log_probs[:, self.whisper.header.suppressed] = -np.inf
        if spells_numbers:
            log_probs[:, self._shorthand] = -np.inf
        if not step:
            log_probs[:, [end, *self.whisper.tokens_by_spelling.get(b" ", ())]] = -np.inf
        log_probs -= log_probs.max(axis=1, keepdims=True)
        log_probs -= np.log(np.exp(log_probs).sum(axis=1, keepdims=True))
        return log_probs

    def _bytes_of(self, token: int) -> bytes:
        return b"" if token == self.whisper.end_token else self.whisper.header.tokens[token]

    def _extended(self, path: TokenPath, token: int, log_prob: float) -> TokenPath:
        return path._replace(
            tokens=(*path.tokens, token),
            token_log_probs=(*path.token_log_probs, log_prob),
            written=path.written + self._bytes_of(token),
        )

    def _judged(
        self, path: TokenPath, judge: native.PrefixScorer, weights: JointWeights
    ) -> TokenPath:
        assert self.alphabet
        labels = self.labels_of(text := self.spelt(path.written))
        ctc, text_score, frame = judge.score(labels, path.tokens[-1] == self.whisper.end_token)
        ctc += _FOREIGN_LETTER * sum(map(text.count, self.alphabet.unknown(text)))
        score = (1 - weights.ctc) * sum(path.token_log_probs) + text_score
        score += weights.bonus * len(labels) + (weights.ctc and weights.ctc * ctc)
        frame = frame if labels else -1
        return path._replace(
            text=text, ctc=ctc, text_score=text_score, labels=len(labels), frame=frame, score=score
        )

    def _distinct(self, paths: list[TokenPath]) -> Iterator[TokenPath]:
        """Otherwise the beam would fill with one text under other capitals and commas."""
        seen = set()
        for path in paths:
            key = path.text, self._bytes_of(path.tokens[-1]).lower()
            if path.tokens[-1] != self.whisper.end_token and key not in seen:
                seen.add(key)
                yield path


class _Proposals:
    """Tokens that go on as CTC's best text does. Whisper would never try those of a rare word."""

    def __init__(self, whisper: Whisper, guide: Hypothesis) -> None:
        self._tokens = whisper.tokens_by_spelling
        self._frames = [-1, *(token.frame for token in guide.tokens)]
        self._spelling = [b" ", *(token.text.lower().encode() for token in guide.tokens)]

    def after(self, path: TokenPath, log_probs: Floats) -> list[int]:
        first = bisect_right(self._frames, path.frame) if path.text else 0
        rest = b"".join(self._spelling[first : first + _LONGEST_TOKEN])
        _, used = codecs.utf_8_decode(path.written, "ignore", False)
        rest = rest[len(path.written) - used :]  # after the first bytes of a character
        starts = {rest, rest.lstrip()} if path.written[-1:] in b" " else {rest}
        spellings = {start[:size] for start in starts for size in range(1, _LONGEST_TOKEN + 1)}
        found = [token for each in sorted(spellings) for token in self._tokens.get(each, ())]
        return [found[place] for place in _best(log_probs[found], _TOKENS_PROPOSED)]


def _best(scores: Floats, count: int) -> list[int]:
    if len(scores) <= count:
        return list(range(len(scores)))
    places: list[int] = np.argpartition(scores, -count)[-count:].tolist()
    return places
