"""Uploads that take longer than their client's timeout."""

import json
from concurrent.futures import ThreadPoolExecutor
from http.client import IncompleteRead

import numpy as np
import openai
import pytest

from tests.inference.support import RATE, SPEECH, TEXT, joined
from tests.serving.support import FORM_TYPE, ROUTE, form, running, wav

pytestmark = pytest.mark.slow

TIMEOUT = 1.5
FORMATS = ["json", "verbose_json", "text", "srt", "vtt"]

# The file's name says what happens when it is opened to be checked, and then to be transcribed.
SLOW = """
import time
from deepspeech_pt.cli import serve
from deepspeech_pt.serving import uploads

def opened(file, channel=None, original=uploads.opened):
    step, _, file.filename = file.filename.partition("-")
    time.sleep(2 * ("slow" in step))
    assert "failing" not in step
    return original(file, channel)

def parts(upload, after, original=uploads.Upload._parts):
    for part in original(upload, after):
        if upload.file.filename:
            with open({log!r}, "a") as log:
                log.write("x")
            time.sleep(0.5)
        yield part

uploads.opened, uploads.Upload._parts, serve.core_count = opened, parts, lambda: 20
"""


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    log = tmp_path_factory.mktemp("slow") / "segments"
    with running("--threads", 1, prelude=SLOW.format(log=str(log)), may_fail=True) as server:
        server.segments = log
        yield server


def together(*calls):
    """What each call returns or raises."""
    with ThreadPoolExecutor(len(calls)) as pool:
        futures = [pool.submit(call) for call in calls]
    return [future.exception() or future.result() for future in futures]


def impatient(server, name, content=None, **options):
    def call():
        with server.openai() as client:
            given = {"model": "any", "file": (name, content or wav()), "timeout": TIMEOUT}
            found = client.audio.transcriptions.create(**given, **options)
            return list(found) if options.get("stream") else found

    return call


def plain(server, name, **fields):
    """A client that takes no gzip and states no timeout, as curl."""
    return lambda: server.request(
        "POST", ROUTE, form(wav(), name, **fields), Content_Type=FORM_TYPE
    )


def test_a_slow_answer_is_exactly_the_quick_one(slow):
    options = [*({"response_format": format} for format in FORMATS), {"stream": True}]
    expected = [impatient(slow, "quick-quick", **each)() for each in options]
    calls = [impatient(slow, "slow-slow", **each) for each in options]
    curls = [plain(slow, "quick-slow", response_format=format) for format in ("json", "vtt")]
    *found, as_json, as_vtt = together(*calls, *curls)
    assert found == expected and expected[0].text == TEXT
    assert as_json.content.startswith(b" ") and json.loads(as_json.content) == {"text": TEXT}
    assert as_vtt.content.decode() == expected[4]


def test_a_slow_refusal_keeps_its_status(slow):
    cut = form(wav()[:30_000], "slow")
    refusal = slow.request("POST", ROUTE, cut, Content_Type=FORM_TYPE)
    assert refusal.status == 400 and b"cut off" in refusal.content


def test_a_late_error_never_passes_for_a_transcript(slow):
    name, cut = "quick-slow and failing", wav()[:30_000]
    *whole, failed, refused, as_json, as_text = together(
        *(impatient(slow, name, response_format=format) for format in FORMATS),
        impatient(slow, "slow", cut),
        impatient(slow, name, stream=True),
        impatient(slow, "slow", cut, stream=True),
        plain(slow, name),
        plain(slow, name, response_format="text"),
    )
    assert [type(error) for error in whole] == [openai.APIConnectionError] * 6
    assert "server failed" in failed.message and "cut off" in refused.message
    assert isinstance(as_json, IncompleteRead) and b"server failed" in as_json.partial
    assert as_text.status == 500
    slow.wait_for_connections(0)


@pytest.mark.parametrize("format", ["json", "srt"])
def test_the_work_stops_when_the_client_has_gone(slow, format):
    slow.segments.write_text("")
    content = wav(joined([SPEECH] * 20, np.ones(20), RATE)[0])
    with slow.openai() as client:
        create = client.audio.transcriptions.with_streaming_response.create
        file = ("quick-quick-quick-logged", content)
        with create(model="any", file=file, response_format=format) as response:
            assert response.status_code == 200
    slow.wait_for_connections(0)
    assert 0 < len(slow.segments.read_text()) < 10
