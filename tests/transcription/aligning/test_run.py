import json
from dataclasses import asdict
from itertools import pairwise

import numpy as np
import pytest
import soundfile

from deepspeech_pt import Model
from deepspeech_pt.corpus.sets import load_set
from deepspeech_pt.corpus.settings import CheckSettings
from deepspeech_pt.inference.acoustic import open_acoustic_model
from deepspeech_pt.transcription.aligning import run as running
from tests.inference.support import read_aloud
from tests.support import DEMO, run
from tests.transcription.aligning.support import SAID, rows, table, talk, transcripts


@pytest.mark.slow
def test_a_book_with_gaps_both_ways_becomes_training_rows(align, trained, tmp_path):
    texts, spans = read_aloud(audio := tmp_path / "book.wav", 40)
    unspoken = [row["transcript"] for row in table(DEMO / "test.csv")]
    spoken = [*range(8, 20), *range(21, 40)]
    typed = {n: f"{texts[n].capitalize()}." for n in spoken}
    lines = ["* * *", "", *list(typed.values())[:20], *unspoken, *list(typed.values())[20:]]
    audio.with_suffix(".txt").write_text("\r\n".join(lines), "utf-8-sig")
    output = align(audio, "--json", "--output_dir", tmp_path, model=trained)

    results = [json.loads(line) for line in output.out.splitlines()]
    assert [(r["line"], r["text"]) for r in results] == [p for p in enumerate(lines, 1) if p[1]]
    found = [result for result in results if result["start"] is not None]
    assert [result["text"] for result in found] == list(typed.values())
    for result, number in zip(found, spoken, strict=True):
        assert spans[number - 1][1] - 0.3 < result["start"] < spans[number][0] + 0.3
        assert [word["text"] for word in result["words"]] == result["text"].split()
        times = [time for word in result["words"] for time in (word["start"], word["end"])]
        assert all(a <= b for a, b in pairwise([result["start"], *times, result["end"]]))

    kept = [(r["text"], r["start"], r["end"]) for r in found if r["confidence"] >= 0.5]
    assert rows(tmp_path / "book.csv") == kept and len(kept) >= 26
    left_out = table(tmp_path / "book.left-out.tsv")
    assert [row["text"] for row in left_out if row["reason"] == "not_spoken"] == unspoken
    description = open_acoustic_model(trained).description
    usable = load_set([tmp_path / "book.csv"], description, CheckSettings(), name="rows")
    assert len(usable) == len(kept)
    assert f"{len(kept)} rows" in output.err and f"{len(unspoken)} not found" in output.err
    aligned = Model(trained).align(audio, lines)
    assert list(map(asdict, aligned)) == [result | {"speaker": None} for result in results]

    audio.with_suffix(".txt").write_text("\n".join(unspoken))
    message = align(audio, "--output_dir", tmp_path / "wrong", model=trained, status=2).err
    assert "book.txt does not match" in message
    assert not list((tmp_path / "wrong").iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("names", [("1", "2", "10"), ("c", "b", "a")], ids=["in order", "reversed"])
def test_a_book_in_parts_gives_one_manifest(align, trained, tmp_path, monkeypatch, names):
    texts, spans = read_aloud(whole := tmp_path / "whole.wav", 36)
    samples, rate = soundfile.read(whole)
    (tmp_path / "parts").mkdir()
    joints = [int((spans[last][1] + 0.2) * rate) for last in (11, 23)]
    for name, part in zip(names, np.split(samples, joints), strict=True):
        soundfile.write(tmp_path / "parts" / f"{name}.flac", part, rate)
    # Lines much like the middle part's, which must not keep the search from its own.
    alike = [
        " ".join([*text.split()[:2], "green eggs", *text.split()[4:]]) for text in texts[12:24]
    ]
    unspoken = [*alike, *transcripts(DEMO / "test.csv")]
    (book := tmp_path / "book.txt").write_text("\n".join([*texts, *unspoken]))
    monkeypatch.setattr(running, "_REACH", 100)
    monkeypatch.setattr(running, "_REACH_PER_SECOND", 15)
    sizes, real = [], running.align
    monkeypatch.setattr(
        running, "align", lambda *given: sizes.append(len(given[2])) or real(*given)
    )
    output = align(
        tmp_path / "parts", "--text", book, "--output_dir", tmp_path, "--json", model=trained
    )

    expected = {(f"parts/{names[n // 12]}.flac", text) for n, text in enumerate(texts)}
    found = [(row["wav_filename"], row["transcript"]) for row in table(tmp_path / "aligned.csv")]
    assert expected >= set(found) and len(found) == len(set(found)) >= 31
    assert sorted(json.loads(line)["line"] for line in output.out.splitlines()) == [*range(1, 37)]
    left_out = table(tmp_path / "aligned.left-out.tsv")
    assert [row["text"] for row in left_out if row["reason"] == "not_spoken"] == unspoken
    assert (max(sizes) < 36) == (names[0] == "1")  # parts in order never meet the whole text


@pytest.mark.slow
def test_an_export_aligns_without_torch(exported, tmp_path):
    audio, _ = talk(tmp_path / "talk.wav", SAID, [0.5])
    flags = ["--model", exported, "--audio", audio, "--text", audio.with_suffix(".txt")]
    result = run("ds-align", *flags, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert result.stdout.startswith("1\t") and result.stdout.endswith(f"\t{SAID}\n")
    assert " onnxruntime\n" in result.stderr and " torch\n" not in result.stderr
