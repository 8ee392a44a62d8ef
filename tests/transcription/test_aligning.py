import csv
import json
import shutil
from dataclasses import asdict
from itertools import pairwise

import numpy as np
import pympi
import pytest
import soundfile
import srt
import webvtt
from praatio import textgrid

from deepspeech_pt import InputError, Model
from deepspeech_pt.cli import import_corpus
from deepspeech_pt.cli.align import COMMAND
from deepspeech_pt.corpus.sets import load_set
from deepspeech_pt.corpus.settings import CheckSettings
from deepspeech_pt.inference.acoustic import open_acoustic_model
from deepspeech_pt.inference.alignment import log_probs_in_windows
from tests.inference.support import RATE, RECORDING, SPEECH, joined, read_aloud
from tests.support import DEMO, run

SAID = "Please call the office."


@pytest.fixture
def align(exported, capsys):
    def call(*arguments, status=0, model=exported):
        found = COMMAND.run(["--model", str(model), *map(str, arguments)])
        output = capsys.readouterr()
        assert found == status, output.err
        return output

    return call


def talk(path, text, gaps=(0.5, 1, 0.6, 2)):
    """The one sentence that the model knows, after each gap."""
    recording, spans = joined([SPEECH] * len(gaps), gaps, RATE)
    path.parent.mkdir(exist_ok=True)
    soundfile.write(path, recording, RATE)
    path.with_suffix(".txt").write_text(text, "utf-8")
    return path, spans


def table(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t" if path.suffix == ".tsv" else ","))


def rows(manifest):
    return [
        (row["transcript"], start := float(row["offset"]), round(start + float(row["duration"]), 3))
        for row in table(manifest)
    ]


def lies_around(start, end, first, last=None):
    return first[0] - 0.45 <= start <= first[0] + 0.2 and abs(end - (last or first)[1]) <= 0.45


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
    assert [asdict(line) for line in Model(trained).align(audio, lines)] == results

    audio.with_suffix(".txt").write_text("\n".join(unspoken))
    message = align(audio, "--output_dir", tmp_path / "wrong", model=trained, status=2).err
    assert "book.txt does not match" in message
    assert not list((tmp_path / "wrong").iterdir())


def test_other_programs_read_every_format_and_the_rows_come_back(align, tmp_path):
    lines = [SAID, 'PLEASE call the "office"', "<Please> call the office…", SAID]
    audio, spans = talk(tmp_path / "my tälk.wav", "\n".join(lines))
    out = tmp_path / "out"
    align(audio, "--output_dir", out, "--output_format", "csv,json,srt,vtt,textgrid,eaf")
    stem = out / audio.stem
    results = [json.loads(line) for line in stem.with_suffix(".jsonl").read_text().splitlines()]
    timed = [(result["start"], result["end"], result["text"]) for result in results]
    words = [(w["start"], w["end"], w["text"]) for result in results for w in result["words"]]
    assert all(lies_around(*line[:2], span) for line, span in zip(timed, spans, strict=True))

    grid = textgrid.openTextgrid(stem.with_suffix(".TextGrid"), False, reportingMode="error")
    elan = pympi.Elan.Eaf(stem.with_suffix(".eaf"))
    for tier, expected in {"lines": timed, "words": words}.items():
        assert [tuple(entry) for entry in grid.getTier(tier).entries] == expected
        annotations = sorted(elan.get_annotation_data_for_tier(tier))
        assert [(a / 1000, b / 1000, text) for a, b, text in annotations] == expected
    cues = list(srt.parse(stem.with_suffix(".srt").read_text("utf-8")))
    assert [cue.content.replace("\u2060", "") for cue in cues] == lines
    assert len(webvtt.read(stem.with_suffix(".vtt"))) == len(lines)

    shutil.copy(stem.with_suffix(".TextGrid"), tmp_path)
    for source in (stem.with_suffix(".eaf"), audio.with_suffix(".TextGrid")):
        back = tmp_path / source.suffix[1:]
        flags = ["--output_dir", str(back), "--dev_share", "0", "--test_share", "0"]
        assert import_corpus.COMMANDS["segments"].run([str(source), *flags]) == 0
        assert rows(back / "train.csv") == [(text, start, end) for start, end, text in timed]


@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [
        (" ".join([SAID] * 4), [], [(0, 3)]),
        (" ".join([SAID] * 4), ["--max_clip_seconds", 3], [(n, n) for n in range(4)]),
        (" ".join([SAID[:-1]] * 4), ["--max_clip_seconds", 3], [(n, n) for n in range(4)]),
        (f"{SAID}\nPlease call\nthe office. {SAID}\n{SAID}", [], [(0, 0), (1, 2), (3, 3)]),
        (f"{SAID}\nPlease call 911 office.\n{SAID}\n{SAID}", [], [(0, 0), (2, 2), (3, 3)]),
    ],
    ids=["paragraph", "long paragraph", "no punctuation", "wrapped", "number"],
)
def test_rows_run_from_pause_to_pause(align, tmp_path, text, flags, expected):
    audio, spans = talk(tmp_path / "talk.wav", text)
    align(audio, "--output_dir", tmp_path, *flags)
    for (said, *times), (first, last) in zip(rows(tmp_path / "talk.csv"), expected, strict=True):
        assert said.replace(".", "") == " ".join([SAID[:-1]] * (last - first + 1))
        assert lies_around(*times, spans[first], spans[last])
    for row in table(tmp_path / "talk.left-out.tsv"):
        assert (row["line"], row["reason"]) == ("2", "alphabet")
        assert lies_around(float(row["start"]), float(row["end"]), spans[1])


def test_a_folder_gives_one_manifest_and_names_what_failed(align, tmp_path):
    for name in ("a.wav", "sub/b.flac", "c.wav"):
        talk(tmp_path / "talks" / name, f"{SAID}\n{SAID}", (0.5, 1))
    (tmp_path / "talks" / "c.txt").unlink()
    flags = ["--output_dir", tmp_path / "out", "--output_format", "csv,eaf", "--json"]
    output = align(tmp_path / "talks", *flags, status=1)
    assert "c.wav has no text" in output.err
    audio = [json.loads(line)["audio"] for line in output.out.splitlines()]
    assert audio == [row["wav_filename"] for row in table(tmp_path / "out" / "aligned.csv")]
    assert len(audio) == 4 and (tmp_path / "out" / "sub" / "b.eaf").exists()


def test_no_file_is_replaced_unasked_and_an_input_never(align, tmp_path):
    audio, _ = talk(tmp_path / "talk.wav", SAID, [0.5])
    (corrected := tmp_path / "talk.eaf").write_text("a week's work")
    flags = [audio, "--output_dir", tmp_path, "--output_format", "csv,eaf"]
    assert "--overwrite" in align(*flags, status=2).err
    assert "also an input" in align(*flags, "--overwrite", "--text", corrected, status=2).err
    assert corrected.read_text() == "a week's work" and not (tmp_path / "talk.csv").exists()
    align(*flags, "--overwrite")
    assert SAID in corrected.read_text()


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (" \n...\n", [], "talk.txt has no words"),
        ("Позвоните в офис.", [], "alphabet lacks much of"),
        (SAID, ["--text", "missing.txt"], "missing.txt does not exist"),
        (SAID, ["--output_format", "csv"], "Give --output_dir"),
        (SAID, ["--audio", RECORDING, RECORDING, "--text", RECORDING], "is no folder"),
        (SAID, ["--audio", DEMO / "dev.csv"], "not a manifest"),
    ],
)
def test_mistakes_are_named(align, tmp_path, text, flags, message):
    audio, _ = talk(tmp_path / "talk.wav", text, [0.5])
    assert message in align(*([] if "--audio" in flags else [audio]), *flags, status=2).err


def test_an_export_aligns_without_torch(exported, tmp_path):
    audio, _ = talk(tmp_path / "talk.wav", SAID, [0.5])
    flags = ["--model", exported, "--audio", audio, "--text", audio.with_suffix(".txt")]
    result = run("ds-align", *flags, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert result.stdout.startswith("1\t") and result.stdout.endswith(f"\t{SAID}\n")
    assert " onnxruntime\n" in result.stderr and " torch\n" not in result.stderr


def test_the_model_takes_arrays_and_strings(model):
    (line,) = model.align(SPEECH, f"\n{SAID}\n", sample_rate=RATE)
    assert (line.line, line.text, len(line.words)) == (2, SAID, 4)
    assert 0 <= line.start < line.end <= len(SPEECH) / RATE
    for silence in (SPEECH[:0], 0 * SPEECH):
        assert [line.start for line in model.align(silence, [SAID])] == [None]
    assert model.align(SPEECH, []) == []
    with pytest.raises(InputError, match="the text itself"):
        model.align(SPEECH, RECORDING)


def test_speech_without_pauses_is_heard_in_windows_that_leave_no_gap(exported):
    acoustic = open_acoustic_model(exported)
    rate = acoustic.description.features.sample_rate
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 70 * rate).astype(np.float32)
    spans = [(first, first + len(part)) for first, part in log_probs_in_windows(acoustic, [noise])]
    assert spans[0][0] == 0 and spans[-1][1] >= 3495
    assert all(a[0] < b[0] < a[1] - 25 and a[1] - a[0] <= 800 for a, b in pairwise(spans))
