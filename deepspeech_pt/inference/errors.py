"""Errors that both kinds of caller catch: this package's and the `deepspeech` package's."""

import numbers
from collections.abc import Iterator
from contextlib import contextmanager

from deepspeech_pt.base.errors import InputError, explain_os_error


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
