import shutil

import numpy as np
import pytest

from deepspeech_pt import Decoder, InputError
from deepspeech_pt.scorer import content
from deepspeech_pt.scorer.reader import open_scorer
from tests.decoding.cases import LETTERS, noisy_speech, scores_of
from tests.scorer.support import COMMANDS, build, random_sentences


def test_copying_over_a_scorer_in_use_has_no_effect(tmp_path):
    other = build(tmp_path, "\n".join(random_sentences(300))).rename(tmp_path / "other.scorer")
    decoder = Decoder(LETTERS, live := build(tmp_path, COMMANDS))
    before = scores_of(decoder, heard := noisy_speech(0, "open the door"), 5)
    shutil.copyfile(other, live)
    assert scores_of(decoder, heard, 5) == before


def test_a_scorer_too_large_for_memory_is_mapped_and_still_checked(tmp_path, monkeypatch):
    path, heard = build(tmp_path, COMMANDS), noisy_speech(0, "open the door")
    expected = scores_of(Decoder(LETTERS, path), heard, 5)
    monkeypatch.setattr(content, "memory_bytes", lambda: path.stat().st_size)
    scorer = open_scorer(path)
    assert isinstance(scorer.model_bytes, np.memmap)
    assert scores_of(Decoder(LETTERS, scorer), heard, 5) == expected
    (damaged := tmp_path / "d.scorer").write_bytes(path.read_bytes().replace(b'"a"', b'"A"'))
    with pytest.raises(InputError, match="checksum"):
        open_scorer(damaged)
