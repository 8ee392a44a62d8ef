import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_pt import Alphabet, InputError
from deepspeech_pt.text.census import Census
from deepspeech_pt.text.rules import TextRules


def census_of(*transcripts):
    census = Census(TextRules())
    for transcript in transcripts:
        census.add(transcript)
    return census


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_an_alphabet_reads_the_same_however_it_was_saved(tmp_path, encoding, ending):
    lines = ["# a comment", " ", "a ", "", "e\u0301", "\\#\u200e", "\u200fب"]
    (path := tmp_path / "a.txt").write_bytes(ending.join(lines).encode(encoding))
    assert Alphabet.from_file(path).labels == (" ", "a", "é", "#", "ب")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a\nb\na\n", "line 3: .* already on line 1"),
        (b" \na\n \nb\n", "line 3: .* already on line 1"),
        (b"a\nb c\n", "line 2: 'b c' is not one label"),
        (b"a,b,c\n", "line 1: 'a,b,c' is not one label"),
        (b"abcdefg\n", "line 1: 'abcdefg' is not one label"),
        (b"Labels\na\n", "line 1: 'Labels' is not one label"),
        (b"ng\na\nng\n", "line 3: 'ng' is already on line 1"),
        (b"a\n\xe9\n", "line 2: not UTF-8"),
        (b"# nothing\n \n", "has no labels"),
        ("\n".join(map(chr, range(0x20000, 0x31000))).encode(), "more than 65,535"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_alphabet_is_refused(tmp_path, content, message):
    (path := tmp_path / "a.txt").write_bytes(content)
    with pytest.raises(InputError, match=rf"a\.txt.*{message}"):
        Alphabet.from_file(path)


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        (" \na\nb\n \n", " ab"),
        (" \n \n# letters\n \na\nb\n", " ab"),
        ("a\n   \nb\n \n\t\n", "ab "),
        ("a \n  \nb \n    \n", "a b"),
        ("a\t\n \t\nb\t\n\t\n", "a b"),
        ('" "\n"a"\n","\n""""\n', ' a,"'),
    ],
    ids=repr,
)
def test_stray_lines_of_spaces_and_a_spreadsheets_quotes_are_passed_over(tmp_path, content, labels):
    (path := tmp_path / "a.txt").write_text(content)
    assert Alphabet.from_file(path).labels == tuple(labels)


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0")))
def test_bytes_mode_labels_are_utf8_less_one(text):
    labels = Alphabet.of_bytes().encode(text)
    assert labels == [byte - 1 for byte in text.encode()]
    assert Alphabet.of_bytes().decode(labels) == text


@pytest.mark.parametrize(
    ("transcript", "labels"),
    [
        ("«Да, Нет!» — да.", " адент"),
        ("L’été 'A'", " 'alté"),
        ("'a' b", " ab"),
        ("می\u200cرود؟", "درمو\u06cc\u200c"),
        ("कि।", "कि"),
    ],
)
def test_a_derived_alphabet_has_no_capitals_or_punctuation(transcript, labels):
    assert sorted(census_of(transcript).alphabet().labels) == sorted(labels)


def test_what_looks_like_a_mistake_is_pointed_out():
    remarks = "\n".join(census_of(*["сорок семь"] * 200, "cемь 7", "съем").remarks())
    assert "spoken as words: 7 (1)" in remarks
    assert "another script than the rest became labels: c (1)" in remarks
    assert "hardly learn: ъ (1)" in remarks
    assert "mix scripts: cемь" in remarks


def test_an_indented_byte_order_mark_is_no_label(tmp_path):
    (path := tmp_path / "alphabet.txt").write_text("a\n \ufeff\n", encoding="utf-8")
    with pytest.raises(InputError, match="line 2"):
        Alphabet.from_file(path)
