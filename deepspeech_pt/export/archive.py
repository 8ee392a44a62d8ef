"""An export as one zip."""

import zipfile
from pathlib import Path

from deepspeech_pt.base.atomic import atomic_path, staged_path
from deepspeech_pt.base.progress import note
from deepspeech_pt.checkpoints.exported import data_file
from deepspeech_pt.export.card import README_TITLE


def zip_path(export_dir: Path) -> Path:
    return Path(f"{export_dir.resolve()}.zip")


def is_our_zip(file: Path) -> bool:
    try:
        with zipfile.ZipFile(file) as archive, archive.open("README.md") as readme:
            start = readme.read(4096)
    except (OSError, KeyError, RuntimeError, zipfile.BadZipFile):
        return False
    return start.startswith(README_TITLE.encode()) or b'\nlibrary_name: "deepspeech_pt"\n' in start


def write_zip(target: Path, files: list[Path], readme: str) -> None:
    """`readme` is for an export that has none among its files."""
    if not any(file.suffix == ".scorer" for file in files):
        note(f"{target} holds no scorer. Give --scorer to add one.")
    parts = {name: part for file in files for name, part in files_of(file).items()}
    with (
        atomic_path(target) as partial,
        zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive,
    ):
        if "README.md" not in parts:
            archive.writestr("README.md", readme)
        for name, part in parts.items():
            archive.write(part, name)
    note(f"Packed {target}.")


def files_of(export: Path) -> dict[str, Path]:
    """By the names that they have, or will have."""
    written = staged_path(export)
    if written.is_dir():
        return {f"{export.name}/{file.name}": file for file in sorted(written.iterdir())}
    data = staged_path(data_file(export))
    has_data = data.is_file() and (written == export or data != data_file(export))
    return {export.name: written} | ({data_file(export).name: data} if has_data else {})
