"""The property that every parser has: it reads an edited file, or raises InputError."""

import signal
import traceback
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import hypothesis
from hypothesis import strategies as st

from deepspeech_pt.base.errors import InputError
from tests.fuzzing.strategies import item_of


class Sample(NamedTuple):
    path: Path  # where its edits are written
    content: bytes
    edited: Callable  # from bytes to a strategy
    read: Callable  # of the path


def property_of(samples, findings, case_seconds):
    """A function of the bytes that Hypothesis draws an edit from, and a count of its outcomes.

    The first file that fails at each line is kept in the folder `findings`.

    Hypothesis's own search spends most cases near those that it has tried. From random bytes it
    makes about 60% more different files.
    """
    counts = Counter()

    @st.composite
    def edited_samples(draw):
        sample = item_of(draw, samples)
        for _ in range(item_of(draw, [1, 1, 1, 2, 2, 4])):
            sample = sample._replace(content=draw(sample.edited(sample.content)))
        return sample

    @hypothesis.settings(database=None, verbosity=hypothesis.Verbosity.quiet)
    @hypothesis.given(edited_samples())
    def is_read_or_refused(sample):
        sample.path.unlink()  # the last case may still be mapped
        sample.path.write_bytes(sample.content)
        signal.setitimer(signal.ITIMER_PROF, case_seconds)  # ends the process, even in native code
        try:
            sample.read(sample.path)
            counts["accepted"] += 1
        except InputError:
            counts["refused"] += 1
        except Exception as error:
            counts["failed"] += 1
            place = traceback.extract_tb(error.__traceback__)[-1]
            kept = findings / f"{place.name.strip('<>')}-{place.lineno}-{sample.path.name}"
            if not kept.exists():
                kept.write_bytes(sample.content)
                print(f"\n{kept}:\n{traceback.format_exc(-4)}", flush=True)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)

    return is_read_or_refused.hypothesis.fuzz_one_input, counts
