"""Programs, listed apps and the server's own page get in under any fair name, and no site does."""

import json
from contextlib import closing

import pytest
import websocket

from tests.inference.support import TEXT
from tests.serving.support import EOF_MESSAGE, FORM_TYPE, ON_A_NETWORK, ROUTE, form, running, wav

BROWSER = "Mozilla/5.0 (X11; Linux x86_64)"
LISTED = [
    "https://app.example",
    "app://obsidian.md",
    "chrome-extension://abcdefgh",
    "safari-web-extension://0A1B-2C3D",
    "tauri://localhost",
    "file://",
]
UNLISTED = [
    "http://localhost:8000",
    "https://other.example",
    "http://app.example",
    "https://app.example.other.example",
    "https://appxexample",
    "https://asr.example:8443",  # a name of the server is no caller
    "app://other.md",
    "chrome-extension://ijklmnop",
    "null",
    "",
]


@pytest.fixture(scope="module")
def networked():
    with running("--allow_anonymous", prelude=ON_A_NETWORK) as server:
        yield server


def upload(server, host, origin=None):
    headers = {"Host": host} | ({} if origin is None else {"Origin": origin, "User_Agent": BROWSER})
    return server.request("POST", ROUTE, form(wav()), Content_Type=FORM_TYPE, **headers)


def stream(server, host, /, **options):
    """The status that websocket-client gets, with its own headers for a URL of that host."""
    with server.socket() as connected:
        try:
            client = websocket.create_connection(f"ws://{host}/", socket=connected, **options)
        except websocket.WebSocketBadStatusException as refusal:
            return refusal.status_code
        with closing(client):
            client.send_binary(wav())
            client.send(EOF_MESSAGE)
            assert [json.loads(client.recv()) for _ in range(2)][1]["text"] == TEXT
    return 200


def statuses(server, name):
    """Of a program and of a page under this name. Uploads and streams must agree."""
    host, agent = f"{name}:2700", {"User-Agent": BROWSER}
    found = upload(server, host).status, upload(server, host, f"http://{host}").status
    assert (stream(server, host), stream(server, host, header=agent)) == found
    return found


@pytest.mark.parametrize(
    ("name", "on_loopback", "on_a_network"),
    [
        *(
            (name, (200, 200), (200, 200))
            for name in ("localhost", "[::1]", "host.docker.internal")
        ),
        *(
            (name, (200, 403), (200, 200))
            for name in ("vosk", "nas.local", "host.containers.internal", "asr.svc.cluster.local.")
        ),
        ("asr.example", (200, 200), (200, 403)),  # only the first server lists it
        *(
            (name, (403, 403), (200, 403))
            for name in (
                "rebound.example",
                "rebound.example.",
                "localhost.example",
                "a.local.example",
            )
        ),
    ],
)
def test_a_name_that_a_web_site_could_have_is_refused(
    server, networked, name, on_loopback, on_a_network
):
    assert (statuses(server, name), statuses(networked, name)) == (on_loopback, on_a_network)


def test_a_page_cannot_pass_for_a_program_by_dropping_its_agent_from_an_upload(networked):
    headers = {"Host": "rebound.example", "Origin": "http://rebound.example"}
    assert networked.request("POST", ROUTE, **headers).status == 403


def test_a_program_may_set_its_host_header_alone(server):
    assert stream(server, f"127.0.0.1:{server.port}", host="vosk:2700") == 200


@pytest.mark.parametrize("origin", LISTED + UNLISTED)
def test_only_listed_sites_apps_and_extensions_may_call(server, origin):
    status, shared_with = (200, origin) if origin in LISTED else (403, None)
    asked = {"Access_Control_Request_Method": "POST", "Access_Control_Request_Headers": "x-any"}
    preflight = server.request("OPTIONS", ROUTE, Origin=origin, **asked)
    response = upload(server, "localhost:2700", origin)
    assert (response.status, stream(server, "localhost:2700", origin=origin)) == (status, status)
    assert (preflight.status == 200) == (origin in LISTED)
    for each in (preflight, response):
        assert each.getheader("Access-Control-Allow-Origin") == shared_with


@pytest.mark.slow
def test_the_flag_takes_what_a_refusal_prints(server):
    calls = [("new.example:2700", "http://new.example:2700"), ("localhost", "moz-extension://0a-1")]
    messages = [json.loads(upload(server, *call).content)["error"]["message"] for call in calls]
    flags = [word for message in messages for word in message.split()[-2:]]
    with running(*flags) as mended:
        assert [upload(mended, *call).status for call in calls] == [200, 200]
