"""What the light install does without torch and PyAV. In a whole install, those are hidden."""

import json
import os
import re
import subprocess
import sys
import urllib.request
from importlib.util import find_spec

import pytest
import soundfile

from deepspeech_pt import Model
from tests.support import DEMO, FIXTURES

MODEL, CLIP = FIXTURES / "varied" / "deepspeech.onnx", min(DEMO.glob("clips/dev-*"))
ABSENT = [
    "torch",
    "av",
    "onnx",
    "optuna",
    "jinja2",
    "tensorboard",
    "tflite",
    "transformers",
    "huggingface_hub",
]


def command(name, *words):
    hide = "" if os.environ.get("LIGHT_INSTALL") else f"sys.modules |= dict.fromkeys({ABSENT})"
    script = f"import sys\n{hide}\nfrom deepspeech_pt.cli.{name} import main\nsys.exit(main())"
    return [sys.executable, "-c", script, *map(str, words)]


def outcome(name, *words):
    return subprocess.run(command(name, *words), capture_output=True, encoding="utf-8")


@pytest.fixture
def mp3(tmp_path):
    soundfile.write(file := tmp_path / "clip.mp3", *soundfile.read(CLIP))
    return file


def test_torch_is_there_only_in_the_whole_install():
    assert (find_spec("torch") is None) == bool(os.environ.get("LIGHT_INSTALL"))


@pytest.mark.slow
def test_it_serves_an_mp3s_transcript(mp3):
    words = command("serve", "--model", MODEL, "--port", 0)
    with subprocess.Popen(words, stderr=subprocess.STDOUT, stdout=subprocess.PIPE) as server:
        try:
            lines = (re.search(rb"http://[\d.]+:\d+", line) for line in server.stdout)
            address = next(filter(None, lines))[0].decode()
            head = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a.mp3"\r\n\r\n'
            request = urllib.request.Request(
                f"{address}/v1/audio/transcriptions",
                head + mp3.read_bytes() + b"\r\n--x--\r\n",
                {"Content-Type": "multipart/form-data; boundary=x"},
            )
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            text = json.load(direct.open(request, timeout=120))["text"]
        finally:
            server.terminate()
    assert text == outcome("transcribe", "--model", MODEL, "--audio", mp3).stdout.strip() != ""


@pytest.mark.slow
def test_it_aligns_and_transcribes(tmp_path):
    (text := tmp_path / "said.txt").write_text(said := Model(MODEL).stt(CLIP))
    assert outcome("transcribe", "--model", MODEL, "--audio", CLIP).stdout.strip() == said.strip()
    words = ["--model", MODEL, "--audio", CLIP, "--text", text, "--output_dir", tmp_path / "out"]
    assert "install" not in outcome("align", *words).stderr and any((tmp_path / "out").iterdir())


@pytest.mark.slow
def test_a_job_that_needs_more_says_what_to_install(tmp_path):
    (m4a := tmp_path / "a.m4a").write_bytes(b"\0\0\0\x18ftypM4A " + bytes(100))
    checkpoint = FIXTURES / "released" / "0.2.0" / "conformer"
    for words, remedy in [
        (["train", "--train_files", DEMO / "dev.csv", "--checkpoint_dir", tmp_path], "light"),
        (["pretrain", "--train_files", DEMO, "--checkpoint_dir", tmp_path], "light"),
        (["export", "--checkpoint_dir", checkpoint, "--export_dir", tmp_path], "light"),
        (["transcribe", "--model", checkpoint, "--audio", CLIP], "light"),
        (["transcribe", "--model", MODEL, "--audio", m4a], "pip install av"),
        (["transcribe", "--model", "owner/name", "--audio", CLIP], "pip install huggingface_hub"),
    ]:
        result = outcome(*words)
        assert result.returncode and remedy in result.stderr and "Traceback" not in result.stderr
