from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

CLASSES: int
COSTS_PER_NAT: int

class Spotter:
    def __init__(
        self,
        spellings: Sequence[tuple[int, Sequence[int], float, bool, bool]],
        least: Sequence[float],
        *,
        blank: int,
        edges: Sequence[int],
        missing_edge: float,
        decay: Sequence[float],
    ) -> None: ...
    def feed(self, records: NDArray[np.uint8]) -> None: ...
    def take(self, until: float) -> NDArray[np.float64]: ...
    def reset(self) -> None: ...
    def copy(self) -> Spotter: ...
    @property
    def frames(self) -> float: ...
