"""Hot words as the search needs them: normalised, checked and spelt in labels."""

import unicodedata
from collections.abc import Mapping

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.decoding.arguments import as_number
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.normaliser import Normaliser
from deepspeech_pt.text.rules import TextRules

_LARGEST_BOOST = 1e9
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "KHMER", "LAO", "MYANMAR", "THAI", "TIBETAN")


def normalised_boosts(
    hot_words: Mapping[str, float], alphabet: Alphabet, rules: TextRules | None
) -> dict[str, float]:
    """Of phrases that normalise alike, the last one's boost holds."""
    if not isinstance(hot_words, Mapping):
        raise InputError("hot_words must map each phrase to its boost, as in {'paris': 7.5}.")
    normalise = Normaliser(alphabet, rules)
    boosts = {}
    for given, boost in hot_words.items():
        phrase = normalise(given).strip() if isinstance(given, str) else ""
        if not phrase:
            raise InputError(f"The hot word {given!r} has no letters. Remove it.")
        try:
            alphabet.encode(phrase)
        except InputError as error:
            raise InputError(
                f"The model cannot write the hot word {given!r}. {error} Spell it as it is spoken."
            ) from None
        name = f"The boost of {given!r}"
        boosts[phrase] = as_number(name, boost, -_LARGEST_BOOST, _LARGEST_BOOST)
    return boosts


def spell_phrase(phrase: str, alphabet: Alphabet) -> list[int]:
    """Its labels, with a space at each end that must meet a word boundary."""

    def boundary(character: str) -> list[int]:
        is_unspaced = unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS)
        return [] if alphabet.space is None or is_unspaced else [alphabet.space]

    return [*boundary(phrase[0]), *alphabet.encode(phrase), *boundary(phrase[-1])]
