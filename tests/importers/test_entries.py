import pytest

from deepspeech_pt.importers.entries import sets_of


@pytest.mark.parametrize(
    "expected",
    [
        {"Ana": None, "Val": None, "Dev": None, "dev_patel": None, "Valérie": None},
        {"Ana": None, "Val": None, "test": "test"},
        {"Train/Val": "train", "Val/Ana": "dev", "Test/Dev": "test"},
        {"Val/train": "train", "Ana/train": "train", "Dev/test": "test", "Ana/dev": "dev"},
        {"all": None, "dev": "dev", "test": "test"},
        {"all": None, "validation": "dev", "eval2000": "test"},
        {"train-clean-100": "train", "LibriSpeech/dev-other": "dev"},
    ],
    ids=lambda folders: " ".join(folders),
)
def test_a_speakers_folder_is_no_set(tmp_path, expected):
    found = sets_of((tmp_path / folder / "a.wav" for folder in expected), tmp_path)
    assert found == {tmp_path / folder: name for folder, name in expected.items()}
