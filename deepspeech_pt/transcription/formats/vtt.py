"""WebVTT, with a voice for each speaker."""

from html import escape

from deepspeech_pt.importers.fingerprints import HEADING, listed
from deepspeech_pt.inference.transcript import Transcript
from deepspeech_pt.transcription.formats import Format, WriteOptions, printable
from deepspeech_pt.transcription.formats.cues import cues_of, logged_cues


def _write(transcript: Transcript, _: WriteOptions) -> str:
    blocks, cues = ["WEBVTT"], cues_of(transcript)
    if draft := listed(cue.spoken for cue in cues if cue.is_draft):
        blocks.append(f"NOTE {HEADING} {draft}")
    for cue in cues:
        voice = f"<v {escape(printable(cue.speaker), quote=False)}>" if cue.speaker else ""
        blocks.append(f"{cue.times('.')}\n{voice}{escape(cue.text, quote=False)}")
    return "\n\n".join([*blocks, ""])


FORMAT = Format(".vtt", _write, has_lines=True, logged_lines=logged_cues)
