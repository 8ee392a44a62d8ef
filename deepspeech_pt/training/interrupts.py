"""Turns Ctrl-C and SIGTERM into a request that the loop answers between steps."""

import signal
import threading
from typing import Any, Self


class Interrupted(KeyboardInterrupt):
    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


class Interrupts:
    def __init__(self) -> None:
        self.signal_number = 0  # none yet
        self._earlier_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._earlier_handlers[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._earlier_handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _receive(self, number: int, _frame: object) -> None:
        if number == self.signal_number == signal.SIGINT:
            raise Interrupted("stopped at once. A rerun resumes from the last checkpoint.", number)
        self.signal_number = number
