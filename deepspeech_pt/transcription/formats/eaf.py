"""ELAN's format, which links the recording, also by its path from the file's own folder."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree
from xml.etree.ElementTree import SubElement

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.importers.fingerprints import HEADING, listed
from deepspeech_pt.inference.transcript import Transcript
from deepspeech_pt.transcription.formats import CONTROLS, Format, WriteOptions
from deepspeech_pt.transcription.formats.tiers import Tier, tiers_of

# The types that ELAN tells apart. It takes anything but audio/x-wav and audio/* for video.
_ELAN_TYPES = {
    suffix: kind
    for kind, suffixes in {
        "audio/x-wav": ".wav .wave",
        "video/mp4": ".mp4 .m4v",
        "video/mpeg": ".mpeg .mpg",
        "video/quicktime": ".mov .qt",
        "video/*": ".avi .divx .dv .f4v .flv .m2t .m2ts .mkv .mts .mxf .ogv .ts .vob .webm .wmv",
    }.items()
    for suffix in suffixes.split()
}


def _write(transcript: Transcript, options: WriteOptions) -> str:
    return document(list(tiers_of(transcript)), transcript.audio, options.folder)


def document(tiers: Sequence[Tier], audio: Clip | None, folder: Path | None) -> str:
    """The tiers share no time slots, so that either can be corrected or deleted alone."""
    schema = {
        "xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance",
        "xsi:noNamespaceSchemaLocation": "http://www.mpi.nl/tools/elan/EAFv2.8.xsd",
    }
    now = datetime.now(UTC).isoformat(timespec="seconds")
    root = ElementTree.Element(
        "ANNOTATION_DOCUMENT", schema, AUTHOR="", DATE=now, FORMAT="2.8", VERSION="2.8"
    )
    header = SubElement(root, "HEADER", MEDIA_FILE="", TIME_UNITS="milliseconds")
    if audio:
        SubElement(header, "MEDIA_DESCRIPTOR", _media(audio, folder))
    order, numbers = SubElement(root, "TIME_ORDER"), count(1)
    slots: list[tuple[int, str]] = []
    for name, speaker, intervals, _ in tiers:
        owner = {"PARTICIPANT": speaker} if speaker else {}
        tier = SubElement(root, "TIER", owner, LINGUISTIC_TYPE_REF="speech", TIER_ID=name)
        for (start, end, text), number in zip(intervals, numbers, strict=False):
            first, last = f"ts{2 * number - 1}", f"ts{2 * number}"
            slots += [(start, first), (end, last)]
            times = {"TIME_SLOT_REF1": first, "TIME_SLOT_REF2": last}
            annotation = SubElement(tier, "ANNOTATION")
            item = SubElement(annotation, "ALIGNABLE_ANNOTATION", times, ANNOTATION_ID=f"a{number}")
            SubElement(item, "ANNOTATION_VALUE").text = text
    for time, slot in sorted(slots, key=lambda slot: slot[0]):
        SubElement(order, "TIME_SLOT", TIME_SLOT_ID=slot, TIME_VALUE=str(time))
    if draft := listed((a / 1000, b / 1000, text) for each in tiers for a, b, text in each.drafts):
        SubElement(header, "PROPERTY", NAME=HEADING).text = draft
    SubElement(header, "PROPERTY", NAME="lastUsedAnnotationId").text = str(len(slots) // 2)
    kind = {"GRAPHIC_REFERENCES": "false", "TIME_ALIGNABLE": "true"}
    SubElement(root, "LINGUISTIC_TYPE", kind, LINGUISTIC_TYPE_ID="speech")
    ElementTree.indent(root)
    body = ElementTree.tostring(root, "unicode")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{body}\n'


def _media(audio: Clip, folder: Path | None) -> dict[str, str]:
    path = Path(os.path.normpath(audio.path.absolute()))
    # file:///home/a.wav, file:///C:/a.wav, or file://server/share/a.wav
    scheme = "file:" if path.drive.startswith("\\") else "file:///" if path.drive else "file://"
    media = {
        "MEDIA_URL": _link(scheme, path.as_posix()),
        "MIME_TYPE": _ELAN_TYPES.get(path.suffix.lower(), "audio/*"),
    }
    if folder and folder.absolute().drive == path.drive:
        media["RELATIVE_MEDIA_URL"] = _link("./", Path(os.path.relpath(path, folder)).as_posix())
    if audio.offset:
        media["TIME_ORIGIN"] = str(round(audio.offset * 1000))
    return media


def _link(prefix: str, path: str) -> str:
    """ELAN never decodes a link, so only what XML cannot hold is percent-encoded."""
    return prefix + CONTROLS.sub(lambda match: quote(os.fsencode(match[0])), path)


FORMAT = Format(".eaf", _write, has_lines=True)
