import numpy as np
import pytest
import soundfile

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.audio.reading import load, open_clip
from deepspeech_pt.inference.channels import channels_to_hear
from tests.support import DEMO

RATE = 16000
ONE, OTHER = (
    np.concatenate([load(Clip(file), RATE) for file in sorted(DEMO.glob(f"clips/dev-*{voice}*"))])
    for voice in ("awb", "slt")
)
ONE, OTHER = ONE[: 8 * RATE], OTHER[: 8 * RATE]
SILENCE, NOISE = np.zeros_like(ONE), np.random.default_rng(0).normal(size=len(ONE))


def in_a_room(sound, seed):
    response = np.random.default_rng(seed).normal(size=2000) * np.exp(np.arange(2000) / -500) / 16
    response[20 * seed] += 1
    return np.fft.irfft(np.fft.rfft(sound) * np.fft.rfft(response, len(sound)))


FIRST, SECOND = np.concatenate([ONE, SILENCE]), np.concatenate([SILENCE, OTHER])
APART = {
    "at once": (ONE, OTHER),
    "in turns": (FIRST, SECOND),
    "one is faint": (ONE, OTHER / 20),
    "with crosstalk": (ONE + OTHER / 20, OTHER + ONE / 20),
    "after minutes": (np.tile(ONE, 18), np.concatenate([*[SILENCE] * 17, OTHER])),
}
TOGETHER = {
    "copies": (ONE, ONE),
    "opposite": (ONE, -ONE),
    "delayed": (ONE, np.roll(ONE, 200)),
    "spaced microphones": (in_a_room(ONE, 1), in_a_room(ONE, 2)),
    "panned": (FIRST + SECOND / 2, SECOND + FIRST / 2),
    "each hears both": (FIRST + in_a_room(SECOND, 1) / 10, SECOND + in_a_room(FIRST, 2) / 10),
    "one is mute": (ONE, SILENCE),
    "one hisses": (ONE, NOISE / 50),
    "both are mute": (SILENCE, SILENCE),
    "too short": (ONE[:50], OTHER[:50]),
    "three": (ONE, OTHER, ONE),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", APART | TOGETHER)
def test_only_two_voices_are_heard_apart(case, tmp_path):
    soundfile.write(file := tmp_path / "a.wav", np.stack((APART | TOGETHER)[case], 1) / 4, RATE)
    found = channels_to_hear(lambda channel: open_clip(Clip(file, channel=channel)))
    assert found == ([0, 1] if case in APART else [None])
