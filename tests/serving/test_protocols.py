"""The real clients get what ds-transcribe gives."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import openai
import pytest
from openai.types.audio import TranscriptionVerbose
from wyoming.asr import Transcribe, Transcript
from wyoming.info import Describe, Info
from wyoming.ping import Ping, Pong

from deepspeech_pt import Model
from deepspeech_pt.config.architectures import Conformer
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.serving.service import LiveAudio, PcmFormat, Service
from deepspeech_pt.serving.settings import ServerSettings
from tests.audio.support import muxed
from tests.inference.support import MODEL, RATE, SPEECH, TEXT, call, joined, syllables
from tests.serving.support import EOF_MESSAGE, converse, running, spoken, texts, wav
from tests.support import FIXTURES, describe, random_checkpoint

LONG = joined([SPEECH] * 9, [1] * 9, RATE)[0]  # long enough to be split
THREE = joined([SPEECH] * 3, [0, 1, 2], RATE)[0]


@pytest.mark.parametrize("samples", [SPEECH, LONG, 0 * SPEECH], ids=["clip", "long", "silence"])
@pytest.mark.slow
def test_each_of_openais_formats_equals_ds_transcribes(server, ds_transcribe, samples):
    content = wav(samples)
    for format in ("srt", "vtt", "text"):
        expected = ds_transcribe(content, "--output_format", format)
        assert server.transcribe(content, response_format=format) == expected
    assert server.transcribe(content, language="en", prompt="x").text == expected.strip()

    options = {"response_format": "verbose_json", "timestamp_granularities": ["word", "segment"]}
    found = TranscriptionVerbose.model_validate(server.transcribe(content, **options).to_dict())
    assert (found.language, found.duration) == ("cy", pytest.approx(len(samples) / RATE, abs=1e-3))
    assert " ".join(segment.text for segment in found.segments) == found.text == expected.strip()
    words = json.loads(ds_transcribe(content, "--json", "--extended"))["transcripts"][0]["words"]
    assert [(w.word, w.start, w.end - w.start, w.probability) for w in found.words] == [
        pytest.approx(tuple(word.values()), abs=1e-3) for word in words
    ]


@pytest.mark.parametrize(("container", "codec"), [("ipod", "aac"), ("webm", "libopus")])
def test_a_phones_and_a_browsers_files_are_read_whatever_their_name(
    server, ds_transcribe, container, codec
):
    content = muxed(container, codec, 24000, [(0, SPEECH / np.float32(32768))])
    assert server.transcribe(content).text == ds_transcribe(content).strip() != ""


def test_a_streamed_answer_comes_a_segment_at_a_time(server, ds_transcribe):
    with server.openai() as client:
        options = {"model": "any", "file": ("a.wav", wav(LONG)), "stream": True}
        *deltas, done = client.audio.transcriptions.create(**options)
    assert (len(deltas), done.type) == (9, "transcript.text.done")
    assert "".join(each.delta for each in deltas) == done.text == ds_transcribe(wav(LONG)).strip()


def test_the_model_is_listed(server):
    with server.openai() as client:
        (model,) = client.models.list()
        assert client.models.retrieve(model.id).id == MODEL.name
    (program,) = Info.from_event(server.wyoming(Describe())[0]).asr
    assert [(m.name, m.installed, m.languages) for m in program.models] == [
        (MODEL.name, True, ["cy"])
    ]
    assert Pong.from_event(server.wyoming(Ping("x"))[0]).text == "x"


@pytest.mark.parametrize("size", [321, 8000, 10**6])
def test_vosk_answers_each_message_and_ends_with_the_clips_words(server, ds_transcribe, size):
    *partials, last = server.vosk(size=size)
    assert all(reply.keys() == {"partial"} for reply in partials)
    assert partials[-1]["partial"].startswith("please call")
    words = json.loads(ds_transcribe(wav(), "--json", "--extended"))["transcripts"][0]["words"]
    assert last["text"] == TEXT
    assert [(w["word"], w["start"], w["end"] - w["start"], w["conf"]) for w in last["result"]] == [
        pytest.approx(tuple(word.values()), abs=1e-3) for word in words
    ]


def test_vosk_gives_a_result_at_each_pause_as_a_stream_does(server):
    stream = Model(MODEL).createStream(min_pause=0.6)
    stream.feedAudioContent(THREE)
    expected = [*(utterance.text for utterance in stream.takeUtterances()), stream.finishStream()]
    replies = server.vosk(THREE)
    assert texts(replies) == expected and len(expected) == 3
    assert replies[-1]["result"][0]["start"] > (len(THREE) - len(SPEECH)) / RATE - 0.01
    assert " ".join(texts(server.vosk(THREE, size=10**6))) == " ".join(expected)


def test_vosks_options(server, ds_transcribe):
    assert server.vosk(words=False, sample_rate=float(RATE))[-1] == {"text": TEXT}
    candidates = json.loads(ds_transcribe(wav(), "--json", "--extended"))["transcripts"]
    found = server.vosk(max_alternatives=3)[-1]["alternatives"]
    assert [(each["text"], each["confidence"]) for each in found] == [
        (each["text"], pytest.approx(each["confidence"], abs=1e-3)) for each in candidates
    ]
    with server.websocket() as client:  # a WAV's header overrules the default rate
        _, first, _, second = converse(
            client, [wav(), '{"reset" : 1}', SPEECH.tobytes(), EOF_MESSAGE]
        )
    assert first["text"] == second["text"] == TEXT
    later = second["result"][0]["start"] - first["result"][0]["start"]
    assert later == pytest.approx(len(SPEECH) / RATE, abs=1e-3)
    with server.websocket() as client:
        replies = converse(client, [SPEECH[:8000].tobytes(), EOF_MESSAGE])
    assert replies[-1]["text"] == ds_transcribe(wav(SPEECH[:8000], 8000)).strip()
    with server.websocket() as client:
        assert converse(client, [b"", '{"eof":1}']) == [{"partial": ""}, {"text": ""}]


def test_wyoming_answers_each_request_of_a_connection(server, ds_transcribe):
    wide = np.stack([SPEECH, SPEECH], axis=1).astype(np.int32) << 16
    events = [
        Transcribe(language="cy"),
        *spoken(THREE),
        *spoken(wide, channels=2),
        *spoken(THREE[:0]),
    ]
    found = [Transcript.from_event(event).text for event in server.wyoming(*events, replies=3)]
    assert found == [ds_transcribe(wav(THREE)).strip(), TEXT, ""]


def test_phrases_and_hot_words_hold_for_their_request_alone(server, ds_transcribe):
    near, against = (
        "please call the office",
        ds_transcribe(wav(), "--hot_words", "call:-50").strip(),
    )
    favoured = ds_transcribe(wav(), "--hot_words", "offic").strip()

    def upload(**fields):
        return lambda: server.transcribe(wav(), extra_body=fields).text

    def stream(**config):
        return lambda: server.vosk(**config)[-1]["text"]

    def home(**hints):
        return lambda: server.wyoming(Transcribe(**hints), *spoken())[0].data["text"]

    cases = [
        (upload(phrases=["Stop!"] * 1000 + [near]), near),
        (upload(phrases=f"stop\r\n{near}"), near),
        (upload(phrases=json.dumps(["stop", near])), near),
        (upload(phrases=["stop"]), ""),
        (upload(hot_words=["call:-50"]), against),
        (upload(hot_words={"call": -50}), against),
        (upload(keywords=["offic", "TV 2"]), favoured),
        (upload(), TEXT),
        (stream(phrases=["stop", near]), near),
        (stream(phrases=["stop"]), ""),
        (stream(hot_words={"call": -50}), against),
        (stream(phrase_list=[]), TEXT),
        (home(transcript_names=["Offic", "TV 2"]), favoured),
        (home(), TEXT),
    ]
    assert TEXT not in (against, favoured)
    with ThreadPoolExecutor(len(cases)) as pool:
        assert list(pool.map(lambda case: case[0](), cases)) == [text for _, text in cases]
    with pytest.raises(openai.BadRequestError, match="cannot write 'room 2'"):
        upload(phrases=["room 2"])()


def sounds():
    clips = (syllables(1 + 3 * n / 16, 16000) for n in range(4))
    return [(32768 * clip).astype(np.int16) | 1 for clip in clips]


@pytest.mark.slow
def test_a_model_that_cannot_stream_answers_at_each_pause(ds_transcribe):
    model, clips = FIXTURES / "varied" / "quartznet.onnx", sounds()
    expected = [ds_transcribe(wav(clip, 16000), model=model).strip() for clip in clips]
    together = joined(clips, [0, 1, 1, 1], 16000)[0]
    with running("--split_above", 5, model=model) as server:
        replies = server.vosk(together, sample_rate=16000)
        longer = joined([*clips, *clips[:2]], [0, 1, 1, 1, 1, 1], 16000)[0]
        (reply,) = server.wyoming(*spoken(longer, 16000))
        assert reply.data["text"] == " ".join(expected + expected[:2])
        assert server.wyoming(*spoken(clips[0], 16000))[0].data["text"] == expected[0]
    assert texts(replies) == expected and not any(reply.get("partial") for reply in replies)


def test_a_conformers_streams_are_one_batch_and_go_on_beside_an_upload(tmp_path, monkeypatch):
    sizes = Conformer(n_hidden=16, streaming=True)
    description = ModelDescription(sizes, describe().alphabet, Conformer.default_features)
    model, clips = Model(random_checkpoint(tmp_path, description)), sounds()
    model.setBeamWidth(1)
    # Its first chunk is whole only after 0.6 s.
    expected = [(model.stt(clip[:4800]), model.stt(clip)) for clip in clips]
    recogniser, batches, release = model._recogniser, [], threading.Event()
    service = Service(recogniser, "", ServerSettings(), workers=1)

    def step(features, state, original=recogniser.acoustic.runtime.step):
        batches.append((len(features), threading.current_thread() is threading.main_thread()))
        return original(features, state)

    async def stream(audio, clip):
        with closing(audio):
            await audio.feed(clip[:4800].tobytes())
            partial = audio.partial
            await audio.feed(clip[4800:].tobytes())
            return partial, (await audio.finish())[0].text

    async def both():
        upload = asyncio.ensure_future(anext(service.in_turns(map(release.wait, [60]))))
        format, pauses = PcmFormat(16000), service.settings.pauses
        streams = [LiveAudio(service, recogniser, format, pauses) for _ in clips]
        found = await asyncio.gather(*map(stream, streams, clips))
        release.set()
        return found, await upload

    monkeypatch.setattr(recogniser.acoustic.runtime, "step", step)
    assert asyncio.run(both()) == (expected, True) and all(partial for partial, _ in expected)
    assert batches[:2] == [(4, False)] * 2


def test_an_uploads_two_voices_are_heard_apart(server, ds_transcribe, tmp_path):
    content = call(tmp_path / "call.wav").read_bytes()
    expected = ds_transcribe(content, "--output_format", "vtt", "--split_above", "0")
    assert "<v channel0>" in expected and "<v channel1>" in expected
    assert server.transcribe(content, response_format="vtt") == expected
