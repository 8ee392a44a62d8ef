import numpy as np
from numpy.typing import NDArray

def best_path(
    costs: NDArray[np.float32],
    labels: NDArray[np.int32],
    blank: int,
    edge: int,
    most_bytes: int = ...,
) -> NDArray[np.int32]: ...
def detour_gains(
    costs: NDArray[np.float32],
    labels: NDArray[np.int32],
    blank: int,
    edge: int,
    places: list[int],
    omission: float,
) -> list[float]: ...
def search(
    costs: NDArray[np.uint8],
    labels: NDArray[np.int32],
    ends: NDArray[np.int32],
    rewards: NDArray[np.int32],
    hints: NDArray[np.int32],
    *,
    filler: int,
    skip: int,
    jump: int,
    lookahead: int,
    scouts: int,
    patience: int,
    evidence: int,
    beam: int,
) -> tuple[NDArray[np.int32], int]: ...
def ctc_loss(
    log_probs: NDArray[np.float32],
    labels: NDArray[np.int32],
    shares: NDArray[np.float32] | None = None,
) -> float: ...
