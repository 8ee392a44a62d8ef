"""Who is refused, in what form, and that the others are not disturbed."""

import io
import json
import socket
import struct
import sys
from contextlib import ExitStack, suppress

import numpy as np
import openai
import pytest
from starlette.datastructures import UploadFile
from websockets.exceptions import ConnectionClosed, InvalidStatus
from wyoming.event import read_event
from wyoming.info import Describe

from deepspeech_pt.cli import serve
from deepspeech_pt.serving.uploads import _lengths
from tests.audio.support import muxed
from tests.inference.support import MODEL, RATE, RECORDING, SPEECH, TEXT
from tests.serving.support import (
    EOF_MESSAGE,
    FORM_TYPE,
    ROUTE,
    converse,
    form,
    last_words,
    pieces,
    running,
    spoken,
    wav,
)
from tests.support import posix_only

FORM = form(wav())


@pytest.fixture(scope="module")
def strict():
    limits = ["--max_upload_mb", 0.5, "--max_audio_minutes", 0.1, "--max_connections", 3]
    with running(*limits, key="sesame") as server:
        yield server


def head(length=None):
    lines = [f"POST {ROUTE} HTTP/1.1", "Host: localhost", f"Content-Type: {FORM_TYPE}"]
    return "\r\n".join([*lines, f"Content-Length: {length or len(FORM)}", "", ""]).encode()


def rest_of(connection):
    return connection.makefile("rb").read()


def error_code(response):
    return response.status, json.loads(response.content)["error"]["code"]


@pytest.mark.slow
def test_the_key_is_needed_for_all_but_the_page_and_health(strict):
    assert strict.transcribe(wav()).text == strict.vosk()[-1]["text"] == TEXT
    with strict.openai("wrong") as client, pytest.raises(openai.AuthenticationError) as refusal:
        client.models.list()
    assert refusal.value.code == "invalid_api_key"
    for path in (ROUTE, f"{ROUTE}?api_key=sesame", "/page/draft", "/page/download"):
        assert strict.request("POST", path, Authorization="é").status == 401
    assert [strict.request("GET", path).status for path in ("/", "/health")] == [200, 200]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(strict, "key", "wrong")
        with pytest.raises(InvalidStatus, match="401"):
            strict.vosk()
    assert "sesame" not in strict.log


@pytest.mark.slow
def test_an_upload_cannot_name_another_file_or_address(server):
    with socket.create_server(("127.0.0.1", 0)) as bait:
        url = f"http://127.0.0.1:{bait.getsockname()[1]}/a.wav"
        lists = [
            "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n",
            "ffconcat version 1.0\nfile '{}'\n",
            '<MPD profiles="urn:mpeg:dash:profile:isoff-live:2011"><BaseURL>{}</BaseURL></MPD>',
            "concat:{}",
            "{}",
        ]
        for text in (each.format(target) for each in lists for target in (RECORDING, url)):
            for before in (b"", b"\n", b"ID3\4" + bytes(6)):
                with pytest.raises(openai.BadRequestError, match="upload cannot be used"):
                    server.transcribe(before + text.encode())
        plain = "application/x-www-form-urlencoded"
        assert server.request("POST", ROUTE, f"file={RECORDING}", Content_Type=plain).status == 400
        bait.setblocking(False)
        with pytest.raises(BlockingIOError):
            bait.accept()


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"", {}, "empty"),
        (wav()[:30_000], {}, "cut off"),
        (wav(), {"response_format": "diarized_json"}, "must be one of"),
        (wav(), {"extra_body": {"hot_words": "call:much"}}, "word:boost"),
        (wav(), {"extra_body": {"phrases": '["a", 1]'}}, "list of texts"),
        (wav(), {"extra_body": {"phrases": "a", "hot_words": "b"}}, "no phrase list"),
    ],
)
def test_a_bad_request_is_named(server, content, options, message):
    with pytest.raises(openai.BadRequestError, match=message):
        server.transcribe(content, **options)


def test_rubbish_gets_an_error_in_openais_form(server):
    for kind, body in [(FORM_TYPE, b"\xff" * 99), ("multipart/form-data", FORM), ("a/b", b"{}")]:
        response = server.request("POST", ROUTE, body, Content_Type=kind)
        assert error_code(response) == (400, "bad_request")
    for body in ("[", "[]", '{"format": "srt", "duration": NaN}', "[" * 99_999):
        assert error_code(server.request("POST", "/page/download", body)) == (400, "bad_request")
    assert error_code(server.request("GET", "/page/../settings.py")) == (404, "not_found")
    assert error_code(server.request("GET", ROUTE)) == (405, "method_not_allowed")


@pytest.mark.parametrize(
    "message",
    [
        "hello",
        "[" * 99_999,
        '{"config": 1}',
        '{"config": {"sample_rate": 0}}',
        '{"config": {"sample_rate": NaN}}',
        '{"config": {"sample_rate": [8000]}}',
        '{"config": {"max_alternatives": 1e9}}',
        '{"config": {"phrase_list": "stop"}}',
        '{"config": {"phrase_list": ["\\ud800 2"]}}',
        '{"config": {"phrases": ["room 2"]}}',
        '{"config": {"phrase_list": ["a"], "phrases": ["a"]}}',
        '{"config": {"hot_words": {"a": "b"}}}',
        json.dumps({"config": {"hot_words": {"a": 10**400}}}),
        wav(format="FLAC"),
    ],
    ids=lambda message: repr(message[:40]),
)
def test_rubbish_on_a_websocket_gets_an_error_and_a_close(server, message):
    with server.websocket() as client:
        client.send(message)
        (reply,), code = last_words(client)
    assert (reply.keys(), code) == ({"error"}, 1007)


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (head() + FORM, "bad_request"),
        (b"[]\n", "bad_request"),
        (b"x" * 200_000 + b"\n", "bad_request"),
        (b"x" * (5 << 20), "too_large"),
        (
            b'{"type":"transcribe","data":{"transcript_names":["%b"]}}\n' % (b"a" * 100_010),
            "too_large",
        ),
        (b'{"type": "audio-chunk", "data": [1]}\n', "bad_request"),
        (b'{"type": "audio-chunk", "payload_length": "1"}\n', "bad_request"),
        (b'{"type": "audio-chunk", "payload_length": 1.5}\nab', "bad_request"),
        (b'{"type": "audio-chunk", "data": {"rate": 8000}}\n', "bad_request"),
        (b'{"type":"audio-chunk","data":{"rate":8000,"width":0,"channels":1}}\n', "bad_request"),
        (b'{"type": "audio-chunk", "payload_length": 9999999999}\n', "too_large"),
    ],
)
def test_rubbish_in_wyoming_gets_an_error_event(server, content, code):
    with server.socket(server.wyoming_port) as connection:
        connection.sendall(content)
        event = read_event(io.BytesIO(rest_of(connection)))
    assert (event.type, event.data["code"]) == ("error", code)


def test_a_ping_with_half_a_character_is_answered(server):
    with server.socket(server.wyoming_port) as connection:
        connection.sendall(b'{"type": "ping", "data": {"text": "a\\ud800"}}\n')
        assert read_event(connection.makefile("rb")).data == {"text": "a?"}


@pytest.mark.parametrize(
    ("key", "is_stated", "status"),
    [("sesame", True, 413), ("sesame", False, 413), ("x", True, 401)],
)
def test_a_client_that_asks_for_a_close_as_urllib_does_gets_its_refusal(
    strict, key, is_stated, status
):
    body = FORM[:999] + bytes(30_000_000)  # more than the sockets' buffers hold
    headers = {"Content_Type": FORM_TYPE, "Authorization": f"Bearer {key}", "Connection": "close"}
    response = strict.request("POST", ROUTE, body if is_stated else iter([body]), **headers)
    assert error_code(response)[0] == status


@pytest.mark.parametrize(
    ("container", "codec", "stated"),
    [
        ("flac", "flac", 3),
        ("ipod", "aac", 3),
        ("webm", "libopus", 3),
        ("ogg", "libopus", 3),
        ("mp3", "libmp3lame", 3),
        ("adts", "aac", 0),  # FFmpeg only guesses its length
    ],
)
def test_a_stated_length_is_known_from_the_first_block(container, codec, stated):
    content = muxed(container, codec, 8000, [(0, np.zeros(24000, np.float32))])
    first, _ = next(_lengths(UploadFile(io.BytesIO(content), size=len(content))))
    assert first == pytest.approx(stated, abs=0.25)


def test_sizes_past_the_limits_are_refused(strict):
    with strict.socket() as connection:  # before any of it is sent
        connection.sendall(head(10**9)[:-2] + b"Authorization: Bearer sesame\r\n\r\n")
        assert connection.recv(99).startswith(b"HTTP/1.1 413")
    headers = {"Content_Type": FORM_TYPE, "Authorization": "Bearer sesame"}
    unstated = strict.request("POST", ROUTE, iter([FORM[:999], bytes(600_000)]), **headers)
    assert error_code(unstated) == (413, "too_large")
    for content, options, message in [
        (wav(np.zeros(7 * 8000, np.int16), 8000), {}, "--max_audio_minutes"),
        # By its header: what is left of it is within the limit.
        (wav(np.tile(SPEECH, 10), format="FLAC")[:50_000], {}, "--max_audio_minutes"),
        (wav(), {"extra_body": {"phrases": "a\n" * 60_000}}, "100,000 characters"),
    ]:
        with pytest.raises(openai.APIStatusError, match=message) as refusal:
            strict.transcribe(content, **options)
        assert refusal.value.status_code == 413

    with strict.websocket(sample_rate=RATE) as client:
        converse(client, [SPEECH.tobytes()])
        client.send(bytes(2 * 5 * RATE))
        (heard, error), code = last_words(client)
    assert (heard["text"], "--max_audio_minutes" in error["error"], code) == (TEXT, True, 1009)
    with strict.websocket() as client:
        with suppress(ConnectionClosed):
            client.send(bytes(5 << 20))
        with pytest.raises(ConnectionClosed):
            client.recv(60)
    error, end = strict.wyoming(*spoken(np.zeros(7 * RATE, np.int16)), replies=2)
    assert (error.data["code"], end) == ("too_large", None)


@pytest.mark.parametrize(
    "fields",
    [
        {"phrases": "a" * 10**6},
        {"hot_words": "a" * 2 * 10**6},
        {f"k{n}": "" for n in range(20_001)},
    ],
    ids=["a list", "a field", "fields"],
)
def test_a_form_that_is_too_large_in_any_way_gets_413(server, fields):
    response = server.request("POST", ROUTE, form(wav(), **fields), Content_Type=FORM_TYPE)
    assert error_code(response) == (413, "too_large") and b"100,000" in response.content


def test_wyoming_takes_a_long_header_line(server):
    with server.socket(server.wyoming_port) as connection:
        connection.sendall(b'{"type": "ping", "data": {"text": "%b"}}\n' % (b"a" * 90_000))
        assert read_event(connection.makefile("rb")).data == {"text": "a" * 90_000}


def test_connections_past_the_limit_are_refused_until_one_leaves(strict):
    strict.wait_for_connections(0)
    with strict.websocket(), strict.websocket(), strict.socket(strict.wyoming_port):
        strict.wait_for_connections(3)
        with pytest.raises(openai.InternalServerError, match="--max_connections") as refusal:
            strict.transcribe(wav())
        assert refusal.value.response.headers["Retry-After"] == "1"
        with pytest.raises(InvalidStatus, match="503"):
            strict.vosk()
        assert strict.wyoming(Describe())[0].data["code"] == "service_unavailable"
    strict.wait_for_connections(0)
    assert strict.transcribe(wav()).text == TEXT


def test_clients_that_vanish_or_stall_leave_a_stream_undisturbed(server):
    def reset(connection):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        connection.close()

    chunk = b'{"type": "audio-chunk", "data": {"rate": 8000, "width": 2, "channels": 1}, '
    chunk += b'"payload_length": 9000}\n'
    starts = [(None, head()[:20]), (None, head() + FORM[:999]), (None, head() + FORM)]
    starts += [(server.wyoming_port, chunk + bytes(size)) for size in (10, 9000)]
    with server.websocket(sample_rate=RATE) as client, ExitStack() as stalled:
        for piece, (port, content) in zip(pieces(SPEECH, 15_000), starts, strict=True):
            for leave in (reset, stalled.enter_context):
                (connection := server.socket(port)).sendall(content)
                leave(connection)
            with server.websocket() as other:
                other.send(piece)
                other.socket.shutdown(socket.SHUT_RDWR)
            converse(client, [piece])
        assert converse(client, [EOF_MESSAGE])[0]["text"] == TEXT
    server.wait_for_connections(0)


def test_a_client_may_leave_a_streamed_answer(server):
    with server.openai() as client:
        file = ("a", wav(np.tile(SPEECH, 100), format="FLAC"))
        with client.audio.transcriptions.create(model="any", file=file, stream=True) as events:
            assert next(events).delta
    server.wait_for_connections(0)


@pytest.mark.slow
def test_idle_clients_are_dropped():
    with running("--idle_seconds", 1) as server, ExitStack() as stack:
        silent, headers, body = (stack.enter_context(server.socket()) for _ in range(3))
        home = stack.enter_context(server.socket(server.wyoming_port))
        headers.sendall(head()[:20])
        body.sendall(head() + FORM[:999])
        client = stack.enter_context(server.websocket())
        assert rest_of(silent) == rest_of(headers) == b""
        assert rest_of(body).startswith(b"HTTP/1.1 408")
        assert read_event(io.BytesIO(rest_of(home))).data["code"] == "request_timeout"
        assert last_words(client)[1] == 1008

        ping = json.dumps({"type": "ping", "data": {"text": "x" * 50_000}}).encode() + b"\n"
        with server.socket(server.wyoming_port) as deaf, pytest.raises(ConnectionError):
            while True:  # its answers pile up unread
                deaf.sendall(ping)
        server.wait_for_connections(0)


@posix_only
@pytest.mark.slow
def test_sigterm_finishes_what_is_in_hand():
    with running("--shutdown_seconds", 3) as server, ExitStack() as stack:
        upload = stack.enter_context(server.socket())
        upload.sendall(head() + FORM[:999])
        ending, endless = (stack.enter_context(server.websocket(sample_rate=RATE)) for _ in "ab")
        converse(endless, [SPEECH.tobytes()])
        server.wait_for_connections(3)
        server.process.terminate()
        assert "in hand (3)" in server.process.stderr.readline()
        assert converse(ending, [SPEECH.tobytes(), EOF_MESSAGE])[1]["text"] == TEXT
        (heard, _), code = last_words(endless)
        assert (heard["text"], code) == (TEXT, 1012)
        upload.sendall(FORM[999:])
        assert TEXT.encode() in rest_of(upload)
        assert server.process.wait(60) == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--port", "{port}"], "Choose another --port"),
        (["--port", "0", "--wyoming_port", "{port}"], "Choose another --wyoming_port"),
        (["--api_key_file", "{folder}/key"], "must hold the key alone"),
        (["--device", "cuda:99"], "cuda"),
    ],
)
def test_a_mistake_in_the_flags_is_named(server, tmp_path, capsys, flags, message):
    (tmp_path / "key").write_text("\n")
    flags = [flag.format(port=server.port, folder=tmp_path) for flag in flags]
    assert serve.COMMAND.run(["--model", str(MODEL), *flags]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_a_missing_extra_gets_its_remedy(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert serve.COMMAND.run(["--model", str(MODEL)]) == 2
    assert capsys.readouterr().err.endswith("pip install 'deepspeech_pt[serve]'\n")
