import json

import pytest
import soundfile
from playwright.sync_api import expect

from deepspeech_pt import InputError, Model
from deepspeech_pt.corpus.book import TRAIN
from deepspeech_pt.workbench.searching import (
    answer_search,
    request_search,
    take_search,
    waiting_search,
)
from tests.inference.support import MODEL, RATE, SPEECH
from tests.serving.browser import assert_accessible, chromium, click, texts, visiting
from tests.workbench.support import add, edit, lines, running, stored, until


@pytest.fixture
def archive(project, tmp_path):
    """The sentence four times: typed, typed as something else, and twice untouched."""
    for number in range(4):
        soundfile.write(file := tmp_path / f"talk{number}.wav", SPEECH[: -1 - number], RATE)
        add(project, file)
    project.run("UPDATE lines SET part = ?", TRAIN)
    first, second, *_ = lines(project)
    edit(project, first | {"text": "Please call, Office", "state": "checked"})
    edit(project, second | {"text": "please call off", "state": "checked"})
    project.use_model(project.insert("models", state="ready", path=str(MODEL)))
    return project


def search(project, query):
    number = request_search(project, query)
    assert take_search(project, number) is None
    answer_search(project, number, waiting_search(project)["query"])
    return take_search(project, number)


def test_typed_lines_come_with_the_unchecked_ones_that_sound_like_it(archive, tmp_path):
    found, ids = search(archive, " office "), [line["id"] for line in lines(archive)]
    assert [line["id"] for line in found["typed"]] == ids[:1] and not found["message"]
    assert sorted(line["id"] for line in found["heard"]) == sorted(ids[2:])
    word = Model(MODEL).sttWithMetadata(SPEECH).transcripts[0].words[-1]
    assert found["heard"][0]["hits"][0]["start"] == pytest.approx(word.start_time, abs=0.1)
    assert not waiting_search(archive)

    assert "U+00E9" in search(archive, "café")["message"]
    (tmp_path / "talk3.wav").unlink()
    found = search(archive, "office")
    assert len(found["heard"]) == 1 and "talk3.wav" in found["message"]
    archive.use_model(None)
    with pytest.raises(InputError, match="Train one"):
        request_search(archive, "call")


@pytest.mark.slow
def test_a_hit_plays_in_its_context_and_is_confirmed_into_its_line(archive, tmp_path):
    with (
        running(archive.folder) as bench,
        chromium(tmp_path) as browser,
        visiting(browser, f"{bench.url}#find") as page,
    ):
        until(lambda: all(text for (text,) in stored(archive, "text")))
        words = Model(MODEL).sttWithMetadata(SPEECH).transcripts[0].words
        timed = [[w.text.replace("ice", "er"), w.start_time, w.end_time, 1, True] for w in words]
        misheard = "UPDATE lines SET text = 'please call offer', words = ? WHERE state = 'draft'"
        archive.run(misheard, json.dumps(timed))
        page.get_by_role("textbox", name="Find").fill("office")
        click(page, "Search the sound too")
        expect(page.locator(".heading p")).to_contain_text("1 line, and may be said in 2")
        assert_accessible(page)

        page.get_by_role("button", name="Play the hit").first.click()
        page.wait_for_function("() => document.querySelector('audio').played.length")
        began = page.locator("audio").evaluate("audio => audio.played.start(0)")
        assert began == pytest.approx(words[-1].start_time - 1, abs=0.1)

        page.get_by_role("button", name="Confirm").first.click()
        expect(page.get_by_text("Confirmed")).to_have_count(1)
        assert texts(page)[1:] == ["please call office", "please call offer"]
        until(lambda: ("please call office", "edited") in stored(archive, "text", "state"))
        click(page, "Search the sound too")
        expect(page.locator(".heading p")).to_contain_text("2 lines, and may be said in 1")
