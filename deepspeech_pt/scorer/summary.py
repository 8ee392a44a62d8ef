"""What `ds-scorer info` tells."""

from dataclasses import dataclass

from deepspeech_pt.scorer.scorer import Scorer
from deepspeech_pt.scorer.spelling import Spelling


@dataclass(frozen=True)
class Summary:
    """None stands for what the file does not record."""

    kind: str
    order: int
    ngrams: list[int]
    layout: str
    quantization_bits: int
    words: int | None
    closed_vocabulary: bool
    bytes_mode: bool
    alphabet: list[str] | None
    alpha: float | None
    beta: float | None
    unknown_word_penalty: float | None
    spelling: dict[str, float] | None
    normalize_text: bool | None
    text_replacements: dict[str, str] | None

    @classmethod
    def of(cls, scorer: Scorer) -> "Summary":
        acceptor, rules, alphabet = scorer.stored_acceptor, scorer.text_rules, scorer.alphabet
        listed = None if scorer.word_list is None else len(scorer.word_list)
        return cls(
            kind="scorer" if acceptor else "ARPA file" if scorer.is_arpa else "KenLM binary",
            order=scorer.order,
            ngrams=scorer.model.counts,
            layout="text" if scorer.is_arpa else "trie" if scorer.model.is_trie else "probing",
            quantization_bits=scorer.model.quantise_bits,
            words=acceptor.word_count + len(scorer.trailer.other_words) if acceptor else listed,
            closed_vocabulary=scorer.closed_vocabulary,
            bytes_mode=scorer.bytes_mode,
            alphabet=list(alphabet.labels) if alphabet and not alphabet.bytes_mode else None,
            alpha=scorer.alpha if acceptor else None,
            beta=scorer.beta if acceptor else None,
            unknown_word_penalty=scorer.unknown_word_penalty,
            spelling=_spelling_summary(scorer.spelling) if scorer.spelling else None,
            normalize_text=rules.normalize if rules else None,
            text_replacements=dict(rules.replacements) if rules else None,
        )

    def __str__(self) -> str:
        precision = f"{self.quantization_bits}-bit" if self.quantization_bits else "exact"
        words = "not listed" if self.words is None else f"{self.words:,}"
        gap = "|" if any(label[1:] for label in self.alphabet or ()) else ""
        labels = repr(gap.join(self.alphabet)) if self.alphabet else "not recorded"
        rules = f"{'normalised' if self.normalize_text else 'as typed'}"
        rules += f", {len(self.text_replacements or ())} replacements"
        spelling = ", ".join(f"{name} {value:g}" for name, value in (self.spelling or {}).items())
        rows = {
            "Kind": self.kind,
            "Order": self.order,
            "N-grams": " + ".join(f"{count:,}" for count in self.ngrams),
            "Layout": f"{self.layout}, {precision} probabilities",
            "Words": words,
            "Vocabulary": "closed" if self.closed_vocabulary else "open",
            "Alphabet": "bytes mode" if self.bytes_mode else labels,
            "Text": "not recorded" if self.normalize_text is None else rules,
            "Alpha": _weight(self.alpha),
            "Beta": _weight(self.beta),
            "Unknown-word penalty": _weight(self.unknown_word_penalty),
            "Character LM": spelling.replace("_", " ") or "none",
        }
        return "\n".join(f"{name + ':':22}{value}" for name, value in rows.items())


def _spelling_summary(spelling: Spelling) -> dict[str, float]:
    return {name: getattr(spelling, name) for name in ("order", "letter_bonus", "letter_prior")}


def _weight(value: float | None) -> str:
    return "the decoder's default" if value is None else f"{value:g}"
