"""DeepSpeech's checkpoints and exports, and our own checkpoints."""

import shutil
from dataclasses import replace

import numpy as np

from deepspeech_pt.audio.features import FeatureExtractor
from deepspeech_pt.checkpoints.checkpoint import write_checkpoint
from deepspeech_pt.checkpoints.stored import load_model
from deepspeech_pt.checkpoints.tensorflow.frozen import freeze
from deepspeech_pt.text.rules import TextRules
from tests.fuzzing import formats
from tests.fuzzing.parsers import Sample
from tests.fuzzing.strategies import edited_bytes, edited_text
from tests.support import FIXTURES

_COQUI = FIXTURES / "coqui"
_NOISE = np.random.default_rng(0).normal(0, 0.1, 1600).astype(np.float32)


def bundles(folder):
    files = {
        "train-120.index": formats.edited_bundle_index,
        "flags.txt": edited_text,
        "checkpoint": edited_text,
    }
    samples = {
        name: _sample(shutil.copytree(_COQUI / "checkpoint", folder / name) / name, edited)
        for name, edited in files.items()
    }
    return [*samples.values(), *[samples["train-120.index"]] * 5]


def pb_files(folder):
    from deepspeech_pt.checkpoints.tensorflow.graph_writer import write_pb

    shutil.copy(_COQUI / "output_graph.pb", folder)
    write_pb(_frozen(), folder / "ours.pb", 2, 1)
    return [_sample(file, formats.edited_pb) for file in sorted(folder.iterdir())]


def pbmm_files(folder):
    from deepspeech_pt.checkpoints.tensorflow.exports import read_pb
    from deepspeech_pt.checkpoints.tensorflow.graph_writer import write_pbmm

    write_pbmm(read_pb((_COQUI / "output_graph.pb").read_bytes()), folder / "unsealed.pbmm", 2, 1)
    write_pbmm(_frozen(), folder / "ours.pbmm", 2, 1)
    return [_sample(file, formats.edited_pbmm) for file in sorted(folder.iterdir())]


def tflite_files(folder):
    from deepspeech_pt.checkpoints.tensorflow.exports import read_tflite
    from deepspeech_pt.checkpoints.tensorflow.tflite_writer import write_tflite

    theirs = shutil.copyfile(_COQUI / "output_graph.tflite", folder / "theirs.tflite")
    write_tflite(read_tflite(theirs.read_bytes()), folder / "unsealed.tflite", 2)
    write_tflite(_frozen(quantize=True), folder / "ours.tflite", 2)
    return [_sample(file, edited_bytes) for file in sorted(folder.iterdir())]


def checkpoints(folder):
    """ONNX exports and sealed DeepSpeech exports carry the same description."""
    stored = load_model(_COQUI / "checkpoint")
    description = replace(stored.description, text_rules=TextRules(replacements=(("2", "two"),)))
    index = write_checkpoint(folder, "best", description, stored.weights) / "checkpoint.json"
    return [Sample(index, index.read_bytes(), formats.edited_checkpoint_index, _transcribe)]


def _frozen(quantize=False):
    return freeze(load_model(_COQUI / "checkpoint"), 500, quantize, "ru")


def _sample(file, edited):
    return Sample(file, file.read_bytes(), edited, _read)


def _read(path):
    stored = load_model(path if path.suffix in (".pb", ".pbmm", ".tflite") else path.parent)
    assert all(np.isfinite(array).all() for array in stored.weights.values())
    assert np.isfinite(FeatureExtractor(stored.description.features)(_NOISE)).all()


def _transcribe(index):
    from deepspeech_pt import Model

    model = Model(index.parent)
    model.setBeamWidth(4)
    model.addHotWord("a", 1.0)
    model.stt(_NOISE)
