from pathlib import Path

import pytest

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.corpus.row import Row
from deepspeech_pt.evaluation.report import ReportSettings, print_report
from deepspeech_pt.evaluation.results import RowResult, SetResult
from tests.support import DEMO, ENGLISH, run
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
    assert "CER without spaces: 0.250000" in capsys.readouterr().out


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
