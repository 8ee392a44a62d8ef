"""Hypothesis strategies for a valid value with one edit. They know no file format."""

import re
import struct
from functools import cache
from math import inf, nan

from hypothesis import strategies as st

_TOKEN = re.compile(rb"[-+]?\d[\d.]*(?:e[-+]?\d+)?|[A-Za-z_]+|[\x80-\xff]+|.", re.DOTALL)
# Counts, sizes and offsets hold zero bytes beside others. Weights and padding do not.
_LIKELY_FIELD = re.compile(rb"[^\0]\0")

_EDGES = st.sampled_from([(1 << bits) + near for bits in range(65) for near in (-1, 0)])
_INTEGERS = st.integers(-8, 8) | st.integers(0, 1000) | _EDGES
_FLOATS = st.floats(width=32) | st.sampled_from([nan, inf, -inf, 3e38, -3e38, 1e-45, 0.0, 0.5])
_NUMBERS = _INTEGERS | _FLOATS | st.sampled_from([10**400, 1e39, -1e308, 1e-320])
_SYNTAX = [
    *"\0\t\n\r\x1a \"',;|#\\/.:~=[]{}<>\x85\xa0\u0301\u200f\u2028\ufeff\U0001f600\u0663İ²",
    *("", "\r\n", '""', "..", "null", "\\ud800", "\\u0000", "-inf", "1_0", "9" * 5000),
]
_TEXTS = st.sampled_from(_SYNTAX) | st.text(st.characters(max_codepoint=0x2FFF), max_size=3)
_JSON = _NUMBERS | _TEXTS | st.sampled_from([None, True, False, [], {}, "\ud800"])


@cache
def _below(count):
    return st.integers(0, count - 1)


def one_in(draw, count):
    return draw(_below(count)) == count - 1


def index_in(draw, items):
    return draw(_below(len(items)))


def item_of(draw, items):
    return items[index_in(draw, items)]


@st.composite
def edited_bytes(draw, content):
    content = content or b"\0"
    part = content[:160] if one_in(draw, 3) else content
    at = index_in(draw, part)
    if not one_in(draw, 3) and (field := _LIKELY_FIELD.search(content, at)):
        at = field.start()
    size = 1 << draw(_below(8))
    match item_of(draw, ["number", "number", "number", "float", "bit", "bytes", "repeat", "cut"]):
        case "number":
            size, order = item_of(draw, [1, 2, 4, 8]), "big" if one_in(draw, 4) else "little"
            own = int.from_bytes(content[at : at + size], order)
            number = item_of(draw, [0, own, len(content), len(content) - at]) + draw(_INTEGERS)
            patch = (number % 256**size).to_bytes(size, order)
        case "float":
            at, size, patch = at - at % 4, 4, struct.pack("<f", draw(_FLOATS))
        case "bit":
            size, patch = 1, bytes([content[at] ^ size])
        case "bytes":
            copied = content[index_in(draw, content) :][:size]
            patch = item_of(draw, [bytes(size), b"\xff" * size, copied, draw(st.binary())])
        case "repeat":
            patch = content[at : at + size] * item_of(draw, [0, 2, 100])
        case "cut":
            return content[: item_of(draw, [at, -size])]
    return content[:at] + patch + content[at + size :]


@st.composite
def edited_text(draw, content):
    if one_in(draw, 7):
        return draw(edited_bytes(content))
    pieces = content.splitlines(keepends=True) if one_in(draw, 4) else _TOKEN.findall(content)
    at = index_in(draw, pieces := pieces or [b""])
    numbers = [place for place, piece in enumerate(pieces) if piece[-1:].isdigit()]
    match item_of(draw, ["text", "number", "repeat", "copy", "move"]):
        case "number" if numbers:
            pieces[item_of(draw, numbers)] = str(draw(_NUMBERS)).encode()
        case "repeat":
            pieces[at] *= item_of(draw, [0, 2, 1000 if len(content) < 10_000 else 3])
        case "copy":
            pieces[at] = item_of(draw, pieces)
        case "move":
            pieces.insert(index_in(draw, pieces), pieces.pop(at))
        case _:
            pieces[at : at + one_in(draw, 2)] = [draw(_TEXTS).encode()]
    return b"".join(pieces)


@st.composite
def edited_json(draw, value):
    """A copy in which one value, at any depth, is changed, repeated or missing."""
    if not (isinstance(value, dict | list) and value) or one_in(draw, 10):
        return [value] if one_in(draw, 20) else draw(_JSON)
    copy = value.copy()
    key = item_of(draw, list(copy) if isinstance(copy, dict) else range(len(copy)))
    if one_in(draw, 20):
        del copy[key]
    elif isinstance(copy, list) and one_in(draw, 5):
        copy[key] = item_of(draw, copy)
    else:
        copy[key] = draw(edited_json(copy[key]))
    return copy


def edit_message(draw, message):
    """Changes one field of a protobuf message in place, at any depth."""
    if not (fields := message.ListFields()):
        return
    field, value = item_of(draw, fields)
    if one_in(draw, 20):
        message.ClearField(field.name)
    elif hasattr(value, "ListFields"):
        edit_message(draw, value)
    elif isinstance(value, str | bytes | int | float):
        setattr(message, field.name, _other_scalar(draw, field, value))
    else:
        key = item_of(draw, sorted(value) if hasattr(value, "keys") else range(len(value)))
        if one_in(draw, 10):
            del value[key]
        elif hasattr(value[key], "ListFields"):
            edit_message(draw, value[key])
        else:
            value[key] = _other_scalar(draw, field, value[key])


def _other_scalar(draw, field, value):
    if isinstance(value, bytes):
        return draw(edited_bytes(value))
    if isinstance(value, str):
        return draw(edited_text(value.encode())).decode(errors="ignore")
    if isinstance(value, bool):
        return not value
    if isinstance(value, float):
        return draw(_FLOATS)
    span = 2**64 if field.cpp_type in (field.CPPTYPE_INT64, field.CPPTYPE_UINT64) else 2**32
    lowest = 0 if field.cpp_type in (field.CPPTYPE_UINT32, field.CPPTYPE_UINT64) else -span // 2
    return (item_of(draw, [0, value]) + draw(_INTEGERS) - lowest) % span + lowest
