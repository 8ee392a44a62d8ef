import pytest

from deepspeech_pt import Alphabet
from deepspeech_pt.scorer.reader import open_scorer
from tests.scorer.support import (
    COMMANDS,
    build,
    ds_scorer,
    vocabulary_of,
    write_alphabet,
)
from tests.support import ENGLISH, KENLM

ALPHABET = Alphabet.from_file(ENGLISH)


def package(folder, model, *flags, status=0):
    ds_scorer("package", "--lm", model, "--package", folder / "new.scorer", *flags, status=status)
    return None if status else open_scorer(folder / "new.scorer")


def test_package_an_arpa_file_with_part_of_its_words(tmp_path, capsys):
    build(tmp_path, COMMANDS)
    (vocab := tmp_path / "vocab.txt").write_text("\ufeff<s>\r\nopen door\r\nwindow\r\nopen")
    scorer = package(tmp_path, tmp_path / "lm.arpa", "--alphabet", ENGLISH, "--vocab", vocab)
    assert "lacks 1 of the words" in capsys.readouterr().err
    assert scorer.words(ALPHABET) == ["door", "open", "window"] and not scorer.closed_vocabulary


def test_package_strips_a_binarys_word_list(tmp_path):
    source = KENLM / "order3.with_words.binary"
    scorer = package(tmp_path, source, "--alphabet", ENGLISH)
    assert scorer.words(ALPHABET) == open_scorer(source).words(ALPHABET)
    assert not scorer.model.has_words


def test_package_changes_only_what_is_asked_of_a_scorer(tmp_path):
    source = build(tmp_path, COMMANDS, "--default_alpha", 2)
    package(tmp_path, source)
    assert (tmp_path / "new.scorer").read_bytes() == source.read_bytes()
    other = write_alphabet(tmp_path / "other.txt", ALPHABET.labels[::-1])
    scorer = package(tmp_path, source, "--alphabet", other, "--closed_vocabulary")
    assert set(scorer.words(Alphabet.from_file(other))) == vocabulary_of(tmp_path)
    assert scorer.closed_vocabulary and scorer.alpha == 2


def test_package_infers_bytes_mode_from_the_vocabulary(tmp_path):
    build(tmp_path, "да нет\n", "--bytes_output_mode", "--output_dir", tmp_path)
    scorer = package(tmp_path, tmp_path / "lm.binary", "--vocab", tmp_path / "vocab.txt")
    assert scorer.bytes_mode and set(scorer.words(Alphabet.of_bytes())) == set("да нет")


@pytest.mark.parametrize(
    ("model", "flags", "complaint"),
    [
        ("lm.binary", ["--alphabet", ENGLISH], "Give them with --vocab"),
        ("lm.arpa", [], "--alphabet is required"),
        ("lm.arpa", ["--force_bytes_output_mode", "True"], "needs a model of characters"),
        ("lm.arpa", ["--alphabet", ENGLISH, "--vocab", "other.txt"], "has none of the words"),
        ("lm.arpa", ["--alphabet", ENGLISH, "--package", "lm.arpa"], "would overwrite"),
    ],
)
def test_package_says_what_is_missing(tmp_path, monkeypatch, capsys, model, flags, complaint):
    monkeypatch.chdir(tmp_path)
    build(tmp_path, COMMANDS, "--output_dir", tmp_path)
    (tmp_path / "other.txt").write_text("oui non")
    package(tmp_path, model, *flags, status=2)
    assert complaint in capsys.readouterr().err
