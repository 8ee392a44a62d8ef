#!/usr/bin/env python3
"""Makes the data of the benchmarks and recipes from its public sources, once, and prints where.

It is kept in $BENCHMARK_DATA, or else in benchmark-data/. Debian's packages are downloaded with
apt-get, and not installed. The others are cloned from GitHub, unless $AN4_CLONE, $MBOSHI_CLONE or
$FSDD_CLONE names a clone, bare or not.
"""

import argparse
import csv
import gzip
import os
import random
import re
import subprocess
import sys
import tempfile
import unicodedata
import wave
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
ENGLISH = ROOT / "data" / "alphabet.txt"
DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]

Rows = list[tuple[Path, str]]  # a clip and its transcript
Sets = dict[str, Rows]


def corpus(name: str) -> Path:
    """A folder with train.csv, dev.csv and, except for Asterisk's prompts, test.csv."""
    source = CORPORA[name]
    with _making(name) as folder:
        if folder:
            for stem, rows in source.make(folder).items():
                _write_manifest(folder / f"{stem}.csv", rows)
            (folder / "CREDIT").write_text(source.credit + "\n", encoding="utf-8")
    print(f"Data: {source.credit}", file=sys.stderr)
    return _data() / name


def gcide() -> Path:
    """5.4 million words: the GNU Collaborative International Dictionary of English (GPL)."""
    with _making("gcide") as folder:
        if folder:
            _unpack_debian(folder, "dict-gcide")
            text = gzip.decompress((folder / "usr/share/dictd/gcide.dict.dz").read_bytes())
            lines = map(bytes.strip, re.sub(rb"[^a-z'\n]+", b" ", text.lower()).split(b"\n"))
            (folder / "gcide.txt").write_bytes(b"\n".join(filter(None, lines)) + b"\n")
    return _data() / "gcide" / "gcide.txt"


def emissions() -> Path:
    """wav2vec2-base-960h's outputs for the English prompts of dev.csv, in white noise.

    The arrays are `log_probs` [frames, 29], `lengths` and `transcripts`.
    """
    with _making("emissions") as folder:
        if folder:
            _write_emissions(corpus("asterisk-en") / "dev.csv", folder)
    return _data() / "emissions" / "emissions.npz"


def _write_emissions(manifest: Path, folder: Path, decibels_above_noise: float = 20) -> None:
    import numpy as np
    import soundfile
    import torch
    from transformers import Wav2Vec2ForCTC, Wav2Vec2Processor

    name = "facebook/wav2vec2-base-960h"
    network, processor = (
        kind.from_pretrained(name) for kind in (Wav2Vec2ForCTC, Wav2Vec2Processor)
    )
    labels = processor.tokenizer.convert_tokens_to_ids([*"|ABCDEFGHIJKLMNOPQRSTUVWXYZ'", "<pad>"])
    with manifest.open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    outputs, generator = [], np.random.default_rng(0)
    for row in rows:
        speech, rate = soundfile.read(manifest.parent / row["wav_filename"])
        noise = generator.normal(0, speech.std() / 10 ** (decibels_above_noise / 20), len(speech))
        with torch.inference_mode():
            logits = network(**processor(speech + noise, sampling_rate=rate, return_tensors="pt"))
        outputs.append(logits[0][0, :, labels].log_softmax(-1).numpy())
    np.savez(
        folder / "emissions.npz",
        log_probs=np.concatenate(outputs),
        lengths=list(map(len, outputs)),
        transcripts=[row["transcript"] for row in rows],
    )


def _an4(folder: Path) -> Sets:
    """The usual test set. Every ninth of the 74 training speakers is in the dev set."""
    _unpack_clone(folder, "cmusphinx/an4", "AN4_CLONE", "etc", "wav", "LICENSE")
    sets: Sets = {}
    for part in ("train", "test"):
        names, lines = (
            (folder / "etc" / f"an4_{part}.{kind}").read_text().splitlines()
            for kind in ("fileids", "transcription")
        )
        sets[part] = [
            (
                folder / "wav" / f"{name}.wav",
                " ".join(w for w in line.lower().split() if w.isalpha()),
            )
            for name, line in zip(names, lines, strict=True)
        ]
    held_out = sorted({clip.parent for clip, _ in sets["train"]})[4::9]
    sets["dev"] = [row for row in sets["train"] if row[0].parent in held_out]
    sets["train"] = [row for row in sets["train"] if row[0].parent not in held_out]
    return _with_quarter_hour(sets, 330)


def _mboshi(folder: Path) -> Sets:
    """The published dev set is the test set, and 200 training rows are the dev set."""
    top = "full_corpus_newsplit"
    wanted = [f"{top}/{part}/*.{kind}" for part in ("train", "dev") for kind in ("wav", "cleaned")]
    _unpack_clone(folder, "besacier/mboshi-french-parallel-corpus", "MBOSHI_CLONE", *wanted)
    rest, test = (
        [
            (clip, " ".join(clip.with_suffix(".mb.cleaned").read_text("utf-8").split()))
            for clip in sorted((folder / top / part).glob("*.wav"))
        ]
        for part in ("train", "dev")
    )
    random.Random(0).shuffle(rest)
    return _with_quarter_hour({"train": rest[200:], "dev": rest[:200], "test": test}, 290)


def _fish_fillets(language: str, folder: Path) -> Sets:
    """Of every ten levels of the game, one is in the dev set and one in the test set."""
    _unpack_debian(folder, "fillets-ng-data", f"fillets-ng-data-{language}")
    game = folder / "usr/share/games/fillets-ng"
    speech = re.compile(r'(?s)dialogId\("(?P<id>[^"]+)".*?\)\s*dialogStr\(\s*"(?P<text>.*?)"\)')
    sets: Sets = {"train": [], "dev": [], "test": []}
    for level, script in enumerate(sorted(game.glob(f"script/*/dialogs_{language}.lua"))):
        rows = sets["dev" if level % 10 == 3 else "test" if level % 10 == 7 else "train"]
        for line in speech.finditer(script.read_text("utf-8")):
            clip = game / "sound" / script.parent.name / language / f"{line['id']}.ogg"
            words = re.findall(r"[^\W_]+", unicodedata.normalize("NFC", line["text"]).lower())
            is_latin = all("LATIN" in unicodedata.name(letter) for letter in "".join(words))
            if words and is_latin and clip.is_file():
                rows.append((clip, " ".join(words)))
    return _with_quarter_hour(sets, 260)


def _fsdd(folder: Path) -> Sets:
    """Of each speaker's takes of a digit, 0 to 4 are the test set and 40 to 44 the dev set."""
    _unpack_clone(folder, "Jakobovski/free-spoken-digit-dataset", "FSDD_CLONE", "recordings")
    takes = {"train": range(5, 40), "dev": range(40, 45), "test": range(5)}
    clips = sorted(folder.glob("recordings/*.wav"))
    return {
        part: [(c, DIGITS[int(c.name[0])]) for c in clips if int(c.stem.split("_")[2]) in wanted]
        for part, wanted in takes.items()
    }


def _asterisk(language: str, folder: Path) -> Sets:
    """The prompts of up to 10 s that are spelt out in words. Every fifth is in the dev set."""
    import av

    package, rate = f"asterisk-core-sounds-{language}", 16000
    _unpack_debian(folder, package, f"{package}-g722")
    voice = next(folder.glob(f"usr/share/asterisk/sounds/{language}_*"))
    listing = gzip.decompress(next(folder.rglob(f"core-sounds-{language}.txt.gz")).read_bytes())
    (folder / "raw").mkdir()
    rows: Rows = []
    for name, typed in re.findall(r"(?m)^([^:\n]+):(.*)", listing.decode("utf-8-sig")):
        coded = voice / f"{name.strip()}.g722"
        text = " ".join(re.findall(r"(?:'|[^\W\d_])+", typed.lower()))
        if not (text and coded.is_file()) or re.search(r"[\d\[(<*#]", typed):
            continue
        with av.open(str(coded), format="g722") as sound:
            samples = b"".join(frame.to_ndarray().tobytes() for frame in sound.decode(audio=0))
        if len(text) / 30 < len(samples) / (2 * rate) <= 10:  # nobody says 30 letters a second
            clip = folder / "raw" / f"{name.strip().replace('/', '_')}.wav"
            with wave.open(str(clip), "wb") as file:
                file.setparams((1, 2, rate, 0, "NONE", ""))
                file.writeframes(samples)
            rows.append((clip, text))
    return {"train": [row for n, row in enumerate(rows) if n % 5 != 4], "dev": rows[4::5]}


def _with_quarter_hour(sets: Sets, rows: int) -> Sets:
    random.Random(1).shuffle(sets["train"])
    return sets | {"train-small": sets["train"][:rows]}


class Source(NamedTuple):
    make: Callable[[Path], Sets]
    credit: str


_FILLETS = "dialogue of Fish Fillets NG, by the game's authors and voice actors (GPL)"
CORPORA = {
    "an4": Source(_an4, "AN4, by Carnegie Mellon University (github.com/cmusphinx/an4)"),
    "mboshi": Source(
        _mboshi,
        "the Mboshi-French corpus, by Godard and others, LREC 2018 "
        "(github.com/besacier/mboshi-french-parallel-corpus)",
    ),
    "cs": Source(partial(_fish_fillets, "cs"), f"the Czech {_FILLETS}"),
    "nl": Source(partial(_fish_fillets, "nl"), f"the Dutch {_FILLETS}"),
    "fsdd": Source(
        _fsdd,
        "the Free Spoken Digit Dataset, by its contributors "
        "(github.com/Jakobovski/free-spoken-digit-dataset, CC BY-SA 4.0)",
    ),
} | {
    f"asterisk-{language}": Source(
        partial(_asterisk, language), "the Asterisk core sounds (CC BY-SA 3.0)"
    )
    for language in ("en", "es", "fr", "it", "ru")
}


def _data() -> Path:
    return Path(os.environ.get("BENCHMARK_DATA") or ROOT / "benchmark-data").absolute()


@contextmanager
def _making(name: str) -> Iterator[Path | None]:
    """An empty folder that takes the name once it is filled, or None if that has been done."""
    if (_data() / name).exists():
        yield None
        return
    _data().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=_data()) as scratch:
        (folder := Path(scratch, name)).mkdir()
        yield folder
        folder.rename(_data() / name)


def _write_manifest(path: Path, rows: Rows) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["wav_filename", "wav_filesize", "transcript"])
        for clip, text in rows:
            writer.writerow([clip.relative_to(path.parent).as_posix(), clip.stat().st_size, text])


def _unpack_clone(folder: Path, repository: str, variable: str, *paths: str) -> None:
    remedy = f"Run `git clone https://github.com/{repository} FOLDER`, and set {variable}=FOLDER."
    archive = folder / "clone.tar"
    with tempfile.TemporaryDirectory(dir=folder) as fetched:
        if not (clone := os.environ.get(variable)):
            address, clone = f"https://github.com/{repository}", fetched
            if subprocess.run(
                ["git", "clone", "-q", "--bare", "--depth=1", address, clone]
            ).returncode:
                sys.exit(f"Cannot fetch {repository}. {remedy}")
        if subprocess.run(
            ["git", "-C", clone, "archive", "-o", archive, "HEAD", *paths]
        ).returncode:
            sys.exit(f"{clone} is not a clone of {repository}. {remedy}")
    subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)
    archive.unlink()


def _unpack_debian(folder: Path, *packages: str) -> None:
    try:
        subprocess.run(["apt-get", "download", "-qq", *packages], cwd=folder, check=True)
    except (OSError, subprocess.CalledProcessError):
        sys.exit(
            f"Cannot download Debian's {' and '.join(packages)}. That needs Debian or Ubuntu, "
            "after `apt-get update`."
        )
    for package in list(folder.glob("*.deb")):
        subprocess.run(["dpkg-deb", "--extract", package, folder], check=True)
        package.unlink()


def main() -> None:
    makers = {name: partial(corpus, name) for name in CORPORA}
    makers |= {"gcide": gcide, "emissions": emissions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=makers)
    print(makers[parser.parse_args().name]())


if __name__ == "__main__":
    main()
