"""The user's choices about text, which are saved with a model."""

from dataclasses import dataclass

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.text.replacements import WORD_EDGE


@dataclass(frozen=True)
class TextRules:
    normalize: bool = True
    replacements: tuple[tuple[str, str], ...] = ()

    def __post_init__(self) -> None:
        for old, new in self.replacements:
            if not ("".join((old, new)).encode() and old.replace(WORD_EDGE, "")):
                raise InputError("A replacement needs some text to replace.")
