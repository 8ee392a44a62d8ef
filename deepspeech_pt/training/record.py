"""What it takes to repeat a run: its flags, the versions of the software, and its corpora."""

import hashlib
import os
import platform
import shlex
from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import numpy as np

from deepspeech_pt.base.settings import Flag, flags_of
from deepspeech_pt.checkpoints.hub import is_hub_name
from deepspeech_pt.config.flags import ModelFlags
from deepspeech_pt.corpus.row import COPY_SUFFIX
from deepspeech_pt.scorer.settings import means_no_scorer
from deepspeech_pt.text.files import given_encoding
from deepspeech_pt.training.run_folder import FLAGS_HEADING
from deepspeech_pt.training.sets import Sets
from deepspeech_pt.training.settings import TrainSettings

Command = dict[str, Any]  # the flags that were given, as JSON holds them

_COPIES = f"# A {COPY_SUFFIX} file is a copy of data in memory, and goes after 30 days without use."
_PACKAGES = "deepspeech_pt", "torch", "numpy", "soundfile", "soxr", "av", "transformers"
_LASTING = {"load_checkpoint_dir", "language", *(flag.name for flag in flags_of(ModelFlags))}
_OUTPUT_FOLDERS = {"checkpoint_dir", "save_checkpoint_dir", "summary_dir", "export_dir"}


def command_of(values: Iterable[tuple[Flag, Any]], earlier: Command) -> Command:
    """With the `earlier` command's flags for the model, which a resumed run need not repeat."""

    def plain(value: object) -> object:
        if isinstance(value, tuple):
            return list(map(plain, value))
        return str(value.absolute()) if isinstance(value, Path) else value

    command = {name: value for name, value in earlier.items() if name in _LASTING}
    given = {flag.name: value for flag, value in values if value != flag.default}
    command |= {name: plain(value) for name, value in given.items()}
    if (source := given.get("load_checkpoint_dir")) and is_hub_name(source):
        command["load_checkpoint_dir"] = source.as_posix()
    if os.path.lexists(pretrained := command.get("pretrained", "")):
        command["pretrained"] = plain(Path(pretrained))
    if (teacher := given.get("teacher")) and not teacher.exists():  # a name on the hub
        command["teacher"] = teacher.as_posix()
    if means_no_scorer(given.get("scorer")):
        command["scorer"] = "none"
    if "auto_input_dataset" in command:  # which has made the three sets
        command = {
            k: v for k, v in command.items() if k not in ("train_files", "dev_files", "test_files")
        }
    return command | ({"encoding": encoding} if (encoding := given_encoding()) else {})


def flag_file(command: Mapping[str, Any], recipe_flags: Mapping[str, Any]) -> str:
    """Outputs are commented out, so that a repeat replaces none of them."""
    outputs = _OUTPUT_FOLDERS | {f.name for f in flags_of(TrainSettings) if f.use == "write"}
    flags = {**command, **recipe_flags}

    def lines(name: str) -> Iterator[str]:
        values = flags[name] if isinstance(flags[name], list | tuple) else [flags[name]]
        for value in values:
            is_switch = isinstance(value, bool)
            yield (
                f"--{'' if value else 'no'}{name}"
                if is_switch
                else f"--{name}={shlex.quote(str(value))}"
            )

    return "\n".join(
        [
            FLAGS_HEADING,
            *(line for name in flags if name not in outputs for line in lines(name)),
            *([_COPIES] if COPY_SUFFIX in str(command) else []),
            "# It wrote to these:",
            *(f"# {line}" for name in flags if name in outputs for line in lines(name)),
            "",
        ]
    )


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in _PACKAGES:
        try:
            found[package] = version(package)
        except PackageNotFoundError:
            continue
    return found


def corpora_of(sets: Sets, sample_rate: int) -> dict[str, dict[str, object]]:
    """`text` is a digest of the names, lengths and transcripts, and `audio` of the samples."""
    return {
        index.name: {
            "rows": len(index),
            "hours": round(int(index.samples.sum()) / sample_rate / 3600, 4),
            "text": index.fingerprint,
            "audio": hashlib.sha256(np.ascontiguousarray(index.digests).data).hexdigest()[:32],
        }
        for index in (sets.train, sets.unlabelled, *sets.scored)
        if index
    }
