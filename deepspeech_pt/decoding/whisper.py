"""Runs stock Whisper on the CPU, at about the cost of the clip and not of its 30 s window.

Whisper needs the silence that fills its window: without it, it repeats itself. But many frames of
silence are nearly the same. So only one of each such group is computed, and attention counts it as
often as the frames that it stands for.
"""

import math
import threading
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise, starmap
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.onnx_session import onnx_session
from deepspeech_pt.checkpoints.whisper_file import Graph, read_header, read_part

SAMPLE_RATE, SAMPLES_IN_A_FRAME = 16000, 320

# In frames.
_WHOLE_SILENCE = 25  # after the clip, before the thinning starts
_REACH = 6  # from the last sample to a frame that hears neither it nor the window's end
_PAUSE = 10

_POOL_GROWTH = 32  # tokens
_HIDDEN = np.float32(-1e30)


def samples_of(frames: slice, samples: Floats) -> Floats:
    return samples[frames.start * SAMPLES_IN_A_FRAME : frames.stop * SAMPLES_IN_A_FRAME]


class Whisper:
    """Thread-safe. Its graphs are read on first use."""

    def __init__(self, file: Path, threads: int | None = None) -> None:
        self.file, self.header, self._threads = file, read_header(file), threads
        self._sessions: dict[Graph, Any] = {}
        self._lock = threading.Lock()

    @property
    def end_token(self) -> int:
        return len(self.header.tokens)

    @property
    def window_samples(self) -> int:
        return self.header.frames * SAMPLES_IN_A_FRAME

    @cached_property
    def tokens_by_spelling(self) -> dict[bytes, list[int]]:
        """In lower case, unless a token is only a part of a character."""
        found: dict[bytes, list[int]] = {}
        for number, token in enumerate(self.header.tokens):
            lower = token.decode(errors="surrogateescape").lower().encode(errors="surrogateescape")
            found.setdefault(lower, []).append(number)
        return found

    def load(self) -> None:
        with self._lock:
            for name in ("encoder.onnx", "decoder.onnx"):
                if name not in self._sessions:
                    self._sessions[name] = self._session(name)

    def encode(self, samples: Floats) -> "DecoderState":
        """For at most `window_samples`."""
        self.load()
        window = self.header.frames
        whole = min(math.ceil(len(samples) / SAMPLES_IN_A_FRAME) + _WHOLE_SILENCE, window)
        groups = [[n for n in group if n >= whole] for group in self.header.silence]
        groups = [[n] for n in range(whole if groups else window)] + [*filter(None, groups)]
        positions = np.array([group[0] for group in groups], np.int64)
        computed = min(whole + _REACH, window)
        sources = np.where(positions + 1 < window, positions.clip(0, computed - 2), computed - 1)
        bias = np.log([len(group) for group in groups], dtype=np.float32)
        padded = np.pad(samples, (0, computed * SAMPLES_IN_A_FRAME - len(samples)))
        inputs = {"samples": padded, "sources": sources, "positions": positions, "bias": bias}
        encoder = self._sessions["encoder.onnx"]
        names = [output.name for output in encoder.get_outputs()]
        memory = dict(zip(names, encoder.run(names, inputs), strict=True))
        return DecoderState(self._sessions["decoder.onnx"], memory | {"bias": bias})

    def windows(self, samples: Floats) -> list[slice]:
        """Of frames. Each but the last ends where its last third is quietest."""
        window, cuts = self.header.frames, [0]
        while len(samples) > (end := cuts[-1] + window) * SAMPLES_IN_A_FRAME:
            first = end - window // 3
            frames = samples_of(slice(first, end), samples).reshape(-1, SAMPLES_IN_A_FRAME)
            power = np.convolve(np.square(frames).sum(axis=1), np.ones(_PAUSE), "valid")
            cuts.append(first + int(power.argmin()) + _PAUSE // 2)
        return list(starmap(slice, pairwise([*cuts, math.ceil(len(samples) / SAMPLES_IN_A_FRAME)])))

    def language_shares(self, samples: Floats) -> dict[str, float]:
        prompts = self.header.prompts
        if len(prompts) == 1:
            return dict.fromkeys(prompts, 1.0)
        (log_probs,) = self.encode(samples).start(next(iter(prompts.values()))[:1])
        own = log_probs[[prompt[1] for prompt in prompts.values()]]
        return dict(zip(prompts, np.exp(own - np.logaddexp.reduce(own)).tolist(), strict=True))

    def _session(self, name: Graph) -> Any:
        graph = read_part(self.file, name)
        try:
            return onnx_session(graph, self._threads)
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            reason = " ".join(str(error).split())[-200:]
            raise InputError(f"{self.file} is damaged ({reason}). Copy it again.") from error


class DecoderState:
    """One clip's hypotheses. Their keys and values lie in one pool, where prefixes are shared."""

    def __init__(self, session: Any, memory: dict[str, Floats]) -> None:
        self._session, self._memory = session, memory
        layers, (heads, size, _) = len(memory) // 2, memory["memory_keys_0"].shape
        self._keys = np.zeros((layers, heads, size, _POOL_GROWTH), np.float32)
        self._values = np.zeros((layers, heads, _POOL_GROWTH, size), np.float32)
        self._follows = np.zeros((1, _POOL_GROWTH), bool)  # each hypothesis's tokens in the pool

    def frames(self) -> Floats:
        """[frames, values]: what the decoder reads of each."""
        values = [part for name, part in self._memory.items() if "values" in name]
        return np.hstack([part.swapaxes(0, 1).reshape(part.shape[1], -1) for part in values])

    def start(self, prompt: Sequence[int]) -> Floats:
        """[prompt, vocabulary]: the log-probabilities of the token after each."""
        self._follows = np.zeros((len(prompt), self._follows.shape[1]), bool)
        log_probs = self._run(prompt, np.tri(len(prompt), dtype=bool))
        self._follows = self._follows[-1:]
        return log_probs

    def extend(self, parents: Sequence[int], tokens: Sequence[int]) -> Floats:
        """Each new hypothesis is one of the last call's, or the prompt, and one more token."""
        self._follows = self._follows[list(parents)]
        return self._run(tokens, np.eye(len(tokens), dtype=bool))

    def _run(self, tokens: Sequence[int], follows_new: NDArray[np.bool_]) -> Floats:
        while len(free := np.flatnonzero(~self._follows.any(axis=0))) < len(tokens):
            more = 0, _POOL_GROWTH
            self._keys = np.pad(self._keys, [(0, 0), (0, 0), (0, 0), more])
            self._values = np.pad(self._values, [(0, 0), (0, 0), more, (0, 0)])
            self._follows = np.pad(self._follows, [(0, 0), more])
        follows, free = np.hstack([self._follows, follows_new]), free[: len(tokens)]
        inputs = {
            "tokens": np.array(tokens, np.int64),
            "positions": follows.sum(axis=1, dtype=np.int64) - 1,
            "mask": _HIDDEN * ~follows,
            **{f"keys_{layer}": keys for layer, keys in enumerate(self._keys)},
            **{f"values_{layer}": values for layer, values in enumerate(self._values)},
        }
        outputs: list[Floats] = self._session.run(None, inputs | self._memory)
        log_probs, keys, values = outputs
        self._keys[..., free], self._values[:, :, free] = keys.swapaxes(2, 3), values
        self._follows[:, free] = follows_new
        return log_probs
