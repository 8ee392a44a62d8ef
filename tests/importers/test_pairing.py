"""Where two files could be the transcript, the printed flags choose each of them."""

import pytest

from tests.importers.support import chosen_flags, srt


@pytest.mark.parametrize(
    ("kind", "audio", "first", "second"),
    [
        ("folder", "a.wav", "a.lab", "a.txt"),
        ("folder", "a.wav", "a.txt", "a.wav.txt"),
        ("folder", "wav/a.wav", "Text/a.txt", "translation/a.TXT"),
        ("folder", "wav/s1/a.wav", "en/s1/a.txt", "fr/s1/a.txt"),
        ("folder", "wav/a.wav", "a.txt", "fr/a.txt"),
        ("segments", "a.wav", "a.srt", "a.vtt"),
        ("segments", "a.wav", "a.fr.srt", "a.srt"),
        ("segments", "a.1.wav", "a.1.en.srt", "a.1.fr.srt"),
        ("segments", "a.wav", "en/a.srt", "fr/a.srt"),
    ],
)
def test_both_files_are_named_with_the_flag_that_chooses(
    run_import, capsys, kind, audio, first, second
):
    typed = srt if kind == "segments" else str
    assert not run_import(kind, {audio: None, first: typed("one"), second: typed("two")}, status=2)
    said = capsys.readouterr().err
    assert first in said and second in said
    chosen = [
        row["transcript"]
        for pattern in chosen_flags(said, "--transcripts")
        for row in run_import(kind, {}, "--transcripts", pattern, "--overwrite")
    ]
    assert sorted(chosen) == ["one", "two"]


@pytest.mark.parametrize("other", ["one\r\n", ""])
def test_an_equal_or_empty_text_is_no_rival(run_import, other):
    (row,) = run_import("folder", {"a.wav": None, "a.lab": "one", "a.txt": other})
    assert row["transcript"] == "one"


def test_texts_of_any_name_can_be_chosen(run_import, capsys):
    files = {"a.wav": None, "a.mb.cleaned": "one", "b.wav": None, "b.mb.cleaned": "two"}
    run_import("folder", files | {"README.txt": "About"}, status=2)
    assert "give --transcripts '*.mb.cleaned'" in capsys.readouterr().err
    rows = run_import("folder", {}, "--transcripts", "*.mb.cleaned")
    assert [row["transcript"] for row in rows] == ["one", "two"]


@pytest.mark.parametrize(
    ("pattern", "said"), [(".lab", "write one *"), ("*.lab", "matches no file")]
)
def test_a_pattern_that_finds_nothing_is_refused(run_import, capsys, pattern, said):
    run_import("folder", {"a.wav": None, "a.txt": "one"}, "--transcripts", pattern, status=2)
    assert said in capsys.readouterr().err
