"""`--model auto` with a pretrained encoder: what to freeze, to encode and to adapt."""

import math
from dataclasses import replace

import torch

from deepspeech_pt.base.machine import memory_bytes
from deepspeech_pt.checkpoints.agreement import architecture_from
from deepspeech_pt.config.architectures import Encoder
from deepspeech_pt.config.encoder import LORA_RECIPE
from deepspeech_pt.models.network import build_network
from deepspeech_pt.training.choices import HOURS_OF_PLENTY, Choices

_WIDE_HEAD = 256  # units. Even on 15 minutes, it has about half a point less CER than 128
_FEWEST_PASSES_IF_WIDE = 100  # over the speech. An epoch takes two, and encoding needs time too
_BATCH_SECONDS_WITH_PLENTY = 40
_LIGHT_RESTRAINT_OF_A_HEAD = {"weight_decay": 0.1, "adversarial": 0.1}
_BYTES_TO_FINE_TUNE, _BYTES_WITH_ADAPTERS = 32, 12  # of a GPU for each weight, with a batch's needs
_COST_OF_LORA = 1.7  # of an epoch, as a multiple of encoding its audio
_FEWEST_LORA_EPOCHS, _MINUTES_FOR_LORA = 4, 30  # the second without --max_minutes
_MOST_LORA_EPOCHS = 100
_W2V_BERT_FLOPS = 43.6e9  # of 18 layers, for a second of audio
_W2V_BERT_BYTES = 12e9  # room to export it
_SHARE_FOR_ENCODING = 0.65  # of --max_minutes, at most
_HOURS_FOR_ONE_SPEED = 2
_FEWEST_SECONDS_ENCODED = 60
_BATCH_SECONDS_IN_ROUNDS = 22  # of a head, whose few epochs in each round need many steps


def choose_encoder_route(auto: Choices, sizes: Encoder) -> None:
    with torch.device("meta"):
        weights = sum(map(torch.numel, build_network(auto.start.description).state_dict().values()))
    is_open, device = auto.start.weights == "pretrained", auto.allowance.device
    if is_open and sizes.has_linear_layer:
        auto.reasons.append(
            "Keeping its own output layer, beside a head that starts as no change. The "
            "published model stands until the dev rows show a better one."
        )
    if is_open and auto.model.freeze_encoder is None:
        needed = weights * (_BYTES_WITH_ADAPTERS if sizes.has_adapters else _BYTES_TO_FINE_TUNE)
        room = torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else 0
        sizes = replace(sizes, freeze_encoder="speeds" in auto.flags or needed > room)
    if not sizes.freeze_encoder:
        auto.take(sizes, "Fine-tuning the encoder, after its head has learnt alone.")
        return
    auto.take(sizes, "Freezing the encoder, so that it runs only once for each clip.")
    frames = sizes.pooling / auto.start.description.seconds_per_output_frame
    flops_a_second = 2 * weights * frames
    operations = _SHARE_FOR_ENCODING * auto.allowance.operations(sizes.roundings)
    _choose_what_to_encode(auto, sizes, operations / flops_a_second)
    if not sizes.has_linear_layer:
        _choose_head(auto, is_open)
    is_left_open = not auto.flags.keys() & {"epochs", "max_steps", "lora_epochs"}
    can_add_lora = auto.sizes.recipe().lora_epochs is not None and not sizes.has_lora
    if is_left_open and can_add_lora and auto.sets.dev and not auto.sets.unlabelled:
        _choose_lora(auto, flops_a_second)


def advise_an_encoder(auto: Choices) -> None:
    advice = (
        "Downloading nothing. With this little speech a pretrained encoder usually makes far "
        "fewer errors, in a larger and slower model: give --pretrained openai/whisper-small "
        "and a new --checkpoint_dir, with --language if Whisper knows it."
    )
    seconds = auto.seconds(auto.sets.train, *auto.sets.scored)
    affordable = _SHARE_FOR_ENCODING * auto.allowance.operations(["int8", "int7"]) / _W2V_BERT_FLOPS
    if seconds <= affordable and memory_bytes() >= _W2V_BERT_BYTES:
        advice += (
            " If it does not, there is time and memory for a stronger one: --pretrained "
            "facebook/w2v-bert-2.0 --encoder_layers 18."
        )
    auto.reasons.append(advice)


def _choose_head(auto: Choices, is_new: bool) -> None:
    sizes, hours = auto.sizes, auto.seconds(auto.sets.train) / 3600
    assert isinstance(sizes, Encoder)
    passes = auto.allowance.conformer_hours(_WIDE_HEAD) / hours
    has_time = passes >= _FEWEST_PASSES_IF_WIDE and not auto.sets.unlabelled
    if is_new and not auto.model.n_hidden and (has_time or hours >= HOURS_OF_PLENTY):
        auto.take(replace(sizes, n_hidden=_WIDE_HEAD), f"A head of {_WIDE_HEAD} units.")
    if hours >= HOURS_OF_PLENTY:
        auto.chosen |= _LIGHT_RESTRAINT_OF_A_HEAD
        if auto.may_size_batches:
            auto.chosen.setdefault("batch_seconds", _BATCH_SECONDS_WITH_PLENTY)


def _choose_lora(auto: Choices, flops_a_second: float) -> None:
    minutes = auto.flags.get("max_minutes")
    operations = replace(auto.allowance, minutes=minutes or _MINUTES_FOR_LORA).operations(
        ["bfloat16"]
    )
    seconds = _SHARE_FOR_ENCODING * operations / flops_a_second
    epochs = seconds / _COST_OF_LORA / auto.seconds(auto.sets.train)
    if epochs >= _FEWEST_LORA_EPOCHS:
        usual = int(min(epochs, LORA_RECIPE["epochs"]))
        auto.chosen["lora_epochs"] = _MOST_LORA_EPOCHS if minutes else usual
        auto.reasons.append("Then LoRA in its upper layers, for which there is time.")


def _choose_what_to_encode(auto: Choices, sizes: Encoder, affordable: float) -> None:
    """There is time for `affordable` seconds of audio."""
    train, others = auto.seconds(auto.sets.train), auto.seconds(*auto.sets.scored)
    if auto.sets.unlabelled and auto.may_size_batches:
        auto.chosen["batch_seconds"] = _BATCH_SECONDS_IN_ROUNDS
    if not (speeds := auto.flags.get("speeds")):
        usual = sizes.recipe().speeds or ()
        varies = train < 3600 * _HOURS_FOR_ONE_SPEED and len(usual) * train + others <= affordable
        speeds = auto.chosen["speeds"] = tuple(
            auto.past.state.speeds or (usual if varies else [1.0])
        )
        auto.reasons.append(
            f"{len(speeds)} speeds, against memorising."
            if len(speeds) > 1
            else "One speed: more would cost too much time or disk."
        )
    share = affordable / (len(speeds) * train + others)
    if share < 1 and sizes.has_linear_layer:  # which needs every layer of the encoder
        cached = (
            (auto.past.recipe.encoded_share or 1)
            if auto.past.recipe and auto.past.state.step
            else 0
        )
        rows = cached + max((affordable - others) / len(speeds), _FEWEST_SECONDS_ENCODED) / train
        if rows < 1:
            auto.chosen["encoded_share"] = round(rows, 6)
            auto.reasons.append(
                f"Only {rows:.0%} of the rows, to end in time. Running this again adds more."
            )
    elif share < 1 and auto.start.weights == "pretrained" and not auto.model.encoder_layers:
        layers = max(int(share * sizes.encoder_layers), math.ceil(sizes.encoder_layers / 3))
        fewer = architecture_from(replace(auto.model, encoder_layers=layers, freeze_encoder=True))
        auto.take(fewer, f"Only {layers} of its {sizes.encoder_layers} layers, to end in time.")
