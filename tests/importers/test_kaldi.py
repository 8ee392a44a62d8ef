"""Data folders, and the commands in wav.scp."""

import pytest

from tests.corpus.support import read_csv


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
