"""What `--model auto` chooses from, and what it has chosen so far."""

from dataclasses import dataclass, field, replace

from deepspeech_pt.config.architectures import Architecture
from deepspeech_pt.config.flags import ModelFlags
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.training.allowance import Allowance
from deepspeech_pt.training.plan import Start
from deepspeech_pt.training.recipes import Flags, Past
from deepspeech_pt.training.sets import Sets

HOURS_OF_PLENTY = 2  # too many to learn by heart in the usual time


@dataclass
class Choices:
    start: Start
    past: Past
    model: ModelFlags
    flags: Flags
    sets: Sets
    allowance: Allowance
    chosen: Flags = field(default_factory=dict)  # for the recipe's flags that are absent
    reasons: list[str] = field(default_factory=list)

    @property
    def sizes(self) -> Architecture:
        return self.start.description.architecture

    @property
    def may_size_batches(self) -> bool:
        is_sized = self.flags.keys() & {"train_batch_size", "batch_seconds"}
        return self.allowance.device.type == "cpu" and not is_sized

    def take(self, sizes: Architecture, reason: str) -> None:
        description = replace(self.start.description, architecture=sizes)
        self.start = replace(self.start, description=description)
        self.reasons.append(reason)

    def seconds(self, *sets: CorpusIndex | None) -> float:
        samples = sum(int(index.samples.sum()) for index in sets if index)
        return samples / self.start.description.features.sample_rate
