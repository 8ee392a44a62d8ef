import logging
import os
import subprocess
import sys

import pytest

from deepspeech_pt.base import progress as module
from deepspeech_pt.base.progress import note, progress, verbosity, warn


def test_a_log_gets_plain_lines_with_the_time_left(capsys, monkeypatch):
    clock = iter([0, 10, 40, 50])
    monkeypatch.setattr(module, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    with progress("Epoch 1", 8) as advance:
        for _ in range(3):
            advance(status="loss 3")
    assert capsys.readouterr().err == "Epoch 1: 25%, 0:02:00 left, loss 3\n"


def test_a_terminal_gets_a_bar_and_its_title_stays_text():
    pty = pytest.importorskip("pty")
    script = (
        "from deepspeech_pt.base.progress import progress\n"
        "with progress('[red]set[/x]', 2) as advance: advance()"
    )
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    subprocess.run([sys.executable, "-c", script], stderr=terminal, check=True, env=environment)
    os.close(terminal)
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen)
    assert "[red]set[/x]" in shown and "\x1b[" in shown


def test_verbosity_lasts_for_its_block(capsys):
    with verbosity(logging.WARNING):
        note("hidden")
        warn("shown")
    note("back")
    assert capsys.readouterr().err == "Warning: shown\nback\n"
