"""The dev rows of a run that was given none."""

import shutil

import numpy as np
import pytest

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus.heard import Heard
from deepspeech_pt.corpus.held_out import hold_out, record_held_out
from tests.corpus.support import indexed, write_clip


@pytest.fixture
def rows_of(tmp_path):
    def make(numbers, speakers=0):
        names = [write_clip(tmp_path / f"{n}.wav", 0.1).name for n in numbers]
        voices = [f"s{n % speakers}" if speakers else "" for n in numbers]
        rows = [[name, "", "", "", voice] for name, voice in zip(names, voices, strict=True)]
        return indexed(tmp_path / f"{numbers}.csv", rows)

    return make


def dev_names(index, book, heard=None, **options):
    train, dev = hold_out(index, book, heard or Heard(), **options)
    assert sorted([*train, *dev]) == list(range(len(index)))
    record_held_out(index, train, book, book)
    return {int(index.row(number).clip.path.stem) for number in dev}


def test_rows_keep_their_sets_as_others_come_and_go(tmp_path, rows_of):
    book = tmp_path / "book"
    assert len(first := dev_names(rows_of(range(40)), book)) == 8
    second = dev_names(rows_of(range(20, 100)), book)
    assert second & set(range(40)) == first - set(range(20)) and len(second) == 16
    assert dev_names(rows_of(range(100)), book) == first | second
    copies = [[shutil.copy(tmp_path / f"{n}.wav", tmp_path / f"{n + 500}.wav")] for n in range(40)]
    assert dev_names(indexed(tmp_path / "copies.csv", copies), book) == {n + 500 for n in first}


@pytest.mark.parametrize(("speakers", "are_apart"), [(10, True), (4, False)])
def test_speakers_are_held_out_whole_if_there_are_enough(tmp_path, rows_of, speakers, are_apart):
    for count in (50, 80):
        dev = dev_names(rows_of(range(count), speakers), tmp_path / "book")
        trained_voices = {n % speakers for n in range(count) if n not in dev}
        assert (
            len(dev) == count // 5
            and trained_voices.isdisjoint(n % speakers for n in dev) == are_apart
        )


def test_what_was_heard_is_never_held_out(tmp_path, rows_of):
    old = Heard().with_rows(rows_of(range(40), 10))
    assert not dev_names(rows_of(range(40), 10), tmp_path / "none", old)
    dev = dev_names(grown := rows_of(range(60), 10), book := tmp_path / "book", old)
    assert min(dev) >= 40 and len(dev) == 5  # most of the new rows are still learnt from
    assert not dev_names(grown, book, Heard().with_rows(grown))


def test_dev_rows_that_overlap_training_rows_are_in_neither_set(tmp_path):
    write_clip(tmp_path / "a.wav", 202, 1000)
    index = indexed(tmp_path / "m.csv", [["a.wav", n, 1.5] for n in range(200)])
    train, dev = hold_out(index, tmp_path / "book", Heard())
    assert len(dev) >= 10 and np.abs(dev[:, None] - train).min() > 1
    record_held_out(index, train, tmp_path / "book", tmp_path / "book")
    resumed = hold_out(index, tmp_path / "book", Heard.of(index.identities[train]))
    assert [each.tolist() for each in resumed] == [train.tolist(), dev.tolist()]


def test_a_run_from_before_books_keeps_its_dev_rows(tmp_path, rows_of):
    released = {5, 8, 20, 22, 25, 26}  # as 9e2ba54 chose them
    assert dev_names(rows_of(range(30), 10), tmp_path / "book", by_name=True) == released
    assert dev_names(rows_of(range(30), 10), tmp_path / "book") == released


def test_a_damaged_book_is_named(tmp_path, rows_of):
    dev_names(index := rows_of(range(10)), book := tmp_path / "book")
    book.write_bytes(book.read_bytes()[:200])
    with pytest.raises(InputError, match=r"book, .* is damaged"):
        hold_out(index, book, Heard())
