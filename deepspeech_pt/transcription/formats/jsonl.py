"""A line of JSON for each segment that has words."""

import json

from deepspeech_pt.inference.transcript import Transcript
from deepspeech_pt.transcription.formats import Format, WriteOptions
from deepspeech_pt.transcription.formats.json import candidates, span


def _write(transcript: Transcript, options: WriteOptions) -> str:
    lines = (
        ({"audio": options.name} if options.name else {})
        | ({"speaker": segment.speaker} if segment.speaker else {})
        | {"text": segment.text, **span(segment.start_time, segment.end_time)}
        | {"transcripts": candidates([segment], options.extended)}
        for segment in transcript.segments
        if segment.words
    )
    return "".join(json.dumps(line) + "\n" for line in lines)


FORMAT = Format(".jsonl", _write, has_alternatives=True, is_incremental=True)
