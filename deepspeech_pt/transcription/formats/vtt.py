"""WebVTT, with a voice for each speaker."""

from html import escape

from deepspeech_pt.inference.transcript import Transcript
from deepspeech_pt.transcription.formats import Format, WriteOptions, printable
from deepspeech_pt.transcription.formats.cues import cues_of


def _write(transcript: Transcript, _: WriteOptions) -> str:
    blocks = ["WEBVTT"]
    for cue in cues_of(transcript):
        voice = f"<v {escape(printable(cue.speaker), quote=False)}>" if cue.speaker else ""
        blocks.append(f"{cue.times('.')}\n{voice}{escape(cue.text, quote=False)}")
    return "\n\n".join([*blocks, ""])


FORMAT = Format(".vtt", _write, has_lines=True)
