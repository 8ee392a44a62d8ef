"""Chromium, whose microphone plays a WAV, and what tests of both pages do with it."""

import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from tests.inference.support import RATE, SPEECH
from tests.serving.support import wav

LAPTOP = {"viewport": {"width": 1280, "height": 720}}
PHONE = {"viewport": {"width": 340, "height": 640}, "is_mobile": True, "has_touch": True}
MARKUP = '<img src=x onerror="document.title=1"> &amp; <b>x</b>'

expect.set_options(timeout=60_000)


@contextmanager
def chromium(folder):
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("These tests need chromium on PATH.")
    voice = folder / "voice.wav"
    voice.write_bytes(wav(np.concatenate([SPEECH // 2, np.zeros(3 * RATE // 2, np.int16)])))
    flags = ["--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream"]
    flags += [f"--use-file-for-fake-audio-capture={voice}", "--disable-gpu", "--disable-quic"]
    flags += ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=flags)


@contextmanager
def visiting(browser, url, device=LAPTOP):
    """In a new profile. The page may load nothing from elsewhere, and raise nothing."""
    faults, own = [], ("http://127.0.0.1:", "blob:", "data:")
    with browser.new_context(**device) as context:
        context.set_default_timeout(60_000)
        context.on("weberror", lambda event: faults.append(event.error))
        context.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent.url))
        context.on("console", lambda line: "Content Security" in line.text and faults.append(line))
        page = context.new_page()
        page.goto(url)
        yield page
    assert not faults


def drop(page, **files):
    script = """(files) => {
        const dataTransfer = new DataTransfer();
        for (const [name, bytes] of Object.entries(files)) {
            dataTransfer.items.add(new File([Uint8Array.from(bytes, (c) => c.charCodeAt())], name));
        }
        document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
    }"""
    page.evaluate(script, {name: content.decode("latin-1") for name, content in files.items()})


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def retype(page, text):
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.insert_text(text)


def click(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def boxes(page):
    return page.get_by_role("textbox", name="Text at")


def texts(page):
    return boxes(page).evaluate_all("all => all.map((box) => box.value)")


def download(page, label, folder):
    page.locator(".menu summary").click()
    with page.expect_download() as started:
        click(page, label)
    started.value.save_as(path := folder / started.value.suggested_filename)
    return path


def assert_accessible(page):
    """And no wider than its screen."""
    for _ in range(3):  # axe faults an element that the page replaces while it looks
        found = Axe().run(page).response["violations"]
        if not (serious := [each for each in found if each["impact"] in ("serious", "critical")]):
            break
    assert [(each["id"], each["nodes"][0]["html"]) for each in serious] == []
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
