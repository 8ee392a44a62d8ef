"""The JSON of the `deepspeech` client. A recording of several segments has no alternatives."""

import json
from typing import Any

from deepspeech_pt.inference.transcript import Segment, Transcript
from deepspeech_pt.transcription.formats import Format, WriteOptions


def _write(transcript: Transcript, options: WriteOptions) -> str:
    heading = {"audio": options.name, "text": transcript.text} if options.name else {}
    document = heading | {"transcripts": candidates(transcript.segments, options.extended)}
    return json.dumps(document, indent=None if options.name else 2) + "\n"


def candidates(segments: list[Segment], extended: bool) -> list[dict[str, Any]]:
    others = segments[0].alternatives if len(segments) == 1 else ()
    return [_candidate(each, extended) for each in (segments, *([other] for other in others))]


def _candidate(segments: list[Segment], extended: bool) -> dict[str, Any]:
    words = [
        {"word": word.text, **span(word.start_time, word.end_time)}
        | ({"confidence": round(word.confidence, 4)} if extended else {})
        | ({"speaker": segment.speaker} if segment.speaker else {})
        for segment in segments
        for word in segment.words
    ]
    text = {"text": Transcript(segments).text} if extended else {}
    return {"confidence": sum((each.score for each in segments), 0.0), **text, "words": words}


def span(start: float, end: float) -> dict[str, float]:
    return {"start_time": round(start, 4), "duration": round(end - start, 4)}


FORMAT = Format(".json", _write, has_alternatives=True)
