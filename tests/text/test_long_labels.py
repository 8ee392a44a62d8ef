"""Labels of several characters, from the alphabet's file to the original client."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_pt import Alphabet, Decoder, InputError, Model, train
from deepspeech_pt.checkpoints.stored import load_model
from deepspeech_pt.decoding.greedy import greedy_text
from deepspeech_pt.evaluation.results import ctc_loss
from deepspeech_pt.export.transformers_folder import check_transformers
from deepspeech_pt.scorer.reader import open_scorer
from deepspeech_pt.text.normaliser import Normaliser
from tests.decoding.cases import best_text, frames_of, mumble, pyctcdecode, speak
from tests.scorer.support import (
    DECODE,
    build,
    in_deepspeech,
    misheard,
    vocabulary_of,
    write_alphabet,
)
from tests.support import FIXTURES

LABELS = (" ", "a", "n", "ng", "t", "tʃ", "tʃʰ", "ɛ", "ɛ́", "k'", "g̃")
PHONES = Alphabet(LABELS)
TEXT = ["nga tʃʰɛ́", "tʃa k'ɛ nga", "nga nat"] * 2


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("tʃʰɛ́ng tʃɛn", ["tʃʰ", "ɛ́", "ng", " ", "tʃ", "ɛ", "n"]),
        ("ng̃a", ["n", "g̃", "a"]),
    ],
)
def test_text_is_split_by_longest_match_unless_that_strands_a_mark(text, labels):
    assert [LABELS[index] for index in PHONES.encode(text)] == labels


@given(st.lists(st.sampled_from(LABELS)))
def test_whatever_a_model_can_write_can_be_encoded(labels):
    assert PHONES.decode(PHONES.encode("".join(labels))) == "".join(labels)


def test_a_part_of_a_label_is_unknown_on_its_own():
    assert PHONES.unknown("nga ga ʃa k'a xa") == ["g", "ʃ", "x"]


def test_the_file_and_the_normaliser_keep_them(tmp_path):
    (path := tmp_path / "alphabet.txt").write_text(PHONES.to_text(), encoding="utf-8")
    assert Alphabet.from_file(path) == PHONES
    assert Normaliser(PHONES)("NGA, Tʃʰɛ́ k’a!") == "nga tʃʰɛ́ k'a"


def test_tokens_and_words_have_their_labels_times():
    best = Decoder(PHONES).decode(speak("nga tʃʰɛ́", PHONES))[0]
    assert [(token.text, token.frame) for token in best.tokens] == [
        *(("ng", 0), ("a", 2), (" ", 4), ("tʃʰ", 6), ("ɛ́", 8))
    ]
    assert [(w.text, w.start_frame, w.end_frame) for w in best.words] == [
        *(("nga", 0, 3), ("tʃʰɛ́", 6, 9))
    ]
    assert greedy_text(frames_of([3, 3, 11, 3], PHONES), PHONES) == "ngng"


@pytest.mark.parametrize("flags", [[], ["--closed_vocabulary"], ["--spelling_order", 4]])
def test_a_scorer_of_words_corrects_them_here_and_in_the_other_decoders(tmp_path, flags):
    alphabet = write_alphabet(tmp_path / "alphabet.txt", LABELS)
    scorer = build(tmp_path, "\n".join(TEXT), *flags, alphabet=alphabet)
    assert set(open_scorer(scorer).words(PHONES)) == set(" ".join(TEXT).split())
    heard, said = "na tʃɛ́", "nga tʃʰɛ́"
    outputs = mumble(heard, said, PHONES, 0.6)
    for decoder in (Decoder(PHONES, scorer), pyctcdecode(PHONES, scorer=scorer)):
        assert best_text(decoder, outputs) == said
    probs = misheard(PHONES, heard, said)
    assert in_deepspeech(DECODE, alphabet=alphabet, scorer=scorer, probs=probs)[:2] == [heard, said]


def test_with_no_space_each_label_is_a_word_of_the_scorer(tmp_path):
    unspaced = Alphabet(LABELS[1:])
    alphabet = write_alphabet(tmp_path / "alphabet.txt", unspaced.labels)
    scorer = open_scorer(build(tmp_path, "\n".join(TEXT), alphabet=alphabet))
    assert vocabulary_of(tmp_path) == {"ng", "a", "tʃʰ", "ɛ́", "tʃ", "k'", "ɛ", "n", "t"}
    assert scorer.has_seen("ngatʃʰɛ́") and scorer.knows("ngak'", unspaced)
    heard = mumble("ngatʃɛ́", "ngatʃʰɛ́", unspaced, 0.6)
    assert best_text(Decoder(unspaced, scorer), heard) == "ngatʃʰɛ́"


def test_a_hot_word_is_spelt_in_them():
    heard = mumble("na", "nga", PHONES, 0.8)
    assert best_text(Decoder(PHONES, hot_words={"NGA": 5}), heard) == "nga"


@pytest.mark.slow
def test_training_counts_labels_against_frames_and_every_export_holds_them(tmp_path):
    speech, count = FIXTURES / "mfcc" / "speech_16000.wav", 25  # 125 characters in 73 frames
    (manifest := tmp_path / "one.csv").write_text(
        f"wav_filename,transcript\n{speech},{'tʃʰɛ́' * count}\n", encoding="utf-8"
    )
    result = train(
        **{"train_files": manifest, "test_files": manifest, "n_hidden": 8, "epochs": 1},
        **{"augment": "none", "checkpoint_dir": tmp_path / "run", "beam_width": 4},
        **{"export_dir": tmp_path / "export", "export_format": "onnx,pb,tflite"},
        alphabet_config_path=write_alphabet(tmp_path / "alphabet.txt", LABELS),
    )
    models = [Model(file) for file in result.exported[:3]]
    assert [model.alphabet for model in models] == [PHONES] * 3
    labels = [LABELS.index("tʃʰ"), LABELS.index("ɛ́")] * count
    expected = ctc_loss(models[0].log_probs(speech), labels)
    assert result.tests[0].loss == pytest.approx(expected, rel=1e-3)


def test_a_label_that_another_library_reserves_is_refused():
    alphabet = Alphabet((" ", "a", "<pad>"))
    with pytest.raises(InputError, match=r"label <pad>.*--decoder beam"):
        pyctcdecode(alphabet)
    description = load_model(FIXTURES / "released" / "0.1.0" / "wav2vec2").description
    with pytest.raises(InputError, match=r"label <pad>.*onnx"):
        check_transformers(replace(description, alphabet=alphabet))
