"""SubRip, which has no speakers and no escapes.

A segment starts with its speaker's name. An invisible joiner breaks up what would pass for a tag.
"""

import re
from functools import partial

from deepspeech_pt.inference.transcript import Transcript
from deepspeech_pt.transcription.formats import Format, WriteOptions
from deepspeech_pt.transcription.formats.cues import cues_of, logged_cues

_MARKUP = re.compile(r"[<{\\]|--(?=>)")


def _write(transcript: Transcript, _: WriteOptions) -> str:
    return "".join(
        f"{number}\n{cue.times(',')}\n" + _MARKUP.sub("\\g<0>\u2060", cue.text) + "\n\n"
        for number, cue in enumerate(cues_of(transcript, shows_names=True), 1)
    )


FORMAT = Format(".srt", _write, has_lines=True, logged_lines=partial(logged_cues, shows_names=True))
