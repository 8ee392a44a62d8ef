import csv

import numpy as np
import soundfile

from tests.support import DEMO


def frames_spelling(text, alphabet, count, doubt=1e-3):
    """Log-probabilities with the text's labels evenly spaced, and `doubt` for each other class."""
    labels, classes = alphabet.encode(text), np.full(count, alphabet.blank)
    classes[np.arange(len(labels)) * count // max(len(labels), 1)] = labels
    frames = np.full((count, len(alphabet) + 1), doubt)
    frames[range(count), classes] = 1 - doubt * len(alphabet)
    return np.log(frames, dtype=np.float32)


def demo_clip(number):
    """The samples and transcript of one of the demo's dev rows."""
    with (DEMO / "dev.csv").open() as file:
        row = list(csv.DictReader(file))[number]
    return soundfile.read(DEMO / row["wav_filename"], dtype="float32")[0], row["transcript"]
