"""Holds a command's model flags against a trained model, so that none is silently ignored."""

from pathlib import Path

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.config.differences import differences
from deepspeech_pt.config.flags import ModelFlags
from deepspeech_pt.config.model import ModelDescription


def agreed_description(
    stored: ModelDescription, flags: ModelFlags, source: Path
) -> ModelDescription:
    """Flags may repeat what the model says and change its text rules, but no more."""
    wanted = ModelDescription(
        flags.architecture(stored.architecture),
        flags.text.alphabet() or stored.alphabet,
        flags.features(stored.features),
        flags.text.rules(stored.text_rules),
    )
    if found := differences(stored, wanted):
        raise InputError(
            f"{source} is another model: {'; '.join(found)}. It describes itself, so leave "
            "those flags out."
        )
    return wanted
