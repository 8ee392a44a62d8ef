import csv

import numpy as np
import pytest
import soundfile

from deepspeech_pt import InputError, Model
from deepspeech_pt.corpus.sets import load_set
from deepspeech_pt.corpus.settings import CheckSettings
from deepspeech_pt.decoding.greedy import greedy_text
from deepspeech_pt.evaluation.mislabelled import rank_rows
from deepspeech_pt.inference.acoustic import open_acoustic_model
from deepspeech_pt.text.alphabet import Alphabet
from tests.inference.support import MODEL, RATE, RECORDING, SPEECH, write_manifest
from tests.support import DEMO, describe, random_checkpoint


def prepared(model, rows, folder):
    acoustic, manifest = open_acoustic_model(model), write_manifest(folder / "rows.csv", rows)
    return acoustic, load_set([manifest], acoustic.description, CheckSettings(), name="rows")


def test_rows_are_ranked_by_how_far_they_are_from_the_audio(tmp_path):
    model = Model(MODEL)
    heard = greedy_text(model.log_probs(SPEECH), model.alphabet)
    texts = ["please walk the office", heard, "buy my junk", "please call the office"]
    suspects = rank_rows(*prepared(MODEL, [(RECORDING, text) for text in texts], tmp_path))
    assert [suspect.row.transcript for suspect in suspects] == [texts[n] for n in (2, 0, 3, 1)]
    assert {suspect.heard for suspect in suspects} == {heard}
    assert suspects[-1].score == pytest.approx(0, abs=0.05)

    wrong, said = suspects[1], model.sttWithMetadata(SPEECH).transcripts[0].words
    assert wrong.word == "walk"
    assert said[0].start_time < wrong.start_time < said[1].end_time
    assert said[1].start_time < wrong.end_time < said[2].end_time


@pytest.mark.parametrize(
    ("alphabet", "text", "words"),
    [(Alphabet.of_bytes(), "да 語", {"да", "語"}), (Alphabet(tuple("今日")), "今日日", {"今日日"})],
    ids=["bytes", "no space"],
)
def test_the_doubtful_word_is_whole_in_any_script(tmp_path, alphabet, text, words):
    checkpoint = random_checkpoint(tmp_path / "checkpoint", describe(alphabet))
    (suspect,) = rank_rows(*prepared(checkpoint, [(RECORDING, text)], tmp_path))
    assert suspect.word in words
    assert 0 <= suspect.start_time < suspect.end_time <= len(SPEECH) / RATE


@pytest.mark.parametrize("samples", [0, 2000])
def test_a_clip_that_shrank_after_the_check_is_named(tmp_path, samples):
    soundfile.write(clip := tmp_path / "clip.wav", SPEECH, RATE)
    acoustic, index = prepared(MODEL, [(clip, "please call the office")], tmp_path)
    soundfile.write(clip, SPEECH[:samples], RATE)
    with pytest.raises(InputError, match=r"clip\.wav: it holds other audio"):
        rank_rows(acoustic, index)


def test_swapped_labels_come_first(trained, tmp_path):
    with (manifest := DEMO / "test.csv").open() as file:
        rows = [
            [manifest.parent / r["wav_filename"], r["transcript"]] for r in csv.DictReader(file)
        ]
    rng, texts = np.random.default_rng(0), {text for _, text in rows}
    swapped = rng.choice(len(rows), 5, replace=False)
    for number in swapped:
        rows[number][1] = rng.choice(sorted(texts - {rows[number][1]}))
    first = {suspect.row.line - 2 for suspect in rank_rows(*prepared(trained, rows, tmp_path))[:5]}
    assert first == set(swapped)
