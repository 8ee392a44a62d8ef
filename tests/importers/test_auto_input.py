"""The sets of --auto_input_dataset."""

from deepspeech_pt.corpus.manifests import read_rows
from deepspeech_pt.importers.auto_input import split_for_training
from tests.corpus.support import HEADER, write_corpus, write_text


def sets_of(source):
    files = [file for each in split_for_training(source, source / "run") for file in each]
    return {row.clip.path.name: file.stem for file in files for row in read_rows(file)}


def test_rows_keep_their_sets_as_the_manifest_grows(tmp_path):
    sets = {}
    for count in (10, 14, 50):
        earlier, sets = sets, sets_of(write_corpus(tmp_path, ["a"] * count))
        assert len(sets) == count and earlier.items() <= sets.items()
    assert sorted(sets.values()) == ["dev"] * 5 + ["test"] * 5 + ["train"] * 40


def test_sets_beside_a_manifest_keep_their_rows_and_do_not_hide_its_others(tmp_path):
    manifest = write_corpus(tmp_path, ["a"] * 20)
    theirs = {"all0.wav": "train", "all1.wav": "dev", "all2.wav": "test"}
    for clip, name in theirs.items():
        write_text(tmp_path / f"{name}.csv", f"{HEADER}{clip},1,a\n")
    assert theirs.items() <= (sets := sets_of(manifest)).items() and len(sets) == 20
    assert sets_of(tmp_path) == theirs
