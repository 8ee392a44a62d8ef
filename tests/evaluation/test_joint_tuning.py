"""The published tiny Whisper, beside CTC outputs that are made to order."""

import math

import pytest

from deepspeech_pt.checkpoints.whisper_file import JointWeights
from deepspeech_pt.corpus.manifests import read_rows
from deepspeech_pt.decoding.decoder import Decoder
from deepspeech_pt.decoding.whisper_search import WhisperSearch
from deepspeech_pt.evaluation.joint_tuning import tune_joint
from deepspeech_pt.evaluation.results import RowResult, SetResult
from deepspeech_pt.text.alphabet import Alphabet
from tests.decoding.support import demo_clip, frames_spelling
from tests.support import DEMO, ENGLISH

ALPHABET, (SAMPLES, SAID) = Alphabet.from_file(ENGLISH), demo_clip(2)


@pytest.mark.download
@pytest.mark.slow
@pytest.mark.parametrize(
    ("by_stock", "by_ctc", "winner"),
    [
        ("find five eggs in my chair", "fynd five egs and my chare", "joint"),
        ("find five eggs in my chair", SAID, "ctc"),
        (SAID, "zzz", "stock"),
    ],
)
def test_the_best_of_the_three_is_chosen(tiny_whisper, by_stock, by_ctc, winner):
    row = list(read_rows(DEMO / "dev.csv", labelled=True))[2]
    stock, alone = (SetResult("dev", [RowResult.compare(row, t, 1)]) for t in (by_stock, by_ctc))
    frames = frames_spelling(by_ctc, ALPHABET, math.ceil(len(SAMPLES) / 320))
    search = WhisperSearch(tiny_whisper, "en", ALPHABET)
    weights, result = tune_joint(search, Decoder(ALPHABET), stock, alone, [frames])
    assert {None: "ctc", JointWeights(): "stock"}.get(weights, "joint") == winner
    assert result.rows[0].hypothesis == SAID
