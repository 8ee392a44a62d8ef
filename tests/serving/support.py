"""A real ds-serve on a free port, and the real clients of its protocols."""

import asyncio
import io
import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from http.client import HTTPConnection

import openai
import soundfile
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.client import AsyncTcpClient

from tests.inference.support import MODEL, RATE, SPEECH
from tests.support import SCRIPTS

EOF_MESSAGE = '{"eof" : 1}'
ROUTE = "/v1/audio/transcriptions"
FORM_TYPE = "multipart/form-data; boundary=b"

# A prelude: the server takes its loopback address for one that other machines can reach.
ON_A_NETWORK = "from deepspeech_pt.serving.settings import Access; Access.is_local = False"


class Server:
    def __init__(self, process, key):
        self.process, self.key, self.log = process, key, ""
        while "Serving " not in self.log:
            line = process.stderr.readline()
            assert line, self.log
            self.log += line
        found = re.findall(r"://([\d.]+):(\d+)", self.log)
        self.wyoming_port, self.port = (int(port) for _, port in found)
        self.wyoming_host, self.host = (host for host, _ in found)
        self.url = f"http://127.0.0.1:{self.port}"

    def openai(self, key=None):
        key, direct = key or self.key or "none", openai.DefaultHttpxClient(trust_env=False)
        return openai.OpenAI(
            base_url=f"{self.url}/v1", api_key=key, max_retries=0, timeout=60, http_client=direct
        )

    def transcribe(self, content, name="a.wav", **options):
        with self.openai() as client:
            file = (name, content)
            return client.audio.transcriptions.create(model="whisper-1", file=file, **options)

    def request(self, method, path, body=None, **headers):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request(method, path, body, {n.replace("_", "-"): v for n, v in headers.items()})
        response = connection.getresponse()
        response.content = response.read()
        connection.close()
        return response

    def socket(self, port=None):
        return socket.create_connection(("127.0.0.1", port or self.port), timeout=60)

    @contextmanager
    def websocket(self, origin=None, **config):
        path = f"/?api_key={self.key}" if self.key else ""
        url = f"ws://127.0.0.1:{self.port}{path}"
        with connect(url, origin=origin, proxy=None, max_queue=None) as client:
            if config:
                client.send(json.dumps({"config": config}))
            yield client

    def vosk(self, samples=SPEECH, size=8000, **config):
        """The replies, as Vosk's example client gets them."""
        with self.websocket(**{"sample_rate": RATE} | config) as client:
            replies = converse(client, [*pieces(samples, size), EOF_MESSAGE])
            assert last_words(client) == ([], 1000)
        return replies

    def wyoming(self, *events, replies=1):
        async def talk():
            async with (
                asyncio.timeout(60),
                AsyncTcpClient(self.wyoming_host, self.wyoming_port) as client,
            ):
                for event in events:
                    await client.write_event(event.event())
                return [await client.read_event() for _ in range(replies)]

        return asyncio.run(talk())

    def wait_for_connections(self, count):
        deadline = time.monotonic() + 60
        while json.loads(self.request("GET", "/health").content)["connections"] != count:
            assert time.monotonic() < deadline
            time.sleep(0.02)


@contextmanager
def running(*flags, model=MODEL, key=None, prelude=None, may_fail=False):
    """It must end well on SIGTERM, and never print a traceback. `prelude` is run first."""
    program = [SCRIPTS / "ds-serve"]
    if prelude:
        main = "from deepspeech_pt.cli.serve import main; raise SystemExit(main())"
        program = [sys.executable, "-c", f"{prelude}\n{main}"]
    command = [*program, "--model", model, "--port", 0, "--wyoming_port", 0, *flags]
    env = os.environ | ({"DEEPSPEECH_PT_API_KEY": key} if key else {})
    with subprocess.Popen([*map(str, command)], stderr=subprocess.PIPE, text=True, env=env) as p:
        try:
            yield Server(p, key)
            p.terminate()
            assert p.wait(60) == 0 or os.name == "nt"  # where that is a kill
        finally:
            p.kill()
            log = p.stderr.read()
            assert may_fail or ("Traceback" not in log and "ERROR" not in log), log


def pieces(samples, size):
    content = samples.tobytes()
    return [content[start : start + size] for start in range(0, len(content), size)]


def converse(client, messages):
    replies = []
    for message in messages:
        client.send(message)
        replies.append(json.loads(client.recv(60)))
    return replies


def last_words(client):
    """The replies until the server closes, and its code."""
    replies = []
    try:
        while True:
            replies.append(json.loads(client.recv(60)))
    except ConnectionClosed as closed:
        return replies, closed.rcvd.code


def texts(replies):
    return [reply["text"] for reply in replies if reply.get("text")]


def spoken(samples=SPEECH, rate=RATE, channels=1):
    """The events that Home Assistant sends."""
    format = rate, samples.itemsize, channels
    chunks = (AudioChunk(*format, piece) for piece in pieces(samples, 2048))
    return [AudioStart(*format), *chunks, AudioStop()]


def wav(samples=SPEECH, rate=RATE, format="WAV"):
    soundfile.write(file := io.BytesIO(), samples, rate, format=format)
    return file.getvalue()


def form(content, name="a", **fields):
    """A request's body, of FORM_TYPE."""
    parts = {f'name="{field}"': value.encode() for field, value in fields.items()}
    parts[f'name="file"; filename="{name}"'] = content
    part = b"--b\r\nContent-Disposition: form-data; %b\r\n\r\n%b\r\n"
    return b"".join(part % (head.encode(), value) for head, value in parts.items()) + b"--b--\r\n"
