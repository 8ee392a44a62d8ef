import errno

import pytest

from deepspeech_pt.base.atomic import atomic_path, require_writable_folder, write_atomically
from deepspeech_pt.base.errors import InputError


def test_a_failed_write_leaves_the_old_file_and_names_it(tmp_path):
    write_atomically(target := tmp_path / "new" / "file.txt", "old")
    with pytest.raises(OSError) as caught, atomic_path(target) as partial:
        partial.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert caught.value.filename == str(target)
    assert [(path.name, path.read_text()) for path in target.parent.iterdir()] == [
        ("file.txt", "old")
    ]


def test_a_folder_appears_only_when_whole(tmp_path):
    with atomic_path(target := tmp_path / "folder") as partial:
        partial.mkdir()
        (partial / "a").write_text("a")
        assert not target.exists()
    assert (target / "a").read_text() == "a"


def test_an_unwritable_folder_names_its_flag(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"--export_dir.*file"):
        require_writable_folder(tmp_path / "file" / "below", "--export_dir")
