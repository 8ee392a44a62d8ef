"""Stores what a page uploads, unchanged, in a folder for each batch."""

import asyncio
import os
import re
import shutil
import tempfile
from pathlib import Path, PureWindowsPath

from starlette.exceptions import HTTPException
from starlette.requests import Request

from deepspeech_pt.base.atomic import atomic_path, remove_partial_writes
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.serving.lines import LONGEST_TEXT
from deepspeech_pt.transcription.aligning.texts import read_lines
from deepspeech_pt.workbench.importing import TEXT_SUFFIXES, UPLOADS
from deepspeech_pt.workbench.project import Project

LARGEST_RECORDING, LARGEST_TEXT = 20_000_000_000, 50_000_000  # bytes
_RESERVE = 200_000_000  # that an upload leaves free, so that edits can still be saved
_MOST_SENTENCES = 50_000
_LONGEST_NAME = 200  # bytes


def batch_folder(project: Project, batch: str) -> Path:
    if not re.fullmatch("[0-9a-z-]{1,40}", batch):
        raise InputError("A batch is named with digits, small letters and hyphens.")
    return project.folder / UPLOADS / batch


def file_name(given: str) -> str:
    """One that every system can store, and that lies in its folder."""
    name = re.sub(r'[\x00-\x1f<>:"/\\|?*]|^\.|[. ]$', "_", given) or "_"
    if re.match(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\.|$)", name):
        name = f"_{name}"
    if len(name.encode()) > _LONGEST_NAME:
        suffix = PureWindowsPath(name).suffix[:10]
        name = name.encode()[: _LONGEST_NAME - 40].decode(errors="ignore") + suffix
    return name


def check_size(project: Project, name: str, size: int) -> None:
    most = LARGEST_TEXT if Path(name).suffix.lower() in TEXT_SUFFIXES else LARGEST_RECORDING
    if size > most:
        raise HTTPException(413, f"{name} is over the limit of {most / 1e6:,.0f} MB. Split it.")
    if size + _RESERVE > shutil.disk_usage(project.folder).free:
        raise HTTPException(413, f"The disk has no room for {name}. Free some space.")


async def store_upload(project: Project, batch: str, name: str, request: Request) -> None:
    target = batch_folder(project, batch) / file_name(name)
    check_size(project, name, int(request.headers["content-length"]))
    if target.exists():  # sent again, since the answer was lost
        return
    with atomic_path(target) as partial, partial.open("wb") as file:
        async for piece in request.stream():
            await asyncio.to_thread(file.write, piece)
        file.flush()
        await asyncio.to_thread(os.fsync, file.fileno())


def adopt_uploads(project: Project) -> None:
    """At the start: what arrived whole before a kill is imported, and the rest is cleared."""
    known = {path for (path,) in project.run("SELECT path FROM imports")}
    for folder in sorted((project.folder / UPLOADS).glob("[!.]*")):
        if (path := project.stored_path(folder)) not in known and folder.is_dir():
            remove_partial_writes(folder)
            if any(folder.iterdir()):
                project.insert("imports", path=path)
            else:
                folder.rmdir()


def sentences_in(name: str, content: bytes) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, file_name(name))).write_bytes(content)
        try:
            lines = [" ".join(line.split()) for line in read_lines(file) if line.strip()]
        except InputError as error:
            raise InputError(str(error).replace(str(file), name)) from None
    if not 0 < len(lines) <= _MOST_SENTENCES or max(map(len, lines)) > LONGEST_TEXT:
        raise InputError(f"{name} must have one sentence a line, and up to {_MOST_SENTENCES:,}.")
    return lines
