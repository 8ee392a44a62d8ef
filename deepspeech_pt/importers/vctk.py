"""txt/p225/p225_001.txt, with p225_001.wav or p225_001_mic1.flac in another folder."""

from collections.abc import Iterator
from pathlib import Path

from deepspeech_pt.importers.entries import Entry, find, make_row, whole_text


def read(source: Path) -> Iterator[Entry]:
    name = "[ps][0-9]*_[0-9][0-9][0-9]"
    texts = {file.stem: file for file in find(source, f"{name}.txt")}
    # The second microphone recorded the same speech.
    files = find(source, f"{name}.wav", f"{name}_mic1.flac", f"{name}_mic1.wav")
    recordings = {file.stem.removesuffix("_mic1"): file for file in files}
    for stem in sorted(texts | recordings):
        text = texts.get(stem)
        audio = recordings.get(stem) or texts[stem].with_suffix(".wav")
        transcript = whole_text(text) if text else ""
        yield None, make_row(text or audio, 1, audio, transcript, stem.partition("_")[0])
