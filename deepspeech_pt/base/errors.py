"""The errors that a user can mend."""

import errno
import numbers
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

_LONG_WINDOWS_PATH = 200  # of 260 at most, but temporary names beside it are longer


class InputError(ValueError):
    """A mistake in a file, flag or argument. The message names it and the remedy."""


class Interrupted(KeyboardInterrupt):
    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number

    def __reduce__(self) -> tuple[type["Interrupted"], tuple[str, int]]:
        return Interrupted, (str(self), self.signal_number)

    def _render_traceback_(self) -> list[str]:
        """What IPython shows."""
        return [f"Interrupted: {self}"]


class NoRoomError(InputError):
    """A single item is too much for the device's memory, however the work is split."""


def explain_os_error(error: OSError) -> str:
    remedies: dict[int | None, str] = {
        errno.ENOSPC: "Free some space and run the command again.",
        errno.EDQUOT: "Free some space and run the command again.",
        errno.EFBIG: "Raise the limit on file sizes (ulimit -f), or choose another disk.",
        errno.ENOENT: "Check the path.",
        errno.EACCES: "Check its permissions, or choose another path.",
        errno.EROFS: "Choose a path that can be written to.",
    }
    if os.name == "nt":
        remedies[errno.EACCES] = "Close any program that has it open, or check its permissions."
        if len(str(error.filename)) >= _LONG_WINDOWS_PATH:
            remedies[errno.ENOENT] = "Choose a shorter path, or enable Windows' long paths."
    subject = f"{error.filename}: " if error.filename else ""
    return f"{subject}{error.strerror or error}. {remedies.get(error.errno, '')}".strip()


def suggestion(name: str, known: Iterable[str], prefix: str = "") -> str:
    """A sentence, with a space before it, that offers the nearest known name; or nothing."""
    nearest = get_close_matches(name, list(known), n=1)
    return f" Did you mean {prefix}{nearest[0]}?" if nearest else ""


class ModelError(InputError, RuntimeError):
    """The `deepspeech` package raised RuntimeError, which scripts written for it catch."""


@contextmanager
def as_model_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise ModelError(str(error)) from error
    except OSError as error:
        raise ModelError(explain_os_error(error)) from error


def checked_count(name: str, count: object) -> int:
    if not isinstance(count, numbers.Integral) or int(count) < 1:
        raise ModelError(f"{name} must be a whole number of at least 1, not {count!r}.")
    return int(count)
