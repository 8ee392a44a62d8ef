import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.checkpoints.checkpoint import list_checkpoints, read_newest, write_checkpoint
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.rules import TextRules
from tests.support import describe

FILES = ["checkpoint.json", "weights.safetensors", "trainer.safetensors"]


def write(folder, value, description=None, keep=5):
    arrays = {"w": np.full(9, value, np.float32)}
    return write_checkpoint(
        folder, "latest", description or describe(), arrays, {"step": value}, arrays, keep
    )


@pytest.mark.parametrize("alphabet", [Alphabet.of_bytes(), Alphabet(tuple(" #\\ال"))])
def test_a_checkpoint_describes_itself(tmp_path, alphabet):
    description = replace(
        describe(alphabet, 22050, layer_norm=True), text_rules=TextRules(False, (("ё", "е"),))
    )
    path = write(tmp_path, 1, description)
    assert read_newest(tmp_path, ("latest",)).model.description == description
    assert read_newest(path, ("best",)).model.description == description


def test_only_the_newest_are_kept(tmp_path):
    for value in range(4):
        write(tmp_path, value, keep=2)
    kept = [read_newest(path, ()).state["step"] for path in list_checkpoints(tmp_path, "latest")]
    assert kept == [3, 2]


@given(name=st.sampled_from(FILES), place=st.floats(0, 0.99), cut=st.booleans())
@pytest.mark.slow
def test_damage_never_gives_wrong_values(tmp_path, name, place, cut):
    shutil.rmtree(folder := tmp_path / "run", ignore_errors=True)
    write(folder, 1)
    file = write(folder, 2) / name
    content = bytearray(file.read_bytes())
    content[int(place * len(content))] ^= 0x40
    file.write_bytes(content[: int(place * len(content))] if cut else content)
    checkpoint = read_newest(folder, ("latest",), with_trainer=True)
    assert checkpoint.state["step"] == 1
    assert checkpoint.model.weights["w"].tolist() == [1] * 9


def test_damage_with_nothing_to_fall_back_on_names_the_file(tmp_path):
    (write(tmp_path, 1) / "weights.safetensors").unlink()
    with pytest.raises(InputError, match=r"weights\.safetensors is damaged"):
        read_newest(tmp_path, ("latest",))


def test_a_newer_format_is_refused_and_not_passed_over(tmp_path):
    write(tmp_path, 1)
    (write(tmp_path, 2) / "checkpoint.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="newer deepspeech_pt"):
        read_newest(tmp_path, ("latest",))


@pytest.mark.parametrize(
    ("part", "key", "value"),
    [
        ("alphabet", "labels", ["a", None]),
        ("alphabet", "labels", ["\ud800"]),
        ("text_rules", "replacements", [[1.5, "a"]]),
        ("text_rules", "replacements", [["", "a"]]),
        ("alphabet", "labels", ["a", ""]),
        ("features", "win_step", 10**400),
        ("architecture", "n_hidden", True),
        ("architecture", "relu_clip", 1e300),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_an_impossible_description_is_refused(part, key, value):
    document = describe().to_json()
    document[part][key] = value
    with pytest.raises(InputError, match="its-file"):
        ModelDescription.from_json(document, "its-file")
