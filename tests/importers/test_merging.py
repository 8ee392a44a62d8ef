"""Importing into a folder that holds sets."""

import csv
import os
import random
import shutil
from collections import Counter
from contextlib import suppress
from itertools import pairwise

import pytest
import soundfile

from deepspeech_pt.base import atomic
from deepspeech_pt.cli.import_corpus import COMMANDS
from deepspeech_pt.corpus import measuring
from deepspeech_pt.corpus.manifests import read_rows
from tests.corpus.support import noise, read_csv, write_clip, write_text
from tests.support import run

SETS = ("train", "dev", "test")
BY_FOLDER = "--speaker_pattern=([^/]+)/[^/]+$"


class Corpus:
    """A folder of clips, each with a text that names it."""

    def __init__(self, root):
        self.source, self.out = root / "source", root / "out"

    def add(self, speaker, numbers):
        for number in numbers:
            clip = write_clip(self.source / speaker / f"{speaker}{number}.wav", 0.05)
            write_text(clip.with_suffix(".txt"), f"{speaker} {number}")

    def run(self, *flags, kind="folder", status=0):
        """The set of each text."""
        arguments = [self.source, "--output_dir", self.out, *flags]
        assert COMMANDS[kind].run(list(map(str, arguments))) == status
        return None if status else {row["transcript"]: name for name, row in self.rows()}

    def rows(self):
        files = filter(os.path.exists, (self.out / f"{name}.csv" for name in SETS))
        return [(file.stem, row) for file in files for row in read_csv(file)]

    def edit(self, change):
        """As a spreadsheet saves them. `change` gives a row's set, or None to delete it."""
        rows = [(change(name, row), row) for name, row in self.rows()]
        for name in SETS:
            with (self.out / f"{name}.csv").open("w", encoding="utf-8-sig", newline="") as file:
                table = csv.DictWriter(file, list(rows[0][1]), delimiter=";")
                table.writeheader()
                table.writerows(row for wanted, row in rows if wanted == name)

    def backups(self):
        return "".join(file.read_text(encoding="utf-8") for file in self.out.glob("*.bak"))


@pytest.fixture
def corpus(tmp_path):
    (made := Corpus(tmp_path)).add("ana", range(30))
    return made


def voices(sets):
    return [{text.split()[0] for text in sets if sets[text] == name} for name in SETS]


@pytest.mark.slow
def test_a_third_speaker_moves_no_row_and_is_held_out_for_the_test(corpus):
    corpus.add("bo", range(30))
    before = corpus.run(BY_FOLDER)
    corpus.add("cy", range(20))
    said = run("ds-import", "folder", corpus.source, "--output_dir", corpus.out, BY_FOLDER).stderr
    after = {row["transcript"]: name for name, row in corpus.rows()}
    assert after == before | {f"cy {n}": "test" for n in range(20)}
    assert "stay in their sets: 60. New: 20." in said and not corpus.backups()


@pytest.mark.parametrize(("speakers", "sizes"), [(3, [2, 2, 1]), (4, [3, 3, 1]), (5, [3, 1, 1])])
def test_few_speakers_give_one_to_the_test_and_rows_to_dev(tmp_path, speakers, sizes):
    corpus = Corpus(tmp_path)
    for numbers in (range(10), range(10, 30)):
        for speaker in range(speakers):
            corpus.add(f"s{speaker}", numbers)
        train, dev, test = voices(corpus.run(BY_FOLDER))
        assert not test & (train | dev) and (dev <= train) == (speakers < 5)
    assert [len(train), len(dev), len(test)] == sizes


def test_only_new_audio_is_read_even_without_the_cache(corpus, tmp_path, monkeypatch):
    corpus.run()
    corpus.add("ana", [30])
    monkeypatch.setenv("DEEPSPEECH_PT_CACHE", str(tmp_path / "empty"))
    read, measure = [], measuring.measure
    monkeypatch.setattr(
        measuring, "measure", lambda c, s: read.append(c.path.name) or measure(c, s)
    )
    assert len(corpus.run()) == 31 and read == ["ana30.wav"]


def test_the_shares_hold_as_rows_come_a_few_at_a_time(corpus):
    for first in range(30, 60, 3):
        corpus.add("ana", range(first, first + 3))
        sets = corpus.run()
    assert Counter(sets.values()) == {"train": 48, "dev": 6, "test": 6}


def test_a_withdrawn_speaker_leaves_the_sets_and_comes_back_to_the_same_sets(corpus, tmp_path):
    corpus.add("zuzana", range(30))
    before = corpus.run()
    away = (corpus.source / "zuzana").rename(tmp_path / "away")
    assert corpus.run() == {text: name for text, name in before.items() if "zuzana" not in text}
    assert b"zuzana" not in (corpus.out / "split.npz").read_bytes() and not corpus.backups()
    away.rename(corpus.source / "renamed")
    assert corpus.run("--random_seed=7", "--overwrite") == before


@pytest.mark.parametrize("has_book", [True, False])
@pytest.mark.parametrize("change", ["moved", "converted"])
def test_rows_are_known_when_their_files_change(corpus, tmp_path, has_book, change):
    before = corpus.run()
    if not has_book:  # as 9e2ba54 left a folder
        (corpus.out / "split.npz").unlink()
    if change == "moved":
        corpus.source = corpus.source.rename(tmp_path / "elsewhere")
    for clip in list(corpus.source.rglob("*.wav")) if change == "converted" else ():
        soundfile.write(clip.with_suffix(".flac"), soundfile.read(clip)[0][::2], 8000)
        clip.unlink()
    assert corpus.run("--random_seed=7") == before and len(corpus.rows()) == 30


def test_another_source_joins_and_a_copy_of_the_source_replaces_it(corpus, tmp_path):
    first, week_one = corpus.run(), corpus.source
    corpus.source = tmp_path / "week two"
    corpus.add("bo", range(10))
    both = corpus.run()
    assert len(both) == 40 and first.items() <= both.items()
    corpus.source = shutil.copytree(week_one, tmp_path / "copy")
    (corpus.source / "ana" / "ana0.txt").unlink()
    assert corpus.run() == {text: name for text, name in both.items() if text != "ana 0"}
    assert corpus.run("--overwrite").keys() == first.keys() - {"ana 0"}


def test_edits_in_the_sets_stand_until_the_source_changes_too(corpus, tmp_path):
    expected = corpus.run()
    moved_to = "dev" if expected["ana 1"] == "test" else "test"
    typed_in = write_clip(tmp_path / "mine.wav")

    def change(name, row):
        text = row["transcript"]
        row["transcript"] = {"ana 0": "mended", "ana 3": "mine"}.get(text, text)
        row["wav_filename"] = typed_in if text == "ana 3" else row["wav_filename"]
        return {"ana 1": moved_to, "ana 2": None}.get(text, name)

    corpus.edit(change)
    expected |= {"mended": expected.pop("ana 0"), "mine": expected["ana 3"], "ana 1": moved_to}
    deleted = {text: expected.pop(text) for text in ("ana 2", "ana 3")}
    assert corpus.run() == corpus.run() == expected
    assert corpus.run("--overwrite") == expected | deleted

    for backup in corpus.out.glob("*.bak"):
        backup.unlink()
    write_text(corpus.source / "ana" / "ana0.txt", "newer")
    assert corpus.run()["newer"] == expected["mended"] and "mended" in corpus.backups()


def test_a_column_of_notes_is_kept_in_a_copy(corpus):
    before = corpus.run()
    corpus.edit(lambda name, row: row.update(note="listen again") or name)
    assert corpus.run() == before and corpus.backups().count("listen again") == 30


def test_a_folder_without_a_book_takes_the_newer_text_and_keeps_the_other(corpus):
    before = corpus.run()
    (corpus.out / "split.npz").unlink()
    corpus.edit(lambda name, row: row.update(transcript=row["transcript"] + "!") or name)
    for age, files in enumerate([corpus.out.glob("*.csv"), [corpus.source / "ana" / "ana0.txt"]]):
        for file in files:
            os.utime(file, (0, file.stat().st_mtime + 10 * age + 10))
    (corpus.source / "ana" / "ana1.txt").unlink()
    del before["ana 1"]
    assert corpus.run() == {text + "!" * (text != "ana 0"): at for text, at in before.items()}
    assert "ana 0!" in corpus.backups() and "ana 1!" in corpus.backups()


def test_a_set_that_cannot_be_read_stops_the_import_and_a_deleted_one_returns(corpus, capsys):
    before, file = corpus.run(), corpus.out / "test.csv"
    write_text(file, typed := file.read_text() + "a.wav,1,one,two,three\n")
    corpus.run(status=2)
    assert "test.csv, line 5" in capsys.readouterr().err and file.read_text() == typed
    file.unlink()
    assert corpus.run() == before


def test_a_corpus_that_moves_its_own_rows_moves_none_here(tmp_path, capsys):
    corpus = Corpus(tmp_path)
    for part, speaker in zip(SETS, ("ana", "bo", "cy"), strict=True):
        corpus.add(speaker, range(3))
        (corpus.source / part).mkdir()
        (corpus.source / speaker).rename(corpus.source / part / speaker)
    before = corpus.run(BY_FOLDER)
    (corpus.source / "train" / "ana").rename(corpus.source / "test" / "ana")
    for part, speaker in (("test", "ana"), ("test", "di"), ("train", "ed")):
        write_text(
            write_clip(corpus.source / part / speaker / f"{speaker}.wav").with_suffix(".txt"),
            speaker,
        )
    assert corpus.run(BY_FOLDER) == before | {"ana": "train", "di": "test", "ed": "train"}
    assert "other sets than" in capsys.readouterr().err


def test_sets_that_are_shards_grow_too(corpus, tmp_path):
    def split_shards():
        lines = [f"{clip},{clip.stem}\n" for clip in corpus.source.rglob("*.wav")]
        manifest = write_text(tmp_path / "all.csv", "path,text\n" + "".join(lines))
        assert COMMANDS["pack"].run([str(manifest), f"--output_dir={tmp_path}", "--overwrite"]) == 0
        assert (
            COMMANDS["split"].run([f"{tmp_path}/all-000000.tar", f"--output_dir={corpus.out}"]) == 0
        )
        return sorted(
            (r.transcript, name) for name in SETS for r in read_rows(corpus.out / f"{name}.tar")
        )

    before = split_shards()
    corpus.add("ab", range(10))
    assert split_shards()[10:] == before


class Killed(BaseException):
    pass


class Growing(Corpus):
    """Takes random steps, and knows by its own means which audio each row has."""

    def __init__(self, root, seed):
        super().__init__(root)
        self.random, self.away, self.serial = random.Random(seed), root / "away", 0
        self.speakers, self.audio_of, self.set_of, self.typed = ["s0"], {}, {}, {}
        self.away.mkdir()
        self.add_clips()
        soundfile.write(self.source / "s0" / "long.wav", noise(40, 1000), 1000)
        self.cut_again()

    def word(self, audio):
        self.serial += 1
        self.audio_of[f"w{self.serial}"] = audio
        return f"w{self.serial}"

    def some_text(self):
        return self.random.choice(sorted(self.source.rglob("w*.txt")))

    def add_clips(self):
        folder = self.source / self.random.choice(self.speakers)
        for _ in range(self.random.randint(4, 8)):
            text = self.word(("clip", self.serial))
            write_text(write_clip(folder / f"{text}.wav", 0.05).with_suffix(".txt"), text)

    def add_a_speaker(self):
        self.speakers = [f"s{self.serial}"] * 3 + self.speakers
        self.add_clips()

    def copy_a_clip(self):
        old = self.some_text()
        text = self.word(self.audio_of[old.read_text()])
        new = write_text(self.source / self.random.choice(self.speakers) / f"{text}.txt", text)
        shutil.copy(old.with_suffix(".wav"), new.with_suffix(".wav"))

    def rename_a_clip(self):
        old, name = self.some_text(), self.word(None)
        for file in (old, old.with_suffix(".wav")):
            file.rename(file.with_stem(name))

    def correct_a_text(self):
        file = self.some_text()
        file.write_text(self.word(self.audio_of[file.read_text()]))

    def withdraw_clips(self):
        texts = sorted(self.source.rglob("w*.txt"))[3:]
        for text in self.random.sample(texts, len(texts) // 3):
            for file in (text, text.with_suffix(".wav")):
                file.rename(self.away / file.name)

    def bring_back(self):
        (folder := self.source / self.random.choice(self.speakers)).mkdir(exist_ok=True)
        for file in self.away.iterdir():
            file.rename(folder / file.name)

    def cut_again(self):
        edges = sorted(self.random.sample(range(41), 12))
        spans = self.random.sample(list(pairwise(edges)), 6)
        labels = (f"{a}\t{b}\t{self.word(('long', a, b))}\n" for a, b in sorted(spans))
        write_text(self.source / "s0" / "long.txt", "".join(labels))

    def type_in_a_set(self):
        name, row = self.random.choice(self.rows())
        file, old = self.out / f"{name}.csv", row["transcript"]
        self.typed.pop(old, None)
        self.typed[new := self.word(self.audio_of[old])] = name
        file.write_text(file.read_text().replace(f",{old},", f",{new},"))

    def import_and_check(self):
        sets = self.run(BY_FOLDER, *self.random.choice([[], ["--overwrite"]]))
        texts = [word for f in self.source.rglob("*.txt") for word in f.read_text().split()]
        wanted = [self.audio_of[text] for text in texts if text[0] == "w"]
        assert Counter(map(self.audio_of.get, sets)) == Counter(wanted)
        assert all(text in texts or text in self.typed for text in sets)
        assert all(text in sets or f",{text}," in self.backups() for text in self.typed)
        self.check_sets()

    def check_sets(self):
        earlier = dict(self.set_of)
        for name, row in self.rows():
            audio = self.audio_of[row["transcript"]]
            overlapped = [
                at
                for other, at in earlier.items()
                if audio[0] == other[0] == "long" and audio[1] < other[2] and other[1] < audio[2]
            ]
            inherited = min(overlapped, key=SETS.index, default=name)
            assert self.set_of.setdefault(audio, inherited) == name, row

    def be_killed(self, monkeypatch):
        """Between two renames."""
        left, move = iter(range(self.random.randrange(8))), atomic.move

        def move_unless_dead(*paths):
            if next(left, None) is None:
                raise Killed
            move(*paths)

        with monkeypatch.context() as patch, suppress(Killed):
            patch.setattr(atomic, "move", move_unless_dead)
            self.run(BY_FOLDER)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_no_random_step_moves_a_row_or_loses_text(tmp_path, monkeypatch, seed):
    corpus = Growing(tmp_path, seed)
    steps = [
        *(corpus.add_clips, corpus.add_a_speaker, corpus.copy_a_clip, corpus.rename_a_clip),
        *(corpus.correct_a_text, corpus.withdraw_clips, corpus.bring_back, corpus.cut_again),
        corpus.type_in_a_set,
    ]
    corpus.import_and_check()
    for _ in range(10):
        for step in corpus.random.sample(steps, 3):
            step()
        if corpus.random.random() < 0.4:
            corpus.be_killed(monkeypatch)
        corpus.import_and_check()
