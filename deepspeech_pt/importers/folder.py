"""NAME.wav beside NAME.txt. Subfolders named train, dev and test become those sets."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from deepspeech_pt.importers.entries import (
    Entry,
    audio_by_stem,
    find,
    make_row,
    set_of,
    stem_key,
    whole_text,
)


def read(source: Path) -> Iterator[Entry]:
    texts = {stem_key(file): file for file in find(source, "*.txt", "*.lab")}
    recordings = audio_by_stem(source)
    elsewhere = defaultdict(list)  # as in wav/a.wav and txt/a.txt
    for stem, file in texts.items():
        if stem not in recordings:
            elsewhere[Path(stem).name].append(file)
    lacking = [Path(stem).name for stem in recordings if stem not in texts]
    unique = {
        name for name, count in Counter(lacking).items() if count == len(elsewhere[name]) == 1
    }

    unused = set(texts.values())
    for stem, audio in sorted(recordings.items()):
        name = Path(stem).name
        text = texts.get(stem) or texts.get(stem + audio.suffix)
        text = text or (elsewhere[name][0] if name in unique else None)
        unused.discard(text)
        yield (
            set_of(audio, source),
            make_row(text or audio, 1, audio, whole_text(text) if text else ""),
        )
    for text in sorted(unused):
        row = make_row(text, 1, text.with_suffix(".wav"), "")
        yield None, row._replace(problem="missing", detail="no audio file has this text's name.")
