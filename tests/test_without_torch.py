"""What users do with an export, in each audio format. It also runs where there is no torch."""

import json

import av
import pytest
import soundfile

from deepspeech_pt import Model
from tests.support import DEMO, FIXTURES, run

MODEL = FIXTURES / "varied" / "deepspeech.onnx"
CODECS = {
    "wav": "pcm_s16le",
    "flac": "flac",
    "mp3": "libmp3lame",
    "m4a": "aac",
    "aac": "aac",
    "mp4": "aac",
    "webm": "libopus",
    "opus": "libopus",
    "mka": "ac3",
    "aiff": "pcm_s16be",
}


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    samples, rate = soundfile.read(min(DEMO.glob("clips/dev-*")), dtype="float32")
    for suffix, codec in CODECS.items():
        with av.open(folder / f"as-{suffix}.{suffix}", "w") as output:
            stream = output.add_stream(codec, 48000, layout="mono")
            frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
            frame.sample_rate, frame.pts = rate, 0
            output.mux([*stream.encode(frame), *stream.encode(None)])
    return folder, len(samples) / rate


def test_every_format_is_checked_at_its_length(clips, tmp_path):
    folder, seconds = clips
    rows = [f"{file},one" for file in folder.iterdir()]
    (manifest := tmp_path / "all.csv").write_text("\n".join(["wav_filename,transcript", *rows]))
    result = run("ds-check", manifest, "--json")
    found = [json.loads(line) for line in result.stdout.splitlines()]
    assert [row["seconds"] for row in found] == pytest.approx([seconds] * len(CODECS), abs=0.15)
    assert "Warning:" not in result.stderr.replace("Warning: ", "")  # Python's own


def test_every_format_is_transcribed_as_from_python(clips, tmp_path):
    run("ds-transcribe", "--model", MODEL, "--audio", clips[0], "--output_dir", tmp_path)
    model = Model(MODEL)
    for file in clips[0].iterdir():
        assert (tmp_path / f"{file.stem}.txt").read_text().strip() == model.stt(file).strip() != ""
