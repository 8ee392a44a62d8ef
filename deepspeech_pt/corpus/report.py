"""What the check found, in counts and in words, and the files that `ds-check` writes."""

import json
import re
import textwrap
from array import array
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path

import numpy as np

from deepspeech_pt.base.atomic import all_or_none, back_up_if_changed, write_atomically
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note
from deepspeech_pt.checkpoints.agreement import architecture_from
from deepspeech_pt.config.flags import ModelFlags
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.corpus.check import CheckedRow, check_rows
from deepspeech_pt.corpus.manifests import read_rows
from deepspeech_pt.corpus.row import Row
from deepspeech_pt.corpus.settings import CheckOutputs, RowLimits
from deepspeech_pt.corpus.transcripts import take_census
from deepspeech_pt.corpus.writing import manifest_writer
from deepspeech_pt.text.alphabet import Alphabet, describe_character
from deepspeech_pt.text.census import Suggester
from deepspeech_pt.text.normaliser import BRACKETED, LostSpelling, Normaliser

LONG_SECONDS = 60
LONG_ADVICE = (
    "A model learns little from such long rows, and they take much memory. ds-align cuts a "
    "recording at the lines of its text."
)

_EDGES = (0, 1, 2, 4, 6, 8, 10, 15, 20, 30, 60)  # seconds
_BAR_WIDTH = 40
_EXAMPLES = 3
_SUGGESTIONS = 5
_OPENING_BRACKET = re.compile(r"[\[<({]")
_SPACED_OUT = re.compile(r"\S(?: \S){3,}")
_UNICODE_LINE_ENDS = re.compile("[\x85\u2028\u2029]")
_REPEATS = {
    "duplicate": "Duplicates, with the audio and transcript of an earlier row",
    "conflict": "The same audio with different transcripts",
    "shared": "Audio shared between manifests, which flatters a test",
}


class SetSummary:
    """The counts for one set of rows, and what looks odd in it."""

    def __init__(self, description: ModelDescription) -> None:
        self._lacks_space = description.writes_text and description.alphabet.space is None
        self._replace = Normaliser(None, description.text_rules)
        self._spelling = LostSpelling(description.alphabet, description.text_rules)
        self.rows = self.usable = self.changed = 0
        self.seconds = 0.0
        self.problems: Counter[str] = Counter()
        self.examples: dict[str, list[Row]] = {}
        self._oddities: Counter[str] = Counter()
        self._first: dict[str, str] = {}
        self._audio_remarks: dict[str, None] = {}

    def add(self, checked: CheckedRow) -> None:
        row, typed, audio, _ = checked
        self.rows += 1
        if self._lacks_space and typed and len(typed.split(maxsplit=1)) > 1:
            self._count("spaces", row)
        if row.problem:
            self.problems[row.problem] += 1
            if self.problems[row.problem] <= _EXAMPLES:
                self.examples.setdefault(row.problem, []).append(row)
            return
        self.usable += 1
        self.seconds += (seconds := audio.samples / audio.rate)
        if not audio.digest:
            self._count("silent", row)
        if seconds > LONG_SECONDS:
            self._count("long", row)
        for remark in audio.remarks.splitlines() if audio.remarks else ():
            self._audio_remarks[remark] = None
            self._count(remark, row)
        if typed and (text := row.transcript):
            self._spelling.add("" if text == typed else typed)
            if text != typed:
                self.changed += 1
                match = _OPENING_BRACKET.search(typed) and BRACKETED.search(self._replace(typed))
                if match and match[0][0] not in text:
                    self._count("bracketed", row)
            if text[1:2] == " " and _SPACED_OUT.fullmatch(text):
                self._count("spaced out", row)

    def headline(self) -> str:
        counts = ", ".join(f"{count:,} {name}" for name, count in self.problems.most_common())
        rows, changed = count_of(self.rows, "row"), count_of(self.changed, "transcript")
        return (
            f"{self.usable:,} of {rows} usable, {spell_duration(self.seconds)}."
            + (f" Unusable: {counts}." if counts else "")
            + (f" Normalising changed {changed}." if self.changed else "")
        )

    def warnings(self) -> list[str]:
        """What is allowed, but probably not meant."""
        messages = {
            "spaces": "The alphabet has no space label, but there are spaces in {rows}. The model "
            "will run words together. To keep them apart, add a line that holds one space.",
            "silent": "The audio is silent in {rows}.",
        }
        return self._spell(messages)

    def notes(self) -> list[str]:
        messages = {
            "bracketed": "There is text in brackets in {rows}. The brackets are dropped and the "
            "words kept. Remove those that are not spoken, by hand or with --text_replacements."
        }
        messages["long"] = f"The audio lasts over {LONG_SECONDS} s in {{rows}}. {LONG_ADVICE}"
        messages |= {remark: f"In {{rows}}: {remark}" for remark in self._audio_remarks}
        if self._oddities["spaced out"] > self.usable / 2:
            messages["spaced out"] = (
                "There is a space between all characters in {rows}. WER and a word scorer will "
                "count characters, and CER the spaces too: go by the CER without spaces."
            )
        return self._spell(messages) + self._spelling.remarks()

    def _count(self, oddity: str, row: Row) -> None:
        self._oddities[oddity] += 1
        if oddity not in self._first:
            self._first[oddity] = row.place

    def _spell(self, messages: dict[str, str]) -> list[str]:
        return [
            message.replace("{rows}", f"{count_of(count, 'row')} (first: {self._first[oddity]})")
            for oddity, message in messages.items()
            if (count := self._oddities[oddity])
        ]


class Report:
    """Add every checked row, then ask for the text."""

    def __init__(self, description: ModelDescription) -> None:
        self._description = description
        self.total = SetSummary(description)
        self.suggester = Suggester(description.alphabet, description.text_rules)
        self._summaries: dict[Path, SetSummary] = defaultdict(lambda: SetSummary(description))
        self._durations: Counter[int] = Counter()
        self._formats: Counter[tuple[str, int, int]] = Counter()
        self._outsiders: Counter[str] = Counter()
        self._first_outsider: dict[str, str] = {}
        self._manifests_of_speaker: dict[str, set[Path]] = defaultdict(set)
        self._numbers: dict[Path, int] = {}
        self._digests = array("q")  # 32 bytes a row: audio, manifest, line and transcript

    def add(self, checked: CheckedRow) -> None:
        row, typed, audio, _ = checked
        self.total.add(checked)
        self._summaries[row.manifest].add(checked)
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
        if audio.digest:
            manifest = self._numbers.setdefault(row.manifest, len(self._numbers))
            self._digests.extend((audio.digest, manifest, row.line, hash(row.transcript)))
        if row.speaker:
            self._manifests_of_speaker[row.speaker].add(row.manifest)

    def text(self) -> str:
        sections = [
            "\n".join(self._headlines()),
            _section("Durations of the usable rows", self._histogram()),
            _section("Formats", self._format_lines()),
            *self._problem_sections(),
            _section("Characters outside the alphabet", self._outsider_lines()),
            *self._repeat_sections(),
            _section("Worth a look", self._remarks()),
            _section(
                "For a replacements file (--write_replacements FILE drafts it in full; complete "
                "and uncomment the rules, then give --text_replacements FILE)",
                self.suggester.draft(_SUGGESTIONS).splitlines(),
            ),
        ]
        return "\n\n".join(filter(None, sections))

    def _headlines(self) -> list[str]:
        lines = [
            f"{manifest}: {summary.headline()}" for manifest, summary in self._summaries.items()
        ]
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
            sections.append(_section(f"Problem {problem}, in {count_of(count, 'row')}", lines))
        return sections

    def _outsider_lines(self) -> list[str]:
        return [
            f"{describe_character(character)}: {count_of(count, 'row')} "
            f"(first: {self._first_outsider[character]})"
            for character, count in self._outsiders.most_common()
        ]

    def _repeat_sections(self) -> list[str]:
        """Rows whose audio is that of an earlier one, sample for sample, under whatever name."""
        records, names = np.array(self._digests, np.int64).reshape(-1, 4), list(self._numbers)
        order = np.argsort(records[:, 0], kind="stable")
        repeated = np.flatnonzero(records[order[1:], 0] == records[order[:-1], 0])
        counts: Counter[str] = Counter()
        examples = defaultdict(list)
        for position in repeated[np.argsort(order[repeated + 1])]:
            earlier, later = records[order[position : position + 2]].tolist()
            kind = "duplicate" if earlier[3] == later[3] else "conflict"
            kind = kind if earlier[1] == later[1] else "shared"
            counts[kind] += 1
            if counts[kind] <= _EXAMPLES:
                places = (f"{names[record[1]]}, line {record[2]}" for record in (later, earlier))
                examples[kind].append(" repeats ".join(places))
        return [
            _section(f"{title}, in {count_of(counts[kind], 'row')}", examples[kind])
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


def describe_new_model(manifests: Sequence[Path], flags: ModelFlags) -> ModelDescription:
    """What `ds-train` would start with, given these manifests and flags."""
    architecture, rules = architecture_from(flags), flags.text.rules()
    features = flags.features(architecture.default_features)
    if not (alphabet := flags.text.alphabet()):
        census = take_census(manifests, rules)
        if not census.has_labels():
            note("There are no transcripts to derive an alphabet from. The audio is still checked.")
            return ModelDescription(architecture, Alphabet((" ",)), features, rules)
        alphabet = census.alphabet()
        note(
            f"No alphabet was given, so {count_of(len(alphabet), 'label')} were derived from the "
            "transcripts. --write_alphabet saves them."
        )
        for remark in census.remarks():
            note(remark)
    return ModelDescription(architecture, alphabet, features, rules)


def review(
    manifests: Sequence[Path],
    description: ModelDescription,
    limits: RowLimits,
    outputs: CheckOutputs,
    on_row: Callable[[CheckedRow], None] | None = None,
) -> Report:
    if outputs.write_alphabet and description.alphabet.bytes_mode:
        raise InputError("Bytes mode has no alphabet file. Remove --write_alphabet.")
    if (draft := outputs.write_replacements) and draft.is_file():  # someone may have completed it
        raise InputError(f"--write_replacements would overwrite {draft}. Choose another name.")
    for manifest in manifests[1:]:  # a mistake in the last must not wait for the first's audio
        next(read_rows(manifest, labelled=True))
    report = Report(description)
    cleaned, alphabet = outputs.write_manifest, outputs.write_alphabet
    with all_or_none():
        with manifest_writer(cleaned) if cleaned else nullcontext() as keep:
            for checked in check_rows(manifests, description, limits):
                report.add(checked)
                if on_row:
                    on_row(checked)
                if keep and not checked.row.problem:
                    keep(checked.row)
        if alphabet:
            write_atomically(alphabet, description.alphabet.to_text())
        if draft:
            write_atomically(draft, report.suggester.file_text())
        for file in filter(None, [alphabet, cleaned]):
            if file.suffix.lower() != ".tar":
                back_up_if_changed(file)
    if cleaned:
        note(f"Wrote {count_of(report.total.usable, 'usable row')} to {cleaned}.")
    if alphabet:
        note(f"Wrote {count_of(len(description.alphabet), 'label')} to {alphabet}.")
    if draft:
        note(f"Wrote a draft to {draft}. Complete it, then give --text_replacements {draft}.")
    return report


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


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def spell_duration(seconds: float) -> str:
    small = f"{seconds:.1f} s" if seconds < 60 else f"{seconds / 60:.1f} minutes"
    return f"{seconds / 3600:,.2f} hours" + (f" ({small})" if seconds < 3600 else "")


def _section(title: str, lines: list[str]) -> str:
    """Nothing, if there are no lines."""
    return f"{title}:\n" + textwrap.indent("\n".join(lines), "  ").rstrip() if lines else ""
