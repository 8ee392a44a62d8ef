import json
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import soxr

from deepspeech_pt import Alphabet, InputError, Model
from tests.support import DEMO, ENGLISH, run
from tests.training.support import (
    assert_same_weights,
    corpus,
    history,
    saved,
    tiny,
    train_tiny,
    words,
)

MEMORISE = {
    "n_hidden": 64,
    "epochs": 150,
    "augment": "none",
    "dropout_rate": 0,
    "max_to_keep": 1,
    "log_level": 2,
}


@pytest.mark.slow
def test_test_and_export_need_no_flag_repeated_and_agree(trained, tmp_path):
    results, export = tmp_path / "results.json", tmp_path / "export"
    printed = run(
        *("ds-train", "--checkpoint_dir", trained, "--test_files", DEMO / "test.csv"),
        *("--test_output_file", results, "--export_dir", export),
    ).stdout
    samples = json.loads(results.read_text())
    assert len(samples) == 40
    assert set(samples[0]) == {
        *("wav_filename", "src", "res", "loss", "wer", "cer"),
        *("word_distance", "word_length", "char_distance", "char_length", "voice_in_training"),
        *("substitutions", "deletions", "insertions", "set", "speaker", "utterance_id"),
    }
    cer = sum(s["char_distance"] for s in samples) / sum(len(s["src"]) for s in samples)
    assert cer < 0.25
    assert f"CER: {cer:.6f}" in printed
    assert all(title in printed for title in ("Best WER", "Median WER", "Worst WER"))
    model = Model(export / "output_graph.onnx")
    assert [model.stt(s["wav_filename"]) for s in samples] == [s["res"] for s in samples]
    assert (export / "output_graph.pb").exists()


@pytest.mark.slow
def test_an_arabic_alphabet_trains_to_the_exact_transcript(tmp_path):
    texts = ["السلام عليكم", "صباح الخير"]
    (alphabet := tmp_path / "arabic.txt").write_text("\n".join(set("".join(texts))), "utf-8")
    manifest = corpus(tmp_path, 2, transcripts=texts, seconds=1.2)
    flags = {"alphabet_config_path": alphabet, "test_files": manifest, "export_dir": tmp_path}
    assert train_tiny(tmp_path, **flags, **MEMORISE).tests[0].cer == 0
    samples, _ = soundfile.read(tmp_path / "train0.wav", dtype="int16")
    assert Model(tmp_path / "output_graph.onnx").stt(samples) == texts[0]


@pytest.mark.slow
def test_bytes_mode_trains_to_the_exact_transcript(tmp_path, capsys):
    corpus(tmp_path, 2, transcripts=["早上好", "Hi, Ёж!"], seconds=1.2)
    flags = {"bytes_output_mode": True, "one_shot_infer": tmp_path / "train1.wav"}
    train_tiny(tmp_path, alphabet_config_path=None, **flags, **MEMORISE)
    assert capsys.readouterr().out == "Hi, Ёж!\n"
    assert Model(tmp_path / "run").stt(tmp_path / "train0.wav") == "早上好"


@pytest.mark.slow
def test_spawned_loaders_with_overlay_match_the_thread_and_use_no_shared_memory(tmp_path):
    augment = [f"overlay[source={corpus(tmp_path, 2, 'noise', 9)},snr=10~5]", "add[stddev=1]"]
    train_tiny(tmp_path, augment=augment)
    flags = tiny(tmp_path, augment=augment, checkpoint_dir=tmp_path / "b", loader_processes=2)
    (tmp_path / "sitecustomize.py").write_text(
        "import multiprocessing.shared_memory as memory, os, sys\n"
        "memory.SharedMemory = None\n"
        "if '--multiprocessing-fork' in sys.argv:\n"
        "    import torch; torch.UntypedStorage._share_fd_cpu_ = None\n"
        f"    os.mkdir({str(tmp_path)!r} + f'/spawned-{{os.getpid()}}')\n"
    )
    run("ds-train", *words(flags), env={"PYTHONPATH": str(tmp_path)})
    assert len(list(tmp_path.glob("spawned-*"))) == 2
    assert_same_weights(tmp_path / "run", tmp_path / "b")


@pytest.mark.slow
def test_a_script_with_no_main_guard_is_told_what_to_add(tmp_path):
    flags = {k: str(v) for k, v in tiny(tmp_path, loader_processes=1).items()}
    (script := tmp_path / "script.py").write_text(
        f"from deepspeech_pt import train\ntrain(**{flags!r})"
    )
    result = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=300)
    assert '__name__ == "__main__"' in result.stderr.splitlines()[-1]


def test_a_derived_alphabet_is_announced_saved_and_reused(tmp_path, capsys):
    corpus(tmp_path, 2, transcripts=["Да, нет!"])
    train_tiny(tmp_path, alphabet_config_path=None, epochs=1)
    assert "derived-alphabet.txt" in capsys.readouterr().err
    alphabet = Alphabet.from_file(tmp_path / "run" / "derived-alphabet.txt")
    assert set(alphabet.labels) == set("да нет")
    fewer_letters = corpus(tmp_path, 2, "more", transcripts=["да"])
    train_tiny(tmp_path, train_files=fewer_letters, alphabet_config_path=None, epochs=1)
    assert saved(tmp_path / "run").model.description.alphabet == alphabet


def test_several_manifests_of_any_rate_and_one_rounding_rule_at_22050_hz(tmp_path):
    first, second = corpus(tmp_path, 2), corpus(tmp_path / "other", 2, first=2)
    samples, rate = soundfile.read(clip := tmp_path / "other" / "train0.wav")
    soundfile.write(clip, np.stack([soxr.resample(samples, rate, 44100)] * 2, 1), 44100)
    flags = {"audio_sample_rate": 22050, "export_dir": tmp_path / "export", "epochs": 1}
    train_tiny(tmp_path, train_files=f"{first},{second}", train_batch_size=1, **flags)
    assert history(tmp_path / "run")[0]["step"] == 4
    for model in map(Model, [tmp_path / "run", *(tmp_path / "export").glob("output_graph.*")]):
        frames = [len(model.log_probs(np.ones(n, np.int16))) for n in (704, 705, 1145, 1146)]
        assert frames == [0, 1, 1, 2]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"train_files": "absent.csv"}, "absent.csv"),
        ({"test_files": "absent.csv"}, "absent.csv"),
        ({"scorer": "absent.scorer"}, "absent.scorer"),
        ({"export_dir": ENGLISH / "below"}, "--export_dir"),
        ({"test_output_file": DEMO}, "--test_output_file"),
        ({"checkpoint_dir": ENGLISH}, "--checkpoint_dir"),
        ({"load_checkpoint_dir": DEMO}, "holds no model"),
        ({"drop_source_layers": 1}, "holds no model"),
        ({"freeze_layers": 6}, "--freeze_layers must be below 6"),
        ({"augment": "volum"}, "volume"),
        ({"device": "cuda:99"}, "--device cuda:99"),
        ({"device": "tpu"}, "--device must be"),
        ({"epoch": 3}, "--epochs"),
        ({"train_files": ""}, "Nothing to do"),
    ],
)
def test_mistakes_are_found_before_the_first_step(tmp_path, flags, message):
    with pytest.raises(InputError, match=message):
        train_tiny(tmp_path, **flags)
    assert not list(tmp_path.glob("run/latest-*"))


@pytest.mark.slow
def test_a_bad_row_is_named_by_file_and_line_without_a_traceback(tmp_path):
    flags = tiny(tmp_path)
    (tmp_path / "train1.wav").write_text("<html>")
    message = run("ds-train", *words(flags), status=2).stderr
    assert all(part in message for part in ("train.csv", "line 3", "train1.wav", "--max_unusable"))


def test_tensorboard_and_the_metrics_log_hold_the_same_run(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    dev = corpus(tmp_path, 2, "dev", 6)
    train_tiny(tmp_path, dev_files=dev, metrics_files=dev, summary_dir=tmp_path / "board")
    board, records = EventAccumulator(str(tmp_path / "board")).Reload(), history(tmp_path / "run")
    for key in ("train_loss", "dev_loss", "dev_wer", "dev_cer", "metrics_loss"):
        plotted = [(event.step, event.value) for event in board.Scalars(key)]
        assert plotted == [(record["step"], pytest.approx(record[key])) for record in records]
    assert len(records) == 2
    assert (tmp_path / "run" / "report.html").exists()


def test_limits_and_augmented_previews(tmp_path):
    train_tiny(tmp_path, augment="volume[dbfs=-30]", write_augmented=tmp_path / "listen")
    peaks = [np.abs(soundfile.read(clip)[0]).max() for clip in tmp_path.glob("listen/*.wav")]
    assert min(peaks) == pytest.approx(10 ** (-33.01 / 20), rel=0.01)
    outcome = train_tiny(
        tmp_path, limit_train=2, test_files=corpus(tmp_path, 4, "test", 6), limit_test=3, epochs=1
    )
    assert (outcome.history[-1]["step"], outcome.tests[0].rows) == (1, 3)
