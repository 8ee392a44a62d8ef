import csv
import json
import tarfile

import numpy as np
import soundfile

from deepspeech_pt.corpus.manifests import read_rows
from deepspeech_pt.corpus.sets import load_set
from deepspeech_pt.corpus.settings import CheckSettings
from tests.support import FIXTURES, describe, run

INPUTS = FIXTURES / "inputs"
HEADER = "wav_filename,wav_filesize,transcript\n"


def noise(seconds=1.0, rate=16000, seed=0):
    return np.random.default_rng(seed).uniform(-0.3, 0.3, round(seconds * rate)).astype(np.float32)


def write_clip(path, seconds=1.0, rate=16000, channels=1, **options):
    """Each name gets other audio."""
    path.parent.mkdir(parents=True, exist_ok=True)
    samples = noise(seconds * channels, rate, list(path.name.encode()))
    soundfile.write(path, samples.reshape(-1, channels), rate, **options)
    return path


def write_text(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def write_corpus(folder, transcripts, name="all"):
    rows = [
        f'{write_clip(folder / f"{name}{n}.wav").name},1,"{text}"\n'
        for n, text in enumerate(transcripts)
    ]
    return write_text(folder / f"{name}.csv", HEADER + "".join(rows))


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def checked_rows(*arguments, status=0):
    output = run("ds-check", *arguments, "--json", status=status).stdout
    return [json.loads(line) for line in output.splitlines()]


def tar_with_a_vast_name(size):
    """A sound entry, then one whose GNU long name claims `size` bytes and has up to 5,000."""
    (name := tarfile.TarInfo("././@LongLink")).type = tarfile.GNUTYPE_LONGNAME
    name.size = size
    first, vast, last = (
        entry.tobuf(tarfile.GNU_FORMAT)
        for entry in (tarfile.TarInfo("a.txt"), name, tarfile.TarInfo("b"))
    )
    return first + vast + (b"n" * 5000).ljust(5120, b"\0") + last + bytes(1024)


def read(path):
    rows = read_rows(path, labelled=True)
    return [row.problem or (row.clip.path.name, row.transcript) for row in rows]


def indexed(manifest, rows=None, sample_rate=16000):
    """Writes the rows, each a path and then any of offset, duration, channel and speaker."""
    if rows is not None:
        cells = ([*row, "", "", "", ""][:5] for row in rows)
        lines = "".join(f"a,{','.join(map(str, each))}\n" for each in cells)
        write_text(manifest, f"text,path,offset,duration,channel,speaker\n{lines}")
    settings = CheckSettings(max_unusable=0)
    return load_set([manifest], describe(sample_rate=sample_rate), settings, name="rows")
