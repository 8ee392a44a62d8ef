"""Audio beside its text, or beside Audacity's labels."""

import pytest

from tests.corpus.support import read_csv
from tests.importers.support import spans, srt


@pytest.mark.parametrize(
    "labels",
    [
        "0.500000\t1.500000\tone\n2.000000\t2.500000\ttwo\n",
        "0,500000\t1,500000\tone\r\n2,000000\t2,500000\ttwo\r\n",
        "0.5\t1.5\tone\n\\\t140.5\t3120.25\n2.0\t2.5\ttwo\n\\\t-1.000000\t-1.000000\n",
        "0,5\t1,5\tone\n\\\t140,5\t3120,25\n2\t2,5\ttwo",
        '"5e-01"\t"1.5"\t"one"\n1.6\t1.8\tana\tor this\n2\t2.5\t\ttwo\t\n',
        "0.5 1.5 one\n\n2.0  2.5  two\n",
        "start;end;label\n0,5;1,5;one\n2;2,5;two\n",
        "0:00.5\t0:01.5\tone\n0:02\t0:02.5\ttwo\n",
        "0.5\t1.5\tone\n1.6\t1.6\tpoint\n1.6\t1.7\t\n1.7\t1.8\t%ignore%\n1.8\tsoon\tx\n2\t2.5\ttwo",
    ],
)
def test_each_label_is_a_row(run_import, labels):
    rows = run_import("folder", {"a.wav": None, "a.txt": labels})
    assert spans(rows) == [("one", 0.5, 1), ("two", 2, 0.5)]


@pytest.mark.parametrize(
    "text",
    [
        srt("two"),
        "[00:00.000 --> 00:02.000] two",
        "0:00 two\n0:02 three",
        "0.5,1.5,two",
        "speech\t0.5\t1.5\ttwo",
        "0 2500000 two\n2500000 9000000 three",
        "0 46797 two",
    ],
)
def test_other_times_never_become_words(run_import, tmp_path, text):
    rows = run_import("folder", {"a.wav": None, "a.txt": "one", "b.wav": None, "b.txt": text})
    assert [row["transcript"] for row in rows] == ["one"]
    assert "holds times" in read_csv(tmp_path / "out" / "left_out.csv")[0]["detail"]


@pytest.mark.parametrize("text", ["1 2 3 4", "10:30 is late", "1990 2000 and after", "3.5 metres"])
def test_spoken_numerals_are_no_times(run_import, text):
    assert run_import("folder", {"a.wav": None, "a.txt": text})[0]["transcript"] == text


def test_a_text_is_never_paired_with_another_speakers_recording(run_import):
    files = {"ana/1.wav": None, "bo/1.txt": "bo one", "bo/2.wav": None, "bo/2.txt": "bo two"}
    assert [row["transcript"] for row in run_import("folder", files)] == ["bo two"]


def test_a_tree_of_texts_mirrors_that_of_the_audio(run_import):
    files = {f"wav/{name}.wav": None for name in ("ana/1", "bo/1", "ana/2")}
    files |= {f"txt/{name}.txt": name for name in ("ana/1", "bo/1", "bo/2")}
    rows = run_import("folder", files)
    assert [row["transcript"] for row in rows] == ["ana/1", "bo/1"]
    assert all(row["wav_filename"].endswith(f"{row['transcript']}.wav") for row in rows)
