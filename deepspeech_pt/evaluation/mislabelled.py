"""Ranks rows by how badly their transcripts fit their audio, according to a trained model."""

from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.progress import progress
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.corpus.row import Row
from deepspeech_pt.decoding.alignment import force_align
from deepspeech_pt.decoding.greedy import greedy_text
from deepspeech_pt.evaluation.outputs import outputs_of
from deepspeech_pt.inference.acoustic import AcousticModel, open_acoustic_model


@dataclass(frozen=True, slots=True)
class Suspect:
    row: Row
    score: float  # 0 where the model hears just the transcript; higher is more doubtful
    heard: str  # what the model writes without a scorer
    word: str  # the transcript's word at which audio and text disagree most
    start_time: float  # of that word, in seconds from the clip's start
    end_time: float


def rank_rows(model: Path | AcousticModel, index: CorpusIndex) -> list[Suspect]:
    """Every row, the most doubtful first. The index must be made for the model's description."""
    acoustic = open_acoustic_model(model) if isinstance(model, Path) else model
    suspects = []
    with progress(f"Aligning {index.name}", len(index)) as advance:
        for number, log_probs in outputs_of(acoustic, index):
            suspects.append(examine(index.row(number), log_probs, acoustic.description))
            advance()
    return sorted(suspects, key=lambda suspect: -suspect.score)


def examine(row: Row, log_probs: Floats, description: ModelDescription) -> Suspect:
    """The score is what forcing the transcript costs, against the model's own best path."""
    alphabet = description.alphabet
    labels = alphabet.encode(row.transcript or "")
    path = force_align(log_probs, labels)
    assert path is not None  # the check found frames enough
    classes = np.full(2 * len(labels) + 1, alphabet.blank)
    classes[1::2] = labels
    costs = log_probs.max(axis=1) - log_probs[np.arange(len(path)), classes[path]]

    label_frames = np.searchsorted(path, np.arange(1, len(classes), 2))
    words = [
        list(positions)
        for is_space, positions in groupby(
            range(len(labels)), lambda n: labels[n] == alphabet.space
        )
        if not is_space
    ]
    # A word answers for the frames up to the next one, where untranscribed speech would lie.
    word_costs = np.add.reduceat(costs, [0, *(label_frames[word[0]] for word in words[1:])])
    worst = words[int(word_costs.argmax())]
    seconds = description.seconds_per_output_frame
    return Suspect(
        row,
        float(costs.sum()) / len(labels),
        greedy_text(log_probs, alphabet),
        alphabet.decode(labels[position] for position in worst),
        float(label_frames[worst[0]] * seconds),
        float((label_frames[worst[-1]] + 1) * seconds),
    )
