"""A line of plain text; or one for each turn, after its speaker's name."""

from itertools import groupby

from deepspeech_pt.importers.draft_log import untimed
from deepspeech_pt.importers.fingerprints import Line
from deepspeech_pt.inference.transcript import Transcript
from deepspeech_pt.transcription.formats import Format, WriteOptions

_ONE_LINE = str.maketrans("\t\n\r", "   ")


def _write(transcript: Transcript, options: WriteOptions) -> str:
    spoken = (segment for segment in transcript.segments if segment.words)
    turns = [
        (f"{speaker}: " if speaker else "") + Transcript(list(segments)).text
        for speaker, segments in groupby(spoken, lambda segment: segment.speaker)
    ]
    name = options.name.translate(_ONE_LINE) + "\t" if options.name else ""
    return "".join(f"{name}{turn.translate(_ONE_LINE)}\n" for turn in turns or [""])


def _lines(transcript: Transcript) -> list[tuple[Line, bool]]:
    is_draft = all(segment.is_draft for segment in transcript.segments)
    return [(untimed(_write(transcript, WriteOptions())), is_draft)]


FORMAT = Format(".txt", _write, is_incremental=True, logged_lines=_lines)
