"""Matches a language model's words to what an acoustic model writes, through its text rules."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import cycle
from typing import NamedTuple
from unicodedata import category, is_normalized

from deepspeech_pt._native import ngram
from deepspeech_pt.scorer.settings import CHARACTER_LM_ORDER, needs_character_lm
from deepspeech_pt.scorer.spelling import Spelling, TextSample
from deepspeech_pt.scorer.vocabulary import spellable
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.normaliser import Normaliser

_COMMON_LOG10_PROB = -1.5
_MOST_NGRAMS = 200_000  # give more text than a character LM is estimated from
_STRAY_SHARE = 0.01  # of the words; if no more are respelt, the text was as good as normalised
_SHARE_SEEN_ONCE = 0.55  # of a text's distinct words, by Zipf's law


class MatchedWords(NamedTuple):
    spellings: list[str]  # all that the acoustic model may write
    # The language model's words for each spelling, unless that is just the spelling itself.
    variants: dict[str, list[str]]
    lost: list[str]  # the language model's words that have no spelling

    @property
    def is_respelt(self) -> bool:
        return len(self.variants) > _STRAY_SHARE * len(self.spellings)


def match_words(words: list[str], alphabet: Alphabet, normalise: Normaliser) -> MatchedWords:
    """A word is found as it stands, which DeepSpeech's models need, and as it is normalised."""
    as_stored = spellable(words, alphabet)
    variants: dict[str, list[str]] = {}
    unspoken = set()  # punctuation
    for word in _unsettled(words, normalise):
        if not (normal := normalise(word)):
            unspoken.add(word)
        for spelling in normalise.spellings(normal):
            if spelling != word:
                variants.setdefault(spelling, []).append(word)
    if not variants and len(as_stored) == len(words):
        return MatchedWords(words, {}, [])

    variants = {spelling: variants[spelling] for spelling in spellable(list(variants), alphabet)}
    found = unspoken.union(as_stored, *variants.values())
    for word in filter(variants.__contains__, as_stored):
        variants[word].insert(0, word)
    spellings = list(dict.fromkeys([*as_stored, *variants]))
    return MatchedWords(spellings, variants, [word for word in words if word not in found])


def would_change(words: list[str], normalise: Normaliser) -> bool:
    return any(normalise.spellings(normalise(w)) != [w] for w in _unsettled(words, normalise))


def unnormalised_pair(model: ngram.Model, characters: list[str]) -> str | None:
    """Two characters that are common in a model of characters, though NFC would change them."""
    marks = [each for each in characters if each and category(each[0])[0] == "M"]
    for pair in ((first, mark) for mark in marks for first in characters):
        if not is_normalized("NFC", "".join(pair)):
            log10_prob, order = model.score_sentence(pair)[1]
            if order > 1 and log10_prob > _COMMON_LOG10_PROB:
                return "".join(pair)
    return None


def is_of_little_text(model: ngram.Model) -> bool:
    """As `ds-scorer build` judges a text, which has about as many words as n-grams of one order."""
    unseen_share = _SHARE_SEEN_ONCE * model.word_count / max(model.counts)
    return needs_character_lm(model.word_count, unseen_share)


def estimate_character_lm(
    model: ngram.Model,
    words: list[str],
    alphabet: Alphabet,
    normalise: Normaliser,
    order: int = CHARACTER_LM_ORDER,
) -> Spelling:
    """From the language model alone: its n-grams, strung together, stand in for its text.

    A word takes each of its spellings in turn. The letter prior would reward one that was left out.
    """
    as_stored = set(spellable(words, alphabet))
    spellings = {
        model.index(word): cycle([*normalise.spellings(normalise(word)), *({word} & as_stored)])
        for word in words
    }
    lines = (" ".join(next(spellings[i]) for i in ids if i in spellings) for ids in _chains(model))
    (sample := TextSample()).add("\n".join(lines))
    return Spelling.estimate(sample.sentences() or words, alphabet, order)


def _chains(model: ngram.Model) -> Iterator[list[int]]:
    """Word ids that use each trigram once, or each bigram if those are pruned; then the others."""
    is_pruned = model.order < 3 or 2 * model.counts[2] < model.counts[1]
    order, following = 2 if is_pruned else 3, defaultdict(list)
    if model.is_trie:  # a probing model cannot list its n-grams
        ngrams = model.ngrams(order).reshape(-1, order)
        for *history, word in ngrams[:: 1 + len(ngrams) // _MOST_NGRAMS].tolist():
            following[tuple(history)].append(word)
    unused, begin = set(range(model.word_count)), model.index("<s>")
    for start in sorted(following, key=lambda history: history[0] != begin):
        while following[start]:
            chain = list(start)
            while choices := following.get(tuple(chain[1 - order :])):
                chain.append(choices.pop())
            unused.difference_update(chain)
            yield chain
    yield sorted(unused)  # ids are in no order of spelling or use


def _unsettled(words: list[str], normalise: Normaliser) -> list[str]:
    if normalise.has_several_spellings:
        return words
    if normalise.surely_keeps("\n".join(words)):
        return []
    return [word for word in words if not normalise.surely_keeps(word)]
