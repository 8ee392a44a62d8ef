import csv
import gzip
import io
import json
import tarfile
import unicodedata

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_pt.audio.reading import load
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus.manifests import expand_patterns, read_rows
from deepspeech_pt.text.alphabet import Alphabet
from tests.corpus.support import HEADER, INPUTS, noise, write_clip, write_text

ROWS = [("a.wav", "café, bitte"), ("b c.wav", 'er sagt "null"'), ("d.wav", "007")]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


def read(path, alphabet=None):
    rows = read_rows(path, alphabet, labelled=True)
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
def test_a_code_page_is_read_only_if_it_fits_the_alphabet(tmp_path, page, word):
    path = write_text(tmp_path / "m.csv", f"{HEADER}a.wav,1,{word}\n", page)
    assert read(path, Alphabet(tuple(word))) == [("a.wav", word)]
    assert read(path, Alphabet(tuple("abc"))) == read(path) == ["encoding"]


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


def test_nemo_offsets_select_the_samples(tmp_path):
    whole = write_clip(tmp_path / "a.wav", 3, subtype="FLOAT")
    record = {"audio_filepath": "a.wav", "text": "a", "offset": 0.5, "duration": 1.25}
    (row,) = read_rows(write_text(tmp_path / "m.json", json.dumps(record)))
    expected = noise(3, seed=list(whole.name.encode()))[8000:28000]
    np.testing.assert_array_equal(load(row.clip, 16000), expected)


def test_parquet_with_embedded_audio(tmp_path):
    files = [write_clip(tmp_path / name, n + 1) for n, name in enumerate(["a.wav", "b.flac"])]
    audio = [{"bytes": file.read_bytes(), "path": file.name} for file in files]
    columns = {"path": ["/gone/a", "/gone/b"], "audio": audio, "sentence": ["nan", "two"]}
    pyarrow.parquet.write_table(pyarrow.table(columns), path := tmp_path / "m.parquet")

    rows = list(read_rows(path, labelled=True))
    assert [(row.transcript, len(load(row.clip, 16000))) for row in rows] == [
        *(("nan", 16000), ("two", 32000))
    ]
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"m\.parquet is cut off"):
        read(path)


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_a_shard_is_read_in_place_and_what_it_lacks_is_named(tmp_path, mode):
    wav = write_clip(tmp_path / "source.wav").read_bytes()
    members = {"../a.wav": wav, "../a.txt": b"one\n", "b.json": b'{"text": "two"}', "b.wav": wav}
    (tmp_path / "in").mkdir()
    with tarfile.open(path := tmp_path / "in" / "m.tar", mode) as archive:
        for name, content in (members | {"c.txt": b"three"}).items():
            (entry := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(entry, io.BytesIO(content))

    rows = list(read_rows(path, labelled=True))
    assert [row.problem or row.transcript for row in rows] == ["one", "two", "missing"]
    assert len(load(rows[1].clip, 16000)) == 16000
    assert not (tmp_path / "a.wav").exists()


def test_shard_patterns_are_spelt_out(tmp_path):
    names = [write_text(tmp_path / f"s-{n:03}.tar", "") for n in (9, 10, 11)]
    assert expand_patterns([tmp_path / "s-{009..011}.tar"]) == names
    assert expand_patterns([tmp_path / "s-*.tar"]) == names
