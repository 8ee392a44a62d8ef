"""The work of `ds-check`: check manifests, and write what was asked for."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from deepspeech_pt.base.atomic import require_writable_file, write_atomically
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note
from deepspeech_pt.config.flags import ModelFlags
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.corpus.alphabets import take_census
from deepspeech_pt.corpus.checking import CheckedRow, check_rows
from deepspeech_pt.corpus.manifests import read_rows
from deepspeech_pt.corpus.report import Report
from deepspeech_pt.corpus.settings import CheckOutputs, RowLimits
from deepspeech_pt.corpus.tally import count_of
from deepspeech_pt.corpus.writing import manifest_writer
from deepspeech_pt.text.alphabet import Alphabet


def describe_new_model(manifests: Sequence[Path], flags: ModelFlags) -> ModelDescription:
    """What `ds-train` would start with, given these manifests and flags."""
    architecture, rules = flags.architecture(), flags.text.rules()
    features = flags.features(architecture.default_features)
    if not (alphabet := flags.text.alphabet()):
        census = take_census(manifests, rules)
        alphabet = census.alphabet() if census.has_labels() else Alphabet((" ",))
        note(
            f"No alphabet was given, so {count_of(len(alphabet), 'label')} were derived from the "
            "transcripts. --write_alphabet saves them."
        )
        for remark in census.remarks():
            note(remark)
    return ModelDescription(architecture, alphabet, features, rules)


def require_sound_paths(inputs: Sequence[Path | None], outputs: CheckOutputs) -> None:
    """No output may replace an input, another output, or rules that someone has typed."""
    taken = {path.resolve() for path in inputs if path}
    for name, path in vars(outputs).items():
        if path:
            if path.resolve() in taken or (name == "write_replacements" and path.is_file()):
                raise InputError(f"--{name} would overwrite {path}. Choose another name.")
            require_writable_file(path, f"--{name}")
            taken.add(path.resolve())


def review(
    manifests: Sequence[Path],
    description: ModelDescription,
    limits: RowLimits,
    outputs: CheckOutputs,
    on_row: Callable[[CheckedRow], None] | None = None,
) -> Report:
    if outputs.write_alphabet and description.alphabet.bytes_mode:
        raise InputError("Bytes mode has no alphabet file. Remove --write_alphabet.")
    for manifest in manifests[1:]:  # a mistake in the last must not wait for the first's audio
        next(read_rows(manifest, labelled=True))
    report = Report(description)
    with ExitStack() as stack:
        cleaned = outputs.write_manifest
        keep = stack.enter_context(manifest_writer(cleaned)) if cleaned else None
        for checked in check_rows(manifests, description, limits):
            report.add(checked)
            if on_row:
                on_row(checked)
            if keep and not checked.row.problem:
                keep(checked.row)
    if cleaned:
        note(f"Wrote {count_of(report.total.usable, 'usable row')} to {cleaned}.")
    if path := outputs.write_alphabet:
        write_atomically(path, description.alphabet.to_text())
        note(f"Wrote {count_of(len(description.alphabet), 'label')} to {path}.")
    if path := outputs.write_replacements:
        write_atomically(path, report.suggester.file_text())
        note(f"Wrote a draft to {path}. Complete it, then give --text_replacements {path}.")
    return report
