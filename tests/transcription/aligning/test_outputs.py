import json
import shutil

import pympi
import pytest
import srt
import webvtt
from praatio import textgrid

from deepspeech_pt.cli import import_corpus
from tests.transcription.aligning.support import SAID, lies_around, rows, table, talk, transcripts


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


def test_what_is_left_out_stays_text_in_a_spreadsheet(align, tmp_path):
    audio, _ = talk(tmp_path / "talk.wav", "\n".join(["=SUM(A1)", *[SAID] * 4]))
    align(audio, "--output_dir", tmp_path)
    assert [row["text"] for row in table(tmp_path / "talk.left-out.tsv")] == ["'=SUM(A1)"]


def test_a_letter_that_costs_rows_is_named(align, tmp_path):
    audio, _ = talk(tmp_path / "talk.wav", "\n".join(["Pléase call the office", *[SAID] * 3]))
    assert "U+00E9" in align(audio, "--output_dir", tmp_path).err
    assert transcripts(tmp_path / "talk.csv") == [SAID] * 3


@pytest.mark.parametrize("format", ["srt", "vtt", "textgrid", "eaf"])
def test_named_turns_come_back_with_their_speakers(align, tmp_path, format):
    names = ["ANA", "BO", "BO", "ANA"]
    audio, _ = talk(tmp_path / "talk.wav", "\n".join(f"{name}: {SAID}" for name in names))
    align(audio, "--output_dir", tmp_path, "--output_format", f"json,{format}")
    lines = audio.with_suffix(".jsonl").read_text().splitlines()
    assert [json.loads(line)["speaker"] for line in lines] == names
    flags = ["--output_dir", str(back := tmp_path / "back"), "--dev_share=0", "--test_share=0"]
    assert import_corpus.COMMANDS["segments"].run([str(tmp_path), *flags]) == 0
    found = sorted(table(back / "train.csv"), key=lambda row: float(row["offset"]))
    assert [(row["speaker"], row["transcript"]) for row in found] == [(n, SAID) for n in names]
