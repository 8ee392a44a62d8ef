import json

import pytest

from deepspeech_pt import Model
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus.book import TEST
from deepspeech_pt.workbench import worklist
from deepspeech_pt.workbench.drafting import drafter_for
from tests.inference.support import RECORDING, with_written_form
from tests.support import DEMO, FIXTURES
from tests.training.support import corpus
from tests.workbench.support import add, edit, lines, stored

pytestmark = pytest.mark.slow


def hear_all(project, drafter, generation=1):
    while drafter.hear_lines(generation):
        pass


def test_only_drafts_are_drafted_even_if_someone_types_meanwhile(project, trained, monkeypatch):
    clips = sorted(DEMO.glob("clips/dev-*"))[:4]
    for clip in clips:
        add(project, clip)
    project.run("UPDATE lines SET start = 0, end = 99")
    first, second, third, _ = lines(project)
    edit(
        project,
        first | {"text": "a", "state": "checked"},
        second | {"text": "b", "state": "edited"},
    )
    drafter = drafter_for(project, {"path": trained})
    draft = drafter.draft

    def interrupted(row):
        if row["id"] == third["id"]:
            edit(project, third | {"text": "c", "state": "edited"})
        return draft(row)

    monkeypatch.setattr(drafter, "draft", interrupted)
    hear_all(project, drafter)
    assert [text for (text,) in stored(project, "text")] == [*"abc", Model(trained).stt(clips[3])]


def test_a_wrong_text_is_suspected_until_it_is_checked_again(project, trained, tmp_path):
    add(project, corpus(tmp_path / "corpus", 20))
    wrong = lines(project)[5] | {"text": "quite other words"}
    edit(project, wrong)
    hear_all(project, drafter := drafter_for(project, {"path": trained}))
    (suspect,) = worklist.suspects(project)
    assert suspect["id"] == wrong["id"] and suspect["heard"]
    edit(project, suspect)
    hear_all(project, drafter, 2)
    assert worklist.suspects(project) == []


def test_a_text_waits_for_a_model_and_then_takes_the_place_of_the_drafts(project, talk, trained):
    file, texts, spans = talk
    add(project, **{"talk.wav": file.read_bytes(), "my notes.txt": "\n".join(texts)})
    assert {text for (text,) in stored(project, "text")} == {""}
    drafter_for(project, {"path": trained}).align(project.recording(1), 1)
    found = [row for row in stored(project) if row["state"] == "checked"]
    assert len(found) >= 15 and not project.recording(1)["untimed"]
    for row in found:
        start, end = spans[texts.index(row["text"])]
        assert row["start"] < (start + end) / 2 < row["end"] and row["part"] != TEST
    assert len(stored(project)) <= len(texts) + 2


@pytest.mark.download
def test_whisper_drafts_in_a_language_that_it_knows(project, tiny_whisper):
    add(project, FIXTURES / "mfcc" / "speech_16000.wav")

    def whisper(language):
        flags = json.dumps({"pretrained": "openai/whisper-tiny", "language": language})
        return drafter_for(project, {"path": "models/tiny.whisper", "flags": flags})

    hear_all(project, whisper("English"))
    (line,) = lines(project)
    assert "call the office" in line["text"].lower()
    assert all(line["start"] - 0.001 <= start < end for _, start, end, *_ in line["words"])
    assert 0.1 < min(word[3] for word in line["words"]) < 1
    with pytest.raises(InputError, match="does not know"):
        whisper("Mboshi")


def test_drafts_have_the_written_form_and_go_on_from_the_line_before(project, tmp_path):
    add(project, RECORDING)
    project.run("UPDATE lines SET start = 0.00001, end = 99")
    drafter = drafter_for(project, {"path": with_written_form(tmp_path)})
    assert drafter.draft(row := stored(project)[0]).text == "Please call OFFICE."
    earlier = {"id": "earlier", "start": 0, "end": 0.00001, "text": "I said", "state": "checked"}
    edit(project, lines(project)[0] | earlier)
    assert drafter.draft(row).text == "please call OFFICE."
