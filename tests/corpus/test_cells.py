import json
import unicodedata

import numpy as np
import pytest
import soundfile

from deepspeech_pt.audio.reading import load
from deepspeech_pt.corpus.manifests import read_rows
from tests.corpus.support import HEADER, noise, read, write_clip, write_text


def test_audio_is_found_under_the_name_that_macos_or_windows_gave_it(tmp_path):
    write_clip(tmp_path / "sub" / unicodedata.normalize("NFD", "é.wav"))
    (row,) = read_rows(write_text(tmp_path / "m.csv", HEADER + "sub\\é.wav,1,a\n"))
    assert len(load(row.clip, 16000)) == 16000


def test_a_segment_that_has_lost_its_offset_is_not_given_the_whole_recording(tmp_path):
    write_clip(tmp_path / "a.wav")
    text = "path,text,offset,duration\na.wav,part,,0.5\na.wav,whole,,1.0\n"
    assert read(write_text(tmp_path / "m.csv", text)) == ["malformed", ("a.wav", "whole")]


def test_nemo_offsets_select_the_samples(tmp_path):
    whole = write_clip(tmp_path / "a.wav", 3, subtype="FLOAT")
    record = {"audio_filepath": "a.wav", "text": "a", "offset": 0.5, "duration": 1.25}
    (row,) = read_rows(write_text(tmp_path / "m.json", json.dumps(record)))
    expected = noise(3, seed=list(whole.name.encode()))[8000:28000]
    np.testing.assert_array_equal(load(row.clip, 16000), expected)


@pytest.mark.parametrize(
    ("names", "first", "second"),
    [
        ("start,end", "0,1.5", "1.5,4.0"),
        ("Begin Time - hh:mm:ss.ms,End Time - hh:mm:ss.ms", "0:00:00,0:00:01.5", "00:01.5,00:04"),
        ("start_ms,end_ms", "0,1500", "1500,4000"),
        ("start,end", "0,1500", "1500,4000"),
        ("from,to", "0.0,1500.0", "1500.0,4000.0"),
        ("start,stop", "0,24000", "24000,64000"),
        ("start_time,duration", "0,1.5", "1.5,2.5"),
        ("onset,offset", "0,1.5", "1.5,4"),
        ("offset,end", "0,1.5", "1.5,4"),
    ],
)
def test_start_and_end_columns_select_the_samples(tmp_path, names, first, second):
    write_clip(tmp_path / "a.wav", 5)
    text = f"path,text,{names}\na.wav,please call me,{first}\na.wav,good morning,{second}\n"
    rows = read_rows(write_text(tmp_path / "m.csv", text))
    assert [(row.clip.offset, row.clip.duration) for row in rows] == [(0, 1.5), (1.5, 2.5)]


@pytest.mark.parametrize("times", ["61.5,63.5", "61500,63500", "14:03:10,14:03:12", "May 1,May 2"])
def test_a_clip_that_is_cut_already_is_read_whole(tmp_path, times):
    write_clip(tmp_path / "a.wav", 2)
    (row,) = read_rows(write_text(tmp_path / "m.csv", f"path,text,start,end\na.wav,a,{times}\n"))
    assert not row.problem and not row.clip.is_segment


def test_a_row_with_one_time_or_times_past_the_end_is_not_given_the_whole_recording(tmp_path):
    write_clip(tmp_path / "a.wav", 3)
    lines = "".join(f"a.wav,a,{times}\n" for times in ("0,1", ",2", "1,", "2,1", "3,9"))
    rows = read_rows(write_text(tmp_path / "m.csv", "path,text,start,end\n" + lines))
    assert [row.problem or row.clip.duration for row in rows] == [1, *3 * ["malformed"], 6]


def test_a_channel_column_picks_the_channel(tmp_path):
    files = write_clip(tmp_path / "a.wav", channels=2), write_clip(tmp_path / "mono.wav")
    cases = [(0, 0), (0, [1]), (0, "B"), (0, 2), (0, "Radio 4"), (1, 1)]
    lines = [json.dumps({"path": files[n].name, "channel": side}) for n, side in cases]
    rows = list(read_rows(write_text(tmp_path / "m.json", "\n".join(lines))))
    assert [row.problem or row.clip.channel for row in rows] == [0, 1, 1, "malformed", None, None]
    np.testing.assert_array_equal(load(rows[1].clip, 16000), soundfile.read(files[0])[0][:, 1])
