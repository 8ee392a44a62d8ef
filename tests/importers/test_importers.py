"""Each corpus in miniature, laid out as its makers publish it."""

import pytest

from deepspeech_pt.cli.import_corpus import COMMANDS
from tests.corpus.support import read_csv, write_clip, write_text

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
    "fleurs": (
        {
            "cy_gb/train.tsv": '7\t12.wav\t"Bore da," meddai\tbore da meddai\tb o |\t48000\tMALE\n',
            "cy_gb/test.tsv": "8\t34.wav\tNos da.\tnos da\tn o s |\t48000\tFEMALE\n",
            "cy_gb/audio/train/12.wav": None,
            "cy_gb/audio/test/34.wav": None,
        },
        [("train", "12.wav", "bore da meddai", None), ("test", "34.wav", "nos da", None)],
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


def test_kaldi_segments_are_read_and_its_commands_never_run(run_import, tmp_path):
    files = {
        "wav.scp": f"r1 a.wav\nr2 touch {tmp_path / 'ran'} |\n",
        "segments": "u1 r1 0.5 1.75\nu2 r2 0 1\nu3 r1 2 1\n",
        "text": "u1 one\nu2 two\nu3 three\nu4 four\n",
        "spk2utt": "ana u3 u1\n",
        "a.wav": None,
    }
    (row,) = run_import("kaldi", files)
    assert row["speaker"] == "ana"
    assert (row["transcript"], row["offset"], row["duration"]) == ("one", "0.5", "1.25")
    left_out = read_csv(tmp_path / "out" / "left_out.csv")
    assert [row["problem"] for row in left_out] == ["unreadable", "malformed", "missing"]
    assert not (tmp_path / "ran").exists()


def test_an_earlier_import_is_replaced_only_on_request(run_import, capsys):
    run_import("folder", {"a.wav": None, "a.txt": "one"})
    assert run_import("folder", {"a.txt": "two"}, status=2)[0]["transcript"] == "one"
    assert "--overwrite" in capsys.readouterr().err
    assert run_import("folder", {}, "--overwrite")[0]["transcript"] == "two"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("ffmpeg -nostdin -v error -i a.wav -f wav -ar 16000 -ab 16 -ac 1 - |", {}),
        ("/usr/bin/sox -t wav 'a.wav' -r 16k -b 16 -t wav - rate -v 16k dither |", {}),
        ("cat a.wav | sox -t wav - -c 1 -t wav - remix 2 |", {"channel": "1"}),
        ("sph2pipe -f wav -p -c 1 a.wav|", {"channel": "0"}),
        ("ffmpeg -i a.wav -af 'pan=mono|c0=c1' -f wav pipe:1 |", {"channel": "1"}),
        ("ffmpeg -i a.wav -map_channel 0.0.1 -f wav - |", {"channel": "1"}),
        ("sph2pipe -f wav -t 0.5:2 a.wav |", {"offset": "0.5", "duration": "1.5"}),
        ("sox a.wav -t wav - trim 0.5 =2 |", {"offset": "0.5", "duration": "1.5"}),
        ("ffmpeg -ss 0:00.5 -t 1.5 -i a.wav -f wav - |", {"offset": "0.5", "duration": "1.5"}),
        ("sox a.wav -t wav - speed 1.1 |", None),
        ("ffmpeg -i a.wav -af atempo=2 -f wav - |", None),
        ("cat a.wav a.wav |", None),
        ("sox a.wav -t wav - | wav-reverberate - - |", None),
        ("wav.ark:12", None),
    ],
)
def test_a_kaldi_command_is_understood_or_left_out(run_import, command, expected):
    files = {"wav.scp": f"u1 {command}\nu2 a.wav\n", "text": "u1 one\nu2 two\n", "a.wav": (3, 2)}
    *rows, _ = run_import("kaldi", files)
    assert all(row["wav_filename"].endswith("a.wav") for row in rows)
    parts = [{k: row[k] for k in ("offset", "duration", "channel") if row.get(k)} for row in rows]
    assert parts == ([] if expected is None else [expected])


def test_spontaneous_speech_keeps_its_sets_and_loses_its_tags(run_import):
    lines = ["client_id\taudio_file\tprompt\ttranscription\tsplit"]
    lines += [
        f"s\t{n}.mp3\tWhy?\tso [disfluency] {n}\t{n}" for n in ("train", "test", "unassigned")
    ]
    audio = {f"audios/{name}.mp3": None for name in ("train", "test", "unassigned")}
    rows = run_import("common_voice", {"ss-corpus-en.tsv": "\n".join(lines)} | audio)
    assert [(row["set"], row["transcript"]) for row in rows] == [
        *(("train", "so train"), ("test", "so test"))
    ]


def test_librispeech_has_a_manifest_for_each_test_set(run_import, tmp_path, capsys):
    files = {}
    for n, part in enumerate(["train-clean-100", "train-other-500", "test-clean", "test-other"]):
        files[f"{part}/{n}/1/{n}-1.trans.txt"] = f"{n}-1-0 {part}"
        files[f"{part}/{n}/1/{n}-1-0.flac"] = None
    assert [row["set"] for row in run_import("librispeech", files)] == 2 * ["train"] + 2 * ["test"]
    halves = [tmp_path / "out" / f"test-{part}.csv" for part in ("clean", "other")]
    assert [[row["transcript"] for row in read_csv(h)] for h in halves] == [
        [h.stem] for h in halves
    ]
    assert f"--test_files {halves[0]} {halves[1]}" in capsys.readouterr().err


@pytest.mark.parametrize("line", ["a|good morning to you|ana", "a|ana|good morning to you"])
def test_an_ljspeech_column_of_speakers_is_no_transcript(run_import, line):
    (row,) = run_import("ljspeech", {"metadata.csv": line, "wavs/a.wav": None})
    assert (row["transcript"], row["speaker"]) == ("good morning to you", "ana")


def test_audacity_labels_become_segments(run_import):
    rows = run_import("folder", {"a.wav": None, "a.txt": "0.5\t1.5\tone\n2.0\t2.5\ttwo\n"})
    assert [(row["transcript"], row["offset"]) for row in rows] == [("one", "0.5"), ("two", "2.0")]


@pytest.mark.parametrize(
    ("files", "warning"),
    [
        ({"a.wav": None, "a.txt": "in the kitchen", "a.lab": "one"}, "a.txt is taken and a.lab is"),
        ({"a.wav": (61, 1), "a.txt": "one"}, "ds-align cuts"),
        ({"a.wav": None, "a.txt": "=one+one"}, "'=one+one', which a spreadsheet would run"),
    ],
)
def test_a_doubtful_row_is_imported_as_typed_with_a_warning(run_import, capsys, files, warning):
    (row,) = run_import("folder", files)
    assert row["transcript"] == files["a.txt"] and warning in capsys.readouterr().err


def test_the_list_of_rows_left_out_holds_no_formula(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_clip(tmp_path / "a.wav")
    write_text(tmp_path / "=all.csv", "path,text\na.wav,one\ngone.wav,two\n")
    flags = ["--output_dir=out", "--dev_share=0", "--test_share=0"]
    assert COMMANDS["split"].run(["=all.csv", *flags]) == 0
    assert read_csv(tmp_path / "out" / "left_out.csv")[0]["manifest"] == "'=all.csv"
