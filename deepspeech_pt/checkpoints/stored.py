"""Opens trained weights in any format, without torch."""

from pathlib import Path

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.checkpoints.checkpoint import Kind, holds_checkpoint, read_newest
from deepspeech_pt.checkpoints.tensorflow.checkpoint import Preference as Preference
from deepspeech_pt.checkpoints.tensorflow.checkpoint import (
    holds_legacy_checkpoint,
    read_legacy_checkpoint,
)
from deepspeech_pt.config.flags import ModelFlags
from deepspeech_pt.config.model import StoredModel

_KINDS: dict[Preference, tuple[Kind, ...]] = {
    "auto": ("best", "latest"),
    "best": ("best",),
    "last": ("latest",),
}
_EXPORT_SUFFIXES = (".pb", ".pbmm", ".tflite")  # the one with exact weights first


def holds_model(path: Path) -> bool:
    """Whether `path` is a model file, or a checkpoint of ours or of DeepSpeech's, whole or not."""
    return path.is_file() or holds_checkpoint(path) or holds_legacy_checkpoint(path)


def read_stored_model(
    path: Path,
    flags: ModelFlags | None = None,
    prefer: Preference = "auto",
    *,
    any_alphabet: bool = False,
) -> StoredModel:
    """`flags` supply only what a DeepSpeech checkpoint does not record about itself.

    With `any_alphabet` the output layer is about to be replaced, so the flags may name the new
    alphabet. If the old one cannot be found, its labels are placeholders.
    """
    if holds_checkpoint(path):  # ours outranks theirs: it was fine-tuned from it, in place
        return require_recogniser(read_newest(path, _KINDS[prefer]).model)
    if holds_legacy_checkpoint(path):
        return read_legacy_checkpoint(path, flags or ModelFlags(), prefer, any_alphabet)
    if file := path if path.is_file() else _only_export(path):
        from deepspeech_pt.checkpoints.tensorflow.exports import (
            read_legacy_export,  # slow to import
        )

        return read_legacy_export(file)
    return read_newest(path, _KINDS[prefer]).model


def require_recogniser(stored: StoredModel) -> StoredModel:
    if not stored.description.architecture.transcribes:
        raise InputError(
            f"{stored.source} comes from ds-pretrain, and cannot write text yet. Fine-tune it with "
            "ds-train --pretrained, in a --checkpoint_dir of its own."
        )
    return stored


def _only_export(folder: Path) -> Path | None:
    """The model in a folder without checkpoints, which may be there in several formats."""
    files = [file for suffix in _EXPORT_SUFFIXES for file in sorted(folder.glob(f"[!.]*{suffix}"))]
    if len({file.stem for file in files}) > 1:
        names = ", ".join(file.name for file in files)
        raise InputError(f"{folder} holds several models: {names}. Give the path of one.")
    return files[0] if files else None
