"""ds-scorer tune, and the trials behind it."""

import json
import re
from itertools import islice
from pathlib import Path

import pytest
from rapidfuzz.distance import Levenshtein

from deepspeech_pt import Decoder, Model
from deepspeech_pt.cli.scorer import main
from deepspeech_pt.evaluation.scorer_draft import ScorerDraft, make_scorer
from deepspeech_pt.evaluation.trials import Sample, Trials
from deepspeech_pt.inference.acoustic import AcousticModel
from deepspeech_pt.scorer.building import CountedText
from deepspeech_pt.scorer.reader import open_scorer
from deepspeech_pt.scorer.scorer import Weights
from deepspeech_pt.text.files import Block
from deepspeech_pt.text.rules import TextRules
from tests.decoding.cases import BYTES, LETTERS, SENTENCES, build_scorer, mumble, speak
from tests.support import DEMO, ENGLISH, run

DEV = DEMO / "dev.csv"
RANGES = {"alpha": 5, "beta": 5}


def ds_scorer(*arguments):
    return main(list(map(str, arguments)))


def untuned(folder, *flags, text=DEMO / "train.csv"):
    """A scorer whose weights make it worse than none."""
    path = folder / "lm.scorer"
    weights = ["--default_alpha", 0, "--default_beta", 50]
    source = ["--input_txt", text, "--alphabet_config_path", ENGLISH]
    assert ds_scorer("build", *source, *weights, "--package", path, *flags) == 0
    return path


def tuning(model, scorer, *flags):
    files = ["--model", model, "--scorer", scorer, "--dev_files", DEV]
    return ["tune", *files, "--beam_width", 16, "--n_trials", 5, *flags]


def printed(output):
    """WER in per cent, alpha, beta and the penalty: before and after."""
    pattern = r"WER (\S+)%, .* --lm_alpha (\S+) --lm_beta (\S+) --unknown_word_penalty (\S+)"
    return [tuple(map(float, line)) for line in re.findall(pattern, output)]


@pytest.mark.slow
def test_the_tuned_scorer_gives_the_printed_wer_by_default(trained, tmp_path):
    scorer = untuned(tmp_path)
    before, after = printed(run("ds-scorer", *tuning(trained, scorer, "--n_trials", 15)).stdout)
    assert before[1:3] == (0, 50)
    assert after[0] < before[0]
    stored = open_scorer(scorer)
    assert (stored.alpha, stored.beta, stored.unknown_word_penalty) == after[1:]

    report = ["--test_files", DEV, "--test_output_file", tmp_path / "rows.json"]
    run("ds-transcribe", "--model", trained, "--scorer", scorer, "--beam_width", 16, *report)
    rows = json.loads((tmp_path / "rows.json").read_text())
    errors, words = (sum(row[key] for row in rows) for key in ("word_distance", "word_length"))
    assert 100 * errors / words == pytest.approx(after[0], abs=0.006)


def test_the_model_runs_once_and_a_dry_run_repeats_itself(trained, tmp_path, monkeypatch, capsys):
    scorer, clips, original = untuned(tmp_path), [], AcousticModel.run
    content = scorer.read_bytes()

    def counting(model, batch):
        clips.extend(batch)
        return original(model, batch)

    monkeypatch.setattr(AcousticModel, "run", counting)
    for _ in range(2):
        assert ds_scorer(*tuning(trained, scorer, "--dry_run")) == 0
    assert len(clips) == 2 * (len(DEV.read_text().splitlines()) - 1)
    before, after, *again = printed(capsys.readouterr().out)
    assert again == [before, after] and after != before
    assert scorer.read_bytes() == content


def test_lm_optimizers_flags_tune_a_closed_scorer_within_their_limits(trained, tmp_path):
    scorer = untuned(tmp_path, "--closed_vocabulary")
    files = ["--checkpoint_dir", trained, "--scorer_path", scorer, "--test_files", DEV]
    limits = ["--n_trials", 4, "--lm_alpha_max", 0.7, "--lm_beta_max", 0.3, "--beam_width", 16]
    assert ds_scorer("tune", *files, *limits) == 0
    stored = open_scorer(scorer)
    assert stored.alpha <= 0.7 and stored.beta <= 0.3
    assert stored.closed_vocabulary and stored.unknown_word_penalty is None


def test_tuning_tells_each_gain_and_the_rates_with_no_scorer(trained, tmp_path, capsys):
    assert (
        ds_scorer(*tuning(trained, untuned(tmp_path, "--spelling_order", 3), "--metric", "cer"))
        == 0
    )
    output = capsys.readouterr()
    assert re.search(r"Trial \d of 5: WER", output.err)
    stored = open_scorer(tmp_path / "lm.scorer")
    assert f"letter bonus {stored.spelling.letter_bonus:g}," in output.out.splitlines()[-2]
    rows = [line.split(",") for line in DEV.read_text().splitlines()[1:]]
    model = Model(trained)
    model.setBeamWidth(16)
    heard = model.sttBatch([DEMO / row[0] for row in rows])
    errors = sum(Levenshtein.distance(row[2], text) for row, text in zip(rows, heard, strict=True))
    cer = errors / sum(len(row[2]) for row in rows)
    assert re.search(rf"No scorer: WER \S+, CER {cer:.2%}", output.out)


def test_a_scorer_that_harms_gets_a_warning(trained, tmp_path, capsys):
    (text := tmp_path / "text.txt").write_text("zebra\n")
    scorer = untuned(tmp_path, "--closed_vocabulary", text=text)
    assert ds_scorer(*tuning(trained, scorer)) == 0
    assert re.search("Even tuned, the scorer raises .*CER", capsys.readouterr().err)


def test_a_bare_model_is_left_alone(trained, tmp_path, capsys):
    arpa = tmp_path / "lm.arpa"
    untuned(tmp_path, "--arpa", arpa)
    content = arpa.read_bytes()
    assert ds_scorer(*tuning(trained, arpa)) == 0
    output = capsys.readouterr()
    assert len(printed(output.out)) == 2 and "no place for weights" in output.err
    assert arpa.read_bytes() == content


def test_dev_sentences_in_the_scorers_text_get_a_warning(trained, tmp_path, capsys):
    assert ds_scorer(*tuning(trained, untuned(tmp_path, text=DEV), "--n_trials", 1)) == 0
    assert re.search(r"(\d+) of \1 dev sentences seem to be in", capsys.readouterr().err)


def test_an_interruption_prints_the_best_so_far(trained, tmp_path, monkeypatch, capsys):
    scorer, turns, original = untuned(tmp_path), iter(range(4)), Decoder.decode_batch
    content = scorer.read_bytes()

    def interrupted(decoder, batch):
        if next(turns) == 3:
            raise KeyboardInterrupt
        return original(decoder, batch)

    monkeypatch.setattr(Decoder, "decode_batch", interrupted)
    assert ds_scorer(*tuning(trained, scorer)) == 130
    assert printed(capsys.readouterr().err)[0][2] <= 5
    assert scorer.read_bytes() == content


def test_mistakes_are_named(trained, tmp_path, capsys):
    (tmp_path / "bytes").mkdir()
    scorer, foreign = untuned(tmp_path), build_scorer(tmp_path / "bytes", SENTENCES, BYTES)
    (tmp_path / "empty.csv").write_text("wav_filename,wav_filesize,transcript\n")
    files = ["--model", trained, "--scorer", scorer]
    for arguments, message in [
        (tuning(trained, foreign), "built for bytes mode"),
        (tuning(trained, tmp_path / "none.scorer"), "none.scorer"),
        (tuning(tmp_path / "no model", scorer), "no model does not exist"),
        (["tune", *files], "--dev_files is required"),
        (["tune", *files, "--dev_files", tmp_path / "empty.csv"], "empty.csv"),
    ]:
        assert ds_scorer(*arguments) == 2
        assert message in capsys.readouterr().err


@pytest.fixture
def trials_on(tmp_path):
    scorer = open_scorer(build_scorer(tmp_path, SENTENCES))
    return lambda samples, metric="wer": Trials(samples, LETTERS, scorer, {"beam_width": 8}, metric)


def best_after(search, count):
    return list(islice(search, count))[-1]


def test_trials_find_the_weight_between_too_little_and_too_much(trials_on):
    needs_the_scorer = Sample(mumble("on the cat", "on the mat", share=0.8), "on the mat")
    needs_the_audio = Sample(mumble("the cat sat", "the cat mat", share=0.001), "the cat mat")
    trials = trials_on([needs_the_scorer, needs_the_audio])
    start = trials.measure(Weights(0, 0, 3))
    assert start.wer == trials.measure(Weights(5, 0, 3)).wer == 1 / 6
    best = best_after(trials.explore(start, RANGES), 20)
    assert best.wer == 0 and best == trials.measure(best.weights)


def test_weights_that_no_trial_beats_are_kept(trials_on):
    trials = trials_on([Sample(speak("call me"), "call me")])
    start = trials.measure(Weights(0.5, -1, 3))
    assert best_after(trials.explore(start, RANGES), 5) is start


def test_hopeless_trials_on_a_large_set_end_early(trials_on, monkeypatch):
    rows = [Sample(mumble("cat", "cot", share=1 / n), "cot") for n in range(3, 303)]
    trials = trials_on(rows, "cer")
    start, stages, original = trials.measure(Weights(5, 0, 3)), [], Decoder.decode_batch
    monkeypatch.setattr(Decoder, "decode_batch", lambda *a: stages.append(1) or original(*a))
    best = best_after(trials.explore(start, {"alpha": 1}), 15)
    assert len(stages) < 3 * 15
    assert best.cer < start.cer and best == trials.measure(best.weights)


def test_a_descent_on_a_large_set_drops_steps_that_fall_behind(trials_on, monkeypatch):
    rows = [Sample(mumble("cat", "cot", share=1 / n), "cot") for n in range(3, 803)]
    trials = trials_on(rows, "cer")
    start, stages, original = trials.measure(Weights(1, 0, 3)), [], Decoder.decode_batch
    monkeypatch.setattr(Decoder, "decode_batch", lambda *a: stages.append(1) or original(*a))
    *earlier, best = trials.descend(start)
    assert len(stages) < 8 * len(earlier)
    assert best.cer < start.cer and best == trials.measure(best.weights)


def test_the_metric_decides_between_fewer_wrong_words_and_fewer_wrong_letters(trials_on):
    mended = [Sample(mumble("the cot", "the cat", share=0.9), "the cat")] * 2
    spoilt = Sample(mumble("oxxxce", "office", share=0.55), "oxxxce")
    for metric, errors in [("wer", (1 / 5, 3 / 20)), ("cer", (2 / 5, 2 / 20))]:
        trials = trials_on([*mended, spoilt], metric)
        best = min(map(trials.measure, [Weights(0, 0, 3), Weights(1, 0, 3)]), key=trials.cost)
        assert (best.wer, best.cer) == errors


def test_a_descent_reaches_a_far_weight_stays_within_limits_and_ends(trials_on):
    trials = trials_on([Sample(mumble("on the cat", "on the mat", share=0.99), "on the mat")])
    start = trials.measure(Weights(0.1, 0, 3))
    assert start.wer > 0 and list(trials.descend(start))[-1].wer == 0
    assert list(trials.descend(start, {"alpha": 0.2}))[-1] is start


def draft(folder, alphabet=LETTERS):
    block = Block("\n".join([*SENTENCES, ""]), Path("text.txt"))
    return ScorerDraft(CountedText([block], alphabet, TextRules(), "text"), folder / "new.scorer")


@pytest.mark.parametrize("alphabet", [LETTERS, BYTES], ids=["words", "characters"])
def test_a_scorer_is_made_where_it_helps(tmp_path, alphabet):
    heard = mumble("the cot sat", "the cat sat", alphabet)
    samples = [Sample(heard, "the cat sat")]
    scorer = make_scorer(draft(tmp_path, alphabet), samples, beam_width=16)
    assert Decoder(alphabet, scorer).decode(heard)[0].text == "the cat sat"


@pytest.mark.parametrize("share", [0.5001, 0.9999], ids=["harms", "changes nothing"])
def test_no_scorer_is_written_that_does_not_help(tmp_path, capsys, share):
    samples = [Sample(mumble("the cqt sat", "the cat sat", share=share), "the cqt sat")]
    assert not make_scorer(draft(tmp_path), samples, beam_width=16)
    assert "does not help" in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_with_no_time_a_scorer_is_still_built_and_checked(tmp_path, monkeypatch):
    decoded, original = [], Decoder.decode_batch
    monkeypatch.setattr(Decoder, "decode_batch", lambda *a: decoded.append(1) or original(*a))
    samples = [Sample(mumble("the cot sat", "the cat sat"), "the cat sat")]
    assert make_scorer(draft(tmp_path), samples, seconds=0)
    assert len(decoded) == 3
