"""Cuts long recordings into rows that a transformer can take. No audio is copied."""

from pathlib import Path

import numpy as np

from deepspeech_pt.base.progress import note
from deepspeech_pt.corpus.index import CorpusIndex, write_index


def in_segments(index: CorpusIndex, seconds: float, rate: int, folder: Path) -> CorpusIndex:
    """The new index is written to `folder`."""
    longest = int(seconds * rate)
    if index.samples.max() <= longest:
        return index
    folder.mkdir()
    with write_index(folder) as writer:
        for number, samples in enumerate(index.samples.tolist()):
            row = index.row(number)
            if samples <= longest:
                writer.add(row, samples)
                continue
            length = samples // -(-samples // longest)
            for start in range(0, samples - length + 1, length):
                offset = row.clip.offset + start / rate
                clip = row.clip._replace(offset=offset, duration=length / rate)
                writer.add(row._replace(clip=clip), length)
    segments = CorpusIndex(folder, index.name, index.left_out, writer.fingerprint)
    cut = np.count_nonzero(index.samples > longest)
    note(f"{index.name}: cut {cut:,} long recordings, which makes {len(segments):,} clips in all.")
    return segments
