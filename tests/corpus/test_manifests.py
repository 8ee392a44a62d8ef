import csv
import gzip
import io
import json
import os
import tarfile
import unicodedata

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_pt.audio.reading import load
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus.manifests import expand_patterns, read_rows
from deepspeech_pt.corpus.transcripts import read_sentences
from deepspeech_pt.text.files import using_encoding
from tests.corpus.support import HEADER, INPUTS, noise, write_clip, write_text
from tests.support import posix_only

ROWS = [("a.wav", "café, bitte"), ("b c.wav", 'er sagt "null"'), ("d.wav", "007")]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


def read(path):
    rows = read_rows(path, labelled=True)
    return [row.problem or (row.clip.path.name, row.transcript) for row in rows]


def table(rows, separator=",", ending="\n", header=("wav_filename", "transcript"), **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=ending, **options).writerows(
        [header, *rows]
    )
    return text.getvalue()


@given(
    separator=st.sampled_from(",;\t|"),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(ENCODINGS),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    header=st.sampled_from(
        [("wav_filename", "transcript"), ("WAV_FILENAME", "Transcript"), ("File Name", "text")]
    ),
    title=st.sampled_from(["", "Recordings of 2026\n\n", "# exported\n"]),
    gap=st.sampled_from([[], [()], [("", "")]]),
)
def test_a_table_reads_the_same_however_it_was_saved(
    tmp_path, separator, ending, encoding, quoting, header, title, gap
):
    text = table([ROWS[0], *gap, *ROWS[1:], *gap], separator, ending, header, quoting=quoting)
    path = write_text(tmp_path / "m.csv", title.replace("\n", ending) + text, encoding)
    assert read(path) == ROWS


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r\0\ufffd")), min_size=1))
def test_any_transcript_that_a_csv_writer_quotes_comes_back(tmp_path, transcripts):
    rows = [(f"{number}.wav", text) for number, text in enumerate(transcripts)]
    found = read(write_text(tmp_path / "m.csv", table(rows)))
    assert [(name, text.split()) for name, text in found] == [(n, t.split()) for n, t in rows]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("layout", ["lines", "gaps", "list", "indented"])
def test_json_reads_the_same_however_it_was_saved(tmp_path, encoding, layout):
    records = [{"Audio_Filepath": name, "text": text, "more": [1]} for name, text in ROWS]
    lines = [json.dumps(record, ensure_ascii=False) for record in records]
    text = {
        "lines": "\n".join(lines),
        "gaps": "\r\n\r\n".join(lines) + "\r\n",
        "list": json.dumps(records),
        "indented": json.dumps(records, indent=2),
    }[layout]
    assert read(write_text(tmp_path / "m.json", text, encoding)) == ROWS


def test_one_bad_line_costs_one_row(tmp_path):
    lines = 'a.wav,1,"never closed\nb.wav,1,two\nc.wav\nd.wav,1,x,y\ne.wav,1,yes, please\n'
    assert read(write_text(tmp_path / "m.csv", HEADER + lines)) == [
        *("malformed", ("b.wav", "two"), "malformed", "malformed", ("e.wav", "yes, please"))
    ]
    lines = '{"file_name": "a.wav", "text": 1.50}\n{"file_name": \n[1]\n{"file_name": "b.wav"}\n'
    assert read(write_text(tmp_path / "m.jsonl", lines)) == [("a.wav", "1.50"), *3 * ["malformed"]]


def test_a_line_past_the_limit_is_refused_without_being_kept(tmp_path):
    path = write_text(tmp_path / "m.csv", f"{HEADER}a.wav,1,{'a' * 3_000_000}\nb.wav,1,b\n")
    assert read(path) == ["malformed", ("b.wav", "b")]


@pytest.mark.parametrize(
    ("page", "word"), [("cp1251", "привет"), ("cp1256", "مرحبا"), ("cp1250", "žluť")]
)
def test_a_code_page_is_read_only_if_it_is_named(tmp_path, page, word):
    path = write_text(tmp_path / "m.csv", f"{HEADER}a.wav,1,{word}\n", page)
    with using_encoding(page):
        assert read(path) == [("a.wav", word)]
    (row,) = read_rows(path)
    assert row.problem == "encoding" and "--encoding" in row.detail


@pytest.mark.parametrize(
    "row",
    ['{}.wav,"a\r",x\n', '{}.wav,"a\r",x\r\n', "{}.wav,a\r,x\n", "{}.wav,a,x\r\r\n"],
    ids=repr,
)
def test_a_stray_carriage_return_leaves_rows_on_the_lines_that_grep_gives(tmp_path, row):
    text = "path,text,speaker" + row.partition("x")[2] + "".join(map(row.format, range(2, 6)))
    rows = read_rows(write_text(tmp_path / "m.csv", text))
    assert [(r.line, r.clip.path.stem, r.transcript.strip(), r.speaker) for r in rows] == [
        (line, str(line), "a", "x") for line in range(2, 6)
    ]


def test_rows_with_mixed_line_ends_stay_apart(tmp_path):
    for header in ("path,text\n", "path,text\r"):
        path = write_text(tmp_path / "m.csv", header + "a.wav,a\rb.wav,b\r\nc.wav,c\n")
        assert read(path) == [(f"{name}.wav", name) for name in "abc"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no rows"),
        (b"a.wav,1,one\n", "header"),
        (b"wav_filename,transcript,Transcript\na.wav,x,y\n", "two columns"),
        (b"PK\3\4" + bytes(60), "spreadsheet"),
        (gzip.compress(HEADER.encode() * 99)[:-9], "cut off"),
        ((INPUTS / "clips/a.wav").read_bytes(), "not a manifest"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_manifest_is_refused_with_the_cause(tmp_path, content, cause):
    (path := tmp_path / "m.csv").write_bytes(content)
    with pytest.raises(InputError, match=rf"m\.csv.*{cause}"):
        read(path)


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


def test_shard_patterns_are_spelt_out(tmp_path):
    names = [write_text(tmp_path / f"s-{n:03}.tar", "") for n in (9, 10, 11)]
    assert expand_patterns([tmp_path / "s-{009..011}.tar"]) == names
    assert expand_patterns([tmp_path / "s-*.tar"]) == names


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


def test_fleurs_is_read_without_unpacking_its_audio(tmp_path):
    (tmp_path / "audio").mkdir()
    with tarfile.open(tmp_path / "audio" / "dev.tar.gz", "w:gz") as archive:
        archive.add(write_clip(tmp_path / "a.wav"), "dev/12.wav")
    (row,) = read_rows(write_text(tmp_path / "dev.tsv", "7\t12.wav\tHi!\thi\th i |\t16000\tMALE\n"))
    assert (row.line, row.transcript, len(load(row.clip, 16000))) == (1, "hi", 16000)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("s.tsv", "sentence_id\tsentence\tsource\nx\tyes, please\twiki\n\ny\tno\twiki\n"),
        ("s.csv", '\ufeffid,Text\r\n1,"yes, please"\r\n2,no\r\n'),
        ("s.csv", "sentence\nyes, please\nno\n"),
        ("s.jsonl", '{"id": 1, "text": "yes, please"}\n{"text": "no"}\n'),
    ],
)
def test_a_table_of_sentences_needs_no_audio(tmp_path, name, text):
    blocks = read_sentences([write_text(tmp_path / name, text)])
    assert "".join(block.text for block in blocks) == "yes, please\nno\n"


def test_a_folder_that_cannot_be_read_is_not_passed_over(tmp_path, monkeypatch):
    for name in ("ana/a.wav", "lost+found/b.wav", "bo/c.wav"):
        write_text(tmp_path / name, "")
    closed, scandir = {"lost+found"}, os.scandir

    def scan(folder):  # permissions do not stop root
        if os.path.basename(folder) in closed:  # noqa: PTH119
            raise PermissionError(13, "Permission denied", folder)
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", scan)
    assert [row.clip.path.name for row in read_rows(tmp_path)] == ["a.wav", "c.wav"]
    closed.add("bo")
    with pytest.raises(InputError, match=r"bo cannot be read \(Permission denied\)"):
        list(read_rows(tmp_path))


@posix_only
def test_a_link_to_a_disk_that_is_not_there_is_not_passed_over(tmp_path):
    write_text(tmp_path / "a.wav", "")
    (tmp_path / "week2").symlink_to(tmp_path / "unplugged")
    with pytest.raises(InputError, match="week2 cannot be read"):
        list(read_rows(tmp_path))
