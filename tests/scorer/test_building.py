"""What `ds-scorer build` reads, and how it cleans it."""

import bz2
import gzip
import json
import lzma
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_pt import Alphabet
from deepspeech_pt.scorer.cleaning import Cleaner
from deepspeech_pt.scorer.reader import open_scorer
from deepspeech_pt.text import files
from deepspeech_pt.text.files import Block
from deepspeech_pt.text.normaliser import Normaliser
from deepspeech_pt.text.rules import TextRules
from tests.scorer.support import (
    COMMANDS,
    build,
    parse_arpa,
    random_sentences,
    vocabulary_of,
    write_alphabet,
)
from tests.support import DEMO, ENGLISH

LINES = COMMANDS.splitlines()
CSV = "wav_filename,wav_filesize,transcript\n" + "".join(f"a.wav,1,{line}\n" for line in LINES)
JSON_LINES = "".join(json.dumps({"audio_filepath": "a.wav", "text": line}) + "\n" for line in LINES)
SAME_TEXT = {
    "windows.txt": ("\ufeff" + COMMANDS.replace("\n", "\r\n")).encode(),
    "old-mac.txt": COMMANDS.replace("\n", "\r").encode(),
    "utf-16.txt": COMMANDS.encode("utf-16"),
    "unmarked-utf-16.txt": COMMANDS.encode("utf-16-be"),
    "loose.txt": (
        "\n\n" + COMMANDS.replace(" ", " \t\xa0").replace("\n", " \n\n").strip()
    ).encode(),
    "prose.txt": "".join(f"“{line.capitalize()}!”\n" for line in LINES).encode(),
    "text.gz": gzip.compress(COMMANDS.encode()),
    "text.bz2": bz2.compress(COMMANDS.encode()),
    "text.xz": lzma.compress(COMMANDS.encode()),
    "train.csv": CSV.encode(),
    "train.csv.gz": gzip.compress(CSV.encode()),
    "train-table.txt": CSV.replace(",", "\t").encode(),
    "train.jsonl": JSON_LINES.encode(),
    "train.manifest": JSON_LINES.encode(),
}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return build(tmp_path_factory.mktemp("plain"), COMMANDS).read_bytes()


@pytest.mark.parametrize("name", SAME_TEXT)
def test_every_form_of_a_text_gives_the_same_file(tmp_path, plain, name):
    (tmp_path / name).write_bytes(SAME_TEXT[name])
    assert build(tmp_path, tmp_path / name).read_bytes() == plain


def test_several_files_and_a_pattern(tmp_path, plain):
    for number, line in enumerate(LINES):
        (tmp_path / f"part{number}.txt").write_text(line)
    more = "--input_txt", tmp_path / "part1.txt", tmp_path / "part[23].txt"
    assert build(tmp_path, tmp_path / "part0.txt", *more).read_bytes() == plain


@pytest.mark.parametrize("size", [5, 16])
def test_pieces_may_end_within_a_line_or_a_character(tmp_path, monkeypatch, size):
    text = "добрый вечер\r\nдоброе утро\r\n早上好\r\n" * 3
    whole = build(tmp_path, text, "--bytes_output_mode").read_bytes()
    monkeypatch.setattr(files, "PIECE_BYTES", size)
    assert build(tmp_path, text, "--bytes_output_mode").read_bytes() == whole


@given(st.text("ab 'IİıAé\u0301e.-\u200e\t\xa0\n", max_size=12), st.booleans())
def test_the_shortcut_for_clean_text_agrees_with_the_normaliser(text, bytes_mode):
    alphabet = Alphabet.of_bytes() if bytes_mode else Alphabet(tuple(" abeıé\u0301'\u200e"))
    cleaned = Cleaner(alphabet, TextRules())(Block(text, Path(), is_transcript=True))
    expected = [Normaliser(alphabet)(line).split() for line in text.split("\n")]
    assert [line.split() for line in cleaned.split("\n")] == expected


def test_markers_are_removed_and_counted(tmp_path, capsys, plain):
    text = "".join(f"<s>{line} <UNK> </s>\n" for line in LINES) + "<unk>\n"
    assert build(tmp_path, text).read_bytes() == plain
    assert "Removed 13 markers" in capsys.readouterr().err


def test_turkish_capitals(tmp_path, capsys):
    alphabet = write_alphabet(tmp_path / "tr.txt", " abcçdefgğhıijklmnoöprsştuüvyz")
    build(tmp_path, "IŞIK İstanbul\nılık iş\n", alphabet=alphabet)
    assert vocabulary_of(tmp_path) == {"ışık", "istanbul", "ılık", "iş"}
    assert "changed 1 of 2 lines" in capsys.readouterr().err


def test_unspellable_words_are_counted_and_shown_and_their_neighbours_stay_apart(tmp_path, capsys):
    build(tmp_path, "the café opens\nthe café has 7 doors\n")
    assert "cannot spell 2 of the 6 distinct words" in (message := capsys.readouterr().err)
    assert "'café', '7'" in message
    assert vocabulary_of(tmp_path) == {"the", "opens", "has", "doors"}
    assert ("the", "opens") not in parse_arpa(tmp_path / "lm.arpa")


def test_replacements_run_first_and_are_recorded(tmp_path):
    (rules := tmp_path / "rules.txt").write_text("7 -> seven\ncolour -> color\n")
    scorer = build(tmp_path, "7 doors\none colour\n", "--text_replacements", rules)
    assert vocabulary_of(tmp_path) == {"seven", "doors", "one", "color"}
    assert dict(open_scorer(scorer).text_rules.replacements) == {"7": "seven", "colour": "color"}


def test_normalising_can_be_turned_off(tmp_path):
    build(tmp_path, "Hello, World\n", "--nonormalize_text", alphabet=None)
    assert vocabulary_of(tmp_path) == {"Hello,", "World"}


def test_without_an_alphabet_the_scorer_fits_any_that_spells_its_words(tmp_path):
    scorer = open_scorer(build(tmp_path, "Don’t stop, Zoë!\n", alphabet=None))
    assert vocabulary_of(tmp_path) == {"don't", "stop", "zoë"}
    assert set(scorer.words(Alphabet.from_file(ENGLISH))) == {"don't", "stop"}
    assert scorer.words(Alphabet(tuple("ëoz "))) == ["zoë"]


@pytest.mark.parametrize(
    ("text", "units"),
    [("Да, да\n", {"Д", "а", ",", "д", "<space>"}), ("早 上 好\n早 安\n", set("早上好安"))],
    ids=["ordinary text", "spaced out for DeepSpeech"],
)
def test_bytes_mode_models_characters(tmp_path, text, units):
    build(tmp_path, text, "--bytes_output_mode")
    assert vocabulary_of(tmp_path) == units


def test_an_alphabet_without_a_space_models_characters(tmp_path):
    build(tmp_path, "早上好。\n早 安\n", alphabet=write_alphabet(tmp_path / "zh.txt", "早上好安"))
    assert vocabulary_of(tmp_path) == set("早上好安")


def test_a_few_damaged_lines_or_rows_are_left_out_and_counted(tmp_path, capsys):
    build(tmp_path, COMMANDS.encode() * 5 + "naïve words\n".encode("cp1252"))
    assert "1 of 21 lines that are not UTF-8. The first is line 21" in capsys.readouterr().err
    assert vocabulary_of(tmp_path) == set(COMMANDS.split())
    (manifest := tmp_path / "train.csv").write_text(CSV + "a.wav,1,stray,cells,here\n")
    build(tmp_path, manifest)
    assert "Left out 1 of 5 rows" in capsys.readouterr().err
    assert vocabulary_of(tmp_path) == set(COMMANDS.split())


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "has no words"),
        (b" \n...\n<s> </s>\n", "has no words"),
        ("добрый вечер\n".encode(), "spells none of the words"),
        ("good\nschön\n".encode("cp1252"), "line 2: not UTF-8"),
        (gzip.compress(COMMANDS.encode())[:-10], "cut off or damaged"),
        (DEMO / "clips" / "dev-000-awb.ogg", "is not text"),
        (DEMO / "clips", "is a folder"),
        (DEMO / "absent.txt", "No such file"),
    ],
)
def test_unusable_text_is_refused(tmp_path, capsys, content, complaint):
    assert not build(tmp_path, content, status=2).exists()
    assert complaint in capsys.readouterr().err


def test_an_overlong_word_is_left_out_and_counted(tmp_path, capsys, plain):
    assert build(tmp_path, COMMANDS + "ab" * 501 + "\n").read_bytes() == plain
    assert "Left out 1 words of over 1,000 bytes" in capsys.readouterr().err


def test_an_overlong_line_is_refused_before_the_rest_is_unpacked(tmp_path, capsys):
    packed = gzip.compress((COMMANDS + "a " * (files.LONGEST_LINE * 2)).encode(), 1)
    build(tmp_path, packed[:-20], status=2)  # reading on would find it cut off
    assert "text.txt, line 5: a line may have 1,048,576 characters" in capsys.readouterr().err


def test_many_long_words_count_against_the_memory_limit(tmp_path, capsys):
    text = "\n".join(f"{'abcdefghij'[n % 10] * (n // 10 + 500)}" for n in range(100))
    build(tmp_path, text, "--max_arpa_memory", "10M", "--spelling_order", 0)
    assert "--max_arpa_memory 10M may be exceeded" in capsys.readouterr().err


def test_bins_that_would_stay_empty_are_not_stored(tmp_path, plain):
    assert build(tmp_path, COMMANDS, "--binary_q_bits", 20).read_bytes() == plain


def test_bins_beyond_the_memory_limit_are_refused(tmp_path, capsys):
    text = "\n".join(random_sentences(3000))
    build(tmp_path, text, "--binary_q_bits", 25, "--max_arpa_memory", "2M", status=2)
    assert "--binary_q_bits 25 needs" in capsys.readouterr().err
