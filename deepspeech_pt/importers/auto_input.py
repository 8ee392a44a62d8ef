"""The sets of `--auto_input_dataset`."""

from dataclasses import replace
from pathlib import Path

from filelock import FileLock
from platformdirs import user_data_path

from deepspeech_pt.base.atomic import (
    require_writable_folder,
    write_atomically,
)
from deepspeech_pt.base.cache import name_for, stamp_of
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note
from deepspeech_pt.corpus.keys import key_of
from deepspeech_pt.corpus.manifests import read_rows
from deepspeech_pt.corpus.row import COPY_SUFFIX, SET_NAMES, manifest_name
from deepspeech_pt.corpus.settings import SplitSettings
from deepspeech_pt.importers.earlier import GONE, RECEIPT, EarlierRow, read_earlier
from deepspeech_pt.importers.importing import gather, replacing_sets, report_left_out
from deepspeech_pt.importers.merging import merge
from deepspeech_pt.text.files import given_encoding


def split_for_training(source: Path, run: Path) -> list[tuple[Path, ...]]:
    """The files of the three sets of `--auto_input_dataset`, from a manifest or a folder.

    Those of data in memory lie in the `run`'s folder, since its copy moves whenever it changes.
    """
    if not source.exists():
        raise InputError(f"--auto_input_dataset: {source} does not exist. Check the path.")
    if source.is_dir() and (own := _three_sets_in(source)):
        note(f"Using the train.csv, dev.csv and test.csv that lie in {source}, not a new split.")
        return [(path,) for path in own]
    manifest = _only_table(source) if source.is_dir() else source
    folder = _folder_for(run / "data" if manifest.suffix == COPY_SUFFIX else manifest)
    with FileLock(folder / ".lock"):  # every rank of a run comes here
        paths = _current_sets(manifest, folder)
    note(f"{manifest_name(manifest)} is split 80/10/10 in {folder}.")
    return [tuple(path for path in paths if path.stem == name) for name in SET_NAMES]


def _only_table(folder: Path) -> Path:
    found = sorted(folder.glob("[!.]*.csv"))
    if len(found) != 1:
        raise InputError(
            f"--auto_input_dataset: {folder} holds {len(found)} CSV files. Name the manifest."
        )
    return found[0]


def _three_sets_in(folder: Path) -> list[Path]:
    """As Coqui STT leaves them."""
    paths = [folder / f"{name}.csv" for name in SET_NAMES]
    return paths if all(map(Path.is_file, paths)) else []


def _folder_for(manifest: Path) -> Path:
    folder = manifest.with_name(f"{manifest.name}.split")
    try:
        require_writable_folder(folder, "--auto_input_dataset")
    except InputError:  # not in the cache, since the book could not be made again
        root = user_data_path("deepspeech_pt", appauthor=False)
        folder = root / "splits" / name_for(str(manifest.resolve()))
        require_writable_folder(folder, "--auto_input_dataset")
    return folder


def _current_sets(manifest: Path, folder: Path) -> list[Path]:
    """Made again only when the manifest changes, so that their check stays remembered."""
    receipt = folder / RECEIPT
    state = key_of(str(manifest.resolve()), stamp_of(manifest), given_encoding())
    made_from, *names = receipt.read_text().split() if receipt.is_file() else [""]
    paths = [folder / name for name in names]
    if made_from == state and all(map(Path.is_file, paths)):
        return paths
    # Rows without audio or text stay in, so that they count against --max_unusable.
    rows, split = read_rows(manifest, labelled=True), SplitSettings()
    usable, left_out = gather(((None, row) for row in rows), split, manifest)
    earlier, beside = read_earlier(folder), _three_sets_in(manifest.parent)
    if beside and manifest not in beside and not earlier.rows:
        note(f"Rows keep the sets of the train.csv, dev.csv and test.csv in {manifest.parent}.")
        found = read_earlier(manifest.parent, overwrite=True).rows
        gone = [EarlierRow(each.known._replace(state=GONE)) for each in found]
        earlier = replace(earlier, rows=gone)
    merged = merge(usable, [manifest], earlier, split, overwrite=False)
    with replacing_sets(folder, merged.sets, {}, earlier, merged, {}) as manifests:
        report_left_out(left_out, folder)
    write_atomically(receipt, " ".join([state, *(path.name for path in manifests.values())]))
    return list(manifests.values())
