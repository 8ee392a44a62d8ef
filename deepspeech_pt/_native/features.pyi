import enum

import numpy as np
from numpy.typing import NDArray

FLOOR_FRAMES: int
SHORTEST_STEADY: int

class Kind(enum.Enum):
    mfcc = 0
    log_mel = 1

class Extractor:
    def __init__(
        self,
        kind: Kind,
        sample_rate: float,
        upper_frequency: float,
        window: int,
        step: int,
        portable: bool,
    ) -> None: ...
    @property
    def instruction_set(self) -> str: ...
    def features(self, samples: NDArray[np.float32]) -> NDArray[np.float32]: ...
    def spectrogram(self, samples: NDArray[np.float32]) -> NDArray[np.float32]: ...
    def from_spectrogram(self, power: NDArray[np.float32]) -> NDArray[np.float32]: ...
    def band_powers(
        self, samples: NDArray[np.float32], edges: list[int], scales: list[float]
    ) -> NDArray[np.float32]: ...

def detect_voice(
    powers: NDArray[np.float32], is_live: bool, floor_frames: int
) -> tuple[NDArray[np.bool_], NDArray[np.bool_], NDArray[np.float32]]: ...
