"""What --pretrained stands for in `ds-train`: weights to fine-tune, or a model to use as it is."""

from collections.abc import Callable

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note
from deepspeech_pt.config.flags import ModelFlags
from deepspeech_pt.config.model import ModelDescription, StoredModel
from deepspeech_pt.models.pretrained import Pretrained
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.rules import TextRules


def pretrained_for_training(
    flags: ModelFlags, derive: Callable[[TextRules], Alphabet]
) -> StoredModel:
    """Unless an alphabet is given, the model keeps its own if that can write the transcripts."""
    architecture, rules = flags.architecture(), flags.text.rules()
    features, source = flags.features(architecture.default_features), Pretrained(architecture)
    if (alphabet := flags.text.alphabet()) is None:
        alphabet = derive(rules)
        if source.alphabet and len(source.shared_rows(alphabet)) == len(alphabet):
            alphabet = source.alphabet
            note(f"{source.name} knows them all, so it keeps its own {len(alphabet)} labels.")
    note(f"Fine-tuning {source.name}.")
    return source.as_model(ModelDescription(architecture, alphabet, features, rules))


def pretrained_as_it_is(flags: ModelFlags) -> StoredModel:
    architecture, rules = flags.architecture(), flags.text.rules()
    features, source = flags.features(architecture.default_features), Pretrained(architecture)
    if source.alphabet is None:
        raise InputError(
            f"{source.name} has no output layer with a vocab.json, so it cannot write text yet. "
            "Fine-tune it with --train_files."
        )
    alphabet = flags.text.alphabet() or source.alphabet
    shared = source.shared_rows(alphabet)
    if unknown := [label for row, label in enumerate(alphabet.labels) if row not in shared]:
        raise InputError(
            f"{source.name} cannot write {len(unknown)} of the alphabet's labels, such as "
            f"{unknown[0]!r}. Leave the alphabet out, or fine-tune it with --train_files."
        )
    note(f"Using {source.name} as it is, without fine-tuning.")
    return source.as_model(ModelDescription(architecture, alphabet, features, rules))
