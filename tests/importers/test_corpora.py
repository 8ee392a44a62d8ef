"""Each corpus in miniature, laid out as its makers publish it."""

import pytest

from tests.corpus.support import read_csv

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
