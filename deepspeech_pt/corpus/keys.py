"""Names for cached results that depend on how this version reads a corpus."""

import hashlib
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from deepspeech_pt.base.cache import name_for

_PACKAGE = Path(__file__).parent.parent
_DECODERS = ("av", "soundfile")


def key_of(*parts: object) -> str:
    """A name for something derived from `parts` by this version of the code."""
    return name_for(_code_stamp(), parts)


@cache
def _code_stamp() -> str:
    """An upgrade, ours or a decoder's, may read a file differently."""
    digest = hashlib.sha256()
    for name in ("audio", "config", "corpus", "text"):
        for source in sorted((_PACKAGE / name).rglob("*.py")):
            digest.update(source.read_bytes())
    for library in _DECODERS:  # when it was installed: asking its version costs more than a start
        origin = (spec := find_spec(library)) and spec.origin
        with suppress(OSError):
            digest.update(str(Path(origin or library).stat().st_mtime_ns).encode())
    return digest.hexdigest()
