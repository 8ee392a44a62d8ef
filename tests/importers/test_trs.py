"""Transcriber's files, after its trans-14.dtd."""

import pytest

from tests.corpus.support import read_csv
from tests.importers.support import spans

TRS = """<?xml version="1.0" encoding="{encoding}"?>
<!DOCTYPE Trans SYSTEM "trans-14.dtd">
<Trans audio_filename="day.1"><Speakers><Speaker id="spk1" name="Ana"/>
<Speaker id="spk2" name="Bo"/></Speakers><Episode><Section type="report" startTime="0" endTime="3">
<Turn startTime="0" endTime="0.25"><Sync time="0"/>
<Event desc="music" type="noise" extent="instantaneous"/>
</Turn>
<Turn speaker="spk1" startTime="0.25" endTime="1.5">
<Sync time="0.25"/>
{word}
<Event desc="laugh" type="noise" extent="instantaneous"/>
 &amp; <Background time="0.3" type="music" level="low"/>more
<Comment desc="check this"/>
<Sync time="0.75"/>

<Sync time="1"/>two</Turn>
<Turn speaker="spk1 spk2" startTime="1.5" endTime="3">
<Sync time="1.5"/><Who nb="1"/>both<Who nb="2"/>at once
<Sync time="2"/><Who nb="1"/><Who nb="2"/>three
</Turn></Section></Episode></Trans>"""


@pytest.mark.parametrize(
    ("word", "declared", "saved"),
    [
        ("été", "ISO-8859-1", "latin-1"),
        ("été", "ISO-8859-1", "utf-8"),
        ("да", "windows-1251", "cp1251"),
        ("山川", "Shift_JIS", "shift_jis"),
        ("ŋa", "UTF-8", "utf-8-sig"),
        ("ŋa", "UTF-16", "utf-16"),
    ],
)
def test_each_stretch_of_one_speakers_words_is_a_row(run_import, tmp_path, word, declared, saved):
    text = TRS.format(encoding=declared, word=word).encode(saved)
    rows = run_import("segments", {"trs/notes.TRS": text, "wav/day.1.flac": None, "day.wav": None})
    assert spans(rows) == [(f"{word} & more", 0.25, 0.5), ("two", 1, 0.5), ("three", 2, 1)]
    assert [row["speaker"] for row in rows] == ["Ana", "Ana", "Bo"]
    assert all(row["wav_filename"].endswith("day.1.flac") for row in rows)
    (overlap,) = read_csv(tmp_path / "out" / "left_out.csv")
    assert "both at once" in overlap["detail"]


def test_a_cut_off_file_gives_no_rows(run_import, capsys):
    text = TRS.format(encoding="UTF-8", word="one")[:-40]
    assert not run_import("segments", {"a.trs": text, "a.wav": None}, status=2)
    assert "no whole Transcriber file" in capsys.readouterr().err
