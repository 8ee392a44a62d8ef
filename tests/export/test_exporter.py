"""ds-export: the files that it leaves, its card, its zip and its refusals."""

import shutil
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import yaml

from deepspeech_pt import InputError, Model
from deepspeech_pt.checkpoints.checkpoint import write_checkpoint
from deepspeech_pt.checkpoints.stored import load_model
from deepspeech_pt.cli.export import COMMAND
from deepspeech_pt.export.exporter import check_export, export_model
from deepspeech_pt.export.settings import ExportSettings
from deepspeech_pt.text.alphabet import Alphabet
from tests.inference.support import MODEL, SPEECH, TEXT, write_arpa
from tests.support import FIXTURES, describe, posix_only, random_checkpoint, run
from tests.training.support import corpus, train_tiny

CARD = "author_model_0.0.1.md"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "export"


@pytest.fixture
def export(folder, capsys):
    def call(*arguments, source=MODEL, status=0):
        flags = ["--checkpoint_dir", source, "--export_dir", folder, *arguments]
        found = COMMAND.run(list(map(str, flags)))
        output = capsys.readouterr()
        assert found == status, output.err
        return output

    return call


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def read_card(path):
    _, header, body = path.read_text(encoding="utf-8").split("---\n", 2)
    return yaml.safe_load(header), body


@pytest.mark.slow
def test_the_command_prints_the_files_that_it_wrote(folder):
    result = run(
        "ds-export", "--checkpoint_dir", MODEL.parent / "checkpoint", "--export_dir", folder
    )
    assert result.stdout.splitlines() == [str(folder / "output_graph.onnx"), str(folder / CARD)]
    assert names_in(folder) == [CARD, "output_graph.onnx"]
    assert Model(folder).stt(SPEECH) == TEXT


def test_flags_name_the_file_and_set_its_precision_and_beam(export, folder):
    output = export("--export_file_name", "v1.2", "--export_quantize", "--export_beam_width", 7)
    model = Model(folder / "v1.2.onnx")
    assert (model.beamWidth(), "int8" in output.err) == (7, True)
    difference = np.abs(np.exp(model.log_probs(SPEECH)) - np.exp(Model(MODEL).log_probs(SPEECH)))
    assert 1e-5 < difference.mean() < 1e-2


def test_the_best_checkpoint_is_exported_unless_the_last_is_asked_for(export, folder, tmp_path):
    best, last = (
        load_model(random_checkpoint(tmp_path / name, seed=seed))
        for seed, name in enumerate(["checkpoints", "other"])
    )
    source = best.source.parent
    write_checkpoint(source, "latest", last.description, last.weights, {"dev_fingerprint": "a"})
    for flags, expected in [([], best), (["--load_evaluate", "last"], last)]:
        export(*flags, source=source)
        found = Model(folder).log_probs(SPEECH)
        np.testing.assert_array_equal(found, Model(expected.source).log_probs(SPEECH))


def test_the_card_holds_what_the_author_typed(export, folder):
    typed = {
        "contact_info": 'Zoë "Z" <zoe@example.org>: #1',
        "license": "no\n---\nlicense: MIT\u2028\x85",
        "language": "no",
        "model_version": "1.10",
        "model_name": "Cymraeg 語",
    }
    flags = [word for key, value in typed.items() for word in (f"--export_{key}", value)]
    export(*flags, "--export_author_id", "null", "--export_description", "# Title\n\n---\nText.")
    card = folder / "null_Cymraeg 語_1.10.md"
    header, body = yaml.safe_load(card.read_text().split("\n---\n")[0]), card.read_text()
    assert header.items() >= (typed | {"author": "null", "sample_rate": 22050}).items()
    assert header["alphabet"] == list(Model(MODEL).alphabet.labels)
    assert body.endswith("\n---\n# Title\n\n---\nText.\n")
    assert "Cymraeg" in (folder / "output_graph.onnx").read_bytes().decode(errors="ignore")


def test_deepspeechs_placeholders_stay_out_of_the_card(export, folder, tmp_path):
    source = random_checkpoint(tmp_path / "checkpoints", describe(Alphabet.of_bytes()))
    export("--export_license", "<SPDX identifier of the license>", source=source)
    header, body = read_card(folder / CARD)
    assert ("license" in header, header["alphabet"], body) == (False, "UTF-8 bytes", "")


def test_the_zip_is_all_that_a_recipient_needs(export, folder, tmp_path):
    scorer = write_arpa(tmp_path / "words.arpa")
    folder.mkdir()
    (folder / "private.txt").write_text("not part of the export")
    assert export("--export_zip", "--scorer", scorer).out.endswith(f"{folder.resolve()}.zip\n")
    with zipfile.ZipFile(f"{folder}.zip") as archive:
        archive.extractall(unpacked := tmp_path / "unpacked")
    models = ["output_graph.onnx", "output_graph.tflite"]
    assert names_in(unpacked) == ["README.md", CARD, models[0], "output_graph.scorer", models[1]]
    assert read_card(unpacked / CARD)[0]["files"] == [*models, "output_graph.scorer"]
    model = Model(unpacked)
    assert model.stt(SPEECH).startswith("please call") and model.disableExternalScorer() == 0

    assert "holds no scorer" in export("--export_zip", "--export_format", "onnx").err
    with zipfile.ZipFile(f"{folder}.zip") as archive:
        assert archive.namelist() == ["README.md", "output_graph.onnx", CARD]


def test_earlier_formats_are_pointed_out_and_removed_only_when_asked(export, folder):
    export("--export_format", "pb,pbmm")
    assert "output_graph.pbmm is left from an earlier export" in export().err
    (folder / "notes.txt").write_text("the user's")
    export("--remove_export", source=folder / "output_graph.pb")  # the source is kept
    assert names_in(folder) == [CARD, "notes.txt", "output_graph.onnx", "output_graph.pb"]


def test_an_earlier_zip_is_pointed_out_and_removed_only_when_asked(export, folder):
    export("--export_zip", "--export_format", "onnx")
    assert "export.zip is left from an earlier export" in export().err
    export("--remove_export")
    assert not folder.with_suffix(".zip").exists()
    with zipfile.ZipFile(folder.with_suffix(".zip"), "w") as archive:
        archive.writestr("README.md", "# My recordings")
    assert "export.zip" not in export("--remove_export").err
    assert folder.with_suffix(".zip").exists()


@pytest.mark.parametrize(("share", "warned"), [(None, False), (0.5, False), (0.51, True)])
def test_a_model_that_writes_little_is_exported_with_a_warning(
    export, folder, tmp_path, share, warned
):
    stored, source = load_model(MODEL), tmp_path / "checkpoints"
    write_checkpoint(source, "best", stored.description, stored.weights, {"empty_share": share})
    assert (
        "Warning: 51% of this model's outputs were empty" in export(source=source).err
    ) == warned
    assert Model(folder).stt(SPEECH) == TEXT


def test_diverged_weights_leave_the_earlier_export(export, folder):
    export()
    earlier, stored = (folder / "output_graph.onnx").read_bytes(), load_model(MODEL)
    weights = {**stored.weights, "layer_6.bias": stored.weights["layer_6.bias"] + np.inf}
    with pytest.raises(InputError, match=r"layer_6\.bias holds values that are not finite"):
        export_model(replace(stored, weights=weights), ExportSettings(export_dir=folder))
    assert (folder / "output_graph.onnx").read_bytes() == earlier


def test_a_model_too_large_for_one_file_is_refused_before_training(folder):
    settings, huge = ExportSettings(export_dir=folder), describe(n_hidden=8192)
    with pytest.raises(InputError, match=r"2 GB.*--export_quantize"):
        check_export(huge, settings, ["onnx"])
    check_export(huge, replace(settings, export_quantize=True), ["onnx"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--export_format", "onx"], "onnx"),
        (["--export_format", "pb", "--export_quantize"], "always float32"),
        (["--export_file_name", "../model"], "--export_file_name"),
        (["--export_author_id", "a/b"], "--export_author_id"),
        (["--export_model_name", "n" * 300], "--export_model_name"),
        (["--export_beam_width", 0], "--export_beam_width"),
        (["--scorer", "missing.scorer", "--export_zip"], "missing.scorer"),
        (["--n_hidden", 99], "--n_hidden"),
        (["--checkpoint_dir", "missing"], "missing"),
        (["--checkpoint_dir", FIXTURES / "released/0.1.0/int8.onnx"], "already an export"),
        (["--export_dir", MODEL], "--export_dir: cannot write"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(export, folder, arguments, message):
    assert message in export(*arguments, status=2).err
    assert not list(folder.glob("*"))


def test_a_folder_in_the_files_place_is_named(export, folder):
    shutil.copytree(MODEL.parent / "checkpoint", folder / "output_graph.onnx")
    assert "output_graph.onnx is a folder" in export(status=2).err


def test_the_zip_runs_as_it_is_with_its_scorer(export, folder, tmp_path):
    export("--export_zip", "--export_format", "onnx", "--scorer", write_arpa(tmp_path / "w.arpa"))
    packed = folder.with_suffix(".zip")
    model, expected = Model(packed), Model(MODEL)
    expected.enableExternalScorer(tmp_path / "w.arpa")
    found, wanted = (m.sttWithMetadata(SPEECH).transcripts[0] for m in (model, expected))
    assert (found.text, found.confidence) == (
        wanted.text,
        pytest.approx(wanted.confidence, abs=0.01),
    )
    assert model.disableExternalScorer() == 0
    content = packed.read_bytes()
    for damaged in (content[:-100], content[:3000] + bytes(500) + content[3500:]):
        (broken := tmp_path / f"{len(damaged)}.zip").write_bytes(damaged)
        with pytest.raises(InputError, match=r"\.zip cannot be unpacked"):
            Model(broken)


@pytest.mark.usefixtures("hearing")
def test_the_zip_says_how_to_run_it_and_how_good_it_is(tmp_path):
    rows = corpus(tmp_path, 2)
    flags = {"export_dir": tmp_path / "my model", "export_format": "onnx", "export_zip": True}
    outcome = train_tiny(tmp_path, dev_files=rows, test_files=rows, epochs=1, **flags)
    guide = zipfile.ZipFile(tmp_path / "my model.zip").read("README.md").decode()
    assert "ds-transcribe --model 'my model.zip' --audio" in guide
    assert f"width 4 with no scorer: WER {outcome.tests[0].wer:.1%} (" in guide
    assert f"CER {outcome.history[0]['dev_cer']:.1%}." in guide


def test_a_card_that_someone_wrote_is_kept(export, folder):
    export()
    export()
    assert not list(folder.glob("*.bak"))
    (folder / CARD).write_text(edited := (folder / CARD).read_text() + "Recorded in 2019.\n")
    assert "is kept as" in export().err
    assert [file.read_text() for file in folder.glob("*.bak")] == [edited]


@posix_only
@pytest.mark.slow
@pytest.mark.parametrize(("name", "kind"), [("jasper", "onnx"), ("wav2vec2", "transformers")])
def test_a_limit_on_file_sizes_names_the_file_and_the_remedy(export, folder, name, kind):
    import resource

    limits, source = resource.getrlimit(resource.RLIMIT_FSIZE), FIXTURES / "varied" / name
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        message = export("--export_format", kind, source=source, status=2).err
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert f"{folder / 'output_graph'}.{kind}: File too large. Raise the limit" in message
    assert not list(folder.iterdir())
