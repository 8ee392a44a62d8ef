"""Praat's TextGrid in its long form, in which a tier's intervals cover the whole recording."""

import re
from collections.abc import Sequence
from itertools import pairwise

from deepspeech_pt.importers.fingerprints import digest_of
from deepspeech_pt.inference.transcript import Transcript
from deepspeech_pt.transcription.formats import WORDLESS, Format, WriteOptions
from deepspeech_pt.transcription.formats.tiers import Tier, tiers_of

_ESCAPES = str.maketrans({'"': '""', "\\": r"\bs"})  # a bare backslash starts a trigraph


def _write(transcript: Transcript, _: WriteOptions) -> str:
    return document(list(tiers_of(transcript)), transcript.duration)


def document(tiers: Sequence[Tier], duration: float) -> str:
    tiers = [*tiers, *(_fingerprints(tier) for tier in tiers if tier.drafts)]
    ends = (tier.intervals[-1][1] for tier in tiers if tier.intervals)
    total = max(round(duration * 1000), 1, *ends)
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", "xmin = 0"]
    lines += [f"xmax = {total / 1000}", "tiers? <exists>", f"size = {len(tiers)}", "item []:"]
    for number, (name, tier) in enumerate(((t.name, t.intervals) for t in tiers), 1):
        labels = {start: (text or WORDLESS).translate(_ESCAPES) for start, _, text in tier}
        times = sorted({0, total, *labels, *(end for _, end, _ in tier)})
        fields = ['class = "IntervalTier"', f'name = "{name.translate(_ESCAPES)}"', "xmin = 0"]
        fields += [f"xmax = {total / 1000}", f"intervals: size = {len(times) - 1}"]
        for position, (start, end) in enumerate(pairwise(times), 1):
            fields += [f"intervals [{position}]:", f"    xmin = {start / 1000}"]
            fields += [f"    xmax = {end / 1000}", f'    text = "{labels.get(start, "")}"']
        lines += [f"    item [{number}]:", *(f"        {field}" for field in fields)]
    return "".join(f"{line} \n" if line.startswith(" ") else f"{line}\n" for line in lines)


def _fingerprints(lines: Tier) -> Tier:
    """Praat saves nothing but tiers."""
    intervals = [(start, end, digest_of(text)) for start, end, text in lines.drafts]
    return Tier(re.sub("^[^@]*", "draft", lines.name), lines.speaker, intervals)


FORMAT = Format(".TextGrid", _write, has_lines=True)
