"""Names for the array types that cross modules."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Ints = NDArray[np.int64]


class EncoderOutput(NamedTuple):
    """What a frozen encoder made of a clip, which its head takes in place of the audio."""

    frames: Floats  # float16
    samples: int  # that give so many frames
