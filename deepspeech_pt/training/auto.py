"""`--model auto`: chooses what the flags leave open, from the data, the device and the time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch

from deepspeech_pt.base.machine import memory_bytes
from deepspeech_pt.base.progress import note
from deepspeech_pt.checkpoints.agreement import architecture_from
from deepspeech_pt.config.architectures import Architecture, Conformer, Encoder
from deepspeech_pt.config.encoder import LORA_RECIPE, Rounding
from deepspeech_pt.config.flags import ModelFlags
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.dataloading.sampler import default_batch_seconds
from deepspeech_pt.models.devices import quick_roundings
from deepspeech_pt.models.network import build_network
from deepspeech_pt.training.plan import Start
from deepspeech_pt.training.recipes import Flags, Past
from deepspeech_pt.training.sets import Sets

_HOURS_FOR_MEDIUM, _HOURS_FOR_LARGE = 5, 200  # on a GPU
_HOURS_FOR_SMALL, _NARROW = 0.5, 96  # units for less than that
_HOURS_OF_PLENTY, _WIDE, _FEWEST_EPOCHS_IF_WIDE = 2, 192, 8
_RATE_WITH_PLENTY = 1.5  # as a multiple of the usual one
_LIGHT_RESTRAINT = {"masked_share": 0.05, "dropout_rate": 0.0}
_WIDE_HEAD, _BATCH_SECONDS_OF_A_WIDE_HEAD = 256, 40
_LIGHT_RESTRAINT_OF_A_HEAD = {"weight_decay": 0.1, "adversarial": 0.1}
_CPU_HOURS_A_MINUTE = 3.3  # of speech, that one core trains 128 units on
_GAIN_OF_BFLOAT16 = 2.5  # with that of the newer cores that have it
_FEWEST_EPOCHS_TO_SPLICE = 25  # it doubles their cost
_HOURS_SOON_MEMORISED = 1.5  # more need more epochs before splices pay
_MOST_HOURS_OF_FLAT_START = 7  # of speech over all epochs. It only has to find the timing
_BATCH_SECONDS_OF_ONE_HOUR, _FEWEST_BATCH_SECONDS = 10, 8  # an hour of speech over all epochs
_HOURS_TO_DO_WITHOUT_PRETRAINING = 10
_BYTES_TO_FINE_TUNE, _BYTES_WITH_ADAPTERS = 32, 12  # of a GPU for each weight, with a batch's needs
_CPU_FLOPS, _MOST_USEFUL_THREADS = 65e9, 8  # of one core. Not timed, so that a rerun chooses alike
_GAINS_OF_ROUNDING = {"bfloat16": 3.5, "int8": 3, "int7": 2}  # over float32
_COST_OF_LORA = 1.7  # of an epoch, as a multiple of encoding its audio
_FEWEST_LORA_EPOCHS, _MINUTES_FOR_LORA = 4, 30  # the second without --max_minutes
_W2V_BERT_FLOPS = 43.6e9  # of 18 layers, for a second of audio
_W2V_BERT_BYTES = 12e9  # room to export it
_SHARE_FOR_ENCODING = 0.65  # of --max_minutes, at most
_HOURS_FOR_ONE_SPEED = 2
_FEWEST_SECONDS_ENCODED = 60
_BATCH_SECONDS_IN_ROUNDS = 22  # of a head, whose few epochs in each round need many steps
_EPOCHS_OF_ONE_HOUR, _FEWEST_EPOCHS, _MOST_EPOCHS = 50, 20, 200
_MOST_EPOCHS_FACTOR = 8  # with --max_minutes, which may be far more than a small corpus can use


def capped_flat_start(share: float, hours: float, epochs: float) -> Flags:
    """No flags, unless that share of the run would be longer than a flat start needs."""
    if share * hours * epochs > _MOST_HOURS_OF_FLAT_START:
        return {"flat_start": round(_MOST_HOURS_OF_FLAT_START / hours / epochs, 4)}
    return {}


def cpu_flops(ranks: int) -> float:
    return _CPU_FLOPS * min(torch.get_num_threads(), _MOST_USEFUL_THREADS) * ranks


@dataclass
class AutoChooser:
    """The same command chooses the same again, and a resumed run keeps its network."""

    start: Start
    past: Past
    model: ModelFlags
    flags: Flags
    sets: Sets
    held_out: CorpusIndex | None
    device: torch.device
    ranks: int
    _choices: Flags = field(default_factory=dict)
    _reasons: list[str] = field(default_factory=list)

    def choose(self) -> tuple[Start, Flags]:
        """The start with its network, and values for the recipe's flags that are absent."""
        hours = self._seconds(self.sets.train, self.held_out, self.sets.unlabelled) / 3600
        if self.start.weights == "fresh":
            self._choose_conformer(hours)
        elif isinstance(self._sizes, Encoder):
            self._choose_encoder_route(self._sizes)
        sizes = self._sizes
        if not (self.flags.keys() & {"epochs", "max_steps"} or sizes.has_lora):
            self._choose_epochs(hours)
        if isinstance(sizes, Conformer) and not self.start.fine_tuning:
            self._choose_batches(hours, sizes)
            if self.past.is_finished and "learning_rate" not in self.flags:
                self._choose_rate_to_go_on(sizes)
        if hours < _HOURS_TO_DO_WITHOUT_PRETRAINING and not (
            self.start.fine_tuning or isinstance(sizes, Encoder)
        ):
            self._advise_an_encoder()
        amount = f"{hours:.1f} hours" if hours >= 2 else f"{60 * hours:.0f} minutes"
        heading = f"--model auto, for {amount} of speech on {self.device.type}:"
        note("\n  ".join([heading, *self._reasons]))
        return self.start, self._choices

    @property
    def _sizes(self) -> Architecture:
        return self.start.description.architecture

    @property
    def _may_size_batches(self) -> bool:
        is_sized = self.flags.keys() & {"train_batch_size", "batch_seconds"}
        return self.device.type == "cpu" and not is_sized

    def _take(self, sizes: Architecture, reason: str) -> None:
        description = replace(self.start.description, architecture=sizes)
        self.start = replace(self.start, description=description)
        self._reasons.append(reason)

    def _seconds(self, *sets: CorpusIndex | None) -> float:
        samples = sum(int(index.samples.sum()) for index in sets if index)
        return samples / self.start.description.features.sample_rate

    def _choose_conformer(self, hours: float) -> None:
        flags, reason = (
            self.model,
            "A small conformer: many steps gain more than many weights would.",
        )
        if flags.preset or flags.n_hidden or flags.n_layers:
            reason = "A conformer of the size that you gave."
        elif hours < _HOURS_FOR_SMALL:
            flags = replace(flags, n_hidden=_NARROW)
            reason = f"A conformer of only {_NARROW} units: a wider one memorises so little speech."
        elif self.device.type != "cpu" and hours >= _HOURS_FOR_MEDIUM:
            flags = replace(flags, preset="medium" if hours < _HOURS_FOR_LARGE else "large")
            reason = f"A {flags.preset} conformer: there is speech enough, and a GPU."
        elif (
            hours >= _HOURS_OF_PLENTY
            and self._epochs_in_time(hours, _WIDE) >= _FEWEST_EPOCHS_IF_WIDE
        ):
            flags = replace(flags, n_hidden=_WIDE)
            reason = f"A conformer of {_WIDE} units: there is speech enough, and time."
        self._take(architecture_from(flags), reason)

    def _epochs_in_time(self, hours: float, units: int) -> float:
        if not ((minutes := self.flags.get("max_minutes")) and self.device.type == "cpu"):
            return math.inf
        pace = _CPU_HOURS_A_MINUTE * (cpu_flops(self.ranks) / _CPU_FLOPS) ** 0.5 * 128 / units
        if self._quickest(["bfloat16"]):
            pace *= _GAIN_OF_BFLOAT16
        return float(minutes * pace / hours)

    def _quickest(self, roundings: Sequence[Rounding]) -> Rounding | None:
        if self.flags.get("automatic_mixed_precision") is False:
            return None
        return next((each for each in quick_roundings(self.device) if each in roundings), None)

    def _choose_encoder_route(self, sizes: Encoder) -> None:
        with torch.device("meta"):
            weights = sum(
                map(torch.numel, build_network(self.start.description).state_dict().values())
            )
        is_open, device = self.start.weights == "pretrained", self.device
        if is_open and sizes.has_linear_layer:
            self._reasons.append(
                "Keeping its own output layer, beside a head that starts as no change. The "
                "published model stands until the dev rows show a better one."
            )
        if is_open and self.model.freeze_encoder is None:
            needed = weights * (_BYTES_WITH_ADAPTERS if sizes.has_adapters else _BYTES_TO_FINE_TUNE)
            room = (
                torch.cuda.get_device_properties(device).total_memory
                if device.type == "cuda"
                else 0
            )
            sizes = replace(sizes, freeze_encoder="speeds" in self.flags or needed > room)
        if not sizes.freeze_encoder:
            self._take(sizes, "Fine-tuning the encoder, after its head has learnt alone.")
            return
        self._take(sizes, "Freezing the encoder, so that it runs only once for each clip.")
        frames = sizes.pooling / self.start.description.seconds_per_output_frame
        flops_a_second, roundings = 2 * weights * frames, sizes.roundings
        self._choose_what_to_encode(sizes, self._affordable(flops_a_second, roundings))
        if self._seconds(self.sets.train) >= 3600 * _HOURS_OF_PLENTY and not sizes.has_linear_layer:
            self._choose_head_for_plenty(is_open)
        is_left_open = not self.flags.keys() & {"epochs", "max_steps", "lora_epochs"}
        can_add_lora = self._sizes.recipe().lora_epochs is not None and not sizes.has_lora
        if is_left_open and can_add_lora and self.sets.dev and not self.sets.unlabelled:
            self._choose_lora(flops_a_second)

    def _choose_head_for_plenty(self, is_new: bool) -> None:
        sizes = self._sizes
        assert isinstance(sizes, Encoder)
        if is_new and not self.model.n_hidden:
            self._take(replace(sizes, n_hidden=_WIDE_HEAD), "A wider head: there is speech enough.")
        self._choices |= _LIGHT_RESTRAINT_OF_A_HEAD
        if self._may_size_batches:
            self._choices.setdefault("batch_seconds", _BATCH_SECONDS_OF_A_WIDE_HEAD)

    def _choose_lora(self, flops_a_second: float) -> None:
        minutes = self.flags.get("max_minutes")
        seconds = self._affordable(flops_a_second, ["bfloat16"], minutes or _MINUTES_FOR_LORA)
        epochs = seconds / _COST_OF_LORA / self._seconds(self.sets.train)
        if epochs >= _FEWEST_LORA_EPOCHS:
            usual = LORA_RECIPE["epochs"]
            chosen = usual * _MOST_EPOCHS_FACTOR if minutes else int(min(epochs, usual))
            self._choices["lora_epochs"] = chosen
            self._reasons.append("Then LoRA in its upper layers, for which there is time.")

    def _affordable(
        self, flops_a_second: float, roundings: Sequence[Rounding], minutes: float | None = None
    ) -> float:
        """The seconds of audio that there is time to encode, in any of those roundings."""
        minutes = minutes or self.flags.get("max_minutes")
        if not (minutes and self.device.type == "cpu"):
            return math.inf
        flops = cpu_flops(self.ranks)
        if rounding := self._quickest(roundings):
            flops *= _GAINS_OF_ROUNDING[rounding]
        return float(_SHARE_FOR_ENCODING * 60 * minutes * flops / flops_a_second)

    def _advise_an_encoder(self) -> None:
        advice = (
            "Downloading nothing. With this little speech a pretrained encoder usually makes far "
            "fewer errors, in a larger and slower model: give --pretrained openai/whisper-small "
            "and a new --checkpoint_dir, with --language if Whisper knows it."
        )
        seconds = self._seconds(self.sets.train, *self.sets.scored)
        affordable = self._affordable(_W2V_BERT_FLOPS, ["int8", "int7"])
        if seconds <= affordable and memory_bytes() >= _W2V_BERT_BYTES:
            advice += (
                " If it does not, there is time and memory for a stronger one: --pretrained "
                "facebook/w2v-bert-2.0 --encoder_layers 18."
            )
        self._reasons.append(advice)

    def _choose_what_to_encode(self, sizes: Encoder, affordable: float) -> None:
        """There is time for `affordable` seconds of audio."""
        train, others = self._seconds(self.sets.train), self._seconds(*self.sets.scored)
        if self.sets.unlabelled and self._may_size_batches:
            self._choices["batch_seconds"] = _BATCH_SECONDS_IN_ROUNDS
        if not (speeds := self.flags.get("speeds")):
            usual = sizes.recipe().speeds or ()
            varies = (
                train < 3600 * _HOURS_FOR_ONE_SPEED and len(usual) * train + others <= affordable
            )
            speeds = self._choices["speeds"] = tuple(
                self.past.state.speeds or (usual if varies else [1.0])
            )
            self._reasons.append(
                f"{len(speeds)} speeds, against memorising."
                if len(speeds) > 1
                else "One speed: more would cost too much time or disk."
            )
        share = affordable / (len(speeds) * train + others)
        if share < 1 and sizes.has_linear_layer:  # which needs every layer of the encoder
            cached = (
                (self.past.recipe.encoded_share or 1)
                if self.past.recipe and self.past.state.step
                else 0
            )
            rows = (
                cached + max((affordable - others) / len(speeds), _FEWEST_SECONDS_ENCODED) / train
            )
            if rows < 1:
                self._choices["encoded_share"] = round(rows, 6)
                self._reasons.append(
                    f"Only {rows:.0%} of the rows, to end in time. Running this again adds more."
                )
        elif share < 1 and self.start.weights == "pretrained" and not self.model.encoder_layers:
            layers = max(int(share * sizes.encoder_layers), math.ceil(sizes.encoder_layers / 3))
            fewer = architecture_from(
                replace(self.model, encoder_layers=layers, freeze_encoder=True)
            )
            self._take(
                fewer, f"Only {layers} of its {sizes.encoder_layers} layers, to end in time."
            )

    def _choose_rate_to_go_on(self, sizes: Conformer) -> None:
        """As if all commands were one schedule. At its first rate it forgets within 1,000 steps."""
        state, length = self.past.state, self._choices | self.flags
        shares = []
        if epochs := length.get("epochs"):
            new = epochs * self._seconds(self.sets.train) / 60
            shares.append(new / (new + state.epoch * state.transcribed_minutes))
        if minutes := length.get("max_minutes"):
            shares.append(minutes / (minutes + state.seconds / 60))
        if steps := length.get("max_steps"):
            shares.append(1 - state.step / steps)
        usual = sizes.recipe()
        rate = max(usual.learning_rate * min(shares, default=1), usual.fine_tuning_learning_rate)
        self._choices["learning_rate"] = float(f"{rate:.2g}")
        self._reasons.append("A lower rate than at first, so that it keeps what it has learnt.")

    def _choose_epochs(self, hours: float) -> None:
        epochs = min(
            max(round(_EPOCHS_OF_ONE_HOUR / math.sqrt(hours)), _FEWEST_EPOCHS), _MOST_EPOCHS
        )
        reason = f"{epochs} epochs: less speech needs more. --max_minutes sets a time instead."
        if minutes := self.flags.get("max_minutes"):
            epochs *= _MOST_EPOCHS_FACTOR
            reason = f"As many epochs as fit in {minutes:g} minutes, up to {epochs}."
        self._choices["epochs"] = epochs
        self._reasons.append(reason)

    def _choose_batches(self, hours: float, sizes: Conformer) -> None:
        choices, epochs = (
            self._choices,
            max((self._choices | self.flags).get("epochs", math.inf), 1),
        )
        if steps := self.flags.get("max_steps"):
            seconds = self.flags.get("batch_seconds") or default_batch_seconds(3600 * hours)
            epochs = min(epochs, steps * seconds / 3600 / hours)
        epochs = min(epochs, self._epochs_in_time(hours, sizes.n_hidden))
        fewest = _FEWEST_EPOCHS_TO_SPLICE * max(hours / _HOURS_SOON_MEMORISED, 1)
        choices["splice"] = self.flags.get("splice", float(epochs >= fewest))
        choices |= capped_flat_start(self._sizes.recipe().flat_start, hours, epochs)
        if hours >= _HOURS_OF_PLENTY and sizes.preset == "small" and not choices["splice"]:
            choices |= _LIGHT_RESTRAINT
            choices["learning_rate"] = round(_RATE_WITH_PLENTY * sizes.recipe().learning_rate, 5)
            self._reasons.append("Light masks and a high rate: it has no time to memorise.")
        reason = "The usual batches"
        if self._may_size_batches:
            # A longer run can afford fewer steps for each hour, and so spends less on Muon.
            seconds = _BATCH_SECONDS_OF_ONE_HOUR * (hours * epochs) ** (1 / 3)
            seconds /= 2 if choices["splice"] else 1  # the second pass doubles a batch
            seconds *= self.ranks if self.device.type == "cuda" else 1
            choices["batch_seconds"] = max(round(seconds), _FEWEST_BATCH_SECONDS)
            reason = "Small batches, for many steps"
        splices = ", with spliced clips against memorising" * bool(choices["splice"])
        self._reasons.append(f"{reason}{splices}.")
