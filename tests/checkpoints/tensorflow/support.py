"""Makes DeepSpeech's files for tests, and runs its clients."""

import json
import re
import struct
import subprocess
from pathlib import Path

import google_crc32c
import numpy as np
import soundfile
from tensorboard.compat.proto import tensor_shape_pb2

from deepspeech_pt.audio.features import FeatureExtractor
from deepspeech_pt.checkpoints.tensorflow.containers import read_bundle
from tests.support import FIXTURES, peer

COQUI = FIXTURES / "coqui"
SPEECH = {rate: FIXTURES / "mfcc" / f"speech_{rate}.wav" for rate in (8000, 16000, 22050)}
RUSSIAN = " абвгдеёжзийклмнопрстуфхцчшщъыьэюя"


def coqui_tensors(without=()):
    """The fixture checkpoint's tensors, less those whose names hold one of these parts."""
    tensors = read_bundle(COQUI / "checkpoint" / "train-120.index")
    return {name: t for name, t in tensors.items() if not any(part in name for part in without)}


def with_labels(tensors, count):
    rng = np.random.default_rng(count)
    kept = {name: tensor for name, tensor in tensors.items() if "layer_6" not in name}
    return kept | {
        "layer_6/weights": rng.standard_normal((16, count + 1), np.float32),
        "layer_6/bias": rng.standard_normal(count + 1, np.float32),
    }


def write_bundle(stem, tensors, shards=1):
    """A TensorFlow checkpoint with one table block for each tensor. Returns its folder."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    data = [b""] * shards
    records = [(b"", b"\x08" + _varint(shards) + b"\x1a\x02\x08\x01")]
    for number, (name, tensor) in enumerate(sorted(tensors.items())):
        shard, content = number % shards, tensor.tobytes()
        sizes = [{"size": size} for size in tensor.shape]
        shape = tensor_shape_pb2.TensorShapeProto(dim=sizes).SerializeToString()
        dtype = {"float32": 1, "int32": 3, "int64": 9}[tensor.dtype.name]
        numbers = {0x08: dtype, 0x18: shard, 0x20: len(data[shard]), 0x28: len(content)}
        entry = b"".join(bytes([tag]) + _varint(value) for tag, value in numbers.items())
        entry += b"\x12" + _varint(len(shape)) + shape + b"\x35" + _checksum(content)
        records.append((name.encode(), entry))
        data[shard] += content
    table = bytearray()
    blocks = [(record[0], _add_block(table, [record])) for record in records]
    footer = _add_block(table, []) + _add_block(table, blocks)
    Path(f"{stem}.index").write_bytes(table + footer.ljust(40, b"\0") + b"W\xfb\x80\x8b$uG\xdb")
    for shard, content in enumerate(data):
        Path(f"{stem}.data-{shard:05}-of-{shards:05}").write_bytes(content)
    return stem.parent


def _add_block(table, records):
    start = len(table)
    for key, value in records:
        table += b"\0" + _varint(len(key)) + _varint(len(value)) + key + value
    table += struct.pack("<II", 0, 1)
    location = _varint(start) + _varint(len(table) - start)
    table += b"\0" + _checksum(bytes(table[start:]) + b"\0")
    return location


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _checksum(content):
    crc = google_crc32c.value(content)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def write_alphabet(file, labels):
    file.write_text("".join(f"{label}\n" for label in labels), encoding="utf-8")
    return file


def snapshot(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}


def loss_before_training(notes):
    return float(re.search(r"Before training: dev loss:? ([\d.]+\d)", notes)[1])


def probabilities(stored, recording, padding=0):
    """From the torch network, for a recording at the model's rate."""
    import torch

    from deepspeech_pt.models.network import restore_network

    samples = np.pad(soundfile.read(recording, dtype="float32")[0], (0, padding))
    features = torch.from_numpy(FeatureExtractor(stored.description.features)(samples))
    with torch.inference_mode():
        log_probs = restore_network(stored)(features[None], torch.tensor([len(features)]))
    return log_probs[0].exp().numpy()


_CLIENT = """
import importlib, json, sys, wave, numpy
job = json.load(sys.stdin)
model = importlib.import_module(job["client"]).Model(job["model"])
if job["scorer"]:
    model.enableExternalScorer(job["scorer"])
results = []
for path in job["recordings"]:
    with wave.open(path) as file:
        assert file.getframerate() == model.sampleRate()
        samples = numpy.frombuffer(file.readframes(file.getnframes()), numpy.int16)
    metadata = model.sttWithMetadata(samples, 1)
    text = model.stt(samples).encode("utf-8", "surrogateescape").decode("utf-8", "ignore")
    results.append([text, metadata.transcripts[0].confidence])
print(json.dumps(results))
"""


def run_client(model, recordings, scorer=None):
    """(transcript, score) for each recording, from the original client for this format."""
    job = {
        "client": "stt" if model.suffix == ".tflite" else "deepspeech",
        "model": str(model),
        "scorer": scorer and str(scorer),
        "recordings": [str(recording) for recording in recordings],
    }
    result = subprocess.run(
        [peer("python"), "-I", "-c", _CLIENT],
        input=json.dumps(job),
        capture_output=True,
        text=True,
        errors="replace",
        timeout=600,
    )
    assert result.returncode == 0 and "Error" not in result.stderr, result.stderr
    return json.loads(result.stdout)
