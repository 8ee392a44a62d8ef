"""Random weeks of work on one corpus and one run. After each step the books must hold."""

import csv
import json
import random
import shutil
import signal

import pytest
import soundfile
from rapidfuzz.distance import Levenshtein

from deepspeech_pt import Model, train
from deepspeech_pt.cli import export, import_corpus, transcribe
from tests.support import DEMO

SETS = ("train", "dev", "test")


class Project:
    """It knows each clip by its own reading of the samples, and nothing of the product's books."""

    def __init__(self, folder, start, seed):
        self.folder, self.chance, self.start = folder, random.Random(seed), start
        self.source, self.corpus, self.run, self.export = (
            folder / name for name in ("recordings", "corpus", "run", "export")
        )
        with (DEMO / "train.csv").open() as file:
            self.unused = list(csv.DictReader(file))
        self.speakers, self.count = ["ana", "ben"], 0
        self.typed, self.set_of, self.trained_on = {}, {}, set()
        self.add_clips(40)
        self.do_import()

    def add_clips(self, count=6, speaker=None, suffix=""):
        for row in (self.unused.pop() for _ in range(count)):
            samples, rate = soundfile.read(DEMO / row["wav_filename"])
            clip = self.new_name(speaker or self.chance.choice(self.speakers))
            soundfile.write(clip, 0.9 * samples, rate)  # not quite what the first model heard
            self.type_text(clip, row["transcript"] + suffix)

    def add_speaker(self):
        self.speakers.append(f"speaker{len(self.speakers)}")
        self.add_clips(8, self.speakers[-1])

    def add_letter(self):
        self.add_clips(4, suffix=self.chance.choice("ŋɲɛɔ"))

    def copy_and_rename(self):
        for act in (shutil.copy, shutil.move):
            clips = sorted(self.source.glob("*/*.wav"))
            clip = self.chance.choice([clip for clip in clips if audio_of(clip) in self.typed])
            target = self.new_name(clip.parent.name)
            for suffix in (".wav", ".txt"):
                act(clip.with_suffix(suffix), target.with_suffix(suffix))

    def correct_text(self):
        audio = self.chance.choice(sorted(self.typed))
        text = self.typed[audio] + " now"
        for clip in (clip for clip in self.source.glob("*/*.wav") if audio_of(clip) == audio):
            self.type_text(clip, text)

    def draft(self):
        """The model writes three transcripts, and a person corrects one."""
        self.add_clips(3, (speaker := self.chance.choice(self.speakers)))
        clips = [next(self.source.glob(f"{speaker}/*-{self.count - n}.wav")) for n in range(3)]
        truth = [self.typed.pop(audio_of(clip)) for clip in clips]
        for clip in clips:
            clip.with_suffix(".txt").unlink()
        words = ["--model", self.start, "--output_dir", clips[0].parent, "--audio", *clips]
        assert transcribe.COMMAND.run(list(map(str, words))) == 0
        assert all(clip.with_suffix(".txt").read_text().strip() for clip in clips)
        self.type_text(clips[0], truth[0] + " again")

    def do_import(self):
        words = [self.source, "--output_dir", self.corpus]
        assert (
            import_corpus.COMMANDS["folder"].run(
                [*map(str, words), "--speaker_pattern", "([^/]+)/[^/]+$"]
            )
            == 0
        )
        found = {}
        for name in SETS:
            for audio, text in self.rows(name):
                assert self.set_of.setdefault(audio, name) == name, "a row has changed sets"
                found[audio] = text
        assert found == self.typed, "typed text is lost"

    def do_train(self, callbacks=()):
        self.trained_on |= {audio for audio, _ in self.rows("train")}
        output, before = self.folder / "results.json", self.dev_errors()
        train(
            **{f"{name}_files": self.corpus / f"{name}.csv" for name in SETS},
            **{"load_checkpoint_dir": self.start, "checkpoint_dir": self.run, "epochs": 1},
            **{"export_dir": self.export, "export_format": "onnx", "test_output_file": output},
            **{"beam_width": 4, "device": "cpu", "callbacks": callbacks},
            learning_rate=self.chance.choice([1e-4, 1e-2]),  # some weeks go badly
        )
        scored = {audio_of(row["wav_filename"]) for row in json.loads(output.read_text())}
        assert scored and not scored & self.trained_on, "a heard clip is in a figure"
        assert self.dev_errors() <= before, "the export has got worse"

    def kill(self):
        def interrupt(event):
            if (event.stage, event.kind) == moment:
                signal.raise_signal(signal.SIGTERM)

        moment = self.chance.choice([("prepare", "end"), ("fit", "step"), ("export", "start")])
        with pytest.raises(KeyboardInterrupt):
            self.do_train([interrupt])

    def do_export(self):
        if any(self.run.glob("best-*")):
            words = ["--checkpoint_dir", self.run, "--export_dir", self.folder / "copy"]
            assert export.COMMAND.run(list(map(str, words))) == 0

    def dev_errors(self):
        if not any(self.export.glob("*.onnx")):
            return float("inf")
        model, rows = Model(self.export), self.rows("dev", with_paths=True)
        return sum(Levenshtein.distance(model.stt(path), text) for path, text in rows)

    def rows(self, name, with_paths=False):
        with (self.corpus / f"{name}.csv").open(encoding="utf-8") as file:
            rows = [
                (self.corpus / r["wav_filename"], r["transcript"]) for r in csv.DictReader(file)
            ]
        return rows if with_paths else [(audio_of(path), text) for path, text in rows]

    def new_name(self, speaker):
        self.count += 1
        (self.source / speaker).mkdir(parents=True, exist_ok=True)
        return self.source / speaker / f"{self.chance.randrange(1000)}-{self.count}.wav"

    def type_text(self, clip, text):
        clip.with_suffix(".txt").write_text(text, encoding="utf-8")
        self.typed[audio_of(clip)] = text


def audio_of(path):
    return soundfile.read(path, dtype="int16")[0].tobytes()


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
def test_the_books_hold_through_random_weeks(trained, tmp_path, seed):
    project = Project(tmp_path, trained, seed)
    changes = ["add_clips", "add_speaker", "add_letter", "copy_and_rename", "correct_text"]
    changes.append("draft")
    for _ in range(5):
        for step in project.chance.sample(changes, 2):
            getattr(project, step)()
        project.do_import()
        for step in project.chance.sample(["do_train", "kill", "do_export", "do_import"], 2):
            getattr(project, step)()
    project.do_train()
    assert any(project.export.glob("*.onnx"))
