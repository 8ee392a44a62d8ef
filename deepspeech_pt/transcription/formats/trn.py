"""NIST's TRN: an utterance's words, then its id in brackets. A speaker's name starts the id."""

import re

from deepspeech_pt.inference.transcript import Transcript
from deepspeech_pt.transcription.formats import Format, WriteOptions, printable


def _write(transcript: Transcript, options: WriteOptions) -> str:
    lines = []
    for speaker, own in transcript.by_speaker().items():
        name = as_id(f"{speaker}-{options.utterance_id}" if speaker else options.utterance_id)
        lines.append(f"{printable(own.text)} ({name})\n")
    return "".join(lines)


def as_id(name: str) -> str:
    """Without what sclite takes for the end of a field, or for a comment."""
    return re.sub(r"[\s();]", "_", printable(name))


FORMAT = Format(".trn", _write)
