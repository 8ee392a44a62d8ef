import gzip
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.compat.proto import graph_pb2

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.checkpoints.stored import load_model
from deepspeech_pt.checkpoints.tensorflow.variables import (
    deserialise_alphabet,
    serialise_alphabet,
    transposed,
)
from deepspeech_pt.text.alphabet import Alphabet
from tests.checkpoints.tensorflow.support import COQUI


def edited_graph(folder, edit):
    graph = graph_pb2.GraphDef.FromString((COQUI / "output_graph.pb").read_bytes())
    edit({node.name: node for node in graph.node})
    (folder / "edited.pb").write_bytes(graph.SerializeToString())
    return folder / "edited.pb"


@pytest.mark.parametrize(("suffix", "steps"), [("pb", 0), ("tflite", 0.501)])
def test_coquis_exports_hold_its_checkpoint(suffix, steps):
    expected = load_model(COQUI / "checkpoint")
    found = load_model(COQUI / f"output_graph.{suffix}")
    assert (found.description, found.beam_width) == (expected.description, 64)
    assert found.weights.keys() == expected.weights.keys()
    int8_step = max(np.abs(array).max() for array in expected.weights.values()) / 127
    for key, array in expected.weights.items():
        np.testing.assert_allclose(found.weights[key], array, rtol=0, atol=steps * int8_step)


def test_an_export_of_0_6_keeps_its_narrower_features(tmp_path):
    def as_0_6(nodes):
        nodes["metadata_version"].attr["value"].tensor.int_val[0] = 5
        nodes["metadata_beam_width"].name = "unused"
        nodes["Mfcc"].attr["upper_frequency_limit"].f = 4000

    stored = load_model(edited_graph(tmp_path, as_0_6))
    assert (stored.description.features.upper_frequency, stored.beam_width) == (4000, None)


def test_a_label_listed_twice_is_written_as_its_last_listing(tmp_path):
    labels = tuple(" abcdefghijklmnopqrstuvwxyza")

    def with_two_as(nodes):
        listed = serialise_alphabet(Alphabet(labels))
        nodes["metadata_alphabet"].attr["value"].tensor.string_val[0] = listed

    alphabet = load_model(edited_graph(tmp_path, with_two_as)).description.alphabet
    assert alphabet.encode("ab") == [27, 2] and len(set(alphabet.labels)) == 28


def test_a_forks_extra_layer_is_not_passed_over(tmp_path):
    def with_layer_4(nodes):
        nodes["Minimum/y"].name = nodes["Minimum"].input[1] = "layer_4/bias"

    with pytest.raises(InputError, match=r"edited\.pb.*layer_4/bias is no part"):
        load_model(edited_graph(tmp_path, with_layer_4))


def test_contradictory_settings_are_refused(tmp_path):
    def other_rate(nodes):
        nodes["metadata_sample_rate"].attr["value"].tensor.int_val[0] = 44100

    with pytest.raises(InputError, match=r"edited\.pb.*contradict"):
        load_model(edited_graph(tmp_path, other_rate))


def test_the_format_is_told_by_content(tmp_path):
    shutil.copy(COQUI / "output_graph.tflite", tmp_path / "model.pb")
    assert load_model(tmp_path / "model.pb").description.architecture.n_hidden == 16


def test_a_folder_stands_for_its_one_model(tmp_path):
    for name in ("output_graph.tflite", "output_graph.pb"):
        shutil.copy(COQUI / name, tmp_path)
    assert load_model(tmp_path).source.name == "output_graph.pb"
    shutil.copy(COQUI / "output_graph.pb", tmp_path / "other.pb")
    with pytest.raises(InputError, match="several models"):
        load_model(tmp_path)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (b"version https://git-lfs", "git lfs pull"),
        (b"<html>404", "structure"),
        (gzip.compress(b"checkpoint", mtime=0), "Unpack it"),
        (b"mmap lm http://kheafield.com/code format version 5", "language model"),
    ],
)
def test_a_failed_download_or_another_kind_of_file_is_named(tmp_path, content, reason):
    (tmp_path / "model.pbmm").write_bytes(content)
    with pytest.raises(InputError, match=rf"model\.pbmm.*{reason}"):
        load_model(tmp_path / "model.pbmm")


def test_reading_needs_neither_torch_nor_tensorflow():
    code = (
        "import pathlib, sys; from deepspeech_pt.checkpoints.stored import load_model;"
        "[load_model(pathlib.Path(path)) for path in sys.argv[1:]];"
        "assert not {'torch', 'tensorflow'} & sys.modules.keys()"
    )
    paths = [COQUI / name for name in ("checkpoint", "output_graph.pb", "output_graph.tflite")]
    subprocess.run([sys.executable, "-c", code, *paths], check=True)


@given(st.lists(st.characters(codec="utf-8"), min_size=1, unique=True))
def test_alphabets_survive_serialisation(labels):
    for alphabet in (Alphabet(tuple(labels)), Alphabet.of_bytes()):
        assert deserialise_alphabet(serialise_alphabet(alphabet)) == alphabet


@given(st.integers(1, 200), st.integers(1, 200), st.sampled_from("CF"))
def test_banded_transposition(rows, columns, order):
    array = np.arange(rows * columns).reshape((rows, columns), order=order)
    assert transposed(array).flags.c_contiguous
    np.testing.assert_array_equal(transposed(array), array.T)
