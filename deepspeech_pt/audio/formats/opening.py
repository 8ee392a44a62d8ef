"""Chooses a decoder from a file's first bytes. Its library is imported when first needed."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

from deepspeech_pt.audio.clip import AudioError, cut_off
from deepspeech_pt.audio.formats import containers, mpeg, wav
from deepspeech_pt.audio.formats.source import Sound, Span


class _Format(NamedTuple):
    name: str
    signature: bytes  # a regular expression
    demuxer: str  # FFmpeg's name for it
    check: Callable[[Span], object] | None = None
    try_sndfile: bool = False


_FORMATS = [
    _Format("FLAC", rb"fLaC", "flac", None, True),
    _Format("Ogg Vorbis", rb"OggS.{24}\x01vorbis", "ogg", containers.check_ogg, True),
    _Format("Ogg Opus", rb"OggS.{24}OpusHead", "ogg", containers.check_ogg),
    _Format("Ogg", rb"OggS", "ogg", containers.check_ogg),
    _Format("WebM", rb"\x1a\x45\xdf\xa3", "matroska", containers.check_matroska),
    _Format("M4A", rb"\0...(ftyp|moov|mdat|wide|free)", "mov", containers.check_mp4),
    _Format("AIFF", rb"FORM....AIF[FC]", "aiff", containers.check_aiff, True),
    _Format("NIST SPHERE", rb"NIST_1A", "nistsphere", containers.check_sphere, True),
    _Format("AU", rb"\.snd", "au", containers.check_au, True),
    _Format("CAF", rb"caff", "caf", containers.check_caf),
    _Format("Wave64", rb"riff\x2e\x91", "w64", containers.check_wave64, True),
    _Format("AMR", rb"#!AMR", "amr"),
    _Format("WMA", rb"\x30\x26\xb2\x75", "asf"),
    _Format("WavPack", rb"wvpk", "wv"),
]
_MP3 = _Format("MP3", b"", "mp3", mpeg.check_frames)
_AAC = _Format("AAC", b"", "aac", mpeg.check_frames)
_COMPRESSED_WAV = _Format("WAV compressed", b"", "wav")
_MPEG_IN_WAV = (0x50, 0x55)
_NOT_AUDIO = {
    rb"\s*<": "a web page or XML, as a failed download leaves",
    rb"version https://git-lfs": "a Git LFS pointer (run `git lfs pull`)",
    rb"PK\x03\x04|\x1f\x8b": "a compressed archive",
    rb"\0\x05\x16\x07": "a macOS resource fork",
}


def open_sound(span: Span, offset: float, is_whole: bool, cleanup: ExitStack) -> Sound:
    """Only a whole read has its container checked: a segment must not pay for the rest."""
    if not span.size:
        raise AudioError("unreadable", "the file is empty (0 bytes). Copy or record it again.")
    head = span.at(0, 64)
    while tag_length := mpeg.id3_length(head):
        span = span.after(tag_length)
        if not (head := span.at(0, 64)):
            raise cut_off("nothing follows its ID3 tag")

    if head[8:12] == b"WAVE" and head[:4] in (b"RIFF", b"RIFX", b"RF64", b"BW64"):
        layout = wav.read_layout(span)
        if layout.is_linear:
            return wav.open_linear(span, layout, offset)
        try_sndfile = layout.size_is_stated and layout.codec not in _MPEG_IN_WAV
        return _decode(span, _COMPRESSED_WAV._replace(try_sndfile=try_sndfile), offset, cleanup)

    kind = next((kind for kind in _FORMATS if re.match(kind.signature, head, re.DOTALL)), None)
    if kind is None:
        if (start := mpeg.find_frames(span)) is None:
            raise _not_audio(head)
        span = span.after(start)
        kind = _AAC if mpeg.is_adts(span.at(0, 2)) else _MP3
    if is_whole and kind.check and kind.check(span) not in (None, 1):
        kind = kind._replace(try_sndfile=False)  # it would stop after the first of chained streams
    return _decode(span, kind, offset, cleanup)


def _decode(span: Span, kind: _Format, offset: float, cleanup: ExitStack) -> Sound:
    if kind.try_sndfile:
        from deepspeech_pt.audio.formats.sndfile import open_with_sndfile

        if sound := open_with_sndfile(span, kind.name, offset, cleanup):
            return sound
    from deepspeech_pt.audio.formats.ffmpeg import open_with_ffmpeg

    return open_with_ffmpeg(span, kind.name, kind.demuxer, offset, cleanup)


def _not_audio(head: bytes) -> AudioError:
    for signature, content in _NOT_AUDIO.items():
        if re.match(signature, head):
            return AudioError("unreadable", f"this is not audio but {content}.")
    return AudioError(
        "unreadable",
        f"this is no known audio format: it starts with {head[:12]!r}. Convert it to WAV or FLAC.",
    )
