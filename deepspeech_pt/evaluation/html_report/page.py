"""Puts the report's sections together."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from datetime import datetime
from importlib.resources import files
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from deepspeech_pt.base.atomic import write_atomically
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.evaluation.html_report.confusions import confusion_cards
from deepspeech_pt.evaluation.html_report.curves import (
    Epochs,
    charts,
    duration,
    epoch_table,
    points_of,
)
from deepspeech_pt.evaluation.html_report.markup import facts, shortened, tag
from deepspeech_pt.evaluation.html_report.utterances import worst_utterances
from deepspeech_pt.evaluation.results import SetResult

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; media-src data:"
_WORST_IN_A_SET = 20
_WORST_IN_ALL = 40


def write_html_report(
    path: Path, description: ModelDescription, epochs: Epochs, results: Sequence[SetResult]
) -> None:
    """`epochs` are the run's records, in which `seconds` counts from its start."""
    title = "Training report" if epochs else "Test report"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("title", title),
        tag("style", files(__package__).joinpath("style.css").read_text(encoding="utf-8")),
    )
    main = tag("main", _header(title, description))
    if epochs:
        main.append(_training(epochs))
    for result in results:
        worst = min(_WORST_IN_A_SET, max(_WORST_IN_ALL // len(results), 1))
        main.append(tag("section", *_test(result, worst)))
    if not results:
        main.append(tag("p.quiet", "Add --test_files to see the model's mistakes and hear them."))
    page = tostring(tag("html", head, tag("body", main), lang="en"), "unicode", method="html")
    write_atomically(path, f"<!doctype html>\n{page}\n".encode(errors="replace"))


def _header(title: str, description: ModelDescription) -> Element:
    architecture, features = description.architecture, description.features
    labels = "UTF-8 bytes" if description.alphabet.bytes_mode else str(len(description.alphabet))
    model = [
        ("model", architecture.name),
        *((name, shortened(str(size), 40)) for name, size in asdict(architecture).items()),
        ("labels", labels),
        ("input", f"{features.kind} at {features.sample_rate / 1000:g} kHz"),
    ]
    written = tag("p.quiet", f"deepspeech_pt · {datetime.now():%Y-%m-%d %H:%M}")
    return tag("header", written, tag("h1", title), facts("model", model))


def _training(epochs: Epochs) -> Element:
    last = epochs[-1]
    totals = [
        ("Epochs", f"{last['epoch']:,}"),
        ("Steps", f"{last['step']:,}"),
        ("Time", duration(last["seconds"] or 0)),
    ]
    if dev_losses := points_of(epochs, "dev_loss"):
        epoch, loss = min(dev_losses, key=lambda point: point[1])
        totals.append((f"Lowest dev loss, epoch {epoch:,}", f"{loss:.3f}"))
    return tag(
        "section",
        tag("h2", "Training"),
        facts("totals", totals),
        tag("div.cards", *charts(epochs)),
        epoch_table(epochs),
    )


def _test(result: SetResult, worst: int) -> Iterator[Element]:
    yield tag("h2", "Test on ", tag("bdi", result.name))
    if not result.rows:
        yield tag("p.quiet", f"No row could be tested; {result.left_out:,} were left out.")
        return
    wrong = [row for row in result.rows if row.char_distance]
    totals = [
        ("Word error rate", f"{result.wer:.1%}"),
        ("Character error rate", f"{result.cer:.1%}"),
        ("Loss", f"{result.loss:.3f}"),
        ("Utterances with no error", f"{len(result.rows) - len(wrong):,} of {len(result.rows):,}"),
    ]
    yield facts("totals", totals)
    yield from (tag("p.notice", notice) for notice in _notices(result))
    if wrong:
        yield tag("h3", "Commonest confusions")
        yield from confusion_cards(wrong)
        yield tag(
            "h3", "Worst utterances", tag("small", " A wrong transcript often shows up here.")
        )
        yield worst_utterances(wrong, worst)


def _notices(result: SetResult) -> Iterator[str]:
    if result.left_out:
        yield f"Rows left out as unusable: {result.left_out:,}."
    if empty := result.empty_share:
        yield f"{empty:.1%} of the outputs are empty."
    if result.coverage and result.coverage.unknown_word_share:
        yield f"{result.coverage.unknown_word_share:.1%} of the words are outside the scorer."
    if result.coverage and result.coverage.sentences_seen:
        yield (
            f"{result.coverage.sentences_seen:,} of these sentences seem to be in the scorer's "
            "text, which flatters the result."
        )
