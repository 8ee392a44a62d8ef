"""Strategies that keep a file's checksums and framing right, so that edits reach its parser."""

import bz2
import gzip
import io
import json
import lzma
import re
import struct
from contextlib import suppress

import google_crc32c
from hypothesis import strategies as st

from tests.fuzzing.strategies import (
    edit_message,
    edited_bytes,
    edited_json,
    edited_text,
    index_in,
    item_of,
    one_in,
)

_SCORER_MAGIC = b"DSPT-SCR"
_ENCODINGS = ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252", "cp1251"]


@st.composite
def edited_scorer(draw, content):
    start = content.find(_SCORER_MAGIC)
    if start < 0 or one_in(draw, 33):
        return draw(edited_bytes(content))
    body = content[:-12]
    if not one_in(draw, 7):
        body = draw(edited_bytes(body))
    else:
        with suppress(ValueError, struct.error):  # an earlier edit may have broken the trailer
            version, count, _ = struct.unpack_from("<III", body, start + 8)
            text_at = start + 20 + 4 * count
            text = json.dumps(draw(edited_json(json.loads(body[text_at:])))).encode()
            sizes = struct.pack("<III", version, count, len(text))
            body = body[: start + 8] + sizes + body[start + 20 : text_at] + text
    return body + struct.pack("<I", google_crc32c.value(body)) + _SCORER_MAGIC


@st.composite
def edited_arpa(draw, content):
    """Changes, repeats or removes one n-gram, and then corrects the counts in the header."""
    lines = content.split(b"\n")
    entries = [at for at, line in enumerate(lines) if b"\t" in line]
    if not entries or one_in(draw, 3):
        return draw(edited_text(content))
    at = item_of(draw, entries)
    fields, others = (re.split(rb"(\s)", lines[line]) for line in (at, item_of(draw, entries)))
    place = item_of(draw, range(0, len(fields), 2))
    fields[place] = item_of(draw, [draw(edited_text(fields[place])), *others[place : place + 1]])
    lines[at : at + 1] = item_of(draw, [[], [b"".join(fields)], [lines[at], b"".join(fields)]])
    content = b"\n".join(lines)
    for order, body in re.findall(rb"\\(\d)-grams:\n([^\\]*)", content):
        count = b"ngram %b=%d" % (order, len(body.strip().splitlines()))
        content = re.sub(rb"ngram %b=\d+" % order, count, content)
    return content


@st.composite
def edited_checkpoint_index(draw, content):
    index = json.loads(content)
    del index["crc32c_of_index"]
    part = "description" if not one_in(draw, 5) else item_of(draw, list(index))
    index[part] = draw(edited_json(index[part]))
    checksum = google_crc32c.value(json.dumps(index, sort_keys=True).encode())
    return json.dumps(index | {"crc32c_of_index": checksum}).encode()


@st.composite
def edited_bundle_index(draw, content):
    """Rebuilds the table around one changed entry, or around changed bytes in a block."""
    from deepspeech_pt.checkpoints.tensorflow.containers import (
        BundleEntry,
        BundleHeader,
        _table_records,
    )
    from tests.checkpoints.tensorflow.support import _checksum, _varint

    def block(records):
        entries = (b"\0" + _varint(len(k)) + _varint(len(v)) + k + v for k, v in records)
        content = b"".join(entries) + struct.pack("<II", 0, 1)
        content = draw(edited_bytes(content)) if one_in(draw, 5) else content
        location = _varint(len(table)) + _varint(len(content))
        table.extend(content + b"\0" + _checksum(content + b"\0"))
        return location

    try:
        records = list(_table_records(content))
        at = index_in(draw, records)
        entry = (BundleEntry if at else BundleHeader).FromString(records[at][1])
    except Exception:  # an earlier edit broke the table
        return draw(edited_bytes(content))
    edit_message(draw, entry)
    records[index_in(draw, records) if one_in(draw, 5) else at] = (
        records[at][0] if not one_in(draw, 5) else item_of(draw, records)[0],
        entry.SerializeToString(),
    )
    table = bytearray()
    data = block(records)
    footer = block([]) + block([(b"~", data)])
    return bytes(table) + footer.ljust(40, b"\0") + content[-8:]


@st.composite
def edited_pb(draw, content):
    from google.protobuf.message import DecodeError
    from tensorboard.compat.proto.graph_pb2 import GraphDef

    with suppress(DecodeError):
        graph = GraphDef.FromString(content)
        read = ("Const", "ImmutableConst", "Minimum", "Mfcc", "AudioSpectrogram")
        nodes = [node for node in graph.node if node.op in read]
        named = [node for node in nodes if node.name.count("/") < 2 or node.ByteSize() > 200]
        if named and not one_in(draw, 5):
            edit_message(draw, item_of(draw, item_of(draw, [named, nodes, graph.node])))
            return graph.SerializeToString(deterministic=True)
    return draw(edited_bytes(content))


@st.composite
def edited_pbmm(draw, content):
    from deepspeech_pt.checkpoints.tensorflow.containers import (
        GRAPH_REGION,
        RegionDirectory,
        read_regions,
        write_regions,
    )

    try:
        regions = {name: bytes(region) for name, region in read_regions(content).items()}
        graph = regions[GRAPH_REGION]
    except Exception:  # an earlier edit broke the directory
        return draw(edited_bytes(content))
    if one_in(draw, 2):
        write_regions(file := io.BytesIO(), regions | {GRAPH_REGION: draw(edited_pb(graph))})
        return file.getvalue()
    offset = int.from_bytes(content[-8:], "little")
    if one_in(draw, 3):
        return content[:offset] + draw(edited_bytes(content[offset:]))
    edit_message(draw, directory := RegionDirectory.FromString(content[offset:-8]))
    return content[:offset] + directory.SerializeToString() + content[-8:]


@st.composite
def edited_tar(draw, content):
    headers = [
        at for at in range(0, len(content) - 511, 512) if content.startswith(b"ustar", at + 257)
    ]
    if not headers or one_in(draw, 5):
        return draw(edited_bytes(content))
    data, at = bytearray(content), item_of(draw, headers)
    # The name, size, type and link's name; and the start of the member.
    start, size = item_of(draw, [(0, 100), (124, 12), (156, 1), (157, 100), (512, 64)])
    field = slice(at + start, at + start + size)
    changed = draw(edited_text(bytes(data[field]).rstrip(b"\0")))
    if size == 1:
        changed = bytes([item_of(draw, b"01257LKSgx")])
    elif size == 12 and one_in(draw, 2):  # GNU's binary form, positive or negative
        changed = item_of(draw, [b"\x80" + bytes(11), b"\xff" * 12])[: -draw(st.integers(1, 11))]
        changed += draw(st.binary(min_size=12, max_size=12))
    data[field] = changed[:size].ljust(size, b"\0")
    data[at + 148 : at + 156] = b" " * 8
    data[at + 148 : at + 155] = b"%06o\0" % sum(data[at : at + 512])
    return bytes(data)


@st.composite
def edited_typed_file(draw, content):
    """Text that may then be saved in another encoding."""
    content = draw(edited_text(content))
    if one_in(draw, 20):
        return content.decode(errors="ignore").encode(item_of(draw, _ENCODINGS), "replace")
    return content


def sometimes_compressed(edited):
    @st.composite
    def compressed(draw, content):
        content = draw(edited(content))
        if one_in(draw, 50):
            packed = [gzip.compress(content, mtime=0), bz2.compress(content)]
            return item_of(draw, [*packed, lzma.compress(content, preset=0)])
        return content

    return compressed
