"""The real command: who may call it, what it serves, and what it survives."""

import io
import json
import re
import shutil
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing
from itertools import pairwise

import av
import numpy as np
import pytest
import soundfile

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.audio.reading import load
from deepspeech_pt.corpus.manifests import read_rows
from deepspeech_pt.workbench import routes
from deepspeech_pt.workbench.project import DATABASE, FORMAT_VERSION
from tests.inference.support import RATE, SPEECH
from tests.serving.support import wav
from tests.support import FIXTURES, ROOT, linux_only, run
from tests.workbench.support import running, until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("server") / "project"


@pytest.fixture(scope="module")
def bench(folder):
    with running(folder) as bench:
        yield bench


def test_every_route_needs_the_token_and_no_other_site_may_call(bench):
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=[0-9a-f]{32}", bench.url)
    paths = [(method, "/api" + re.sub("{.*?}", "1", path)) for method, path, _ in routes._HANDLERS]
    for method, path in [*paths, ("PUT", "/api/uploads/a"), ("GET", "/serving/page/dom.js")]:
        for prefix in ("", "/" + bench.token[:-1], "/%C3%A9"):
            assert bench.request(method, prefix + path).status == 403
    assert [bench.request("GET", p).status for p in ("/", f"/?token={bench.token}")] == [403, 200]
    for headers in ({"Origin": "https://a.example"}, {"Origin": "null"}, {"Host": "a.example"}):
        assert bench.request("GET", "project", **headers).status == 403
    for path in (DATABASE, "serving/page/../settings.py", "api/recordings/1/as/..%2Fx"):
        assert bench.request("GET", f"/{bench.token}/{path}").status in (400, 404)


def test_uploads_stay_in_their_folder_and_one_past_a_limit_is_refused_unread(bench, folder):
    for name in ("../../a.wav", "..", "nul.wav", "é" * 300 + ".wav"):
        bench.upload(name, wav())
    assert {file.parent.parent.name for file in folder.parent.rglob("*.wav")} == {"recordings"}
    for name, size in (("a.wav", 20_000_000_001), ("a.EAF", 50_000_001)):
        assert bench.request("PUT", f"uploads/a?name={name}", Content_Length=size).status == 413
        assert b"limit" in bench.request("POST", "room", {"files": [[name, size]]}).content
    assert bench.request("POST", "edits", Content_Length=10**8).status == 413
    assert bench.request("PUT", "uploads/..?name=a", b"x").status == 400


def test_rubbish_is_refused(bench):
    number = bench.upload("a.wav", wav())["id"]
    line = bench.api(f"recordings/{number}")["lines"][0]
    faults = [{"end": 0}, {"start": float("nan")}, {"text": "\ud800"}, {"text": "a" * 5001}]
    faults += [{"state": "x"}, {"recording": 99}, {"recording": 2**70}, {"words": [[1]]}]
    for body in ("[", "[]", *(json.dumps({"id": "a", "lines": [line | f]}) for f in faults)):
        assert bench.request("POST", "edits", body).status == 400
    assert bench.api(f"recordings/{number}")["lines"][0] == line
    for path in ("imports", "models"):
        assert b"does not exist" in bench.request("POST", path, {"path": "~x/\0"}).content


def test_any_range_of_the_sound_is_what_training_reads(bench, tmp_path):
    with av.open(file := tmp_path / "long.mp3", "w") as output:
        stream = output.add_stream("libmp3lame", RATE, layout="mono", options={"abr": "1"})
        frame = av.AudioFrame.from_ndarray(np.tile(SPEECH, 50)[None], "s16", "mono")
        frame.sample_rate, frame.pts = RATE, 0
        output.mux([*stream.encode(frame), *stream.encode(None)])
    path = f"recordings/{bench.upload('long.mp3', file.read_bytes())['id']}/sound"
    size = len(bench.request("GET", path).content)
    cuts = pairwise([0, 21, 1001, size // 2, size - 200_001, size])
    pieces = [bench.request("GET", path, Range=f"bytes={a}-{b - 1}").content for a, b in cuts]
    samples, rate = soundfile.read(io.BytesIO(b"".join(pieces)))
    assert rate == RATE and len(samples) > 65 * RATE
    np.testing.assert_allclose(samples, load(Clip(file), RATE).clip(-1, 1), atol=1e-3)
    assert bench.request("GET", path, Range=f"bytes={size}-").status == 416
    first = bench.request("GET", path, Range="bytes=0-")
    assert first.getheader("Content-Range") == f"bytes 0-{len(first.content) - 1}/{size}"


def test_a_model_that_does_not_open_is_named_and_not_used(bench):
    bench.api("models", {"path": str(ROOT / "LICENSE")})
    until(lambda: not bench.api("models")["current"])
    assert "LICENSE" in bench.api("models")["models"][0]["message"]


def test_folders_that_it_must_not_use(bench, folder, tmp_path):
    assert "Another ds-workbench" in run("ds-workbench", folder, status=2).stderr
    (tmp_path / "train.csv").touch()
    assert "holds train.csv" in run("ds-workbench", tmp_path, status=2).stderr
    with closing(sqlite3.connect(tmp_path / DATABASE)) as database:
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    assert "newer release" in run("ds-workbench", tmp_path, status=2).stderr
    (tmp_path / DATABASE).write_text("my notes" * 99)
    assert "cannot be opened" in run("ds-workbench", tmp_path, status=2).stderr


SAMPLES = sorted(FIXTURES.glob(f"released/*/*/{DATABASE}"))


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.parts[-3])
def test_a_released_project_opens_wherever_it_lies(sample, tmp_path):
    with running(shutil.copytree(sample.parent, tmp_path / "moved")) as bench:
        first, second = bench.api("recordings/1")["lines"]
        assert (first["text"], first["speaker"], second["state"]) == ("=ŋa call", "Ana", "edited")
        assert [each["text"] for each in bench.api(f"history/{first['id']}")][1] == "please call"
        assert bench.api("sentences")["sentences"] == ["call the office"]
        assert not bench.api("edits", {"id": "a", "lines": [second | {"text": "b"}]})["isRefused"]
        assert bench.request("GET", "recordings/1/as/txt").content.decode() == "Ana: =ŋa call\nb\n"
        zipfile.ZipFile(io.BytesIO(bench.request("GET", "corpus").content)).extractall(tmp_path)
    (row,) = read_rows(tmp_path / "train.csv")
    assert soundfile.info(row.clip.path).duration == pytest.approx(first["end"] - first["start"])
    assert ",=" not in (tmp_path / "train.csv").read_text("utf-8")


def test_the_current_format_has_a_sample():
    versions = [int.from_bytes(sample.read_bytes()[60:64]) for sample in SAMPLES]
    assert FORMAT_VERSION in versions


@linux_only
def test_kills_and_a_full_disk_lose_nothing():
    if not shutil.which("chromium"):
        pytest.skip("This test needs chromium on PATH.")
    script = ROOT / "bin" / "benchmarks" / "workbench_kills.py"
    subprocess.run([sys.executable, script, "--kills", "3", "--minutes", "0"], check=True)
