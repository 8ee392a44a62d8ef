"""What an export says of where it comes from, and what it does not."""

import zipfile
from dataclasses import replace

import pytest
import yaml

from deepspeech_pt.checkpoints.checkpoint import write_checkpoint
from deepspeech_pt.checkpoints.stored import load_model
from deepspeech_pt.cli.export import COMMAND
from deepspeech_pt.export.card import without_paths
from deepspeech_pt.text.alphabet import Alphabet
from tests.models.support import flags, pretrained_for_training, saved_encoder
from tests.support import FIXTURES, describe


def started_from(pretrained, model):
    given = flags(model=model, pretrained=pretrained)
    return pretrained_for_training(given, lambda _: Alphabet(tuple("ab ")))


@pytest.mark.slow
def test_an_export_names_its_base_model_and_licence_and_no_path(tmp_path):
    saved_encoder(base := tmp_path / "ana-private" / "xls-r", "xls-r")
    stored, run, folder = started_from(base, "wav2vec2"), tmp_path / "run", tmp_path / "export"
    write_checkpoint(run, "best", stored.description, stored.weights)
    base.rename(tmp_path / "gone")
    formats = ["--export_format", "onnx,sherpa,transformers", "--export_zip"]
    assert COMMAND.run(["--checkpoint_dir", str(run), "--export_dir", str(folder), *formats]) == 0
    with zipfile.ZipFile(f"{folder}.zip") as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    for name, content in files.items():
        for place in ("ana-private", tmp_path.name, str(FIXTURES.parents[1]), "site-packages"):
            assert place.encode() not in content, name
    card = next(yaml.safe_load_all(files["author_model_0.0.1.md"]))
    assert (card["base_model"], card["base_model_license"]) == ("xls-r", "cc-by-nc-4.0")
    for name in ("README.md", "output_graph.onnx", "model.onnx"):
        assert b"xls-r" in files[name] and b"cc-by-nc-4.0" in files[name]


def test_the_base_model_is_known_through_a_run_of_ones_own(tmp_path):
    saved_encoder(base := tmp_path / "models--ana--hubert" / "snapshots" / "0f", "hubert")
    first = started_from(base, "encoder")
    write_checkpoint(tmp_path / "first", "best", first.description, first.weights)
    sizes = without_paths(started_from(tmp_path / "first", "encoder").description).architecture
    assert (sizes.pretrained, sizes.licence) == ("ana/hubert", "cc-by-nc-4.0")


@pytest.mark.parametrize("path", ["/home/ana/clinic/whisper", "clinic/whisper", "C:/ana/whisper"])
def test_the_paths_in_a_released_checkpoint_are_cut_to_names(path):
    for name in ("0.2.0/encoder", "0.1.0/wav2vec2"):
        sizes = load_model(FIXTURES / "released" / name).description.architecture
        sizes = replace(sizes, pretrained=path, **{"preset": path} if "wav" in name else {})
        text = str(without_paths(replace(describe(), architecture=sizes)).to_json())
        assert "'whisper'" in text and "/whisper" not in text
