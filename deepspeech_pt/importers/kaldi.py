"""wav.scp and text, with segments and utt2spk where they exist. No command is ever run."""

import os
import re
import shlex
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus.manifests.cells import parse_time
from deepspeech_pt.corpus.row import Row, bad_row
from deepspeech_pt.importers.entries import (
    Entry,
    find,
    first_word,
    make_row,
    numbered_lines,
    segment_row,
    sets_of,
)

_SEGMENT = re.compile(r"(\S+)\s+(\d*\.?\d+)\.?\s+(-1(?:\.0*)?|\d*\.?\d+)\.?(?:\s+(\d))?")
_JOB_FOLDER = re.compile(r"split\d+\w*")  # where Kaldi copies a folder's rows for parallel jobs


# Programs that only change a file's format: their switches, and their options that take a value.
# An option that is not here may change the speech, so its command is not understood.
_FFMPEG = (
    r"-(?:nostdin|y|n|hide_banner|nostats|vn|sn|dn|bitexact)",
    r"-(?:i|ss|t|to|map_channel|af|filter:a|f|ar|ac|ab|acodec|c|c:a|codec:a|b:a"
    r"|sample_fmt|v|loglevel|threads|map_metadata|fflags)",
)
_CONVERTERS = {
    "avconv": _FFMPEG,
    "cat": ("", ""),
    "ffmpeg": _FFMPEG,
    "flac": (r"-[cdsfF]+|--(?:decode|stdout|silent|totally-silent|force)", r"-o"),
    "lame": (r"--(?:decode|quiet|silent)|-S", ""),
    "mpg123": (r"-[qm]|--(?:quiet|mono)", r"-[wr]|--(?:wav|rate)"),
    "oggdec": (r"-Q|--quiet", r"-[ob]|--output"),
    "opusdec": (r"--(?:quiet|force-wav|no-dither)", r"--rate"),
    "sox": (
        r"-[qGDRLsu12]|-V\d?|-[rbcet][\w-]+|--(?:norm|guard|no-dither|ignore-length)",
        r"-[rbcetv]|--(?:rate|bits|channels|encoding|type|endian)",
    ),
    "sph2pipe": (r"-[pua]", r"-[fct]"),
    "wav-copy": ("", ""),
}
_SOX_EFFECTS = re.compile(
    r"(?:(?:rate(?: -\w)* [\d.]+k?|channels 1|dither(?: -\w)?|(?:gain|norm|vol)(?: -?[\w.]*\d| -n)*"
    r"|remix (?:(?P<channel>[1-9])|-|1[,-]2)|trim (?P<start>[\d:.]+)(?: (?P<end>=?[\d:.]+))?) )*"
)
_PIPES = {"-", "pipe:", "pipe:0", "pipe:1", "/dev/stdin", "/dev/stdout"}


def read_kaldi(source: Path) -> Iterator[Entry]:
    listings = [
        listing
        for listing in find(source, "wav.scp")
        if not any(map(_JOB_FOLDER.fullmatch, listing.relative_to(source).parts))
    ]
    if source / "wav.scp" in listings:
        listings = [source / "wav.scp"]
    set_of = sets_of(listings, source)
    folder_of: dict[str, Path] = {}
    for listing in listings:
        for utterance, row in _read_folder(listing.parent):
            if (first := folder_of.setdefault(utterance, listing.parent)) != listing.parent:
                raise InputError(
                    f"{first} and {listing.parent} both hold the utterance {utterance}. "
                    "Give one of these folders."
                )
            yield set_of[listing.parent], row._replace(id=utterance)


def _read_folder(folder: Path) -> Iterator[tuple[str, Row]]:
    recordings, texts = _table(folder / "wav.scp"), _table(folder / "text")
    speakers = _table(folder / "utt2spk") if (folder / "utt2spk").exists() else {}
    if not speakers and (folder / "spk2utt").exists():
        lists = _table(folder / "spk2utt").items()
        speakers = {name: (line, who) for who, (line, names) in lists for name in names.split()}
    segments = _table(folder / "segments") if (folder / "segments").exists() else None
    listing = folder / ("wav.scp" if segments is None else "segments")
    utterances = recordings if segments is None else segments
    for name, (line, value) in utterances.items():
        segment = _SEGMENT.fullmatch(value) if segments else None
        recording = segment[1] if segment else name
        text, speaker = (table[name][1] if name in table else "" for table in (texts, speakers))
        if segments and not segment:
            row = bad_row(listing, line, "the line is not `UTTERANCE RECORDING START END`.")
        elif recording not in recordings:
            row = bad_row(listing, line, f"wav.scp lacks the recording {recording}.", "missing")
        elif not (audio := _locate(recordings[recording][1], folder)):
            detail = (
                f"{recordings[recording][1][:80]!r} is neither a file nor a plain conversion of "
                "one. Commands are never run: save the audio, and name the file in wav.scp."
            )
            row = bad_row(listing, line, detail, "unreadable")
        elif segment:
            end = audio.duration if segment[3][0] == "-" else float(segment[3])
            times = audio.offset + float(segment[2]), end and audio.offset + end
            row = segment_row(listing, line, audio.path, times, text, speaker or None)
            channel = int(segment[4]) if segment[4] and audio.channel is None else audio.channel
            row = row._replace(clip=row.clip._replace(channel=channel))
        else:
            row = make_row(listing, line, audio, text, speaker or None)
        yield name, row
    for name, (line, _) in texts.items():
        if name not in utterances:
            yield name, bad_row(folder / "text", line, f"{listing.name} lacks {name}.", "missing")


def _table(path: Path) -> dict[str, tuple[int, str]]:
    """Each key's line number and value."""
    table: dict[str, tuple[int, str]] = {}
    for number, line in numbered_lines(path):
        key, value = first_word(line)
        if table.setdefault(key, (number, value))[1] != value:
            raise InputError(
                f"{path}, line {number}: {key} is already on line {table[key][0]}. Keep one."
            )
    return table


def _locate(value: str, folder: Path) -> Clip | None:
    """A relative path starts from the recipe's folder, which lies somewhere above."""
    try:
        clip = _understand(value) if value.endswith("|") else Clip(value)
    except ValueError:
        return None
    if re.search(r":\d+$", value):  # a place in an archive
        return None
    folder = folder.absolute()
    candidates = [start / clip.file for start in (folder, *list(folder.parents)[:3], Path.cwd())]
    return clip._replace(file=str(next(filter(os.path.isfile, candidates), candidates[0])))


def _understand(pipeline: str) -> Clip:
    """The audio that these commands would give. ValueError if they may do anything else."""
    words = shlex.shlex(pipeline, posix=True, punctuation_chars="|")
    words.whitespace_split, words.commenters = True, ""
    clip = Clip("")
    for is_bar, command in groupby(words, "|".__eq__):
        if not is_bar:
            clip = _convert(clip, *(word for word in command if word not in ("<", "2>/dev/null")))
    if not clip.file or re.search(r"[;&<>$`]|://", str(clip.file)):
        raise ValueError
    return clip


def _convert(clip: Clip, program: str = "", *arguments: str) -> Clip:
    if (program := program.rpartition("/")[2]) not in _CONVERTERS:
        raise ValueError
    switches, valued = _CONVERTERS[program]
    names: list[str] = []
    options, words = {}, iter(arguments)
    for word in words:
        if program == "sox" and len(names) == 2:  # its input and output, then effects
            names += [word, *words]
        elif valued and re.fullmatch(valued, word):
            options[word] = next(words, "")
        elif word == "-" or not word.startswith("-"):
            names.append(word)
        elif not re.fullmatch(switches, word):
            raise ValueError
    source, *rest = [options["-i"], *names] if "-i" in options else names or ["-"]
    if (source in _PIPES) != bool(clip.file) or set(rest[:1]) - _PIPES:
        raise ValueError
    channel, start, end = _selection(program, options, rest[1:])
    if end is not None and not start < end < 1e7:
        raise ValueError
    length = clip.duration and clip.duration - start if end is None else end - start
    channel = channel if clip.channel is None else clip.channel
    return Clip(clip.file or source, None, clip.offset + start, length, channel)


def _selection(
    program: str, options: dict[str, str], effects: list[str]
) -> tuple[int | None, float, float | None]:
    """The channel from 0, the start and the end that a command picks."""
    channel = start = end = length = None
    if program == "sox":
        if not (match := _SOX_EFFECTS.fullmatch("".join(f"{word} " for word in effects))):
            raise ValueError
        channel = int(match["channel"]) - 1 if match["channel"] else None
        start, last = match["start"], match["end"]
        end, length = (last[1:], None) if last and last[0] == "=" else (None, last)
    elif effects:
        raise ValueError
    elif program == "sph2pipe":
        channel = ("1", "2").index(options["-c"]) if "-c" in options else None
        start, _, end = options.get("-t", "").partition(":")
    elif program in ("ffmpeg", "avconv"):
        start, end, length = (options.get(name) for name in ("-ss", "-to", "-t"))
        if choice := options.get("-map_channel") or options.get("-af") or options.get("-filter:a"):
            side = re.sub(r"^(0\.0\.|pan=(mono|1c)\|c0=c?)", "", choice.replace(" ", ""))
            channel = ("FL", "FR").index(side) if side.isalpha() else int(side)
    first = _time(start or "0")
    return channel, first, _time(end) if end else first + _time(length) if length else None


def _time(text: str) -> float:
    if (seconds := parse_time(text)) is None:
        raise ValueError
    return seconds
