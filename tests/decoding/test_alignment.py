import random
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_pt._native import alignment as native
from deepspeech_pt.decoding.alignment import Aligner, force_align
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.rules import TextRules
from deepspeech_pt.text.sentences import sentences_of

LETTERS = "abcdefghijklmnopqrst"
NO_HINTS = np.zeros((0, 3), np.int32)
EVERYTHING = {"lookahead": 999, "scouts": 999, "patience": 99, "evidence": 10**6, "beam": 10**6}


def log_softmax(scores):
    return (scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)).astype(np.float32)


@pytest.mark.parametrize("seed", range(8))
def test_forced_alignment_is_the_best_path_of_torch_s_ctc_loss(seed):
    """With scores scaled far up, the sum over all paths is that of the best one."""
    import torch

    rng = np.random.default_rng(seed)
    labels = rng.integers(0, 3, rng.integers(1, 40)).tolist()
    log_probs = log_softmax(3 * rng.standard_normal((2 * len(labels) + rng.integers(60), 4)))
    sharp, lengths = 1e6 * torch.tensor(log_probs).double(), ([len(log_probs)], [len(labels)])
    loss = torch.nn.functional.ctc_loss(sharp[:, None], torch.tensor([labels]), *lengths, 3, "sum")
    path = force_align(log_probs, labels)
    heard = [labels[state // 2] if state % 2 else 3 for state in path]
    assert [label for label, _ in groupby(heard) if label != 3] == labels
    assert sharp[range(len(heard)), heard].sum().item() == pytest.approx(-loss.item(), abs=100)
    in_blocks = native.best_path(-log_probs, np.array(labels, np.int32), 3, 3, most_bytes=1)
    assert in_blocks.tolist() == path.tolist()


def test_forced_alignment_needs_a_frame_for_each_label_and_each_repeat():
    log_probs = np.array([[-np.inf, np.nan, 0]] * 3, np.float32)
    assert force_align(log_probs, [0, 0]).tolist() == [1, 2, 3]
    assert force_align(log_probs, [0, 0, 1]) is None
    assert force_align(log_probs[:0], [0]) is None
    with pytest.raises(ValueError, match="no column"):
        force_align(log_probs, [3])


def span_score(costs, labels, start, stop, reward):
    """A textbook CTC Viterbi over one span. The last columns are blank, edge and boundary."""
    columns = [-2, *(column for label in labels for column in (label, -3))]
    columns[-1] = -2
    best = [0] + [np.inf] * (len(columns) - 1)
    for frame in costs[start:stop].tolist():
        best = [
            frame[column] + min(best[max(s - 1 - (s % 2 and column != columns[s - 2]), 0) : s + 1])
            for s, column in enumerate(columns)
        ]
    return reward * len(labels) - min(best[-2:]) - int(costs[start, -1]) - int(costs[stop - 1, -1])


def gap_penalty(sentences, frames, filler, skip, jump):
    return jump if sentences > 3 else filler * bool(frames) + skip * bool(sentences)


@given(
    sentences=st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=3), max_size=7),
    frames=st.integers(0, 14),
    reward=st.integers(0, 30),
    seed=st.integers(0, 999),
)
def test_the_search_finds_the_best_of_all_placements(sentences, frames, reward, seed):
    costs = np.random.default_rng(seed).integers(0, 16, (frames, 6)).astype(np.uint8)
    penalties = {"filler": 7, "skip": 5, "jump": 20}
    best = {(0, 0): 0}  # by the sentences passed and the frames used

    def way_into(number, start):
        return max(
            score - gap_penalty(number - passed, start - used, **penalties)
            for (passed, used), score in best.items()
            if passed <= number and used <= start
        )

    for number, labels in enumerate(sentences):
        for start in range(frames):
            for stop in range(start + 1, frames + 1):
                score = way_into(number, start) + span_score(costs, labels, start, stop, reward)
                best[number + 1, stop] = max(score, best.get((number + 1, stop), -np.inf))

    labels = np.array([label for labels in sentences for label in labels], np.int32)
    ends = np.cumsum([len(labels) for labels in sentences], dtype=np.int32)
    rewards = np.full(6, reward, np.int32)
    found, score = native.search(costs, labels, ends, rewards, NO_HINTS, **penalties, **EVERYTHING)
    if frames:
        assert score == way_into(len(sentences), frames)

    total = passed = used = 0
    for number, start, stop in found.tolist():
        assert number >= passed and start >= used
        total -= gap_penalty(number - passed, start - used, **penalties)
        total += span_score(costs, sentences[number], start, stop, reward)
        passed, used = number + 1, stop
    assert total - gap_penalty(len(sentences) - passed, frames - used, **penalties) == score


@given(
    labels=st.lists(st.integers(0, 2), min_size=1, max_size=3),
    frames=st.integers(5, 8),
    omission=st.integers(0, 9),
    seed=st.integers(0, 999),
)
def test_a_detour_gains_what_the_best_two_parts_save(labels, frames, omission, seed):
    costs = np.random.default_rng(seed).integers(0, 16, (frames, 6)).astype(np.float32)
    costs[:, -2], costs[:, -1] = costs[:, -3], 0  # edges cost what blanks do

    def cost(part, start, stop):
        if start == stop or not part:
            return np.inf if part else costs[start:stop, -3].sum()
        return -span_score(costs, part, start, stop, 0)

    places = list(range(len(labels) + 1))
    detours = [
        min(
            cost(labels[:left], 0, start)
            + omission * (back - left)
            + cost(labels[back:], stop, frames)
            for back in places[left:]
            for start in range(frames + 1)
            for stop in range(start, frames + 1)
        )
        for left in places
    ]
    gains = native.detour_gains(costs, np.array(labels, np.int32), 3, 4, places, omission)
    assert gains == [cost(labels, 0, frames) - detour for detour in detours]


def test_a_detour_needs_places_among_the_labels():
    for places in ([1, 0], [-1], [2]):
        with pytest.raises(ValueError, match="places"):
            native.detour_gains(np.zeros((3, 2), "f4"), np.zeros(1, "i4"), 1, 1, places, 1)


def random_lines(count, seed, letters=LETTERS):
    rng = random.Random(seed)
    return [
        " ".join(
            "".join(rng.choices(letters, k=rng.randint(2, 6))) for _ in range(rng.randint(4, 9))
        )
        for _ in range(count)
    ]


def found_in(spoken, text, letters=LETTERS):
    """For each line of the text, the number of the spoken one that it is placed on, or None.

    The simulated model gets about four letters in ten wrong.
    """
    alphabet, rng = Alphabet((" ", *letters)), np.random.default_rng(0)
    classes, starts = [], []
    for line in spoken:
        classes += [-1] * int(rng.integers(10, 40))
        starts.append(len(classes))
        classes += [c for label in alphabet.encode(line) for c in (label, *[alphabet.blank] * 2)]
    classes = np.array(classes)
    scores = rng.standard_normal((len(classes), len(alphabet) + 1))
    is_letter = (classes >= 0) & (classes != alphabet.blank)
    scores[:, -1] += np.where(is_letter, 2.5, 8)
    scores[is_letter, classes[is_letter]] += 3.2
    assert 0.3 < np.mean(scores.argmax(axis=1)[is_letter] != classes[is_letter]) < 0.5

    sentences = sentences_of(text, alphabet, TextRules())
    aligner = Aligner(sentences, alphabet, 0.02)
    aligner.add(0, log_softmax(scores))
    aligner.finish(classes < 0)
    places = [None] * len(text)
    for match in aligner.matches():
        first, last = np.searchsorted(starts, [match.starts[0] + 5, match.stops[-1] - 5]) - 1
        places[match.words[0].line] = first if first == last else -1
    return places


@pytest.mark.slow
def test_a_preamble_a_skipped_chapter_and_scattered_gaps_harm_no_other_line():
    lines, preamble, chapter = random_lines(120, 0), random_lines(200, 1), random_lines(700, 2)
    text = [line for n, line in enumerate(lines) if n % 10 != 3]
    spoken = preamble + [line for n, line in enumerate(lines) if n % 10 != 7]
    text[50:50] = chapter
    assert found_in(spoken, text) == [spoken.index(t) if t in spoken else None for t in text]


def test_a_preamble_that_quotes_the_last_page_does_not_derail_it():
    lines = random_lines(150, 0)
    assert found_in(lines[-12:] + random_lines(9, 1) + lines, lines) == list(range(21, 171))


def test_a_text_that_repeats_itself_keeps_its_place():
    lines = random_lines(15, 0) * 12
    assert found_in(lines, lines) == list(range(180))


def test_a_page_is_found_in_a_book_and_a_book_holds_a_page():
    book = random_lines(3000, 0)
    assert found_in(book[2000:2012], book) == [None] * 2000 + [*range(12)] + [None] * 988
    assert found_in(book[:300], book[200:212]) == list(range(200, 212))


@pytest.mark.parametrize("count", [1, 5, 100])
def test_another_recordings_text_is_not_found(count):
    assert found_in(random_lines(count, 0), random_lines(count, 1)) == [None] * count


def test_a_word_that_cannot_be_spelt_takes_the_speech_that_is_left():
    spoken = random_lines(20, 0)
    text = list(spoken)
    text[4] = "1984 " + text[4].split(" ", 1)[1]
    text[9] = text[9].rsplit(" ", 2)[0] + " 25%"
    text[14] = "1066"
    assert found_in(spoken, [*text[:2], "12", *text[2:]]) == [0, 1, None, *range(2, 20)]


def test_a_large_alphabet_shares_columns():
    letters = "".join(map(chr, range(0x4E00, 0x4E00 + 300)))
    lines = random_lines(40, 0, letters)
    assert found_in(lines[:30], lines[5:], letters) == [*range(5, 30), *[None] * 10]
