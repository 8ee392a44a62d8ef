"""The wake-word service, with the real client. Transcription is in test_protocols.py."""

import numpy as np
import pytest
from wyoming.asr import Transcribe
from wyoming.info import Describe, Info
from wyoming.wake import Detect, Detection, NotDetected

from tests.inference.support import RATE, SPEECH, TEXT, joined
from tests.serving.support import running, spoken


@pytest.fixture(scope="module")
def server():
    with running("--keywords", "Please call", "zebra", "--max_audio_minutes", 0.1) as server:
        yield server


@pytest.mark.slow
def test_home_assistant_is_offered_the_keywords_and_woken_with_no_end_of_audio(server):
    (program,) = Info.from_event(server.wyoming(Describe())[0]).wake
    assert [model.phrase for model in program.models] == ["Please call", "zebra"]
    audio, spans = joined([SPEECH, SPEECH, np.zeros(RATE, np.int16)], [0, 7, 0], RATE)
    events = server.wyoming(Detect([program.models[0].name]), *spoken(audio)[:-1], replies=2)
    for found, (start, end) in zip(map(Detection.from_event, events), spans, strict=False):
        assert found.name == "Please call" and start < found.timestamp / 1000 < end


def test_one_connection_may_name_any_phrase_and_then_transcribe(server):
    requests = Detect(), Detect(["zebra"]), Detect(["call_office"]), Transcribe()
    events = [event for request in requests for event in (request, *spoken())]
    default, other, own, text = server.wyoming(*events, replies=4)
    assert (default.data["name"], own.data["name"]) == ("Please call", "call_office")
    assert NotDetected.is_type(other.type) and text.data["text"] == TEXT


@pytest.mark.parametrize(
    ("names", "message"), [(["café"], "U+00E9"), (["a"] * 101, "100"), ("call", "list")]
)
def test_bad_names_get_an_error(server, names, message):
    (error,) = server.wyoming(Detect(names))
    assert error.type == "error" and message in error.data["text"]
