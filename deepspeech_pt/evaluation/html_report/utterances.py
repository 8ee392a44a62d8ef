"""The worst utterances: their differences, marked, and their audio."""

import base64
import io
import unicodedata
from collections.abc import Iterator, Sequence
from heapq import nlargest
from itertools import groupby
from xml.etree.ElementTree import Element

import numpy as np
import soundfile
from rapidfuzz.distance import Levenshtein

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.audio.reading import blocks
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.evaluation.html_report.markup import Content, facts, shortened, tag
from deepspeech_pt.evaluation.results import RowResult

_LONGEST_TEXT = 1500  # characters
_LONGEST_AUDIO = 20  # seconds
_AUDIO_RATE = 16000


def worst_utterances(wrong: Sequence[RowResult], count: int) -> Element:
    worst = nlargest(count, wrong, key=lambda row: (row.wer, row.cer, row.loss))
    return tag("ol.utterances", *map(_utterance, worst))


def _utterance(result: RowResult) -> Element:
    row, direction = result.row, _direction(result.reference + result.hypothesis)
    reference, output = _differences(result.reference, result.hypothesis)
    scores = [
        ("WER", f"{result.wer:.0%}"),
        ("CER", f"{result.cer:.0%}"),
        ("Loss", f"{result.loss:.1f}"),
    ]
    texts = tag(
        "dl.texts",
        tag("dt", "Reference"),
        tag("dd", *reference, dir=direction),
        tag("dt", "Output"),
        tag("dd", *output, dir=direction) if output else tag("dd", tag("i.quiet", "nothing")),
    )
    origin = tag("p.origin", tag("bdi", str(row.clip)), title=row.place)
    listening = tag("div.listening", facts("scores", scores), *_player(row.clip))
    return tag("li.card", tag("div", texts, origin), listening)


def _differences(reference: str, output: str) -> tuple[list[Content], list[Content]]:
    """Whole words are marked, because a mark inside a word breaks scripts that join letters."""
    unspaced = " " not in reference and "W" in map(unicodedata.east_asian_width, reference)
    said, written = (list(text) if unspaced else text.split() for text in (reference, output))
    edits = Levenshtein.editops(said, written)
    gap = "" if unspaced else " "
    return (
        list(_marked(said, {e.src_pos for e in edits if e.tag != "insert"}, "del", gap)),
        list(_marked(written, {e.dest_pos for e in edits if e.tag != "delete"}, "ins", gap)),
    )


def _marked(units: Sequence[str], wrong: set[int], mark: str, gap: str) -> Iterator[Content]:
    room = _LONGEST_TEXT
    for is_wrong, run in groupby(range(len(units)), wrong.__contains__):
        whole = gap.join(units[i] for i in run)
        text = shortened(whole, room)
        yield tag(mark, text) if is_wrong else text
        if text != whole:
            return
        room = max(room - len(text) - len(gap), 1)
        yield gap


def _direction(text: str) -> str:
    """That of most letters: the first alone misleads when a sentence opens with a foreign name."""
    kinds = [unicodedata.bidirectional(character) for character in text]
    return "rtl" if kinds.count("R") + kinds.count("AL") > kinds.count("L") else "ltr"


def _player(clip: Clip) -> Iterator[Element]:
    limit = _LONGEST_AUDIO * _AUDIO_RATE
    samples = np.empty(0, np.float32)
    try:
        for block in blocks(clip, _AUDIO_RATE):
            samples = np.concatenate([samples, block])
            if len(samples) > limit:
                break
    except InputError as error:
        yield tag("p.quiet", f"No audio. {error}")
        return
    yield tag("audio", controls="", preload="metadata", src=_data_address(samples[:limit]))
    if len(samples) > limit:
        yield tag("p.quiet", f"The first {_LONGEST_AUDIO} seconds.")


def _data_address(samples: Floats) -> str:
    """MP3 is small and plays in every browser, but an old system libsndfile cannot write it."""
    kind, media_type = ("MP3", "mpeg") if soundfile.check_format("MP3") else ("WAV", "wav")
    encoded = io.BytesIO()
    soundfile.write(encoded, samples.clip(-1, 1), _AUDIO_RATE, format=kind)
    return f"data:audio/{media_type};base64,{base64.b64encode(encoded.getvalue()).decode()}"
