"""Learns how a run's words are written, from its transcripts and text as they were typed."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from deepspeech_pt.base.atomic import write_atomically
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.config.model import StoredModel
from deepspeech_pt.corpus.manifests import expand_patterns, read_rows
from deepspeech_pt.corpus.transcripts import read_sentences
from deepspeech_pt.scorer.word_lists import WordList
from deepspeech_pt.text.written_counts import learn_written_form
from deepspeech_pt.training.run import Run

_MOST_ROWS = 50_000


def with_written_form(run: Run, stored: StoredModel) -> StoredModel:
    """Text that shows nothing leaves the model with the form that it has."""
    model, file = stored.description, run.folder.written_form_file
    try:
        form = learn_written_form(_typed_lines(run), model.alphabet, model.text_rules)
    except (InputError, OSError) as error:  # it was sound when training began
        warn(f"No written form is learnt, as the text cannot be read again. {error}")
        return stored
    if not form:
        return stored
    write_atomically(file, form.to_json())
    sentences = ", and where sentences end" * bool(form.marks)
    note(f"Learnt how {len(form.words):,} words are written{sentences}: {file}")
    return replace(stored, written_form=file)


def _typed_lines(run: Run) -> Iterator[str]:
    """The sets hold them normalised, so the manifests are read again."""
    data, lines_of = run.plan.data, defaultdict[Path, set[int]](set)
    for row in islice(run.sets.train.rows() if run.sets.train else (), _MOST_ROWS):
        lines_of[row.manifest].add(row.line)
    for manifest, lines in lines_of.items():
        rows = (row for row in read_rows(manifest, labelled=True) if row.line in lines)
        yield from (row.transcript or "" for row in islice(rows, len(lines)))
    texts = expand_patterns([path for path in data.scorer_text if path not in data.train_files])
    texts = [text for text in texts if text.is_file() and not WordList.at(text)]
    for block in read_sentences(texts):  # not a pipe, which is empty by now
        yield from block.text.split("\n")
