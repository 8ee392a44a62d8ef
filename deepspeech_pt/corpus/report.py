"""What `ds-check` prints about a corpus."""

import json
import re
import textwrap
from bisect import bisect_right
from collections import Counter, defaultdict
from pathlib import Path

from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.corpus.checking import CheckedRow
from deepspeech_pt.corpus.repeats import RepeatKind, Repeats
from deepspeech_pt.corpus.tally import Tally, count_of
from deepspeech_pt.text.alphabet import describe_character
from deepspeech_pt.text.census import Suggester

_EDGES = (0, 1, 2, 4, 6, 8, 10, 15, 20, 30, 60)  # seconds
_BAR_WIDTH = 40
_EXAMPLES = 3
_SUGGESTIONS = 5
_UNICODE_LINE_ENDS = re.compile("[\x85\u2028\u2029]")
_REPEATS: dict[RepeatKind, str] = {
    "duplicate": "Duplicates, with the audio and transcript of an earlier row",
    "conflict": "The same audio with different transcripts",
    "shared": "Audio shared between manifests, which flatters a test",
}


class Report:
    """Add every checked row, then ask for the text."""

    def __init__(self, description: ModelDescription) -> None:
        self._description = description
        self.total = Tally(description)
        self.suggester = Suggester(description.alphabet, description.text_rules)
        self._tallies: dict[Path, Tally] = defaultdict(lambda: Tally(description))
        self._durations: Counter[int] = Counter()
        self._formats: Counter[tuple[str, int, int]] = Counter()
        self._outsiders: Counter[str] = Counter()
        self._first_outsider: dict[str, str] = {}
        self._manifests_of_speaker: dict[str, set[Path]] = defaultdict(set)
        self._repeats = Repeats()

    def add(self, checked: CheckedRow) -> None:
        row, typed, audio, _ = checked
        self.total.add(checked)
        self._tallies[row.manifest].add(checked)
        if audio.format:
            self._formats[audio.format, audio.rate, audio.channels] += 1
        if row.problem in ("encoding", "malformed"):
            return
        self.suggester.add(typed or "")
        if row.problem:
            for outsider in self._description.alphabet.unknown(row.transcript or ""):
                self._outsiders[outsider] += 1
                self._first_outsider.setdefault(outsider, row.place)
            return
        self._durations[bisect_right(_EDGES, audio.seconds) - 1] += 1
        self._repeats.add(row, audio.digest)
        if row.speaker:
            self._manifests_of_speaker[row.speaker].add(row.manifest)

    def text(self) -> str:
        sections = [
            "\n".join(self._headlines()),
            section("Durations of the usable rows", self._histogram()),
            section("Formats", self._format_lines()),
            *self._problem_sections(),
            section("Characters outside the alphabet", self._outsider_lines()),
            *self._repeat_sections(),
            section("Worth a look", self._remarks()),
            section(
                "For a replacements file (--write_replacements FILE drafts it in full; complete "
                "and uncomment the rules, then give --text_replacements FILE)",
                self.suggester.draft(_SUGGESTIONS).splitlines(),
            ),
        ]
        return "\n\n".join(filter(None, sections))

    def _headlines(self) -> list[str]:
        lines = [f"{manifest}: {tally.headline()}" for manifest, tally in self._tallies.items()]
        return lines + ([f"In all: {self.total.headline()}"] if len(lines) > 1 else [])

    def _histogram(self) -> list[str]:
        lines = []
        for slot in range(min(self._durations, default=0), max(self._durations, default=-1) + 1):
            span = "-".join(map(str, _EDGES[slot : slot + 2])) + ("" if _EDGES[slot + 1 :] else "+")
            count = self._durations[slot]
            bar = "#" * -(-_BAR_WIDTH * count // max(self._durations.values()))
            lines.append(f"{span:>5} s {count:9,} {bar}")
        return lines

    def _format_lines(self) -> list[str]:
        return [
            f"{count:9,} {name}, {rate} Hz, {count_of(channels, 'channel')}"
            for (name, rate, channels), count in self._formats.most_common()
        ]

    def _problem_sections(self) -> list[str]:
        sections = []
        for problem, count in self.total.problems.most_common():
            lines = [
                f"{row.place}: {f'{row.clip}: ' if row.clip.file else ''}{row.detail}"
                for row in self.total.examples[problem]
            ]
            if count > len(lines):
                lines.append(f"... and {count - len(lines):,} more; --json lists them all.")
            sections.append(section(f"Problem {problem}, in {count_of(count, 'row')}", lines))
        return sections

    def _outsider_lines(self) -> list[str]:
        return [
            f"{describe_character(character)}: {count_of(count, 'row')} "
            f"(first: {self._first_outsider[character]})"
            for character, count in self._outsiders.most_common()
        ]

    def _repeat_sections(self) -> list[str]:
        counts: Counter[RepeatKind] = Counter()
        examples = defaultdict(list)
        for kind, place, earlier in self._repeats:
            counts[kind] += 1
            if counts[kind] <= _EXAMPLES:
                examples[kind].append(f"{place} repeats {earlier}")
        return [
            section(f"{title}, in {count_of(counts[kind], 'row')}", examples[kind])
            for kind, title in _REPEATS.items()
        ]

    def _remarks(self) -> list[str]:
        remarks = self.total.warnings() + self.total.notes()
        rate = self._description.features.sample_rate
        if self._formats and (highest := max(kind[1] for kind in self._formats)) < rate:
            remarks.append(
                f"All the audio is below the model's {rate} Hz. For a new model, consider "
                f"--audio_sample_rate {highest}."
            )
        speakers = self._manifests_of_speaker
        if shared := sum(len(manifests) > 1 for manifests in speakers.values()):
            remarks.append(
                f"{shared:,} of {count_of(len(speakers), 'speaker')} can be heard in more than "
                "one manifest. A test on known voices is easier than real use."
            )
        return remarks


def section(title: str, lines: list[str]) -> str:
    """Nothing, if there are no lines."""
    return f"{title}:\n" + textwrap.indent("\n".join(lines), "  ").rstrip() if lines else ""


def row_as_json(checked: CheckedRow, **extras: object) -> str:
    row, _, audio, _ = checked
    record = {
        "manifest": str(row.manifest),
        "line": row.line,
        "audio": str(row.clip) if row.clip.file else None,
        "seconds": round(audio.seconds, 4) if audio.format else None,
        "transcript": row.transcript,
        "problem": row.problem,
        "detail": row.detail or None,
    }
    text = json.dumps(record | extras, ensure_ascii=False)
    return _UNICODE_LINE_ENDS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
