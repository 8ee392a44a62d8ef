"""The user's choices about text, which are saved with a model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TextRules:
    normalize: bool = True
    replacements: tuple[tuple[str, str], ...] = ()

    def __post_init__(self) -> None:
        "".join(map("".join, self.replacements)).encode()  # as in Alphabet
