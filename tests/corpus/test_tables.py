import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_pt.corpus.manifests import read_rows
from deepspeech_pt.text.files import using_encoding
from tests.corpus.support import HEADER, read, write_text

ROWS = [("a.wav", "café, bitte"), ("b c.wav", 'er sagt "null"'), ("d.wav", "007")]


ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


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
@pytest.mark.slow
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


def table(rows, separator=",", ending="\n", header=("wav_filename", "transcript"), **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=ending, **options).writerows(
        [header, *rows]
    )
    return text.getvalue()
