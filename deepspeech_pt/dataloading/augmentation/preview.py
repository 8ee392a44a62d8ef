"""Writes augmented clips, so that people can hear what the model will be trained on."""

import csv
import io
from pathlib import Path

import numpy as np
import soundfile

from deepspeech_pt.audio.feature_settings import FeatureSettings
from deepspeech_pt.audio.reading import load
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.atomic import write_atomically
from deepspeech_pt.base.progress import note
from deepspeech_pt.corpus.check import frames_needed
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.corpus.row import Row
from deepspeech_pt.dataloading.augmentation.operations import Stage
from deepspeech_pt.dataloading.augmentation.pipeline import Augmenter, Draw, Key

_COLUMNS = "wav_filename", "wav_filesize", "transcript", "original", "progress", "operations"
_PHASE_ROUNDS, _MOMENTUM = 32, 0.99


def write_samples(index: CorpusIndex, augmenter: Augmenter, folder: Path, count: int) -> Path:
    """Write WAV files and return their manifest.

    They are spread evenly over the rows, and over the run so that moving ranges can be heard.
    """
    features = augmenter.description.features
    audible: list[Stage] = ["sample", "signal"]
    if features.step_samples < features.window_samples:  # or the frames cannot be joined again
        audible.append("spectrogram")
    table = io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow(_COLUMNS)
    for place in range(count):
        number = place * len(index) // count
        # A row that comes again, in a small set, gets another epoch's draws.
        row, key, progress = index.row(number), (place, number), place / max(count - 1, 1)
        draws = [draw for stage in audible for draw in augmenter.draws(stage, key, progress)]
        rebuild = any(draw.augmentation.stage == "spectrogram" for draw in draws)
        wav = _as_wav(_augmented(row, augmenter, key, progress, rebuild), features.sample_rate)
        name = f"augmented-{place:03}.wav"
        write_atomically(folder / name, wav)
        applied = " ".join(map(_spelt, draws))
        writer.writerow([name, len(wav), row.transcript, row.clip, f"{progress:.2f}", applied])
    manifest = folder / "augmented.csv"
    write_atomically(manifest, table.getvalue())
    note(f"Wrote {count} augmented clips, listed in {manifest}.")
    for stage in sorted(augmenter.stages.difference(audible)):
        note(f"Operations on the {stage} cannot be heard in them.")
    return manifest


def _augmented(row: Row, augmenter: Augmenter, key: Key, progress: float, rebuild: bool) -> Floats:
    description = augmenter.description
    labels = description.alphabet.encode(row.transcript or "")
    min_frames = description.architecture.fewest_input_frames(frames_needed(labels))
    original = load(row.clip, description.features.sample_rate)
    samples = augmenter.waveform(original, key, progress, min_frames)
    if not rebuild:
        return samples
    power = augmenter.spectrogram(samples, key, progress, min_frames)
    return _from_power(power, description.features)


def _from_power(power: Floats, features: FeatureSettings) -> Floats:
    """Finds phases by the fast Griffin-Lim algorithm (Perraudin et al., 2013)."""
    import torch

    window, step = features.window_samples, features.step_samples
    margin = -(-window // (2 * step))  # torch centres its frames, and cuts half a window off
    sizes = torch.from_numpy(np.pad(power, ((margin, margin), (0, 0))).T).sqrt()
    framing = 2 * (power.shape[1] - 1), step, window, torch.hann_window(window)
    guess, before = sizes + 0j, torch.zeros(())
    for _ in range(_PHASE_ROUNDS):
        samples = torch.istft(guess, *framing)
        heard = torch.stft(samples, *framing, pad_mode="constant", return_complex=True)
        guess, before = torch.polar(sizes, (heard + _MOMENTUM * (heard - before)).angle()), heard
    return torch.istft(guess, *framing).numpy()


def _as_wav(samples: Floats, rate: int) -> bytes:
    wav = io.BytesIO()
    soundfile.write(wav, samples / np.abs(samples).max(initial=1), rate, "PCM_16", format="WAV")
    return wav.getvalue()


def _spelt(draw: Draw) -> str:
    values = ",".join(f"{name}={round(value, 3):g}" for name, value in draw.values.items())
    return f"{draw.augmentation.name}[{values}]"
