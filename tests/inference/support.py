"""A tiny trained model, the recording that it knows, and ways to join and export."""

import shutil

import numpy as np
import soundfile

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.audio.reading import load
from deepspeech_pt.checkpoints.stored import load_model
from deepspeech_pt.export.exporter import export_model
from deepspeech_pt.export.settings import ExportSettings
from deepspeech_pt.text.written_form import WrittenForm
from tests.support import DEMO, FIXTURES

MODEL = FIXTURES / "coqui" / "output_graph.pb"
RECORDING = FIXTURES / "mfcc" / "speech_22050.wav"
SPEECH, RATE = soundfile.read(RECORDING, dtype="int16")
TEXT = "please call office"  # TensorFlow's output for it, decoded


def export(source, folder, **settings):
    return export_model(load_model(source), ExportSettings(export_dir=folder, **settings))[0]


def with_written_form(folder):
    """A copy of the model that writes "Please call OFFICE."."""
    form = WrittenForm(words={"office": "OFFICE"}, marks={"": ["", "."]}, capitals={})
    (folder / "model.written").write_text(form.to_json())
    return shutil.copyfile(MODEL, folder / "model.pb")


def write_arpa(path):
    """A language model in which every word is as likely as any other."""
    words = ["</s>", "<unk>", "please", "call", "the", "office", "fall"]
    unigrams = "".join(f"-0.9\t{word}\t0\n" for word in words)
    path.write_text(
        f"\\data\\\nngram 1={len(words) + 1}\nngram 2=1\n\n\\1-grams:\n-99\t<s>\t0\n{unigrams}\n"
        "\\2-grams:\n-0.9\t<s> please\n\n\\end\\\n"
    )
    return path


def write_manifest(path, rows):
    lines = [f"{audio},0,{text}\n" for audio, text in rows]
    path.write_text("".join(["wav_filename,wav_filesize,transcript\n", *lines]), encoding="utf-8")
    return path


def joined(clips, gaps, rate):
    """The clips, each after its gap in seconds; and where each starts and ends."""
    parts, spans, end = [], [], 0
    for clip, gap in zip(clips, gaps, strict=True):
        start = end + int(gap * rate)
        parts += [np.zeros(start - end, clip.dtype), clip]
        end = start + len(clip)
        spans.append((start / rate, end / rate))
    return np.concatenate(parts), spans


def read_aloud(path, count):
    """Joins the demo's first training clips, with pauses and faint noise. Their texts and spans."""
    rows = [
        line.split(",") for line in (DEMO / "train.csv").read_text().splitlines()[1 : count + 1]
    ]
    clips, rng = [load(Clip(DEMO / row[0]), 16000) for row in rows], np.random.default_rng(0)
    recording, spans = joined(clips, rng.uniform(0.4, 1.5, count), 16000)
    soundfile.write(path, recording + rng.normal(0, 1e-4, len(recording)), 16000)
    return [row[2] for row in rows], spans


def call(path):
    """Two sides that overlap, each on its channel: a whole sentence, and the start of it twice."""
    left, _ = joined([SPEECH], [0.3], RATE)
    right, _ = joined([SPEECH[:20_000]] * 2, [0.8, 0.9], RATE)
    soundfile.write(path, np.stack([np.pad(left, (0, len(right) - len(left))), right], 1), RATE)
    return path


def cut(samples, sizes):
    """Pieces of these sizes, then the rest."""
    return np.split(samples, np.cumsum(sizes, dtype=int))


def syllables(seconds, rate, level=0.2):
    """A tone that glides as a formant does, with dips that are too short to be pauses."""
    time = np.arange(int(seconds * rate)) / rate
    swells = 0.03 + np.cos(np.pi * 4 * time) ** 2
    hertz = 1100 + 700 * np.sin(2 * np.pi * 1.3 * time)
    return (level * swells * np.cos(2 * np.pi * np.cumsum(hertz) / rate)).astype(np.float32)


_PARTIALS = {
    "tone": {1000: 1},
    "beating chord": {note * n: 1 / n for note in (220, 277.18, 329.63) for n in (1, 2, 3)},
    "hum": {50.03 * n: 1 / n for n in range(1, 20)},
}
_GAINS = {
    "hiss": lambda hertz: 1,
    "pink noise": lambda hertz: (hertz + 20) ** -0.5,
    "rumble": lambda hertz: 1 / (1 + (hertz / 120) ** 4),
}
STEADY_SOUNDS = [*_PARTIALS, *_GAINS]


def steady(kind, length, rate, level):
    """`level` is its root mean square."""
    if kind in _PARTIALS:
        phase = 2 * np.pi * np.arange(length) / rate
        sound = sum(a * np.sin(hertz * (phase + 1)) for hertz, a in _PARTIALS[kind].items())
    else:
        size = 1 << length.bit_length()
        spectrum = np.fft.rfft(np.random.default_rng(0).standard_normal(size))
        sound = np.fft.irfft(spectrum * _GAINS[kind](np.fft.rfftfreq(size, 1 / rate)))[:length]
    return (level / sound.std() * sound).astype(np.float32)
