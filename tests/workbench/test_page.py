"""The whole loop in Chromium, with a laptop and a phone open on one project."""

import zipfile

import pytest
from playwright.sync_api import expect

from deepspeech_pt import Model
from deepspeech_pt.audio.reading import load
from deepspeech_pt.corpus.manifests import read_rows
from deepspeech_pt.workbench.project import Project
from tests.serving.browser import (
    MARKUP,
    PHONE,
    assert_accessible,
    boxes,
    chromium,
    click,
    download,
    drop,
    press,
    retype,
    texts,
    visiting,
)
from tests.serving.support import wav
from tests.support import DEMO
from tests.workbench.support import running, stored, until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("microphone")) as browser:
        yield browser


def go(page, name, heading=None):
    page.get_by_role("link", name=name).first.click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(heading or name)


def saved(page):
    expect(page.locator("#saved")).to_have_text("Saved")


def said_in(line, talk):
    _, sentences, spans = talk
    pairs = zip(sentences, spans, strict=True)
    return " ".join(text for text, (a, b) in pairs if line["start"] < (a + b) / 2 < line["end"])


def fetched(page, link, folder):
    with page.expect_download() as started:
        page.get_by_role("link", name=link, exact=True).first.click()
    started.value.save_as(file := folder / started.value.suggested_filename)
    return file


def test_from_recordings_to_a_model_and_better_drafts(browser, talk, trained, tmp_path):
    with (
        running(tmp_path / "project") as bench,
        visiting(browser, bench.url) as laptop,
        visiting(browser, bench.url, PHONE) as phone,
    ):
        project = Project(tmp_path / "project")
        laptop.locator("[type=file]").first.set_input_files(talk[0])
        drop(phone, **{f"{MARKUP}.ogg": min(DEMO.glob("clips/test-*")).read_bytes()})
        expect(phone.locator("a.recording")).to_have_count(2)
        assert_accessible(phone)

        # With no model the lines are empty. Each device types half of them, from the queue or not.
        go(laptop, "talk.wav")
        assert set(texts(laptop)) == {""}
        own = [row for row in stored(project) if row["name"] == "talk.wav"]
        for line in own[:10]:
            retype(laptop, said_in(line, talk) or "uh")
            press(laptop, "Enter")
        laptop.wait_for_function("() => !document.querySelector('audio').paused")
        saved(laptop)
        go(phone, "Next", "To correct")
        for line in own[10:]:
            item = phone.locator(f"[data-id='{line['id']}']")
            item.get_by_role("textbox").fill(said_in(line, talk) or "uh")
            item.get_by_role("checkbox").tap()
        assert_accessible(phone)
        expect(laptop.locator(".heading p")).to_contain_text(f"{len(own)} of {len(own)} lines")
        assert_accessible(laptop)

        # Takes of one length from the fake microphone would be one recording, known by its sound.
        for page, speaker, length in ((laptop, "Ana", 1200), (phone, "Ben", 2400)):
            go(page, "Read aloud")
            sentences = {"name": "a.txt", "mimeType": "", "buffer": b"please call the office\n"}
            page.locator("[type=file]").set_input_files(sentences)
            page.get_by_label("Speaker").fill(speaker)
            page.get_by_label("Speaker").press("Enter")
            click(page, "Record")
            page.wait_for_function("() => document.querySelector('meter').value > 0.3")
            page.wait_for_timeout(length)
            click(page, "Stop")
            expect(page.get_by_text("The level is good")).to_be_visible()
            with page.expect_response("**/sentences?speaker=*"):  # a new list keeps the take
                page.locator("[type=file]").set_input_files(sentences)
            click(page, "Keep")
            read = ("please call the office", speaker, "checked")
            until(lambda read=read: read in stored(project, "text", "speaker", "state"))
        assert_accessible(phone)

        go(laptop, "Train")
        click(laptop, "Use a model that you have")
        laptop.get_by_label("whole path").fill(str(trained))
        press(laptop, "Enter")
        until(lambda: all(text for (text,) in stored(project, "text")))
        go(phone, "Train")
        phone.get_by_label("Start from").select_option("Model 1")
        click(laptop, "Train")
        click(laptop, "Stop")
        expect(phone.locator(".model").first).to_contain_text("Not finished")
        expect(phone.get_by_label("Start from")).to_have_value("1")
        phone.get_by_label("Time limit").fill("0.6")
        click(phone, "Train")
        expect(phone.get_by_role("progressbar", name="Training")).to_be_visible()

        go(laptop, "Find")
        laptop.get_by_role("textbox", name="Find").fill("OFFICE")
        laptop.get_by_label("Replace with").fill("ŋa")
        click(laptop, "Replace all")
        until(lambda: ("please call the ŋa",) in stored(project, "text"))
        assert_accessible(laptop)
        click(laptop, "Undo")
        until(lambda: "ŋa" not in str(stored(project, "text")))
        checked = [row for row in stored(project, "text", "state") if row[1] == "checked"]

        until(lambda: project.model(3)["state"] != "training")
        expect(phone.locator(".model").first).to_contain_text("of letters wrong (")
        expect(phone.locator(".chart circle")).to_have_count(1)
        assert_accessible(phone)
        model = Model(fetched(phone, "Download", tmp_path))
        for number in (1, 3):
            if project.get("model") != number:
                phone.locator(".model").nth(3 - number).get_by_role("button", name="Use").click()
            expect(phone.locator(".model").nth(3 - number)).to_contain_text("In use")
        drafts = [row for row in stored(project) if row["state"] == "draft"]
        assert drafts
        for row in drafts:
            samples = load(project.clip(row["recording"], row["start"], row["end"]), 16000)
            until(lambda r=row, s=samples: (r["id"], model.stt(s)) in stored(project, "id", "text"))
        assert [row for row in stored(project, "text", "state") if row[1] == "checked"] == checked

        zipfile.ZipFile(fetched(phone, "Download the corpus", tmp_path)).extractall(tmp_path)
        rows = [row for table in tmp_path.glob("*.csv") for row in read_rows(table)]
        assert sorted(row.transcript for row in rows) == sorted(text for text, _ in checked)
        go(laptop, "Recordings")
        go(laptop, "talk.wav")
        assert talk[1][0] in download(laptop, "ELAN", tmp_path).read_text("utf-8")


def test_edits_wait_for_the_server_and_a_clash_is_put_to_the_user(browser, tmp_path):
    with running(tmp_path / "project") as bench:
        bench.upload("a.wav", wav())
        bench.api("project", {"letters": "ŋ \u0301"})
        with visiting(browser, f"{bench.url}#recording/1") as page:
            expect(page.get_by_role("button", name="ŋ")).to_be_visible()
            bench.process.kill()
            bench.process.wait()
            page.keyboard.type("a")
            press(page, "Control+1")
            click(page, "◌\u0301")
            expect(page.locator("#unsaved")).to_contain_text("This browser keeps your changes")
            context = page.context
            page.close()

            with running(tmp_path / "project", bench.port) as again:
                (page := context.new_page()).goto(f"{bench.url}#recording/1")
                expect(boxes(page)).to_have_value("aŋ\u0301")
                saved(page)
                for choice, kept in (("Keep the other", "theirs"), ("Keep mine", "mine")):
                    context.set_offline(True)
                    boxes(page).fill("mine")
                    (line,) = again.api("recordings/1")["lines"]
                    again.api("edits", {"id": choice, "lines": [line | {"text": "theirs"}]})
                    context.set_offline(False)
                    expect(page.get_by_role("dialog")).to_contain_text("HeremineElsewheretheirs")
                    press(page, "Enter")
                    click(page, choice)
                    saved(page)
                    expect(boxes(page)).to_have_value(kept)
                    assert again.api("recordings/1")["lines"][0]["text"] == kept
                click(page, "History")
                page.locator("dialog li", has_text="aŋ\u0301").get_by_role("button").click()
                expect(boxes(page)).to_have_value("aŋ\u0301")
