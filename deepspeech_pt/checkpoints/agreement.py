"""Combines a command's model flags with a stored model, so that no flag is silently ignored."""

from dataclasses import asdict, replace

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.checkpoints.hugging_face import new_encoder, one_spelling
from deepspeech_pt.config.architectures import Architecture, Encoder
from deepspeech_pt.config.flags import AUTO, ModelFlags
from deepspeech_pt.config.model import ModelDescription, StoredModel
from deepspeech_pt.text.alphabet import Alphabet

_FEATURE_FLAGS = {
    "sample_rate": "audio_sample_rate",
    "win_len": "feature_win_len",
    "win_step": "feature_win_step",
    "upper_frequency": "feature_upper_frequency",
}
_OF_CONFORMER_HEADS = "encoder_layers", "freeze_encoder", "n_hidden", "n_layers"


def architecture_from(flags: ModelFlags, stored: Architecture | None = None) -> Architecture:
    """The stored architecture, or else a default one, changed by the flags that were given."""
    traits = flags.traits(stored)
    sizes = flags.sizes(traits)
    if flags.pretrained:
        sizes["pretrained"] = one_spelling(flags.pretrained)
    if not (stored and flags.model in (None, "", AUTO, stored.model)):
        stored = new_encoder(flags) if traits is Encoder else None
    if isinstance(stored, Encoder) and not stored.mixed_layers:
        for flag in filter(sizes.get, _OF_CONFORMER_HEADS):
            raise InputError(
                f"--{flag} does not apply to {stored.flags}. Remove it, or give --model encoder."
            )
    return replace(stored, **sizes) if stored else traits(**sizes)


def with_flags(stored: ModelDescription, flags: ModelFlags) -> ModelDescription:
    return ModelDescription(
        architecture_from(flags, stored.architecture),
        flags.text.alphabet() or stored.alphabet,
        flags.features(stored.features),
        flags.text.rules(stored.text_rules),
    )


def agreed_description(
    stored: StoredModel,
    flags: ModelFlags,
    remedy: str = "It describes itself, so leave those flags out",
) -> ModelDescription:
    """Flags may repeat what the model says and change its text rules, but no more."""
    wanted = with_flags(stored.description, flags)
    if found := differences(stored.description, wanted):
        raise InputError(f"{stored.source} is another model: {'; '.join(found)}. {remedy}.")
    return wanted


def differences(stored: ModelDescription, wanted: ModelDescription) -> list[str]:
    if stored.architecture.model != wanted.architecture.model:
        return [
            f"--model is {stored.architecture.model} there and {wanted.architecture.model} here"
        ]
    before, after = _by_flag(stored), _by_flag(wanted)
    found = [
        f"--{flag} is {before[flag]} there and {after[flag]} here"
        for flag in before
        if before[flag] != after[flag]
    ]
    if stored.alphabet != wanted.alphabet:
        found.append(_alphabet_difference(stored.alphabet, wanted.alphabet))
    return found


def _by_flag(description: ModelDescription) -> dict[str, object]:
    features = {flag: getattr(description.features, name) for name, flag in _FEATURE_FLAGS.items()}
    return asdict(description.architecture) | features


def _alphabet_difference(stored: Alphabet, wanted: Alphabet) -> str:
    if stored.bytes_mode != wanted.bytes_mode:
        return f"--bytes_output_mode is {'on' if stored.bytes_mode else 'off'} there"
    only = {
        "there": [label for label in stored.labels if label not in wanted.labels],
        "here": [label for label in wanted.labels if label not in stored.labels],
    }
    parts = [
        f"{', '.join(map(repr, labels[:8]))}{' and more' if labels[8:] else ''} only {side}"
        for side, labels in only.items()
        if labels
    ]
    return f"the alphabet has {' and '.join(parts) or 'the same labels in another order'}"
