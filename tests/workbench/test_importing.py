import csv

import pympi
import pytest

from deepspeech_pt.corpus.row import SET_NAMES
from deepspeech_pt.serving.lines import EditorLine, document
from deepspeech_pt.workbench.outputs import write_corpus
from tests.serving.support import wav
from tests.training.support import corpus
from tests.workbench.support import add, edit, lines, stored

SUBTITLES = "1\n00:00:01,000 --> 00:00:02,000\nŋa wé\n\n2\n00:10:00,000 --> 00:10:01,000\nlate\n"


def elan(folder, link=None, **tiers):
    file = pympi.Eaf()
    file.remove_tier("default")
    if link:
        file.add_linked_file(link.as_uri())
    for name, text in tiers.items():
        file.add_tier(name)
        file.add_annotation(name, 100, 900, text)
    file.to_file(folder / "made.eaf")
    return (folder / "made.eaf").read_bytes()


def test_a_recording_alone_is_cut_at_its_pauses_and_is_known_when_it_comes_again(cut, talk):
    file, _, spans = talk
    found = stored(cut, "start", "end", "text", "state")
    assert {row[2:] for row in found} == {("", "draft")} and len(found) >= 20
    assert all(any(a < (start + end) / 2 < b for a, b, *_ in found) for start, end in spans)
    cut.run("UPDATE recordings SET is_removed = 1")
    assert "already, as talk.wav" in add(cut, **{"copy": file.read_bytes()})["message"]
    assert stored(cut, "start", "end", "text", "state") == found


def test_what_cannot_be_used_is_named_and_the_rest_comes_in(project):
    files = {"a.WAV": wav(), "a.txt": "\ufeffPlease call\r\nthe office\r\n", "b.mp3": b"nothing"}
    job = add(project, **files, **{"c.txt": "alone"})
    assert stored(project, "text", "state") == [("Please call the office", "checked")]
    assert job["state"] == "noted" and str(project.folder) not in job["message"]
    assert "b.mp3: this is no known audio" in job["message"] and "c.txt: no rec" in job["message"]


def test_subtitles_join_a_recording_that_is_there_and_overwrite_nobody(cut):
    assert "line 6 lies beyond the end" in add(cut, **{"Talk.srt": SUBTITLES})["message"]
    assert (1, 2, "ŋa wé", "checked") in stored(cut, "start", "end", "text", "state")
    again = add(cut, **{"talk.srt": SUBTITLES.replace("wé", "we")})
    assert "1 of the new lines were left out" in again["message"]
    assert [text for (text,) in stored(cut, "text") if text] == ["ŋa wé"]


def test_tiers_are_asked_for(project, tmp_path):
    job = add(project, **{"a.wav": wav(), "a.eaf": elan(tmp_path, tx="mbote", ft="hello")})
    assert (job["state"], job["tiers"], stored(project)) == ("asking", '["tx", "ft"]', [])
    add(project, project.folder / job["path"], {"tiers": ["tx"]})
    assert stored(project, "start", "end", "text") == [(0.1, pytest.approx(0.9), "mbote")]


def test_an_upload_cannot_add_a_file_by_linking_to_it(project, talk, tmp_path):
    job = add(project, **{"a.eaf": elan(tmp_path, talk[0], tx="mbote")})
    assert "talk.wav is missing" in job["message"] and not project.one("SELECT * FROM recordings")


def test_a_draft_that_comes_back_is_still_a_draft(project):
    given = [EditorLine(0, 0.5, "model"), EditorLine(0.6, 1.2, "person", state="checked")]
    add(project, **{"a.wav": wav(), "a.eaf": document("eaf", given, "a.wav", 1.5)})
    assert stored(project, "text", "state") == [("model", "draft"), ("person", "checked")]


def test_a_corpus_keeps_its_sets_and_its_files(project, tmp_path):
    def listed(folder):
        tables = {name: (folder / f"{name}.csv").read_text().splitlines() for name in SET_NAMES}
        return {
            name: [
                (folder / row["wav_filename"], row["transcript"]) for row in csv.DictReader(rows)
            ]
            for name, rows in tables.items()
        }

    for number, name in enumerate(SET_NAMES):
        corpus(source := tmp_path / "corpus", 3, name, 3 * number)
    before = {file: file.read_bytes() for file in source.iterdir()}
    assert add(project, source)["state"] == add(project, source)["state"] == "done"
    write_corpus(project)
    assert listed(project.folder) == listed(source)
    edit(project, lines(project)[0] | {"state": "edited"})
    write_corpus(project)
    assert listed(project.folder)["train"] == listed(source)["train"][1:]
    assert {file: file.read_bytes() for file in source.iterdir()} == before
