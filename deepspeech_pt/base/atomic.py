"""Writes that lose nothing: whole or not at all, never over an input, and with no leftovers."""

import filecmp
import os
import re
import secrets
import shutil
import socket
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from deepspeech_pt.base import machine
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import warn

_PARTIAL_PREFIX = ".partial-"
_WRITER = re.compile(rf"{re.escape(_PARTIAL_PREFIX)}(\w+)\.(\d{{1,9}})\.")  # machine, process
_ABANDONED_AFTER = 24 * 3600  # seconds, where the writer cannot be asked
_LONGEST_NAME = 48  # characters of the target's in a partial one's, which must fit in 255 bytes
_PAUSES_ON_WINDOWS = (0.02, 0.1, 0.4, 1.5)  # seconds
_DEVICE_FOLDERS = (Path("/dev"), Path("/dev/fd"))

_Claims = dict[tuple[int, int], tuple[Path, str]]  # device and inode: a file and its role


@dataclass
class _Guard:
    inputs: _Claims = field(default_factory=dict)
    outputs: _Claims = field(default_factory=dict)  # that exist already
    cleared: set[Path] = field(default_factory=set)


_guard: ContextVar[_Guard | None] = ContextVar("guard", default=None)
# Each target of the open set, and what will replace it. None removes it.
_staged: ContextVar[dict[Path, Path | None] | None] = ContextVar("staged", default=None)


@contextmanager
def guarding_files() -> Iterator[None]:
    """The span of one command: `protect` holds, and folders written to are cleared of leftovers."""
    token = _guard.set(_guard.get() or _Guard())
    try:
        yield
    finally:
        _guard.reset(token)


@contextmanager
def unguarded() -> Iterator[None]:
    """For a look at an earlier output, which the command may then replace."""
    token = _guard.set(None)
    try:
        yield
    finally:
        _guard.reset(token)


def protect(file: Path, role: str) -> None:
    """Refuse to replace this input, under any of its names. `role` is such as "--test_files"."""
    if (guard := _guard.get()) and (identity := _identity(file)):
        guard.inputs[identity] = file, _role(guard.inputs, file) or role
        if flag := _role(guard.outputs, file):
            _refuse_input(file, f"{flag}: ")


@contextmanager
def all_or_none() -> Iterator[None]:
    """The block's atomic writes and removals take effect together, once it has succeeded."""
    if _staged.get() is not None:
        yield
        return
    staged: dict[Path, Path | None] = {}
    token = _staged.set(staged)
    try:
        yield
        try:
            _commit(staged)
        except KeyboardInterrupt:
            _commit(staged)
            raise
    finally:
        _staged.reset(token)
        for partial in filter(None, staged.values()):
            _remove(partial)


def staged_path(target: Path) -> Path:
    """Where to read a file that was written inside an `all_or_none` which is still open."""
    return (_staged.get() or {}).get(target) or target


@contextmanager
def atomic_path(target: Path) -> Iterator[Path]:
    """Yield a path at which to make a file or a flat folder; on success it becomes `target`.

    The path keeps the target's suffix. A file replaces an earlier one; a folder must be new, unless
    `remove_atomically` removes the old one inside the block.
    """
    if _is_device(target):
        yield target
        return
    _refuse_input(target)
    _prepare(target.parent)
    partial, staged = _partial_name(target), _staged.get()
    try:
        with errors_naming(target, partial):
            yield partial
            for file in list(partial.iterdir()) if partial.is_dir() else [partial]:
                with file.open("rb+") as written:
                    os.fsync(written.fileno())
                _give_usual_mode(file)
            if target.is_file():
                shutil.copymode(target, partial)
            if staged is None:
                move(partial, target)
            else:
                _stage(staged, target, partial)
    finally:
        if staged_path(target) != partial:
            _remove(partial)


@contextmanager
def scratch_beside(target: Path) -> Iterator[Path]:
    """A folder whose files can be moved to `target` without copying. Errors name `target`."""
    _prepare(target.parent)
    folder = _partial_name(target)
    try:
        with errors_naming(target, folder):
            folder.mkdir()
            yield folder
    finally:
        _remove(folder)


@contextmanager
def errors_naming(target: Path, scratch: Path) -> Iterator[None]:
    """A failed write names no file, or one at `scratch` that the user has never heard of."""
    try:
        yield
    except OSError as error:
        if error.errno and str(error.filename or scratch).startswith(str(scratch)):
            raise OSError(error.errno, error.strerror, str(target)) from error
        raise


def write_atomically(target: Path, content: bytes | str) -> None:
    with atomic_path(target) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def remove_atomically(target: Path) -> None:
    """Remove a file or folder so that a kill never leaves half of it under its own name."""
    _refuse_input(target)
    if (staged := _staged.get()) is None:
        _discard(target)
    else:
        _stage(staged, target, None)


def move(source: Path, target: Path) -> None:
    """Windows moves nothing that is open, and its virus scanner opens every new file briefly."""
    for pause in _PAUSES_ON_WINDOWS if machine.IS_WINDOWS else ():
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause)
    try:
        source.replace(target)
    except PermissionError as error:
        known = target if source.name.startswith(_PARTIAL_PREFIX) else source
        raise PermissionError(error.errno, error.strerror, str(known)) from error


def remove_partial_writes(folder: Path) -> None:
    """Clear what any killed process left. The caller must be the folder's only writer."""
    for partial in folder.glob(f"{_PARTIAL_PREFIX}*"):
        _remove(partial)


def back_up(file: Path, content: str) -> None:
    """Before it is replaced. `content` is such as "another scorer"."""
    names = (file.with_name(f"{file.name}.{number}.bak") for number in count(1))
    with atomic_path(copy := next(name for name in names if not name.exists())) as partial:
        shutil.copyfile(file, partial)
    warn(f"{file} held {content}, which is kept as {copy.name}.")


def back_up_if_changed(file: Path) -> None:
    """Inside an `all_or_none` that has written `file`, which a person may have edited before."""
    if file.is_file() and not filecmp.cmp(file, staged_path(file), shallow=False):
        back_up(file, "other text")


def require_writable_folder(folder: Path, flag: str) -> None:
    """Make the folder now, so that a bad path is found before the work and not after it."""
    try:
        _prepare(folder)
        # Not tempfile, which on Windows retries a forbidden folder for hours (cpython#66305).
        (trial := _partial_name(folder / "trial")).touch()
        trial.unlink(missing_ok=True)
    except OSError as error:
        reason = "it is a file" if folder.is_file() else error.strerror
        raise InputError(
            f"{flag}: cannot write to the folder {folder} ({reason}). Choose another path."
        ) from error


def require_writable_file(file: Path, flag: str) -> None:
    if file.is_dir():
        raise InputError(f"{flag}: {file} is a folder. Give the name of a file.")
    if not _is_device(file):
        _refuse_input(file, f"{flag}: ")
        require_writable_folder(file.parent, flag)
        if (guard := _guard.get()) and (identity := _identity(file)):
            guard.outputs[identity] = file, flag


def _refuse_input(target: Path, prefix: str = "") -> None:
    if (guard := _guard.get()) and (role := _role(guard.inputs, target)):
        raise InputError(
            f"{prefix}{target} is also an input ({role}), and writing would overwrite it. "
            "Choose another path."
        )


def _role(claims: _Claims, file: Path) -> str | None:
    """A claim lapses when its file is removed, since a new file may take the inode."""
    if (identity := _identity(file)) and identity in claims:
        claimed, role = claims[identity]
        return role if _identity(claimed) == identity else None
    return None


def _identity(file: Path) -> tuple[int, int] | None:
    if not os.path.isfile(file):  # noqa: PTH113 (Path's raises on a closed folder or a long name)
        return None
    status = file.stat()
    return status.st_dev, status.st_ino or hash(file.resolve())  # some network disks have no inodes


def _is_device(target: Path) -> bool:
    """Such as /dev/stdout, or a named pipe: it is written to, and never replaced."""
    if not target.exists() or target.is_dir():
        return False
    return target.parent in _DEVICE_FOLDERS or not target.is_file()


def _prepare(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if (guard := _guard.get()) and folder not in guard.cleared:
        guard.cleared.add(folder)
        for partial in folder.glob(f"{_PARTIAL_PREFIX}*"):
            with suppress(OSError):
                if _is_abandoned(partial):
                    _remove(partial)


def _is_abandoned(partial: Path) -> bool:
    import psutil

    writer = _WRITER.match(partial.name)
    if writer and writer[1] == _machine():
        return not psutil.pid_exists(int(writer[2]))
    return time.time() - partial.stat().st_mtime > _ABANDONED_AFTER


def _give_usual_mode(file: Path) -> None:
    """Some libraries write through a temporary file, which only its owner may read."""
    if not file.stat().st_mode & 0o077:
        (plain := _partial_name(file)).touch()  # its mode is from the umask, or the folder's ACL
        with suppress(OSError):  # on a disk that has no modes
            shutil.copymode(plain, file)
        plain.unlink()


def _stage(staged: dict[Path, Path | None], target: Path, partial: Path | None) -> None:
    if earlier := staged.get(target):
        _remove(earlier)
    staged[target] = partial


def _commit(staged: dict[Path, Path | None]) -> None:
    """It can be run again from wherever it was interrupted."""
    for target, partial in staged.items():
        if partial and not partial.exists():
            continue
        if target.exists() and (not partial or partial.is_dir()):
            _discard(target)
        if partial:
            move(partial, target)


def _partial_name(target: Path) -> Path:
    writer = f"{_machine()}.{os.getpid()}.{secrets.token_hex(3)}"
    return target.with_name(f"{_PARTIAL_PREFIX}{writer}-{target.name[-_LONGEST_NAME:]}")


def _machine() -> str:
    return f"{zlib.crc32(os.fsencode(socket.gethostname())):x}"


def _discard(target: Path) -> None:
    move(target, aside := _partial_name(target))
    _remove(aside)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(PermissionError):  # open, on Windows; a later command clears it
            path.unlink(missing_ok=True)
