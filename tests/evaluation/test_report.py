import json
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from deepspeech_pt import train
from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.cli import compare
from deepspeech_pt.cli.import_corpus import COMMANDS as IMPORTS
from deepspeech_pt.corpus.row import Row
from deepspeech_pt.evaluation.report import ReportSettings, next_steps, print_report, write_json
from deepspeech_pt.evaluation.results import (
    RowResult,
    ScorerCoverage,
    SetResult,
    bootstrap,
)
from tests.corpus.support import write_clip, write_corpus, write_text
from tests.support import DEMO, ENGLISH, describe, random_checkpoint, run
from tests.training.support import corpus, train_tiny


def result_of(*pairs, left_out=0):
    rows = [
        RowResult.compare(Row(Path("m.csv"), line, Clip(Path(f"{line}.wav")), said), heard, line)
        for line, (said, heard) in enumerate(pairs)
    ]
    return SetResult("m.csv", rows, left_out)


def test_rates_are_over_the_whole_set_and_samples_are_ranked(capsys):
    result = result_of(("a b c d", "a b c x"), ("no", ""), ("yes", "yes"), left_out=2)
    assert (result.wer, result.cer, result.loss) == pytest.approx((2 / 6, 3 / 12, 1))
    print_report(result, ReportSettings(report_count=1))
    text = capsys.readouterr().out
    assert text.index('src: "yes"') < text.index('src: "a b c d"') < text.index('src: "no"')
    assert "3 rows tested, 2 left out" in text and "33.3% of the outputs are empty" in text
    assert "without spaces" not in text


def test_spaced_characters_get_a_cer_without_spaces(capsys):
    print_report(result_of(("早 上 好 啊", "早 上 好")), ReportSettings())
    assert "CER without spaces: 25.0%" in capsys.readouterr().out


def test_words_outside_the_scorer_and_leaked_sentences_are_reported(tmp_path, capsys):
    leaked = "please keep that red chair soon"
    (text := tmp_path / "text.txt").write_text(f"{leaked}\nopen my box\n")
    scorer = tmp_path / "small.scorer"
    flags = ["--input_txt", text, "--package", scorer, "--alphabet_config_path", ENGLISH]
    run("ds-scorer", "build", *flags)
    test = corpus(tmp_path, 2, "test", transcripts=[leaked, "open my zebra crossing"])
    train_tiny(tmp_path, train_files=DEMO / "dev.csv", epochs=0, test_files=test, scorer=scorer)
    printed = capsys.readouterr()
    assert "20.0% of the words are outside the scorer" in printed.out
    assert "1 of 2 test sentences seem to be in the scorer's text" in printed.err


def spoken_by(result, speakers):
    rows = [
        replace(r, row=r.row._replace(speaker=s))
        for r, s in zip(result.rows, speakers, strict=True)
    ]
    return replace(result, rows=rows)


def test_the_interval_is_the_binomial_one_for_single_words():
    [found] = bootstrap(np.arange(400)[:, None] < 100, np.ones((400, 1)))
    margin = 1.96 * (0.25 * 0.75 / 400) ** 0.5
    assert found == pytest.approx((0.25, 0.25 - margin, 0.25 + margin), abs=0.005)


def test_errors_that_go_with_the_speaker_widen_the_interval(capsys):
    result = result_of(*[("a", "b")] * 100, *[("a", "a")] * 300)
    known = spoken_by(result, [f"s{number // 20}" for number in range(400)])
    by_row, by_speaker = result.estimates[0], known.estimates[0]
    assert by_speaker.high - by_speaker.low > 3 * (by_row.high - by_row.low)
    print_report(known, ReportSettings())
    text = capsys.readouterr().out
    assert "resampling the speakers" in text and "worst 12 of 20 speakers" in text
    assert " - s0: WER 100.0% (100.0% to 100.0%)" in text


@pytest.mark.parametrize(
    ("output", "losses", "coverage", "expected"),
    [
        ("x y z", (50, 52), None, ["Train longer", "Start from a pretrained encoder", "Add text"]),
        ("one two thre", (2, 9), ScorerCoverage(0.3, 0), ["Add more data", "Add more text"]),
        ("one two three", (1, 1), None, ["Listen to the worst rows"]),
    ],
)
def test_the_next_steps_follow_from_the_figures(output, losses, coverage, expected):
    result = replace(result_of(*[("one two three", output)] * 100), coverage=coverage)
    epochs = [{"train_loss": losses[0], "dev_loss": losses[1], "dev_cer": result.cer}]
    assert [step.split(":")[0] for step in next_steps(describe(), epochs, [result])] == expected


def test_a_paired_interval_sees_a_gain_that_separate_ones_hide(tmp_path, capsys):
    def outputs(mended):
        return [
            ("á b c d", ["á b c d", "a x x x"][n % 2].replace("x", "b", n < mended))
            for n in range(60)
        ]

    old, new = result_of(*outputs(0)), result_of(*outputs(20))
    assert new.estimates[0].high > old.estimates[0].low
    files = [str(tmp_path / name) for name in ("old.json", "new.json")]
    write_json([old], Path(files[0]))
    write_json([replace(new, rows=new.rows[::-1])], Path(files[1]))
    assert compare.COMMAND.run(files) == 0
    line = capsys.readouterr().out.splitlines()[1]
    assert line.startswith("WER 50.0% to 45.8%: -4.2 points") and "new.json is better" in line

    (rules := tmp_path / "no-tones.txt").write_text("U+0301 ->\n")
    assert compare.COMMAND.run([files[0], files[0], "--scoring_replacements", str(rules)]) == 0
    line = capsys.readouterr().out.splitlines()[1]
    assert line.startswith("WER 37.5% to 37.5%") and "may be chance" in line


@pytest.mark.parametrize(
    "content", ["", "{}", "[1]", '[{"wav_filename": "a", "src": 1, "res": 2}]']
)
def test_other_files_are_not_compared(tmp_path, capsys, content):
    (file := tmp_path / "other.json").write_text(content)
    assert compare.COMMAND.run([str(file), str(file)]) == 2
    assert "other.json" in capsys.readouterr().err


@pytest.mark.skipif(not shutil.which("sctk"), reason="needs NIST's sctk")
def test_sclite_gives_our_kinds_of_error_by_set_and_by_speaker(tmp_path, capsys):
    random = np.random.default_rng(0)
    pairs = [
        [" ".join(random.choice(list("abc"), random.integers(least, 5))) for least in (1, 0)]
        for _ in range(300)
    ]
    speakers = [("ana", "bo")[number % 2] for number in range(300)]
    for side, name in enumerate(["ref", "hyp"]):
        lines = (f"{pair[side]} ({speakers[n]}-{n})\n" for n, pair in enumerate(pairs))
        (tmp_path / name).write_text("".join(lines))
    command = "sctk sclite -r ref trn -h hyp trn -i rm -o rsum stdout"
    table = subprocess.run(command.split(), cwd=tmp_path, capture_output=True, text=True).stdout
    print_report(spoken_by(result_of(*pairs), speakers), ReportSettings())
    text = capsys.readouterr().out
    for theirs, ours in [("Sum", "Of "), ("ana", " - ana: .*"), ("bo", " - bo: .*")]:
        _, words, _, *errors = re.findall(r"\d+", re.search(rf"\| {theirs} .*", table)[0])[:6]
        counts = "{} words: {} substituted, {} deleted, {} inserted".format(words, *errors)
        assert re.search(ours + counts, text)


@pytest.mark.slow
def test_an_id_survives_importing_packing_and_testing(tmp_path, capsys):
    write_clip(tmp_path / "talk.wav", 3)
    for name, lines in {
        "wav.scp": "talk talk.wav",
        "segments": "ana.1 talk 0 1\nbo.2 talk 1.5 3",
        "text": "ana.1 yes\nbo.2 yes",
        "utt2spk": "ana.1 ana\nbo.2 bo",
    }.items():
        write_text(tmp_path / "kaldi" / name, lines)
    sets, model = tmp_path / "sets", random_checkpoint(tmp_path / "model")
    whole = ["--dev_share=0", "--test_share=0", f"--output_dir={sets}"]
    assert IMPORTS["kaldi"].run([str(tmp_path / "kaldi"), *whole]) == 0
    plain = write_corpus(tmp_path, ["no"], "plain")
    assert IMPORTS["pack"].run([str(sets / "train.csv"), str(plain), f"--output_dir={sets}"]) == 0
    tests = {
        tmp_path / "unpacked.json": [sets / "train.csv", plain],
        tmp_path / "packed.json": [sets / "train-000000.tar", sets / "plain-000000.tar"],
    }
    for results, files in tests.items():
        train(load_checkpoint_dir=model, test_files=files, test_output_file=results, beam_width=1)
        records = json.loads(results.read_text())
        assert [(each["utterance_id"], each["speaker"], each["set"]) for each in records] == [
            ("ana.1", "ana", str(files[0])),
            ("bo.2", "bo", str(files[0])),
            ("plain0", None, str(files[1])),
        ]
    assert compare.COMMAND.run(list(map(str, tests))) == 0
    assert "the 3 rows that they share" in capsys.readouterr().out


def test_results_without_ids_pair_by_their_recordings(tmp_path, capsys):
    files = [tmp_path / "deepspeech.json", tmp_path / "ours.json"]
    sample = {"wav_filename": "a.wav", "src": "yes", "res": "no"}
    for file, more in zip(files, [{}, {"utterance_id": "ana-1"}], strict=True):
        file.write_text(json.dumps([sample | more]))
    assert compare.COMMAND.run(list(map(str, files))) == 0
    assert "the 1 rows that they share" in capsys.readouterr().out
