"""Mutations that keep a file's checksums and framing right, so that they reach its parser."""

import bz2
import gzip
import io
import json
import lzma
import re
import struct
from contextlib import suppress

import google_crc32c

from tests.fuzzing.mutations import mutate_bytes, mutate_json, mutate_message, mutate_text

_SCORER_MAGIC = b"DSPT-SCR"
_ENCODINGS = ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252", "cp1251"]


def mutate_scorer(content, rng):
    start = content.find(_SCORER_MAGIC)
    if start < 0 or rng.random() < 0.03:
        return mutate_bytes(content, rng)
    body = content[:-12]
    if rng.random() < 0.85:
        body = mutate_bytes(body, rng)
    else:
        with suppress(ValueError, struct.error):  # an earlier mutation may have broken the trailer
            version, count, _ = struct.unpack_from("<III", body, start + 8)
            text_at = start + 20 + 4 * count
            text = json.dumps(mutate_json(json.loads(body[text_at:]), rng)).encode()
            sizes = struct.pack("<III", version, count, len(text))
            body = body[: start + 8] + sizes + body[start + 20 : text_at] + text
    return body + struct.pack("<I", google_crc32c.value(body)) + _SCORER_MAGIC


def mutate_arpa(content, rng):
    """Changes, repeats or removes one n-gram, and then corrects the counts in the header."""
    lines = content.split(b"\n")
    entries = [at for at, line in enumerate(lines) if b"\t" in line]
    if not entries or rng.random() < 0.3:
        return mutate_text(content, rng)
    at = rng.choice(entries)
    fields, others = (re.split(rb"(\s)", lines[line]) for line in (at, rng.choice(entries)))
    place = rng.randrange(0, len(fields), 2)
    fields[place] = rng.choice([mutate_text(fields[place], rng), *others[place : place + 1]])
    lines[at : at + 1] = rng.choice([[], [b"".join(fields)], [lines[at], b"".join(fields)]])
    content = b"\n".join(lines)
    for order, body in re.findall(rb"\\(\d)-grams:\n([^\\]*)", content):
        count = b"ngram %b=%d" % (order, len(body.strip().splitlines()))
        content = re.sub(rb"ngram %b=\d+" % order, count, content)
    return content


def mutate_checkpoint_index(content, rng):
    index = json.loads(content)
    del index["crc32c_of_index"]
    part = "description" if rng.random() < 0.8 else rng.choice(list(index))
    index[part] = mutate_json(index[part], rng)
    checksum = google_crc32c.value(json.dumps(index, sort_keys=True).encode())
    return json.dumps(index | {"crc32c_of_index": checksum}).encode()


def mutate_bundle_index(content, rng):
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
        content = mutate_bytes(content, rng) if rng.random() < 0.2 else content
        location = _varint(len(table)) + _varint(len(content))
        table.extend(content + b"\0" + _checksum(content + b"\0"))
        return location

    try:
        records = list(_table_records(content))
        at = rng.randrange(len(records))
        entry = (BundleEntry if at else BundleHeader).FromString(records[at][1])
    except Exception:  # an earlier mutation broke the table
        return mutate_bytes(content, rng)
    mutate_message(entry, rng)
    records[rng.randrange(len(records)) if rng.random() < 0.2 else at] = (
        records[at][0] if rng.random() < 0.8 else rng.choice(records)[0],
        entry.SerializeToString(),
    )
    table = bytearray()
    data = block(records)
    footer = block([]) + block([(b"~", data)])
    return bytes(table) + footer.ljust(40, b"\0") + content[-8:]


def mutate_pb(content, rng):
    from google.protobuf.message import DecodeError
    from tensorboard.compat.proto.graph_pb2 import GraphDef

    with suppress(DecodeError):
        graph = GraphDef.FromString(content)
        read = ("Const", "ImmutableConst", "Minimum", "Mfcc", "AudioSpectrogram")
        nodes = [node for node in graph.node if node.op in read]
        named = [node for node in nodes if node.name.count("/") < 2 or node.ByteSize() > 200]
        if named and rng.random() < 0.8:
            mutate_message(rng.choice(rng.choice([named, nodes, graph.node])), rng)
            return graph.SerializeToString(deterministic=True)
    return mutate_bytes(content, rng)


def mutate_pbmm(content, rng):
    from deepspeech_pt.checkpoints.tensorflow.containers import (
        GRAPH_REGION,
        RegionDirectory,
        read_regions,
        write_regions,
    )

    try:
        regions = {name: bytes(region) for name, region in read_regions(content).items()}
        graph = regions[GRAPH_REGION]
    except Exception:  # an earlier mutation broke the directory
        return mutate_bytes(content, rng)
    if rng.random() < 0.5:
        write_regions(file := io.BytesIO(), regions | {GRAPH_REGION: mutate_pb(graph, rng)})
        return file.getvalue()
    offset = int.from_bytes(content[-8:], "little")
    if rng.random() < 0.3:
        return content[:offset] + mutate_bytes(content[offset:], rng)
    mutate_message(directory := RegionDirectory.FromString(content[offset:-8]), rng)
    return content[:offset] + directory.SerializeToString() + content[-8:]


def mutate_tar(content, rng):
    headers = [
        at for at in range(0, len(content) - 511, 512) if content.startswith(b"ustar", at + 257)
    ]
    if not headers or rng.random() < 0.2:
        return mutate_bytes(content, rng)
    data, at = bytearray(content), rng.choice(headers)
    # The name, size, type and link's name; and the start of the member.
    start, size = rng.choice([(0, 100), (124, 12), (156, 1), (157, 100), (512, 64)])
    field = slice(at + start, at + start + size)
    changed = mutate_text(bytes(data[field]).rstrip(b"\0"), rng)
    if size == 1:
        changed = bytes([rng.choice(b"01257LKSgx")])
    elif size == 12 and rng.random() < 0.5:  # GNU's binary form, positive or negative
        changed = rng.choice([b"\x80" + bytes(11), b"\xff" * 12])[: -rng.randint(1, 11)]
        changed += rng.randbytes(12)
    data[field] = changed[:size].ljust(size, b"\0")
    data[at + 148 : at + 156] = b" " * 8
    data[at + 148 : at + 155] = b"%06o\0" % sum(data[at : at + 512])
    return bytes(data)


def mutate_typed_file(content, rng):
    """Text that may then be saved in another encoding."""
    content = mutate_text(content, rng)
    if rng.random() < 0.05:
        return content.decode(errors="ignore").encode(rng.choice(_ENCODINGS), "replace")
    return content


def sometimes_compressed(mutate):
    def mutate_and_compress(content, rng):
        content = mutate(content, rng)
        if rng.random() < 0.02:
            packed = [gzip.compress(content, mtime=0), bz2.compress(content)]
            return rng.choice([*packed, lzma.compress(content, preset=0)])
        return content

    return mutate_and_compress
