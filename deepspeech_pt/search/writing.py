"""Writes hits as a table, as JSON, as tiers for ELAN or Praat, or as clips."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
import soundfile

from deepspeech_pt.audio.reading import open_clip
from deepspeech_pt.base.atomic import all_or_none, atomic_path, write_atomically
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.machine import storable_name
from deepspeech_pt.base.progress import note
from deepspeech_pt.corpus.row import clip_name
from deepspeech_pt.corpus.writing import spreadsheet_text
from deepspeech_pt.inference.transcript import WordMetadata
from deepspeech_pt.search.hits import Hit
from deepspeech_pt.search.settings import HitOutput
from deepspeech_pt.transcription.formats import eaf, format_named, printable, textgrid
from deepspeech_pt.transcription.formats.tiers import Tier, intervals_of
from deepspeech_pt.transcription.output_names import output_paths

_CONTEXT = 1.0  # seconds on either side of a hit, in its clip


def write_hits(hits: Sequence[Hit], output: HitOutput) -> None:
    """The table is printed beside any files."""
    if output.output_dir and hits:
        with all_or_none():
            write = _write_clips if output.format == "clips" else _write_tiers
            count = write(hits, output, output.output_dir)
        note(f"Wrote {count:,} file{'s' * (count > 1)} into {output.output_dir}.")
    for line in map(_json, hits) if output.format == "json" else _table(hits):
        print(line)


def _json(hit: Hit) -> str:
    clip = hit.clip
    found = {"query": hit.query, "audio": str(clip._replace(channel=None))}
    times = {"start": hit.start, "end": hit.end, "score": float(f"{hit.score:.6g}")}
    return json.dumps(found | times | ({} if clip.channel is None else {"channel": clip.channel}))


def _table(hits: Sequence[Hit]) -> Iterator[str]:
    yield from ["query\tscore\tstart\tend\taudio"] if hits else []
    for hit in hits:
        query, audio = (printable(spreadsheet_text(cell)) for cell in (hit.query, hit.clip))
        yield f"{query}\t{hit.score:.2f}\t{hit.start:.2f}\t{hit.end:.2f}\t{audio}"


def _write_clips(hits: Sequence[Hit], output: HitOutput, folder: Path) -> int:
    """A folder for each query, in which the names sort by rank."""
    taken: set[str] = set()
    for query, own in groupby(hits, lambda hit: hit.query):
        name = storable_name(re.sub(r"[\s./\\*]+", "_", printable(query)).strip("_")[-50:] or "_")
        while name.casefold() in taken:
            name += "_"
        taken.add(name.casefold())
        ranked = list(own)
        for rank, hit in enumerate(ranked, 1):
            number, source = f"{rank:0{len(str(len(ranked)))}}", clip_name(hit.clip)[-50:]
            target = folder / name / storable_name(f"{number}-{source}-{hit.start:.2f}.wav")
            _write_clip(hit, _free(target, output))
    return len(hits)


def _write_clip(hit: Hit, target: Path) -> None:
    start = max(hit.start - _CONTEXT, 0)
    end = min(hit.end + _CONTEXT, hit.track.recording.clip.offset + hit.track.seconds)
    part = hit.clip._replace(offset=start, duration=end - start)
    with open_clip(part, salvage=True) as sound, atomic_path(target) as partial:
        soundfile.write(partial, np.concatenate(list(sound.blocks)).clip(-1, 1), sound.rate)


def _write_tiers(hits: Sequence[Hit], output: HitOutput, folder: Path) -> int:
    """A file for each recording that has hits, with a tier for each query and channel."""
    by_file: dict[str, list[Hit]] = {}
    for hit in hits:
        by_file.setdefault(str(hit.clip._replace(channel=None)), []).append(hit)
    suffix, recordings = format_named(output.format).suffix, []
    for first, *_ in by_file.values():
        listed, clip = first.track.recording, first.clip._replace(channel=None)
        name = listed.output.with_name(storable_name(f"{clip_name(clip)}.hits{suffix}"))
        recordings.append(replace(listed, clip=clip, output=name))
    targets = output_paths(recordings, folder, suffix, [])
    for own, recording, target in zip(by_file.values(), recordings, targets, strict=True):
        tiers = list(_tiers(own))
        seconds = max(hit.track.recording.clip.offset + hit.track.seconds for hit in own)
        write_atomically(
            _free(target, output),
            eaf.document(tiers, recording.clip, target.parent)
            if output.format == "eaf"
            else textgrid.document(tiers, seconds),
        )
    return len(targets)


def _tiers(hits: Sequence[Hit]) -> Iterator[Tier]:
    """They are drafts, which ds-import does not take for a person's text."""
    by_name: dict[str, list[WordMetadata]] = {}
    for hit in hits:
        channel = "" if hit.clip.channel is None else f" [channel {hit.clip.channel}]"
        word = WordMetadata(f"{hit.query} ({hit.score:.2f})", hit.start, hit.end)
        by_name.setdefault(printable(f"hits@{hit.query}{channel}"), []).append(word)
    for name, words in by_name.items():
        intervals = list(intervals_of(sorted(words, key=lambda word: word.start_time)))
        yield Tier(name, None, intervals, intervals)


def _free(target: Path, output: HitOutput) -> Path:
    if os.path.lexists(target) and not output.overwrite:
        raise InputError(f"{target} exists. Give another --output_dir, or --overwrite.")
    return target
