import signal

import pytest

from deepspeech_pt.base.control import Control
from tests.support import posix_only

pytestmark = posix_only


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"])
def test_a_signal_stops_and_its_repeat_spares_the_clean_up(name):
    number, cleaned = getattr(signal, name), False
    before = signal.signal(number, lambda *_: None)
    try:
        with pytest.raises(KeyboardInterrupt) as stop, Control().taking_signals():
            try:
                signal.raise_signal(number)
            finally:
                signal.raise_signal(number)
                cleaned = True
    finally:
        signal.signal(number, before)
    assert cleaned and stop.value.signal_number == number


def test_under_nohup_a_hang_up_is_ignored():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with (control := Control()).taking_signals(), control.deferring():
            signal.raise_signal(signal.SIGHUP)
    finally:
        signal.signal(signal.SIGHUP, before)
    assert not control.stop_signal
