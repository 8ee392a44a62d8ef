"""A model's description, which travels with every checkpoint and export."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from deepspeech_pt.audio.feature_settings import FeatureSettings, Length
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.config.architectures import ARCHITECTURES, Architecture
from deepspeech_pt.config.migration import current_sizes
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.rules import TextRules

if TYPE_CHECKING:
    from deepspeech_pt.base.arrays import Floats


@dataclass(frozen=True)
class ModelDescription:
    architecture: Architecture
    alphabet: Alphabet
    features: FeatureSettings
    text_rules: TextRules = field(default_factory=TextRules)

    @property
    def writes_text(self) -> bool:
        """One that is only pretrained has no labels."""
        return len(self.alphabet) > 0

    @property
    def seconds_per_output_frame(self) -> float:
        return self.architecture.stride * self.features.step_samples / self.features.sample_rate

    @property
    def fewest_samples(self) -> int:
        """That give one frame of output."""
        frames = self.architecture.fewest_input_frames(1)
        return self.features.window_samples + (frames - 1) * self.features.step_samples

    def output_frames(self, samples: Length) -> Length:
        """How many frames of log-probabilities come of this many samples at the model's rate."""
        return self.architecture.output_frames(self.features.frames_in(samples))

    def to_json(self) -> dict[str, Any]:
        document = asdict(self)
        document["architecture"]["name"] = self.architecture.name
        return document

    @classmethod
    def from_json(cls, document: Mapping[str, Any], source: Path) -> "ModelDescription":
        try:
            sizes = current_sizes(document["architecture"])
            alphabet, rules = document["alphabet"], document["text_rules"]
            return cls(
                ARCHITECTURES[sizes.pop("name")](**sizes),
                Alphabet(tuple(alphabet["labels"]), alphabet["bytes_mode"]),
                FeatureSettings(**document["features"]),
                TextRules(rules["normalize"], tuple((a, b) for a, b in rules["replacements"])),
            )
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{source}: the model's description cannot be read ({error}). The file is damaged "
                "or comes from a newer deepspeech_pt: copy it again, or upgrade."
            ) from error


@dataclass(frozen=True)
class AdamState:
    """Moments are keyed like the weights; some may be absent."""

    step: int
    first_moments: Mapping[str, "Floats"]
    second_moments: Mapping[str, "Floats"]


@dataclass(frozen=True)
class StoredModel:
    """A trained model as plain arrays, keyed like its network's `state_dict`."""

    description: ModelDescription
    weights: Mapping[str, "Floats"]
    source: Path
    adam: AdamState | None = None  # only from DeepSpeech's own checkpoints
    empty_share: float | None = None  # of its outputs, when training last scored it
    beam_width: int | None = None  # that an export is used with
    language: str | None = None  # from an export's card
    is_onnx: bool = False  # then `source` is its graph, which keeps the weights to itself
    is_int8: bool = False  # of such a graph
    written_form: Path | None = None  # the file, if it has one
