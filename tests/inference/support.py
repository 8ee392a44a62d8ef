"""A tiny trained model, the recording that it knows, and ways to join and export."""

import numpy as np
import soundfile

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.audio.reading import load
from deepspeech_pt.checkpoints.stored import load_model
from deepspeech_pt.export.exporter import export_model
from deepspeech_pt.export.settings import ExportSettings
from tests.support import DEMO, FIXTURES

MODEL = FIXTURES / "coqui" / "output_graph.pb"
RECORDING = FIXTURES / "mfcc" / "speech_22050.wav"
SPEECH, RATE = soundfile.read(RECORDING, dtype="int16")
TEXT = "please call office"  # TensorFlow's output for it, decoded


def export(source, folder, **settings):
    return export_model(load_model(source), ExportSettings(export_dir=folder, **settings))[0]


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


def cut(samples, sizes):
    """Pieces of these sizes, then the rest."""
    return np.split(samples, np.cumsum(sizes, dtype=int))
