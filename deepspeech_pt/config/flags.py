"""The flags that describe a model, and how they combine with a stored description."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from deepspeech_pt.audio.feature_settings import FeatureSettings
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.settings import setting
from deepspeech_pt.config.architectures import (
    ARCHITECTURES,
    Architecture,
    Conformer,
    DeepSpeech,
    Encoder,
)
from deepspeech_pt.config.encoder import LINEAR_MODEL
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.rules import TextRules, read_replacements

AUTO = "auto"
MODELS = (AUTO, *ARCHITECTURES, LINEAR_MODEL)


@dataclass(frozen=True)
class TextFlags:
    """Alphabet and text."""

    alphabet_config_path: Path | None = setting(
        None,
        "The alphabet: one label a line. Default: the model's, else derived from the transcripts.",
    )
    bytes_output_mode: bool | None = setting(
        None, "Use UTF-8 bytes as the labels, with no alphabet.", aliases=("utf8",)
    )
    text_replacements: Path | None = setting(
        None,
        "A file of lines such as `7 -> seven`, run on all text first and saved with the model.",
    )
    normalize_text: bool | None = setting(
        None, "Fold case and drop punctuation that the alphabet lacks. Default: on."
    )

    def alphabet(self) -> Alphabet | None:
        """Bytes mode outranks an alphabet file, as in DeepSpeech, whose flag files name both."""
        if self.bytes_output_mode:
            return Alphabet.of_bytes()
        return Alphabet.from_file(self.alphabet_config_path) if self.alphabet_config_path else None

    def rules(self, stored: TextRules | None = None) -> TextRules:
        pairs = read_replacements(self.text_replacements) if self.text_replacements else None
        given = _given(normalize=self.normalize_text, replacements=pairs)
        return replace(stored or TextRules(), **given)


@dataclass(frozen=True)
class ModelFlags:
    """Model and features (a checkpoint remembers them)."""

    model: str | None = setting(
        None,
        f"The architecture: {', '.join(MODELS)}. auto also chooses the size, the epochs and a "
        f"scorer to suit the data. Default: {DeepSpeech.name}, or as suits --pretrained.",
    )
    preset: str | None = setting(
        None,
        "The layout: medium or large for conformer, 10x5 for jasper, 15x5 for quartznet, base or a "
        "config.json for wav2vec2, or small, which suits a CPU. Default: small.",
    )
    pretrained: str | None = setting(
        None,
        "A speech encoder to start from: its folder, or its name on Hugging Face, such as "
        "openai/whisper-small or facebook/wav2vec2-base-960h.",
    )
    pretrained_language: str | None = setting(
        None, "Which of an MMS model's language adapters to start from, such as cym."
    )
    encoder_layers: int | None = setting(
        None, "encoder: keep only this many of its lowest layers. Default: all.", at_least=1
    )
    freeze_encoder: bool | None = setting(
        None, "encoder: run it once for each clip, and train only the head. This suits a CPU."
    )
    n_hidden: int | None = setting(
        None,
        "Units in each layer of deepspeech, conformer or an encoder's head; channels in the first "
        "layer of jasper or quartznet, which scale the others. Default: as suits the data and the "
        "device; the preset's; 128.",
        at_least=1,
        at_most=16384,
    )
    n_layers: int | None = setting(
        None,
        "The blocks of a conformer, or of an encoder's head. Default: the preset's; 3.",
        at_least=1,
        at_most=100,
    )
    streaming: bool | None = setting(
        None, "Train a conformer in chunks of 600 ms, so that it can stream."
    )
    layer_norm: bool | None = setting(None, "Normalise after each hidden dense layer.")
    relu_clip: float | None = setting(
        None, "The ceiling of each ReLU. Default: 20.", above=0, hidden=True
    )
    audio_sample_rate: int | None = setting(
        None,
        "The model's sample rate; all audio is resampled to it. Default: 16000.",
        at_least=1000,
        at_most=384000,
    )
    feature_win_len: float | None = setting(
        None,
        "The feature window in ms. Default: 32; 25 for conformer; 20 for jasper and quartznet.",
        above=0,
        at_most=1000,
    )
    feature_win_step: float | None = setting(
        None,
        "The feature step in ms. Default: 20; 10 for conformer, jasper and quartznet.",
        above=0,
        at_most=1000,
    )
    feature_upper_frequency: float | None = setting(
        None, "Where the mel filters end, in Hz; 4000 in DeepSpeech 0.6.", above=100, hidden=True
    )
    text: TextFlags = TextFlags()

    def traits(self, stored: Architecture | None = None) -> type[Architecture]:
        if self.model and self.model not in MODELS:
            raise InputError(f"--model must be one of {', '.join(MODELS)}, not {self.model!r}.")
        if self.model and self.model != AUTO:
            return Encoder if self.model == LINEAR_MODEL else ARCHITECTURES[self.model]
        if stored:
            return type(stored)
        return Encoder if self.pretrained else Conformer if self.model else DeepSpeech

    def sizes(self, traits: type[Architecture]) -> dict[str, Any]:
        """Those that were given."""
        size_names = {size.name for each in ARCHITECTURES.values() for size in fields(each)}
        sizes = _given(**{size: getattr(self, size, None) for size in size_names})
        for size in sorted(sizes.keys() - {size.name for size in fields(traits)}):
            raise InputError(f"--{size} does not apply to --model {traits.name}. Remove it.")
        return sizes

    def features(self, start: FeatureSettings) -> FeatureSettings:
        features = replace(
            start,
            **_given(
                sample_rate=self.audio_sample_rate,
                win_len=self.feature_win_len,
                win_step=self.feature_win_step,
                upper_frequency=self.feature_upper_frequency,
            ),
        )
        if start.kind == "waveform" and features != start:
            raise InputError(
                f"This model reads waveforms; all audio is resampled to {start.sample_rate} Hz. "
                "Remove --audio_sample_rate, --feature_win_len and --feature_win_step."
            )
        return features


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
