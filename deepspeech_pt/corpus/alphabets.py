"""Derives an alphabet from manifests."""

from collections.abc import Sequence
from pathlib import Path

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note
from deepspeech_pt.corpus.manifests import expand_patterns, read_rows
from deepspeech_pt.corpus.tally import describe_problem
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.census import Census
from deepspeech_pt.text.rules import TextRules


def derive_alphabet(manifests: Sequence[Path], rules: TextRules) -> Alphabet:
    """The labels that the transcripts need, with notes on those that look like mistakes."""
    census = take_census(manifests, rules)
    if not census.has_labels():
        rows = read_rows(expand_patterns(manifests)[0], labelled=True)
        first_bad = next((row for row in rows if row.problem), None)
        raise InputError(
            f"{', '.join(map(str, manifests))}: there is no text from which to derive an alphabet. "
            "Add transcripts, or give --alphabet_config_path."
            + (f"\n  {describe_problem(first_bad)}" if first_bad else "")
        )
    for remark in census.remarks():
        note(remark)
    return census.alphabet()


def take_census(manifests: Sequence[Path], rules: TextRules) -> Census:
    census = Census(rules)
    for manifest in expand_patterns(manifests):
        for row in read_rows(manifest, labelled=True):
            if row.transcript and not row.problem:
                census.add(row.transcript)
    return census
