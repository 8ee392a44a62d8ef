"""No port is open to other machines unless the flags say so."""

import sys

import pytest
from wyoming.info import Describe

from deepspeech_pt.cli import serve
from deepspeech_pt.serving.settings import KEY_VARIABLE, Access
from tests.serving.support import running

# Every address from 127.0.0.1 up is Linux's own, which tells two listeners apart.
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs 127.0.0.2")


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    monkeypatch.delenv(KEY_VARIABLE, raising=False)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        *((["--host", host], "give --allow_anonymous") for host in ("0.0.0.0", "::", "[::]", "0")),
        (["--host", "0.0.0.0", "--wyoming_port", "0", "--wyoming_host", "0.0.0.0"], "Set a key"),
        (["--host", "1:2"], "no known address"),
        (["--wyoming_host", "127.0.0.1"], "Add --wyoming_port"),
        (["--allowed_origins", "null"], "Set a key"),
        *(
            (["--allowed_origins", site], "takes sites such as")
            for site in ("*", "https://*.example", "https://", "https://a.example/page")
        ),
    ],
)
def test_flags_that_would_let_anyone_in_are_refused_before_the_model_is_opened(
    tmp_path, capsys, flags, message
):
    assert serve.COMMAND.run(["--model", str(tmp_path / "absent"), *flags]) == 2
    assert message in capsys.readouterr().err


def test_a_key_is_needless_on_loopback_or_where_it_is_declined(monkeypatch):
    assert [Access(host=host).api_key() for host in ("localhost", "::1", "127.0.0.2")] == [None] * 3
    assert Access(host="0.0.0.0", allow_anonymous=True).api_key() is None
    monkeypatch.setenv(KEY_VARIABLE, "sesame")
    assert Access(host="0.0.0.0", allow_anonymous=True).api_key() == "sesame"
    assert Access(host="0.0.0.0", allowed_origins=("null",)).api_key() == "sesame"


@linux_only
@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "flags", "address"),
    [
        ("sesame", [], "127.0.0.1"),
        ("sesame", ["--wyoming_host", "127.0.0.3"], "127.0.0.3"),
        (None, [], "127.0.0.2"),
    ],
)
def test_with_a_key_wyoming_leaves_this_machine_only_when_told(key, flags, address):
    with running("--host", "127.0.0.2", *flags, key=key) as server:
        assert (server.host, server.wyoming_host) == ("127.0.0.2", address)
        assert server.wyoming(Describe())[0].type == "info"


@pytest.mark.parametrize("content", ["sesame", "\ufeffsesame \r\n\r\n"])
def test_a_key_file_is_read_as_an_editor_saves_it(tmp_path, content):
    (file := tmp_path / "key").write_text(content, encoding="utf-8")
    assert Access(api_key_file=file).api_key() == "sesame"
