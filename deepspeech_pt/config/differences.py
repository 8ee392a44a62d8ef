"""Says how two model descriptions differ, in the words of the flags."""

from dataclasses import asdict

from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.text.alphabet import Alphabet

_FEATURE_FLAGS = {
    "sample_rate": "audio_sample_rate",
    "win_len": "feature_win_len",
    "win_step": "feature_win_step",
    "upper_frequency": "feature_upper_frequency",
}


def differences(stored: ModelDescription, wanted: ModelDescription) -> list[str]:
    if stored.architecture.name != wanted.architecture.name:
        return [f"--model is {stored.architecture.name} there and {wanted.architecture.name} here"]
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
