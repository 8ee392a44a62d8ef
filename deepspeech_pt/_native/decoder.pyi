from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_Frames = NDArray[np.float32]
_Ending = tuple[bytes, float]  # packed marks, score

class FormatError(ValueError): ...

class Labels:
    def __init__(self, bytes: Sequence[bytes], space: int | None) -> None: ...

class Language:
    def __init__(
        self,
        model_bytes: NDArray[np.uint8],
        acceptor: tuple[int, NDArray[np.uint32], NDArray[np.int32]] | None,
        labels: Labels,
        by_character: bool,
        is_closed: bool,
        character_lm: tuple[NDArray[np.uint8], NDArray[np.uint8]] | None = None,
        variants: Sequence[tuple[str, Sequence[str]]] = ...,
    ) -> None: ...

class TextModel:
    def __init__(
        self,
        labels: Labels,
        language: Language | None,
        alpha: float,
        beta: float,
        unknown_word_penalty: float,
        phrases: Sequence[tuple[Sequence[int], float]],
        letter_bonus: float = 0,
        letter_prior: float = 0,
    ) -> None: ...

class BeamSearch:
    def __init__(
        self,
        model: TextModel,
        beam_width: int,
        margin: float,
        cutoff_prob: float,
        cutoff_top_n: int,
    ) -> None: ...
    def copy(self) -> BeamSearch: ...
    def feed(self, frames: _Frames, /) -> None: ...
    def best(self, count: int, /) -> list[_Ending]: ...
    def take_settled(self) -> bytes: ...
    @property
    def work(self) -> int: ...
    @property
    def held(self) -> int: ...

class PrefixScorer:
    def __init__(self, model: TextModel, frames: _Frames, /) -> None: ...
    def score(self, labels: Sequence[int], is_whole: bool, /) -> tuple[float, float, int]: ...

def search_batch(
    fresh: BeamSearch, batch: Sequence[_Frames], count: int, threads: int, /
) -> list[list[_Ending]]: ...
def check(frames: _Frames, /) -> None: ...
