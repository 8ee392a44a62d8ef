"""ds-serve's page in Chromium, and with it the editor that the workbench has too."""

import io
import json
import signal
from base64 import b64decode

import av
import numpy as np
import pympi
import pytest
import soundfile
import srt
import webvtt
from playwright.sync_api import expect
from praatio import textgrid

from deepspeech_pt import Model
from deepspeech_pt.cli.import_corpus import COMMANDS
from deepspeech_pt.corpus.manifests import read_rows
from tests.inference.support import MODEL, RATE, SPEECH, TEXT, joined
from tests.serving.browser import (
    LAPTOP,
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
from tests.serving.support import FORM_TYPE, form, running, wav
from tests.support import posix_only

pytestmark = pytest.mark.slow

THRICE, SPANS = joined([SPEECH] * 3, [0, 1, 1], RATE)
# Notes where each playing begins, and where it has got to when it pauses.
LISTEN = """() => {
    const audio = document.querySelector("audio");
    const play = audio.play.bind(audio);
    audio.play = () => (window.played = [audio.currentTime], play());
    audio.addEventListener("pause", () => played.push(audio.currentTime));
}"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("microphone")) as browser:
        yield browser


@pytest.fixture
def page(browser, server, request):
    with visiting(browser, server.url, getattr(request, "param", LAPTOP)) as page:
        expect(page.locator("#model")).to_have_text(MODEL.name)
        yield page


def transcribe(page, content=None, name="talk.wav"):
    drop(page, **{name: content or wav(THRICE)})
    expect(page.locator("#title")).to_have_text(name)
    expect(page.locator("#status")).to_contain_text("checked")


def tier(page, folder, name="lines"):
    found = pympi.Eaf(download(page, "ELAN", folder)).get_annotation_data_for_tier(name)
    return [(start / 1000, end / 1000, text) for start, end, text in sorted(found)]


def test_words_are_shaded_and_played_from_a_click_or_the_caret(page):
    transcribe(page, wav())
    words = Model(MODEL).sttWithMetadata(SPEECH, sample_rate=RATE).transcripts[0].words
    spans = page.locator(".shade span")
    expect(spans).to_have_text([word.text for word in words])
    shaded = spans.evaluate_all("all => all.map(span => getComputedStyle(span).backgroundColor)")
    assert [color != "rgba(0, 0, 0, 0)" for color in shaded] == [w.confidence < 0.7 for w in words]

    def played():
        page.wait_for_function("() => window.played?.length > 1")
        return page.evaluate("played.splice(0)")

    page.evaluate(LISTEN)
    spans.nth(1).click(force=True)
    assert played()[0] == pytest.approx(words[1].start_time - 0.15, abs=0.01)
    press(page, "End", "Escape")
    assert played()[0] == pytest.approx(words[2].start_time - 0.15, abs=0.01)
    press(page, "Home", "Control+Shift+Enter")
    start, end = played()
    assert start <= words[0].start_time and end >= words[0].end_time

    press(page, "Control+,", "Control+l")
    assert page.evaluate("document.querySelector('audio').playbackRate") == 0.75
    page.evaluate("""() => new Promise((done) => {
        const audio = document.querySelector("audio");
        audio.ontimeupdate = ((earlier) => (event) => {
            if (audio.currentTime > 0.5) audio.addEventListener("seeking", done);
            earlier(event);
        })(audio.ontimeupdate);
    })""")
    press(page, "Escape", "Tab")
    assert page.evaluate("Boolean(document.activeElement.closest('.dock'))")
    press(page, "F1")
    expect(page.get_by_role("dialog")).to_contain_text("Split at the caret")
    assert_accessible(page)


def test_corrections_outlast_a_reload_and_reach_every_download(page, tmp_path):
    (audio := tmp_path / "=talk, ü.wav").write_bytes(wav(THRICE))
    page.locator("[type=file]").set_input_files(audio)
    expect(page.locator("#status")).to_contain_text("0 of 3 lines checked")
    page.locator(".menu summary").click()
    click(page, "Training rows")
    expect(page.get_by_role("alert")).to_contain_text("No line is checked")
    before, heard = tier(page, tmp_path, "words"), texts(page)
    expect(page.get_by_role("alert")).to_be_empty()

    typed = ["please call the office", "=ma r\\ab 10\u00a0km"]
    boxes(page).first.focus()
    for text in typed:
        retype(page, text)
        press(page, "Enter")
    press(page, "Control+k")
    status = f"{7 + len(heard[2].split())} words · 2 of 3 lines checked"
    expect(page.locator("#status")).to_have_text(status)
    other = page.context.new_page()
    other.goto(page.url)
    expect(other.locator("#status")).to_have_text(status)
    boxes(other).first.fill(typed[0] + " now")
    expect(boxes(page).first).to_have_value(typed[0] + " now")
    typed[0] += " now"
    other.close()
    page.reload()
    expect(boxes(page).first).to_have_value(typed[0])

    whole = [*typed, heard[2]]
    assert download(page, "Text", tmp_path).read_text("utf-8").splitlines() == whole
    cues = srt.parse(download(page, "Subtitles (SRT)", tmp_path).read_text("utf-8"))
    assert [cue.content.replace("\u2060", "") for cue in cues] == whole
    assert tier(page, tmp_path, "words")[:2] == before[:2]
    rows = list(read_rows(manifest := download(page, "Training rows", tmp_path)))
    assert [(row.clip.path, row.transcript.strip()) for row in rows] == [(audio, t) for t in typed]
    assert "\n=" not in (table := manifest.read_text("utf-8")) and ",=" not in table
    for row, (start, end) in zip(rows, SPANS, strict=False):
        assert start - 0.15 <= row.clip.offset < row.clip.offset + row.clip.duration <= end + 0.15

    files = [download(page, label, tmp_path) for label in ("ELAN", "Praat", "Subtitles (WebVTT)")]
    assert len(textgrid.openTextgrid(files[1], False).getTier("lines").entries) == 3
    assert [cue.text for cue in webvtt.read(files[2])] == whole
    for file in files:
        flags = ["--output_dir", str(out := tmp_path / file.suffix), "--dev_share=0"]
        assert COMMANDS["segments"].run([str(file), *flags, "--test_share=0"]) == 0
        assert len(list(read_rows(out / "train.csv"))) == 2
        boxes(page).first.fill("gone")
        drop(page, **{file.name: file.read_bytes()})
        expect(boxes(page).first).to_have_value(typed[0])
        expect(page.locator("#status")).to_contain_text("2 of 3 lines checked")


def test_lines_are_reshaped_and_all_of_it_is_undone(page, tmp_path):
    transcribe(page)
    heard, before, words = texts(page), tier(page, tmp_path), tier(page, tmp_path, "words")
    boxes(page).first.focus()
    retype(page, "x")
    press(page, "Enter", "ArrowUp", "Control+z", "Control+z")
    assert texts(page) == heard

    press(page, "End", *["ArrowLeft"] * len(words[2][2]), "Shift+Enter")
    first, second, *_ = tier(page, tmp_path)
    assert (first[2], second[2]) == tuple(heard[0].rsplit(" ", 1))
    assert words[1][1] - 0.06 <= first[1] == second[0] <= words[2][0] + 0.06
    boxes(page).nth(1).focus()
    press(page, "Control+ArrowUp", "Control+ArrowUp", "ArrowDown", "Control+j", "ArrowUp")
    press(page, "Control+i")
    page.keyboard.insert_text("new")
    press(page, "Control+e")
    page.keyboard.insert_text("Ana")
    press(page, "Enter")
    expect(page.locator("bdi.speaker").nth(2)).to_have_text("Ana")
    boxes(page).first.focus()
    press(page, "Control+d")
    assert tier(page, tmp_path, "lines@Ana") == [(before[0][1], before[1][0], "new")]
    assert tier(page, tmp_path) == [
        (pytest.approx(second[0] - 0.1, abs=0.002), *second[1:]),
        (before[1][0], before[2][1], f"{heard[1]} {heard[2]}"),
    ]

    wave = page.locator("canvas").bounding_box()  # at 70 pixels a second
    page.mouse.move(wave["x"] + 70 * before[2][1] - 2, wave["y"] + 20)
    page.mouse.down()
    page.mouse.move(wave["x"] + 70 * (before[2][1] - 0.5), wave["y"] + 20, steps=2)
    page.mouse.up()
    assert tier(page, tmp_path)[1][1] == pytest.approx(before[2][1] - 0.5, abs=0.02)
    changed = texts(page)
    press(page, *["Control+z"] * 12)
    assert tier(page, tmp_path) == before
    press(page, *["Control+Shift+z"] * 12)
    assert texts(page) == changed


@pytest.mark.parametrize(("format", "codec"), [("mp3", "libmp3lame"), ("mp4", "ac3")])
def test_the_page_plays_a_copy_with_the_times_of_the_transcript(page, format, codec):
    with av.open(content := io.BytesIO(), "w", format) as output:
        stream = output.add_stream(codec, 48000, layout="mono")
        frame = av.AudioFrame.from_ndarray(THRICE[None], "s16", "mono")
        frame.sample_rate, frame.pts = RATE, 0
        output.mux([*stream.encode(frame), *stream.encode(None)])
    transcribe(page, content.getvalue(), f"talk.{format}")
    copy = page.evaluate("""async () => {
        const { shelf } = await import("./page/shelf.js");
        const { playable } = await shelf.audio(Number(location.hash.slice(1)));
        return new Uint8Array(await playable.arrayBuffer()).toBase64();
    }""")
    samples, rate = soundfile.read(io.BytesIO(b64decode(copy)))
    start = round(SPANS[2][0] * RATE)
    lag = np.correlate(samples[start - 500 : start + 9500], THRICE[start : start + 9000]).argmax()
    assert rate == RATE and abs(lag - 500) < 0.01 * RATE
    click(page, "Play")
    page.wait_for_function("() => document.querySelector('audio').currentTime > 0.1")


@pytest.mark.parametrize("page", [PHONE], indirect=True)
def test_any_text_stays_text_and_fits_a_phone_in_its_own_direction(page, tmp_path):
    assert_accessible(page)
    transcribe(page, name=f"{MARKUP}.wav")
    for box, text in zip(boxes(page).all(), [MARKUP, "Zoom مرحبا بكم", "w" * 99], strict=True):
        box.fill(text)
    assert page.locator("main img, main b").count() == 0
    first, second, _ = (s.bounding_box() for s in page.locator(".shade").nth(1).locator("*").all())
    assert first["x"] > second["x"]
    assert_accessible(page)


def test_a_refusal_leaves_what_is_on_show(page):
    transcribe(page, wav())
    drop(page, **{"notes": b"my notes\n"})
    expect(page.get_by_role("alert")).to_contain_text("starts with 'my notes")
    page.get_by_text("Expected words").click()
    page.get_by_label("Favour these").fill("žluť")
    click(page, "Record")
    expect(page.get_by_role("alert")).to_contain_text("ž")
    assert texts(page) == [TEXT]

    page.get_by_label("Favour these").fill("")
    page.get_by_label("only these phrases").fill("stop\n\nPlease call the office.")
    transcribe(page, wav(), "second.wav")
    assert texts(page) == ["please call the office"]
    page.get_by_text("Kept in this browser").click()
    click(page, "talk.wav")
    expect(boxes(page)).to_have_value(TEXT)


def test_work_that_the_server_broke_off_goes_on(page, server, tmp_path):
    content = wav(joined([SPEECH] * 3, [0, 10, 10], RATE)[0])
    answer = server.request("POST", "/page/draft", form(content), Content_Type=FORM_TYPE).content
    parts = answer.decode().splitlines(keepends=True)
    first = next(n for n, part in enumerate(parts) if "lines" in json.loads(part))
    body = "".join(parts[: first + 1])
    page.route("**/page/draft", lambda route: route.fulfill(body=body), times=1)
    drop(page, **{"talk.wav": content})
    expect(page.locator("#status")).to_contain_text("Transcribed only up to 0:01 of 0:2")
    expect(page.get_by_role("alert")).to_contain_text("stopped before the end")
    boxes(page).fill("mine")
    page.context.set_offline(True)
    assert download(page, "Text", tmp_path).read_text() == "mine\n"
    page.context.set_offline(False)
    page.reload()
    click(page, "Transcribe the rest")
    expect(page.locator("#status")).to_contain_text("of 3 lines")
    assert texts(page)[0] == "mine"


@posix_only
def test_a_key_is_asked_for_once_and_a_recording_outlasts_a_hung_server(browser, tmp_path):
    with running(key="sesame") as server, visiting(browser, server.url, PHONE) as page:
        expect(page.get_by_role("dialog")).to_be_visible()
        drop(page, **{"talk.wav": wav()})
        for key, title in [("wrong", "needs its key"), ("sesame", "not the server's key")]:
            page.get_by_role("dialog", name=title).get_by_label("API key").fill(key)
            press(page, "Enter")
        expect(boxes(page)).to_have_value(TEXT)
        page.reload()
        click(page, "Record")
        expect(page.locator("#live p").nth(1)).to_be_attached()
        heard = page.locator("#live p").first.text_content()
        server.process.send_signal(signal.SIGSTOP)
        try:
            click(page, "Stop")
            expect(page.locator("#status")).to_contain_text("Transcribed only up to")
        finally:
            server.process.send_signal(signal.SIGCONT)
        download(page, "Text", tmp_path)
        page.reload()
        expect(boxes(page).first).to_have_value(heard)
        assert soundfile.info(download(page, "Recording", tmp_path)).duration > 1
