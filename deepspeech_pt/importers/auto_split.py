"""`ds-train --auto_input_dataset`: three sets from one manifest."""

from pathlib import Path

from filelock import FileLock

from deepspeech_pt.base.atomic import require_writable_folder, write_atomically
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note
from deepspeech_pt.config.flags import TextFlags
from deepspeech_pt.corpus.cache import cache_folder, key_of, stamp_of
from deepspeech_pt.corpus.manifests import read_rows
from deepspeech_pt.corpus.settings import SplitSettings
from deepspeech_pt.importers.importing import gather, report_left_out, write_sets
from deepspeech_pt.importers.splitting import SET_NAMES, complete_sets


def split_for_training(source: Path, text: TextFlags) -> list[Path]:
    """The training, dev and test manifests. `source` is a manifest, or a folder with one CSV."""
    if not source.exists():
        raise InputError(f"--auto_input_dataset: {source} does not exist. Check the path.")
    home = source if source.is_dir() else source.parent
    beside = [home / f"{name}.csv" for name in SET_NAMES]
    if source not in beside and all(map(Path.is_file, beside)):  # as Coqui STT leaves them
        note(f"Using the train.csv, dev.csv and test.csv that lie in {home}, not a new split.")
        return beside
    manifest = _only_table(source) if source.is_dir() else source
    folder = _folder_for(manifest)
    with FileLock(folder / ".lock"):  # every rank of a run comes here
        paths = _current_sets(manifest, folder, text)
    note(f"{manifest} is split 80/10/10 in {folder}.")
    return paths


def _only_table(folder: Path) -> Path:
    found = sorted(folder.glob("[!.]*.csv"))
    if len(found) != 1:
        raise InputError(
            f"--auto_input_dataset: {folder} holds {len(found)} CSV files. Name the manifest."
        )
    return found[0]


def _folder_for(manifest: Path) -> Path:
    folder = manifest.with_name(f"{manifest.name}.split")
    try:
        require_writable_folder(folder, "--auto_input_dataset")
    except InputError:
        folder = cache_folder("splits") / key_of(str(manifest.resolve()))
        folder.mkdir(exist_ok=True)
    return folder


def _current_sets(manifest: Path, folder: Path, text: TextFlags) -> list[Path]:
    """Made again only when the manifest changes, so that their check stays remembered."""
    alphabet, rules = text.alphabet(), text.rules()
    receipt = folder / ".source"
    state = key_of(str(manifest.resolve()), stamp_of(manifest), alphabet)
    made_from, *names = receipt.read_text().split() if receipt.is_file() else [""]
    paths = [folder / name for name in names]
    if made_from == state and all(map(Path.is_file, paths)):
        return paths
    rows = read_rows(manifest, alphabet, rules, labelled=True)
    # Rows without audio or text stay in, so that they count against --max_unusable.
    given, left_out = gather(((None, row) for row in rows), SplitSettings(), manifest)
    paths = list(write_sets(complete_sets(given, SplitSettings()), folder).values())
    report_left_out(left_out, folder)
    write_atomically(receipt, " ".join([state, *(path.name for path in paths)]))
    return paths
