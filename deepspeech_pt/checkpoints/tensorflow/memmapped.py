"""The .pbmm container: aligned regions, their directory, and the directory's offset."""

from collections.abc import Mapping
from typing import BinaryIO

from deepspeech_pt.checkpoints.tensorflow.damage import require
from deepspeech_pt.checkpoints.tensorflow.messages import RegionDirectory

REGION_PREFIX = "memmapped_package://"
GRAPH_REGION = f"{REGION_PREFIX}."

_ALIGNMENT = 64


def write_regions(stream: BinaryIO, regions: Mapping[str, bytes]) -> None:
    directory = RegionDirectory()
    for name, content in regions.items():
        stream.write(bytes(-stream.tell() % _ALIGNMENT))
        directory.regions.add(offset=stream.tell(), name=name, length=len(content))
        stream.write(content)
    offset = stream.tell()
    stream.write(directory.SerializeToString() + offset.to_bytes(8, "little"))


def is_memmapped(content: bytes) -> bool:
    offset = int.from_bytes(content[-8:], "little")
    return 0 < offset < len(content) and content.find(GRAPH_REGION.encode(), offset) >= 0


def read_regions(content: bytes) -> dict[str, memoryview]:
    require(is_memmapped(content), "its directory is missing")
    offset = int.from_bytes(content[-8:], "little")
    regions = RegionDirectory.FromString(content[offset:-8]).regions
    limits = [region.offset for region in regions[1:]] + [offset]
    found = {}
    for region, limit in zip(regions, limits, strict=True):
        # Early versions of TensorFlow's converter recorded no lengths.
        end = region.offset + region.length if region.length else limit
        require(region.offset < end <= limit, "its regions overlap")
        is_aligned = region.offset % 16 == 0 or region.name == GRAPH_REGION
        require(is_aligned, "a region is out of place")
        found[region.name] = memoryview(content)[region.offset : end]
    return found
