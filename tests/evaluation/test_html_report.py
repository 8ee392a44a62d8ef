import base64
import io
import math
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.corpus.row import Row
from deepspeech_pt.evaluation.html_report import write_html_report
from deepspeech_pt.evaluation.results import RowResult, ScorerCoverage, SetResult
from tests.support import FIXTURES, describe

SPEECH = FIXTURES / "mfcc" / "speech_16000.wav"


class Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tree = TreeBuilder()
        self.handle_endtag, self.handle_data = self.tree.end, self.tree.data

    def handle_starttag(self, tag, attributes):
        self.tree.start(tag, dict(attributes))
        if tag == "meta":
            self.tree.end(tag)


@pytest.fixture
def report(tmp_path):
    def write(epochs=(), results=()):
        write_html_report(tmp_path / "report.html", describe(), epochs, results)
        parser = Parser()
        parser.feed((tmp_path / "report.html").read_text(encoding="utf-8"))
        return parser.tree.close()

    return write


def result(reference, hypothesis, audio="absent.wav"):
    return RowResult.compare(Row("test.csv", 2, Clip(audio), reference), hypothesis, 1.5)


def one_set(*rows):
    return [SetResult("test.csv", rows)]


def epoch(number, **values):
    return {"epoch": number, "step": 9 * number, "seconds": 60.0 * number} | values


def text(element):
    return "".join(element.itertext()).strip()


def texts(page, path):
    return [text(element) for element in page.iterfind(path)]


def confusions(page):
    cards = page.iterfind(".//div[@class='card confusions']")
    return [[tuple(texts(row, "td")[:3]) for row in card.find(".//tbody")] for card in cards]


def test_curves_follow_the_records(report):
    losses = [(100, 90), (10, 20), (1, 30)]
    page = report([epoch(n + 1, train_loss=a, dev_loss=b) for n, (a, b) in enumerate(losses)])
    [chart] = page.iter("svg")
    tick_heights = {text(tick): float(tick.get("y")) for tick in chart.iter("text")}
    heights = [float(dot.get("cy")) for dot in chart.find("g").iter("circle")]
    assert np.diff(heights) == pytest.approx(tick_heights["10"] - tick_heights["100"], abs=0.2)
    assert heights[0] == pytest.approx(tick_heights["100"], abs=4)
    assert "Lowest dev loss20.000 in epoch 2" in texts(page, ".//dl/div")
    assert texts(page, ".//tbody/tr[3]/td") == ["3", "27", "0:03:00", "1.000", "30.000"]


@given(st.lists(st.none() | st.floats(width=32), min_size=1, max_size=5))
@pytest.mark.slow
def test_any_values_are_drawn_inside_the_chart(report, values):
    page = report([epoch(n, train_loss=v, dev_wer=v) for n, v in enumerate(values)])
    dots = list(page.iter("circle"))
    assert len(dots) == 2 * sum(v is not None and math.isfinite(v) for v in values)
    assert all(
        0 <= float(dot.get("cx")) <= 340 and 0 <= float(dot.get("cy")) <= 220 for dot in dots
    )


def test_confusions_are_counted_and_paired_by_spelling(report):
    rows = [result("the cat sat", "cap sat"), result("cat the", "cap"), result("a cat", "a cap x")]
    words, characters = confusions(report(results=one_set(*rows)))
    assert words == [("cat", "cap", "3"), ("the", "nothing", "2"), ("nothing", "x", "1")]
    assert ("space", "nothing", "2") in characters


def test_changes_are_not_hidden_by_omissions(report):
    rows = [result("abcdefghijklmn", "")] * 2 + [result("á", "a")]
    assert ("á", "a", "1") in confusions(report(results=one_set(*rows)))[1]


def test_the_page_gives_intervals_and_speakers_and_begins_with_advice(report):
    rows = [
        RowResult.compare(Row("test.csv", 2, Clip("absent.wav"), "a", speaker), output, 1)
        for speaker, output in [("ana", "a"), ("<i>bo", "b")]
    ]
    page = report(results=[SetResult("test.csv", rows, decoder="greedy decoding")])
    assert "50.0% 0.0% to 100.0%" in texts(page, ".//dd") and "By greedy decoding" in text(page)
    assert texts(page, ".//div[@class='card speakers']//bdi") == ["<i>bo", "ana"]
    assert texts(page, ".//h2")[0] == "What to do next"


def test_the_worst_come_first_with_their_differences_marked(report):
    rows = [result("a b c d", "a x c d"), result("e f", "e f"), result("g h i", "h j k")]
    worst, second = report(results=one_set(*rows)).iter("li")
    assert texts(worst, ".//dl[@class='texts']/dd") == ["g h i", "h j k"]
    assert (texts(second, ".//del"), texts(second, ".//ins")) == (["b"], ["x"])


def test_scripts_get_their_direction_and_their_units(report):
    [arabic] = report(results=one_set(result("BBC صباح الخير", "BBC مساء الخير"))).iter("li")
    assert texts(arabic, ".//dd[@dir='rtl']/del") == ["صباح"]
    [chinese] = report(results=one_set(result("今天天气很好", "今天天汽很好"))).iter("li")
    assert texts(chinese, ".//dd[@dir='ltr']/ins") == ["汽"]


def test_users_text_stays_text_and_nothing_is_fetched(report):
    markup = '</style></dd><script>alert("x")</script> <img src=x> &amp; <!-- "\' $x'
    row = result(markup, "<b>", audio=markup + "\udcff")
    page = report([epoch(1, train_loss=1)], [SetResult(markup, [row, result("a", "b", SPEECH)])])
    assert not {"script", "img", "b", "link", "a"} & {
        each.tag for each in page.find(".//ol").iter()
    }
    assert not list(page.iter("script"))
    assert markup in texts(page, ".//dd")
    assert f"Test on {markup}" in texts(page, ".//h2")
    assert [each.get("src")[:11] for each in page.iterfind(".//*[@src]")] == ["data:audio/"]
    assert "url(" not in text(page.find(".//style"))


@pytest.mark.parametrize("has_mp3", [True, False])
def test_the_audio_is_the_clip(report, monkeypatch, has_mp3):
    if not has_mp3:
        check = soundfile.check_format
        monkeypatch.setattr(soundfile, "check_format", lambda f, *a: f != "MP3" and check(f, *a))
    [player] = report(results=one_set(result("a", "b", SPEECH))).iter("audio")
    heard, _ = soundfile.read(io.BytesIO(base64.b64decode(player.get("src").split(",")[1])))
    assert np.corrcoef(heard, soundfile.read(SPEECH)[0])[0, 1] > 0.95


def test_what_is_missing_is_said(report):
    assert "--test_files" in text(report())
    assert "3 were left out" in text(report(results=[SetResult("none.csv", [], 3)]))
    assert not list(report(results=one_set(result("a", "a"))).iter("li"))
    page = text(report(results=[SetResult("s", [result("a", "")], 2, ScorerCoverage(0.25, 1))]))
    for fact in (
        "No audio",
        "unusable: 2",
        "100.0% of the outputs",
        "25.0% of the words",
        "flatters",
    ):
        assert fact in page


@pytest.mark.slow
def test_a_large_run_gives_a_small_page(report, tmp_path):
    soundfile.write(tmp_path / "long.wav", np.tile(soundfile.read(SPEECH)[0], 100), 16000)
    rows = [result(f"word{n} same", f"other{n} same") for n in range(12000)]
    rows.append(result("lengthy " * 5000, "x" * 90000, tmp_path / "long.wav"))
    page = report([epoch(n, train_loss=1 / n) for n in range(1, 5000)], one_set(*rows))
    assert (tmp_path / "report.html").stat().st_size < 300_000
    assert "The first 20 seconds" in text(page)
    assert "of the 12,001 utterances" in text(page)
