import enum

import numpy as np
from numpy.typing import NDArray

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
