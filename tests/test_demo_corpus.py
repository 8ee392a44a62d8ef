import csv

import soundfile

from tests.support import DEMO


def rows(name):
    with (DEMO / f"{name}.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def words(name):
    return {word for row in rows(name) for word in row["transcript"].split()}


def test_held_out_sentences_are_new_and_their_words_are_not():
    sentences = [row["transcript"] for name in ("train", "dev", "test") for row in rows(name)]
    assert len(set(sentences)) == len(sentences)
    assert words("dev") | words("test") <= words("train")
    assert len(words("train")) >= 50


def test_the_manifests_list_exactly_the_clips_and_they_are_small():
    listed = {
        DEMO / row["wav_filename"]: int(row["wav_filesize"])
        for name in ("train", "dev", "test")
        for row in rows(name)
    }
    assert listed == {clip: clip.stat().st_size for clip in (DEMO / "clips").iterdir()}
    assert all(1.5 <= soundfile.info(clip).duration <= 3 for clip in listed)
    assert sum(file.stat().st_size for file in DEMO.rglob("*")) <= 5_000_000
