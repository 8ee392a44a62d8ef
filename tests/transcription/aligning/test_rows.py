import textwrap

import pytest

from tests.inference.support import read_aloud
from tests.transcription.aligning.support import SAID, lies_around, rows, table, talk, transcripts


@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [
        (" ".join([SAID] * 4), [], [(0, 3)]),
        (" ".join([SAID] * 4), ["--max_clip_seconds", 3], [(n, n) for n in range(4)]),
        (" ".join([SAID[:-1]] * 4), ["--max_clip_seconds", 3], [(n, n) for n in range(4)]),
        (f"{SAID}\nPlease call\nthe office. {SAID}\n{SAID}", [], [(0, 0), (1, 2), (3, 3)]),
        (f"{SAID}\nPlease call 911 office.\n{SAID}\n{SAID}", [], [(0, 0), (2, 2), (3, 3)]),
    ],
    ids=["paragraph", "long paragraph", "no punctuation", "wrapped", "number"],
)
def test_rows_run_from_pause_to_pause(align, tmp_path, text, flags, expected):
    audio, spans = talk(tmp_path / "talk.wav", text)
    align(audio, "--output_dir", tmp_path, *flags)
    for (said, *times), (first, last) in zip(rows(tmp_path / "talk.csv"), expected, strict=True):
        assert said.replace(".", "") == " ".join([SAID[:-1]] * (last - first + 1))
        assert lies_around(*times, spans[first], spans[last])
    for row in table(tmp_path / "talk.left-out.tsv"):
        assert (row["line"], row["reason"]) == ("2", "alphabet")
        assert lies_around(float(row["start"]), float(row["end"]), spans[1])


@pytest.mark.parametrize(
    ("lines", "speakers"),
    [
        (["ANA: {}", "BO:", "{}", "BO: {}", "Ana:", "{}"], ["ANA", "BO", "BO", "Ana"]),
        (
            ["Interviewer: {}", "{}", "Ana: {} Interviewer: {}"],
            ["Interviewer"] * 2 + ["Ana", "Interviewer"],
        ),
        (["1", "{}", "2 {}[1]", "4:3 {}²", "(4) {} [laughs]"], [None] * 4),
        (
            ["Please call the of-", "fice.", "{}", "Ple\u00ad", "", "ase call the office.", "{}"],
            [None] * 4,
        ),
    ],
    ids=["capitals", "names", "numbers", "hyphens"],
)
def test_rows_hold_only_what_is_said(align, tmp_path, lines, speakers):
    audio, spans = talk(tmp_path / "talk.wav", "\n".join(lines).replace("{}", SAID))
    align(audio, "--output_dir", tmp_path)
    found = rows(tmp_path / "talk.csv")
    assert [text for text, *_ in found] == [SAID] * 4
    assert all(lies_around(*row[1:], span) for row, span in zip(found, spans, strict=True))
    assert [row.get("speaker") for row in table(tmp_path / "talk.csv")] == speakers
    assert not table(tmp_path / "talk.left-out.tsv")


@pytest.mark.parametrize("line", ["2 call the office.", "Please call the [inaudible]"])
def test_an_aside_that_is_spoken_is_timed_but_keeps_its_row_out(align, tmp_path, line):
    audio, spans = talk(tmp_path / "talk.wav", f"1 {SAID}\n{line}\n3 {SAID}\n4 {SAID}")
    align(audio, "--output_dir", tmp_path)
    assert transcripts(tmp_path / "talk.csv") == [SAID] * 3
    (row,) = table(tmp_path / "talk.left-out.tsv")
    assert (row["text"], row["reason"]) == (line, "alphabet")
    assert lies_around(float(row["start"]), float(row["end"]), spans[1])


def test_a_label_that_is_spoken_is_no_speaker(align, tmp_path):
    audio, _ = talk(tmp_path / "talk.wav", "Please: call the office.\n" * 4)
    align(audio, "--output_dir", tmp_path)
    found = [(row["transcript"], row.get("speaker")) for row in table(tmp_path / "talk.csv")]
    assert found == [("Please: call the office.", None)] * 4


@pytest.mark.slow
@pytest.mark.parametrize("place", [0, 2, -2], ids=["start", "middle", "end"])
def test_a_line_that_lacks_two_words_makes_no_row(align, trained, tmp_path, place):
    texts, _ = read_aloud(audio := tmp_path / "book.wav", 42)
    lines = list(texts)
    for number in range(0, len(lines), 3):
        words = lines[number].split()
        del words[place : place + 2 or None]
        lines[number] = " ".join(words)
    audio.with_suffix(".txt").write_text("\n".join(lines))
    align(audio, "--output_dir", tmp_path, model=trained)
    kept = transcripts(tmp_path / "book.csv")
    assert len([text for text in kept if text not in texts]) <= 1
    assert len([text for text in kept if text in texts]) >= 23


@pytest.mark.slow
@pytest.mark.parametrize("width", [70, 10_000])
def test_text_without_punctuation_is_cut_where_it_omits_speech(align, trained, tmp_path, width):
    texts, spans = read_aloud(audio := tmp_path / "book.wav", 40)
    typed = " ".join(text for number, text in enumerate(texts) if number % 8 != 4)
    audio.with_suffix(".txt").write_text(textwrap.fill(typed, width))
    align(audio, "--output_dir", tmp_path, model=trained)
    found = rows(tmp_path / "book.csv")
    for text, start, end in found:
        inside = [t for t, span in zip(texts, spans, strict=True) if start < sum(span) / 2 < end]
        assert text == " ".join(inside)
    assert sum(len(text) for text, *_ in found) > 0.6 * len(typed)


def test_vowel_marks_that_the_alphabet_lacks_cost_no_row(align, tmp_path):
    audio, _ = talk(tmp_path / "talk.wav", "Ple\u064ease call\u05b8 the office.\n" * 4)
    assert "FATHA" in align(audio, "--output_dir", tmp_path).err
    assert transcripts(tmp_path / "talk.csv") == [SAID] * 4
