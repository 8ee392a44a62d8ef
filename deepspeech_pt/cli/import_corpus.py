"""ds-import"""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note
from deepspeech_pt.base.settings import REQUIRED, setting
from deepspeech_pt.cli.command import Command, run_subcommand
from deepspeech_pt.config.flags import TextFlags
from deepspeech_pt.corpus.manifests import expand_patterns, read_rows
from deepspeech_pt.corpus.row import SET_NAMES
from deepspeech_pt.corpus.settings import SplitSettings
from deepspeech_pt.importers.corpora import IMPORTERS
from deepspeech_pt.importers.entries import Entry

if TYPE_CHECKING:
    from deepspeech_pt.importers.importing import Imported


@dataclass(frozen=True)
class Output:
    """Output."""

    output_dir: Path = setting(
        REQUIRED, "The folder to write to. Where it holds sets, new rows join them."
    )
    overwrite: bool = setting(
        False,
        "Keep only this source's rows, each still in its set. A new split needs a new folder.",
    )


@dataclass(frozen=True)
class ImportSettings:
    """Source."""

    source: Path = setting(REQUIRED, "The corpus's folder, or its tar or zip archive.")
    output: Output = field(kw_only=True)
    split: SplitSettings = SplitSettings()
    text: TextFlags = TextFlags()


@dataclass(frozen=True)
class FolderSettings(ImportSettings):
    """Source."""

    transcripts: str | None = setting(
        None,
        "The files that hold the text, such as '*.lab' or 'en/*.srt'. * is a recording's name.",
    )
    checked: tuple[str, ...] = setting(
        (), "Drafts that someone has checked, so that unchanged lines count too. * is any text."
    )


@dataclass(frozen=True)
class LJSpeechSettings(ImportSettings):
    """Source."""

    text_column: int | None = setting(
        None, "The column of metadata.csv that holds the transcript. The first is 1.", at_least=2
    )


@dataclass(frozen=True)
class SegmentsSettings(FolderSettings):
    """Source."""

    tier: tuple[str, ...] = setting(
        (), "The ELAN or TextGrid tiers that hold the transcript. * stands for any text."
    )
    recording: tuple[str, ...] = setting(
        (), "Which of a file's several recordings to take, such as '*_mix.wav' or 'Ana=*_1.wav'."
    )
    channel: tuple[str, ...] = setting(
        (), "The channel of a tier or speaker, from 0, such as agent=0 caller=1. Default: the mix."
    )
    speaker_labels: bool = setting(True, "Take a name that starts a subtitle for its speaker.")


@dataclass(frozen=True)
class SplitCommandSettings:
    """Source."""

    manifest: tuple[Path, ...] = setting(REQUIRED, "The manifests whose rows are divided.")
    output: Output = field(kw_only=True)
    split: SplitSettings = SplitSettings()
    text: TextFlags = TextFlags()


@dataclass(frozen=True)
class PackSettings:
    """Source."""

    manifest: tuple[Path, ...] = setting(REQUIRED, "The manifests, each to its own shards.")
    shard_megabytes: float = setting(500.0, "Start a new shard after this size.", above=0)
    output: Output = field(kw_only=True)


def _import(kind: str, settings: ImportSettings) -> None:
    from deepspeech_pt.importers.importing import writing_sets
    from deepspeech_pt.importers.unpacking import unpack_if_archive

    if not settings.source.exists():
        raise InputError(f"{settings.source} does not exist. Check the path.")
    common = {each.name for each in fields(ImportSettings)}
    options = {name: value for name, value in vars(settings).items() if name not in common}
    read, _ = IMPORTERS[kind]
    with writing_sets(settings.output.output_dir):
        source = unpack_if_archive(settings.source, settings.output.output_dir).resolve()
        _write(read(source, **options), [settings.source], settings)


def _split(settings: SplitCommandSettings) -> None:
    from deepspeech_pt.importers.importing import writing_sets

    manifests = expand_patterns(settings.manifest)
    rows = (row for path in manifests for row in read_rows(path, labelled=True))
    with writing_sets(settings.output.output_dir):
        _write(((None, row) for row in rows), manifests, settings)


def _pack(settings: PackSettings) -> None:
    from deepspeech_pt.importers.packing import pack

    manifests, output = expand_patterns(settings.manifest), settings.output
    lines = pack(manifests, output.output_dir, settings.shard_megabytes * 1e6, output.overwrite)
    print("\n".join(lines))


def _write(
    entries: Iterable[Entry], sources: list[Path], settings: ImportSettings | SplitCommandSettings
) -> None:
    from deepspeech_pt.importers.importing import import_corpus

    folder, overwrite = settings.output.output_dir, settings.output.overwrite
    imported = import_corpus(entries, sources, folder, settings.split, settings.text, overwrite)
    print("\n".join(imported.summaries), flush=True)
    note(_next_steps(imported, settings.text, folder))


def _next_steps(imported: "Imported", text: TextFlags, folder: Path) -> str:
    alphabet = imported.alphabet
    flags = ["--alphabet_config_path", alphabet] if alphabet else ["--bytes_output_mode"]
    flags += ["--text_replacements", text.text_replacements] if text.text_replacements else []
    flags += ["--nonormalize_text"] if text.normalize_text is False else []
    files = {  # a set in parts is given as those
        name: [path for part, path in imported.manifests.items() if part.startswith(f"{name}-")]
        or [imported.manifests[name]]
        for name in SET_NAMES
        if name in imported.manifests
    }
    sets = [word for name, paths in files.items() for word in (f"--{name}_files", *paths)]
    commands = [
        ["ds-check", *(path for paths in files.values() for path in paths), *flags],
        ["ds-train", "--model", "auto", *sets, *flags, "--checkpoint_dir", folder / "checkpoints"],
    ]
    steps = "".join(f"\n  {shlex.join(map(str, command))}" for command in commands)
    if not imported.draft:
        return f"\nNext, check the audio and train:{steps}"
    return (
        f"\nSome text is not written as it is spoken. {imported.draft} has a rule to complete for "
        "each case. Edit it, then run this command again with:\n"
        f"  --text_replacements {shlex.quote(str(imported.draft))}\n"
        f"Or check the audio and train on the text as it is:{steps}"
    )


# Their further flags are passed to the reader by name.
_OWN_SETTINGS = {
    "folder": FolderSettings,
    "ljspeech": LJSpeechSettings,
    "segments": SegmentsSettings,
}
COMMANDS: dict[str, Command[Any]] = {
    kind: Command(
        f"ds-import {kind}",
        summary,
        f"ds-import {kind} recordings --output_dir corpus",
        _OWN_SETTINGS.get(kind, ImportSettings),
        partial(_import, kind),
        positional="source",
    )
    for kind, (_, summary) in IMPORTERS.items()
} | {
    "split": Command(
        "ds-import split",
        "Divide a manifest into training, dev and test sets.",
        "ds-import split all.csv --output_dir corpus",
        SplitCommandSettings,
        _split,
        positional="manifest",
    ),
    "pack": Command(
        "ds-import pack",
        "Pack manifests and their audio into WebDataset tar shards.",
        "ds-import pack train.csv dev.csv --output_dir shards",
        PackSettings,
        _pack,
        positional="manifest",
    ),
}


def main() -> int:
    return run_subcommand("ds-import", COMMANDS)
