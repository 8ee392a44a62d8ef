"""Reads Transcriber's .trs: speakers' turns, which `Sync` marks cut into stretches."""

import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus.manifests.cells import parse_time
from deepspeech_pt.importers.annotations import Annotation, AnnotationFile, medium_named, read_xml


def read_trs(path: Path) -> AnnotationFile:
    document = read_xml(path, "Transcriber")
    if document.tag != "Trans":
        raise InputError(f"{path} is no Transcriber file: its root is <{document.tag[:40]}>.")
    names = {who.get("id"): who.get("name", "").strip() for who in document.iter("Speaker")}
    annotations: list[Annotation] = []
    for turn in document.iter("Turn"):
        speakers = [names.get(key) or key for key in turn.get("speaker", "").split()]
        by_number = {str(number): name for number, name in enumerate(speakers, 1)}
        for start, end, texts in _stretches(turn):
            number, *others = texts
            speaker = by_number.get(number) if number or speakers[1:] else by_number.get("1")
            doubt = "several people speak at once." if others else ""
            text = " ".join(texts.values())
            annotations.append(
                Annotation(len(annotations) + 1, start, end, text, "", speaker, doubt=doubt)
            )
    name = document.get("audio_filename", "").strip()
    return AnnotationFile(annotations, media=[medium_named(name)] if name else [])


def _stretches(turn: Element) -> Iterator[tuple[float, float, dict[str, str]]]:
    """Those with words, which are given by the number of `Who` says them, or by "".

    Events and comments keep their text in attributes, so it is never among the words.
    """
    start, who = _time(turn, "startTime"), ""
    words: dict[str, list[str]] = defaultdict(list, {who: (turn.text or "").split()})
    for mark in [*turn, Element("Sync", time=turn.get("endTime", ""))]:
        if mark.tag == "Sync":
            end = _time(mark, "time")
            if texts := {number: " ".join(own) for number, own in words.items() if own}:
                yield start, end, texts
            start, words = end, defaultdict(list)
        elif mark.tag == "Who":
            who = mark.get("nb", "")
        words[who] += (mark.tail or "").split()


def _time(element: Element, name: str) -> float:
    seconds = parse_time(element.get(name, ""))
    return math.nan if seconds is None else seconds
