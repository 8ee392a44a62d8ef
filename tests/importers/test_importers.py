"""Each corpus in miniature, laid out as its makers publish it."""

import pytest

from deepspeech_pt.cli.import_corpus import COMMANDS
from tests.corpus.support import read_csv, write_clip, write_text

ELAN = """<?xml version="1.0" encoding="UTF-8"?>
<ANNOTATION_DOCUMENT><HEADER><MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/field/day%201.wav"/></HEADER>
<TIME_ORDER><TIME_SLOT TIME_SLOT_ID="ts1" TIME_VALUE="500"/>
<TIME_SLOT TIME_SLOT_ID="ts2" TIME_VALUE="1750"/></TIME_ORDER>
<TIER TIER_ID="ref" PARTICIPANT="A"><ANNOTATION>
<ALIGNABLE_ANNOTATION ANNOTATION_ID="a1" TIME_SLOT_REF1="ts1" TIME_SLOT_REF2="ts2">
<ANNOTATION_VALUE>001</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION></TIER>
<TIER TIER_ID="tx@A" PARENT_REF="ref" PARTICIPANT="A"><ANNOTATION>
<REF_ANNOTATION ANNOTATION_ID="a2" ANNOTATION_REF="a1">
<ANNOTATION_VALUE>say "ŋa"</ANNOTATION_VALUE></REF_ANNOTATION></ANNOTATION></TIER>
</ANNOTATION_DOCUMENT>"""

TEXTGRID = '''File type = "ooTextFile"
Object class = "TextGrid"

xmin = 0
xmax = 3
tiers? <exists>
size = 1
item []:
    item [1]:
        class = "IntervalTier"
        name = "tx@A"
        xmin = 0
        xmax = 3
        intervals: size = 2
        intervals [1]:
            xmin = 0
            xmax = 0.5
            text = ""
        intervals [2]:
            xmin = 0.5
            xmax = 1.75
            text = "say ""ŋa"""
'''
SHORT_TEXTGRID = (
    '"ooTextFile"\n"TextGrid"\n0\n3\n<exists>\n1\n"IntervalTier"\n"tx@A"\n0\n3\n1\n'
    '0.5\n1.75\n"say ""ŋa"""\n'
)
SRT = '1\r\n00:00:00,500 --> 00:00:01,750\r\n<i>say</i>\r\n"ŋa"\r\n\r\n'
VTT = 'WEBVTT\n\nintro\n00:00.500 --> 00:01.750 line:0\n<v A>say "ŋa"\n\nNOTE not speech\n'

CORPORA = {
    "librispeech": (
        {
            "train-clean-100/19/198/19-198.trans.txt": "19-198-0000 ONE TWO\n",
            "train-clean-100/19/198/19-198-0000.flac": None,
            "dev-other/20/1/20-1.trans.txt": "20-1-0003 IT'S\n",
            "dev-other/20/1/20-1-0003.flac": None,
        },
        [("train", "19-198-0000.flac", "ONE TWO", "19"), ("dev", "20-1-0003.flac", "IT'S", "20")],
    ),
    "mls": (
        {
            "mls_polish/train/transcripts.txt": "7_12_000001\tdzień dobry\n",
            "mls_polish/train/audio/7/12/7_12_000001.flac": None,
        },
        [("train", "7_12_000001.flac", "dzień dobry", "7")],
    ),
    "common_voice": (
        {
            "cy/train.tsv": 'client_id\tpath\tsentence\tage\nc1\ta.mp3\t"Bore da," meddai\t\n',
            "cy/test.tsv": "client_id\tpath\tsentence\tage\nc2\tb.mp3\tNos da\t\n",
            "cy/dev.tsv": "client_id\tpath\tsentence\tage\n",
            "cy/clips/a.mp3": None,
            "cy/clips/b.mp3": None,
        },
        [("train", "a.mp3", '"Bore da," meddai', "c1"), ("test", "b.mp3", "Nos da", "c2")],
    ),
    "timit": (
        {
            "TRAIN/DR1/FCJF0/SX37.TXT": "0 16000 Critical equipment.\n",
            "TRAIN/DR1/FCJF0/SX37.WAV": None,
            "TRAIN/DR1/FCJF0/SA1.TXT": "0 16000 Read by all.\n",
            "TRAIN/DR1/FCJF0/SA1.WAV": None,
        },
        [("train", "SX37.WAV", "Critical equipment.", "FCJF0")],
    ),
    "vctk": (
        {
            "txt/p225/p225_001.txt": "Please call.\n",
            "wav48_silence_trimmed/p225/p225_001_mic1.flac": None,
            "wav48_silence_trimmed/p225/p225_001_mic2.flac": None,
        },
        [("train", "p225_001_mic1.flac", "Please call.", "p225")],
    ),
    "ljspeech": (
        {"metadata.csv": 'LJ001-0001|"In 1, he|"In one, he\n', "wavs/LJ001-0001.wav": None},
        [("train", "LJ001-0001.wav", '"In one, he', None)],
    ),
    "fsdd": (
        {"recordings/7_theo_4.wav": None, "recordings/0_theo_10.wav": None},
        [("train", "0_theo_10.wav", "zero", "theo"), ("test", "7_theo_4.wav", "seven", "theo")],
    ),
    "folder": (
        {"a.wav": None, "a.txt": "\ufeffone\r\ntwo", "wav/b.flac": None, "txt/b.lab": "three"},
        [("train", "a.wav", "one two", None), ("train", "b.flac", "three", None)],
    ),
    "kaldi": (
        {
            "data/train/wav.scp": "u1 audio/a.wav\nu2 flac -c -d -s audio/b.flac |\n",
            "data/train/text": "u1 one\nu2 two words\n",
            "data/train/utt2spk": "u1 s1\nu2 s2\n",
            "audio/a.wav": None,
            "audio/b.flac": None,
        },
        [("train", "a.wav", "one", "s1"), ("train", "b.flac", "two words", "s2")],
    ),
}


@pytest.fixture
def run_import(tmp_path):
    def run(kind, files, *flags, status=0):
        for name, text in files.items():
            path = tmp_path / "source" / name
            write_clip(path, 3) if text is None else write_text(path, text)
        arguments = [tmp_path / "source", "--output_dir", tmp_path / "out", *flags]
        shares = ["--dev_share=0", "--test_share=0"]
        assert COMMANDS[kind].run([*map(str, arguments), *shares]) == status
        sets = [
            path for name in ("train", "dev", "test") for path in tmp_path.glob(f"out/{name}.csv")
        ]
        return [row | {"set": path.stem} for path in sets for row in read_csv(path)]

    return run


@pytest.mark.parametrize("kind", CORPORA)
def test_a_corpus_keeps_its_sets_text_and_speakers(run_import, tmp_path, kind):
    files, expected = CORPORA[kind]
    rows = run_import(kind, files)
    audio = [tmp_path / "out" / row["wav_filename"] for row in rows]
    assert [
        (row["set"], file.name, row["transcript"], row.get("speaker"))
        for row, file in zip(rows, audio, strict=True)
    ] == expected
    assert [int(row["wav_filesize"]) for row in rows] == [file.stat().st_size for file in audio]
    assert not (tmp_path / "out" / "left_out.csv").exists()


@pytest.mark.parametrize("kind", [*CORPORA, "segments"])
def test_the_wrong_kind_of_corpus_is_refused(run_import, capsys, kind):
    assert not run_import(kind, {"notes.doc": ""}, status=2)
    assert "Is it this kind of corpus?" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("notes.eaf", ELAN),
        ("day 1.TextGrid", TEXTGRID),
        ("day 1.TextGrid", SHORT_TEXTGRID),
        ("day 1.en.srt", SRT),
        ("day 1.vtt", VTT),
    ],
    ids=["elan", "textgrid", "short textgrid", "srt", "vtt"],
)
def test_segments_point_into_their_recording(run_import, name, text):
    (row,) = run_import("segments", {name: text, "day 1.wav": None}, "--tier", "tx@*")
    assert row["wav_filename"].endswith("day 1.wav")
    assert (row["transcript"], row["offset"], row["duration"]) == ('say "ŋa"', "0.5", "1.25")


def test_tiers_are_never_guessed(run_import, capsys):
    run_import("segments", {"notes.eaf": ELAN, "day 1.wav": None}, status=2)
    assert "'ref', 'tx@A'. Name those" in capsys.readouterr().err


def test_kaldi_segments_are_read_and_its_commands_never_run(run_import, tmp_path):
    files = {
        "wav.scp": f"r1 a.wav\nr2 touch {tmp_path / 'ran'} |\n",
        "segments": "u1 r1 0.5 1.75\nu2 r2 0 1\nu3 r1 2 1\n",
        "text": "u1 one\nu2 two\nu3 three\nu4 four\n",
        "a.wav": None,
    }
    (row,) = run_import("kaldi", files)
    assert (row["transcript"], row["offset"], row["duration"]) == ("one", "0.5", "1.25")
    left_out = read_csv(tmp_path / "out" / "left_out.csv")
    assert [row["problem"] for row in left_out] == ["unreadable", "malformed", "missing"]
    assert not (tmp_path / "ran").exists()


def test_an_earlier_import_is_replaced_only_on_request(run_import, capsys):
    run_import("folder", {"a.wav": None, "a.txt": "one"})
    assert run_import("folder", {"a.txt": "two"}, status=2)[0]["transcript"] == "one"
    assert "--overwrite" in capsys.readouterr().err
    assert run_import("folder", {}, "--overwrite")[0]["transcript"] == "two"
