"""`train()` on data in memory, against the same rows in a CSV file."""

import threading

import datasets
import pandas as pd
import pytest
import soundfile
import torch

from deepspeech_pt import InputError, train
from deepspeech_pt.cli import train as ds_train
from tests.training.support import assert_same_weights, corpus, history, train_tiny

SHORT = {"seconds": 0.5, "transcripts": ["a b", "c", "ab"]}


def table_of(manifest):
    table = pd.read_csv(manifest)
    return table.assign(wav_filename=[str(manifest.parent / name) for name in table.wav_filename])


class Tuples(torch.utils.data.Dataset):
    """As torchaudio's."""

    def __init__(self, table):
        self.table = table

    def __len__(self):
        return len(self.table)

    def __getitem__(self, index):
        samples, rate = soundfile.read(self.table.wav_filename[index], dtype="float32")
        return torch.from_numpy(samples)[None], rate, self.table.transcript[index]


def as_audio(table):
    data = datasets.Dataset.from_dict({"audio": table.wav_filename, "text": table.transcript})
    return data.cast_column("audio", datasets.Audio())


def as_arrays(table):
    return datasets.Dataset.from_list(
        [
            {"audio": {"array": samples[0].numpy(), "sampling_rate": rate}, "sentence": text}
            for samples, rate, text in map(Tuples(table).__getitem__, range(len(table)))
        ]
    )


def losses(result):
    return [(epoch["train_loss"], epoch["dev_loss"]) for epoch in result.history]


@pytest.mark.slow
def test_every_form_of_the_same_rows_gives_the_same_losses(tmp_path):
    files = corpus(tmp_path, **SHORT), corpus(tmp_path, 2, "dev", 6, **SHORT)

    def run(name, train_files, dev_files):
        sets = {"train_files": train_files, "dev_files": dev_files, "test_files": dev_files}
        result = train_tiny(tmp_path, **sets, checkpoint_dir=tmp_path / name, augment="volume")
        return losses(result), result.tests[0].loss

    expected = run("csv", *files)
    for name, form in {
        "table": lambda table: table,
        "tuples": Tuples,
        "audio": as_audio,
        "arrays": as_arrays,
        "stream": lambda table: as_audio(table).to_iterable_dataset(),
        "table of arrays": lambda table: [as_arrays(table).to_pandas()],
    }.items():
        assert run(name, *(form(table_of(file)) for file in files)) == expected, name


@pytest.mark.slow
def test_a_run_resumes_repeats_and_knows_what_it_has_heard(tmp_path):
    data = Tuples(table_of(manifest := corpus(tmp_path, **SHORT)))
    stop = threading.Event()
    watch = [lambda event: event.values.get("step") == 4 and stop.set()]
    with pytest.raises(KeyboardInterrupt):
        train_tiny(tmp_path, train_files=data, callbacks=watch, stop=stop)
    train_tiny(tmp_path, train_files=data)
    again = [f"--flagfile={tmp_path}/run/flags.txt", f"--checkpoint_dir={tmp_path}/again"]
    assert ds_train.COMMAND.run(again) == 0
    assert_same_weights(tmp_path / "run", tmp_path / "again")
    assert len(history(tmp_path / "run")) == 2

    mixed = as_audio(table_of(corpus(tmp_path, 4, "test", 4, **SHORT)))
    tests = train(checkpoint_dir=tmp_path / "run", test_files=[mixed, manifest], beam_width=1).tests
    assert (tests[0].manifest, tests[0].rows, tests[0].heard) == ("test_files[0]", 2, 2)
    assert tests[1].is_training_error


@pytest.mark.slow
def test_data_in_memory_is_split_and_is_text_for_a_scorer(tmp_path):
    table = table_of(corpus(tmp_path, 12, **SHORT))
    flags = {"train_files": None, "epochs": 0, "scorer_text": pd.DataFrame({"text": ["a b c"]})}
    first = train_tiny(tmp_path, auto_input_dataset=as_arrays(table[:10]), **flags)
    grown = train_tiny(tmp_path, auto_input_dataset=as_arrays(table), **flags)
    before, after = ({row["utterance_id"] for row in r.tests[0].records} for r in (first, grown))
    assert before and before <= after


def test_mistakes_are_named_before_any_training(tmp_path):
    table = table_of(corpus(tmp_path, **SHORT))
    with pytest.raises(InputError, match="train_files is a dict of 'train'"):
        train_tiny(tmp_path, train_files=datasets.DatasetDict(train=as_audio(table)))
    with pytest.raises(InputError, match="--epochs must be"):
        train_tiny(tmp_path, train_files=(1 / n and {} for n in (1, 0)), epochs=-1)
    table.loc[4, "wav_filename"] = "gone.wav"
    with pytest.raises(InputError, match=r"train_files\.iloc\[4\]: missing"):
        train_tiny(tmp_path, train_files=table)
