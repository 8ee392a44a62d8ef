import json
import shutil

import pympi
import pytest
import soundfile
from praatio import textgrid

from deepspeech_pt.cli import import_corpus
from deepspeech_pt.cli.search import COMMAND
from deepspeech_pt.inference.acoustic import AcousticModel
from tests.inference.support import RATE, RECORDING, SPEECH, call, joined
from tests.support import FIXTURES, run


@pytest.fixture
def search(exported, capsys, tmp_path):
    def call(*arguments, status=0, model=exported):
        flags = ["--model", model, "--index_dir", tmp_path / "index", *arguments]
        found = COMMAND.run([*map(str, flags)])
        output = capsys.readouterr()
        assert found == status, output.err
        return [*map(json.loads, output.out.splitlines())] if "--json" in flags else output

    return call


@pytest.fixture
def archive(tmp_path):
    """The sentence three times in a long recording, and once in a short one."""
    (folder := tmp_path / "archive" / "day 1").mkdir(parents=True)
    recording, spans = joined([SPEECH] * 3, [2, 14, 7], RATE)
    soundfile.write(folder / "long.flac", recording, RATE)
    soundfile.write(folder.parent / "short.wav", SPEECH, RATE)
    return folder.parent, spans


@pytest.fixture
def network_calls(monkeypatch):
    calls, original = [], AcousticModel.run
    monkeypatch.setattr(AcousticModel, "run", lambda *given: calls.append(1) or original(*given))
    return calls


def test_the_installed_command_prints_a_table(exported):
    lines = run("ds-search", "--model", exported, RECORDING, "--query", "Call").stdout.splitlines()
    heading, (query, score, start, end, audio) = (line.split("\t") for line in lines)
    assert heading == ["query", "score", "start", "end", "audio"]
    assert (query, audio) == ("Call", str(RECORDING))
    assert float(score) > 0.5 and 0 < float(start) < float(end) < 1.5


def test_hits_lie_where_the_words_are_and_the_best_come_first(search, archive):
    folder, spans = archive
    hits = search(folder, "--query", "please call", "zebra", "office", "--json")
    assert [hit["query"] for hit in hits] == ["please call"] * 4 + ["office"] * 4
    for own in (hits[:4], hits[4:]):
        assert [hit["score"] for hit in own] == sorted((hit["score"] for hit in own), reverse=True)
        times = sorted((hit["start"], hit["end"]) for hit in own if "long" in hit["audio"])
        for (start, end), (first, last) in zip(times, spans, strict=True):
            assert first - 0.1 < start < end < last + 0.1
    doubtful = search(folder, "--query", "zebra", "office", "--json", "--limit", 5)
    assert [hit["score"] > 0.5 for hit in doubtful] == [False] * 5 + [True] * 4 + [False]
    assert "No hit for 'zebra'" in search(folder, "--query", "zebra").err


def test_the_network_runs_once_for_a_recording(search, archive, network_calls, tmp_path):
    folder, _ = archive
    first = search(folder, "--query", "office", "--json")
    network_calls.clear()
    moved = shutil.move(folder, tmp_path / "moved")
    again = search(moved, moved / "short.wav", "--query", "office", "--json")
    assert [hit["score"] for hit in again] == [hit["score"] for hit in first] and not network_calls

    soundfile.write(moved / "short.wav", SPEECH[::-1], RATE)
    assert len(search(moved, "--query", "office", "--json")) == 3 and len(network_calls) == 1
    other = FIXTURES / "varied" / "deepspeech.onnx"
    search(moved / "short.wav", "--query", "a", model=other)
    assert len(network_calls) == 2
    for file in (tmp_path / "index").iterdir():
        file.write_bytes(b"damaged" * 100)
    assert "Delete it" in search(moved, "--query", "office", status=2).err
    shutil.rmtree(tmp_path / "index")
    assert len(search(moved, "--query", "office", "--json")) == 3


def test_a_segments_hits_are_timed_in_its_file_and_a_calls_have_channels(search, archive, tmp_path):
    folder, spans = archive
    row = {"audio_filepath": str(folder / "day 1" / "long.flac"), "offset": spans[1][0]}
    (manifest := tmp_path / "rows.jsonl").write_text(
        json.dumps(row | {"duration": len(SPEECH) / RATE})
    )
    (hit,) = search(manifest, "--query", "office", "--json")
    assert hit["audio"] == row["audio_filepath"] and spans[1][0] < hit["start"] < spans[1][1]
    hits = search(call(tmp_path / "call.wav"), "--query", "please", "--json", "--limit", 3)
    assert sorted(hit["channel"] for hit in hits) == [0, 1, 1]


def test_a_spoken_example_is_a_query(search, archive):
    assert len(search(archive[0], "--example", RECORDING, "--json")) == 4
    long = archive[0] / "day 1" / "long.flac"
    assert "Cut out the word" in search(archive[0], "--example", long, status=2).err


@pytest.mark.parametrize("format", ["eaf", "textgrid"])
def test_tiers_open_in_their_programs_and_pass_for_no_transcript(search, archive, format, capsys):
    flags = archive[0], "--query", "office", "--output_format", format, "--output_dir", archive[0]
    search(*flags)
    (file,) = archive[0].glob("day 1/long.hits.*")
    if format == "eaf":
        found = pympi.Elan.Eaf(file).get_annotation_data_for_tier("hits@office")
    else:
        found = textgrid.openTextgrid(str(file), False).getTier("hits@office").entries
    assert [text.split()[0] for _, _, text in found] == ["office"] * 3
    assert "--overwrite" in search(*flags, status=2).err
    search(*flags, "--overwrite")
    given = [file, "--recording", file.with_name("long.flac"), "--output_dir", file.parent / "out"]
    assert import_corpus.COMMANDS["segments"].run([*map(str, given)]) == 2
    assert "draft" in capsys.readouterr().err


def test_clips_hold_their_hits(search, archive, tmp_path):
    search(archive[0], "--query", "../office", "--limit", 2, status=2)
    search(archive[0], "--query", "..office", "--output_format", "clips", "--output_dir", tmp_path)
    clips = sorted((tmp_path / "office").iterdir())
    assert [clip.name[:2] for clip in clips] == ["1-", "2-", "3-", "4-"]
    (hit,) = search(archive[0] / "short.wav", "--query", "office", "--json")
    samples, _ = soundfile.read(next(c for c in clips if "short" in c.name), dtype="int16")
    start = round((hit["start"] - 1) * RATE)
    assert samples.tolist() == pytest.approx(SPEECH[start:].tolist(), abs=1)


def test_a_bad_file_costs_only_itself_and_a_bad_query_no_work(search, archive, network_calls):
    folder, _ = archive
    assert "U+00E9" in search(folder, "--query", "café", status=2).err and not network_calls
    (folder / "notes.wav").write_text("no audio")
    assert len(search(folder, "missing.wav", "--query", "office", "--json", status=1)) == 4
    assert "no such file" in search("missing.wav", "--query", "office", status=2).err
