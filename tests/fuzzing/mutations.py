"""Mutations that know no file format. Each takes a value and a `random.Random`."""

import re
import struct

_TOKEN = re.compile(rb"[-+]?\d[\d.]*(?:e[-+]?\d+)?|[A-Za-z_]+|[\x80-\xff]+|.", re.DOTALL)
_NUMBERS = [0, -1, 1e-320, 0.5, 1e39, -1e308, 10**400, float("inf"), float("nan")]
_TEXTS = [
    *"\0\t\n\r\x1a \"',;|#\\/.:~=[]{}<>\x85\xa0\u0301\u200f\u2028\ufeff\U0001f600\u0663İ²",
    *("", "\r\n", '""', "..", "null", "\\ud800", "\\u0000", "-inf", "1_0", "9" * 5000),
]


def mutate_bytes(content, rng):
    data = bytearray(content or b"\0")
    at = _likely_field(data, rng)
    span = min(1 << rng.randrange(8), len(data) - at)
    match rng.randrange(12):
        case 0:
            del data[at if rng.random() < 0.5 else -span :]
        case 1:
            del data[at : at + span]
        case 2:
            data[at:at] = data[at : at + span] * rng.choice([1, 2, 100])
        case 3:
            source = rng.randrange(len(data) - span + 1)
            data[at : at + span] = data[source : source + span]
        case 4:
            data[at : at + span] = rng.choice([bytes(span), b"\xff" * span, rng.randbytes(span)])
        case 5 | 6:
            data[at] ^= 1 << rng.randrange(8)
        case _:
            _overwrite_number(data, at, rng)
    return bytes(data)


def mutate_text(content, rng):
    if rng.random() < 0.15:
        return mutate_bytes(content, rng)
    pieces = content.splitlines(keepends=True) if rng.random() < 0.25 else _TOKEN.findall(content)
    pieces = pieces or [b""]
    numbers = [at for at, piece in enumerate(pieces) if piece[-1:].isdigit()]
    at = rng.randrange(len(pieces))
    match rng.randrange(8):
        case 0:
            del pieces[at]
        case 1:
            pieces[at] *= rng.choice([2, 2, 3, 1000]) if len(content) < 10_000 else 2
        case 2:
            pieces[at] = rng.choice(pieces)
        case 3:
            pieces.insert(rng.randrange(len(pieces)), pieces.pop(at))
        case 4 | 5 if numbers:
            number = rng.choice([rng.choice(_NUMBERS), rng.random(), _edge(64, rng) % 1001])
            pieces[rng.choice(numbers)] = str(rng.choice([number, _edge(64, rng)])).encode()
        case _:
            pieces[at : at + rng.randrange(2)] = [rng.choice(_TEXTS).encode()]
    return b"".join(pieces)


def mutate_json(value, rng):
    """A copy in which one value, at any depth, is changed, repeated or missing."""
    if isinstance(value, dict | list) and value and rng.random() < 0.9:
        copy = value.copy()
        key = rng.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
        if rng.random() < 0.05:
            del copy[key]
        elif isinstance(copy, list) and rng.random() < 0.2:
            copy[key] = rng.choice(copy)
        else:
            copy[key] = mutate_json(copy[key], rng)
        return copy
    others = [None, True, False, [], {}, [value], "\ud800", _edge(64, rng)]
    return rng.choice(rng.choice([_NUMBERS, _TEXTS, others]))


def mutate_message(message, rng):
    """Changes one field of a protobuf message in place, at any depth."""
    if not (fields := message.ListFields()):
        return
    field, value = rng.choice(fields)
    if rng.random() < 0.05:
        message.ClearField(field.name)
    elif hasattr(value, "ListFields"):
        mutate_message(value, rng)
    elif isinstance(value, str | bytes | int | float):
        setattr(message, field.name, _other_scalar(field, value, rng))
    else:
        key = rng.choice(sorted(value) if hasattr(value, "keys") else range(len(value)))
        if rng.random() < 0.1:
            del value[key]
        elif hasattr(value[key], "ListFields"):
            mutate_message(value[key], rng)
        else:
            value[key] = _other_scalar(field, value[key], rng)


def _other_scalar(field, value, rng):
    if isinstance(value, bytes):
        return mutate_bytes(value, rng)
    if isinstance(value, str):
        return mutate_text(value.encode(), rng).decode(errors="ignore")
    if isinstance(value, bool):
        return not value
    if isinstance(value, float):
        return rng.choice([0.0, -value, 1e-45, 3e38, float("inf"), float("nan")])
    bits = 64 if field.cpp_type in (field.CPPTYPE_INT64, field.CPPTYPE_UINT64) else 32
    lowest = (
        0 if field.cpp_type in (field.CPPTYPE_UINT32, field.CPPTYPE_UINT64) else -(2**bits) // 2
    )
    return (rng.choice([value + rng.randint(-4, 4), _edge(bits, rng)]) - lowest) % 2**bits + lowest


def _likely_field(data, rng):
    """Counts, sizes and offsets hold zero bytes beside others. Weights and padding do not."""
    limit = len(data) if rng.random() < 0.7 else min(len(data), 160)
    for _ in range(rng.choice([1, 20])):
        at = rng.randrange(limit)
        if 0 < data[at : at + 4].count(0) < 4:
            break
    return at


def _overwrite_number(data, at, rng):
    size = rng.choice([1, 2, 4, 4, 8])
    at -= at % size if rng.random() < 0.7 else 0
    order = "little" if rng.random() < 0.75 else "big"
    near = rng.choice([int.from_bytes(data[at : at + size], order), len(data), len(data) - at])
    number = rng.choice([near + rng.randint(-8, 8), _edge(8 * size, rng)])
    patch = (number % 256**size).to_bytes(size, order)
    if size >= 4 and rng.random() < 0.15:
        special = rng.choice([float("nan"), float("inf"), float("-inf"), 3e38, -3e38, 1e-45])
        patch = struct.pack("<f" if size == 4 else "<d", special)
    data[at : at + size] = patch[: len(data) - at]


def _edge(bits, rng):
    """A power of two, or next to one."""
    return (1 << rng.choice([0, bits - 1, bits, rng.randrange(bits)])) + rng.choice([-2, -1, -1, 0])
