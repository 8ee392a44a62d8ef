"""The page in Chromium, whose microphone plays a WAV."""

import json
import re
import shutil

import numpy as np
import pympi
import pytest
import soundfile
import srt
import webvtt
from playwright.sync_api import expect, sync_playwright
from praatio import textgrid

from deepspeech_pt import Model
from deepspeech_pt.cli.import_corpus import COMMANDS
from deepspeech_pt.corpus.manifests import read_rows
from tests.inference.support import MODEL, RATE, SPEECH, TEXT, joined
from tests.serving.support import running, wav
from tests.support import run

TWICE, SPANS = joined([SPEECH] * 2, [0, 1], RATE)
MARKUP = '<img src=x onerror="document.title=1"> &amp; <b>x</b>'

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("These tests need chromium on PATH.")
    voice = tmp_path_factory.mktemp("microphone") / "voice.wav"
    voice.write_bytes(wav(np.concatenate([SPEECH, np.zeros(3 * RATE // 2, np.int16)])))
    flags = ["--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream"]
    flags += [f"--use-file-for-fake-audio-capture={voice}", "--disable-gpu", "--disable-quic"]
    flags += ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture(scope="module")
def tab(browser):
    page = browser.new_page()
    page.set_default_timeout(60_000)
    page.on("dialog", lambda dialog: dialog.accept())
    return page


@pytest.fixture
def page(tab, server):
    """It may load nothing from elsewhere, and raise nothing."""
    faults = []
    own = ("http://127.0.0.1:", "blob:", "data:")
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "request": lambda request: request.url.startswith(own) or faults.append(request.url),
        # The editor's own attempts to keep a replaced word's look are blocked too, and rightly.
        "console": lambda line: (
            re.match("(?!.*inline style).*Content Security", line.text) and faults.append(line.text)
        ),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.set_viewport_size({"width": 900, "height": 700})
    tab.goto(server.url)
    expect(tab.locator("#model")).to_have_text(MODEL.name)
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not faults


def drop(page, content, name="talk.wav"):
    script = """([bytes, name]) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([Uint8Array.from(bytes, (c) => c.charCodeAt())], name));
        document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
    }"""
    page.evaluate(script, [content.decode("latin-1"), name])
    expect(page.locator("body")).not_to_have_attribute("data-state", "working")


def download(page, label, folder):
    with page.expect_download() as started:
        page.get_by_role("button", name=label, exact=True).press("Enter")
    started.value.save_as(path := folder / started.value.suggested_filename)
    return path


def test_a_dropped_file_is_shaded_and_played_with_its_word_marked(page):
    drop(page, wav(TWICE))
    words = Model(MODEL).sttWithMetadata(TWICE).transcripts[0].words
    spans = page.locator(".text span")
    expect(spans).to_have_text([word.text for word in words])
    shaded = spans.evaluate_all("all => all.map(span => getComputedStyle(span).backgroundColor)")
    assert [color != "rgba(0, 0, 0, 0)" for color in shaded] == [w.confidence < 0.7 for w in words]
    assert any(word.confidence < 0.7 for word in words)

    spans.nth(1).click()
    expect(spans.nth(1)).to_have_attribute("aria-current", "true")
    marks = """new MutationObserver(() => window.marked.push(
        document.querySelector("[aria-current]")?.textContent
    )).observe(document.querySelector("#lines"), {subtree: true, attributes: true})"""
    page.evaluate(f"window.marked = []; {marks}")
    page.keyboard.press("Escape")
    page.wait_for_function("() => document.querySelector('audio').ended")
    assert words[-1].text in page.evaluate("window.marked")


def test_corrections_by_keyboard_reach_every_download(page, tmp_path):
    (audio := tmp_path / "talk, ü.wav").write_bytes(wav(TWICE))
    page.on("filechooser", lambda _: None)  # the browser needs a moment to begin intercepting
    page.wait_for_timeout(300)
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Enter")
    chooser.value.set_files(audio)
    lines = page.get_by_role("textbox", name="Text at")
    expect(page.get_by_role("button", name="ELAN")).to_be_enabled()
    before = pympi.Eaf(download(page, "ELAN", tmp_path)).get_annotation_data_for_tier("words")
    for _ in range(4):  # past the other downloads and the line's time
        page.keyboard.press("Tab")
    expect(lines.first).to_be_focused()
    for text in ("please call the office", "null, again"):
        page.keyboard.press("ControlOrMeta+a")
        page.keyboard.type(text)
        page.keyboard.press("Enter")
    typed = ["please call the office", "null, again"]

    assert download(page, "Text", tmp_path).read_text().splitlines() == typed
    assert [cue.content for cue in srt.parse(download(page, "SRT", tmp_path).read_text())] == typed
    assert [cue.text for cue in webvtt.read(download(page, "WebVTT", tmp_path))] == typed
    grid = textgrid.openTextgrid(download(page, "Praat", tmp_path), False)
    assert [entry.label for entry in grid.getTier("lines").entries] == typed
    elan = pympi.Eaf(download(page, "ELAN", tmp_path))
    assert elan.media_descriptors[0]["RELATIVE_MEDIA_URL"] == "./talk, ü.wav"
    after = elan.get_annotation_data_for_tier("words")
    assert after[:2] == before[:2] and [text for *_, text in after] == " ".join(typed).split()

    rows = list(read_rows(manifest := download(page, "Training rows", tmp_path)))
    assert [(row.clip.path, row.transcript) for row in rows] == [(audio, text) for text in typed]
    for row, (start, end) in zip(rows, SPANS, strict=True):
        assert start - 0.15 <= row.clip.offset < row.clip.offset + row.clip.duration <= end + 0.15
    assert "2 of 2 rows usable" in run("ds-check", manifest).stdout


def test_only_lines_that_were_corrected_or_confirmed_are_rows(page, tmp_path):
    (tmp_path / "talk.wav").write_bytes(content := wav(joined([SPEECH] * 4, [0, 1, 1, 1], RATE)[0]))
    drop(page, content)
    lines, ticks = page.get_by_role("textbox", name="Text at"), page.get_by_role("checkbox")
    expect(lines).to_have_count(4)
    page.get_by_role("button", name="Training rows").click()
    expect(page.get_by_role("alert")).to_contain_text("No line is checked")

    heard = lines.all_text_contents()
    lines.first.focus()
    for key in ("Enter", "Alt+Enter", "End", "x", "Enter", "End", "x", "Backspace"):
        page.keyboard.press(key)
    assert [tick.is_checked() for tick in ticks.all()] == [False, True, True, False]
    expected = [heard[1], heard[2] + "x"]
    assert [r.transcript for r in read_rows(download(page, "Training rows", tmp_path))] == expected
    expect(page.get_by_role("status")).to_contain_text("2 of 4")
    for label in ("ELAN", "Praat", "WebVTT"):
        flags = ["--output_dir", str(tmp_path / label), "--dev_share=0", "--test_share=0"]
        assert COMMANDS["segments"].run([str(download(page, label, tmp_path)), *flags]) == 0
        assert [row.transcript for row in read_rows(tmp_path / label / "train.csv")] == expected


def test_the_microphone_gives_words_as_they_come_and_rows_with_their_audio(page, tmp_path):
    page.get_by_role("button", name="Record", exact=True).press("Enter")
    expect(page.locator("#partial")).not_to_be_empty()
    expect(page.locator(".text span").first).to_be_visible()
    page.get_by_role("button", name="Stop").press("Enter")
    expect(page.locator("body")).to_have_attribute("data-state", "ready")
    audio = download(page, "Recording", tmp_path)
    stream = Model(MODEL).createStream(sample_rate=soundfile.info(audio).samplerate, min_pause=0.6)
    stream.feedAudioContent(soundfile.read(audio, dtype="int16")[0])
    heard = [
        *(each.text for each in stream.takeUtterances()),
        *filter(None, [stream.finishStream()]),
    ]
    for tick in page.get_by_role("checkbox").all():
        tick.check()
    manifest = download(page, "Training rows", tmp_path)
    assert [(row.clip.path, row.transcript) for row in read_rows(manifest)] == [
        (audio, text) for text in heard
    ]


def test_any_text_stays_text_and_fits_a_phone_in_its_own_direction(page, tmp_path):
    def word(text, space=" "):
        return {"start": 0, "end": 1, "text": text, "space": space, "confidence": 0}

    texts = [[word(MARKUP)], [word("مرحبا"), word("بكم")], [word("w" * 99)], [word("語", "")] * 3]
    lines = [{"start": n, "end": n + 1, "words": words} for n, words in enumerate(texts)]
    parts = [{"duration": 4, "start": 0, "levels": [], "lines": lines}, {"duration": 4, "done": 1}]
    body = "".join(json.dumps(part) + "\n" for part in parts)
    page.route("**/page/draft", lambda route: route.fulfill(body=body), times=1)
    page.set_viewport_size({"width": 320, "height": 600})
    drop(page, wav(), f"{MARKUP}.wav")
    boxes = page.locator(".text")
    expect(page.locator("h2")).to_have_text(f"{MARKUP}.wav")
    expect(boxes).to_have_text([MARKUP, "مرحبا بكم", "w" * 99, "語語語"])
    boxes.nth(2).fill(MARKUP)
    boxes.nth(3).fill("語言語 語")
    saved = download(page, "Text", tmp_path).read_text("utf-8").splitlines()
    assert saved == [MARKUP, "مرحبا بكم", MARKUP, "語言語 語"]
    assert page.locator("main img, main b").count() == 0
    first, second = (span.bounding_box() for span in boxes.nth(1).locator("span").all())
    assert first["x"] > second["x"] > 100
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_phrases_and_errors(page):
    drop(page, b"<html>")
    expect(page.get_by_role("alert")).to_contain_text("this is not audio")
    page.get_by_text("Expected words").click()
    page.get_by_label("only these phrases").fill("stop\n\nPlease call the office.")
    drop(page, wav())
    expect(page.locator(".text")).to_have_text(["please call the office"])
    expect(page.get_by_role("alert")).to_be_empty()


def test_a_key_is_asked_for(page):
    with running(key="sesame") as server:
        page.goto(server.url)
        for key, alert in [("wrong", "That is not the server's key."), ("sesame", "")]:
            page.get_by_label("API key").fill(key)
            page.keyboard.press("Enter")
            expect(page.get_by_role("alert")).to_have_text(alert)
        drop(page, wav())
        expect(page.locator(".text")).to_have_text([TEXT])
        page.get_by_role("button", name="Record", exact=True).click()
        expect(page.locator("#partial")).not_to_be_empty()
        page.get_by_role("button", name="Stop").click()
