"""Splitting, packing, archives, and the steps that ds-import prints."""

import io
import shlex
import tarfile
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_pt.audio.reading import load
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.cli.import_corpus import COMMANDS
from deepspeech_pt.corpus import writing
from deepspeech_pt.corpus.manifests import read_rows
from deepspeech_pt.importers.archives import unpack_if_archive
from tests.corpus.support import checked_rows, read_csv, write_clip, write_corpus, write_text
from tests.support import run

SETS = ("train", "dev", "test")


def split(manifest, folder, *flags):
    run("ds-import", "split", manifest, "--output_dir", folder, *flags)
    return [read_csv(folder / f"{name}.csv") for name in SETS]


def write_archive(path, members):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return path
    with tarfile.open(path, "w:gz" if path.suffix == ".tgz" else "w") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                entry.size = len(content)
            else:
                entry.type, entry.linkname, content = tarfile.SYMTYPE, str(content), b""
            archive.addfile(entry, io.BytesIO(content))
    return path


def test_a_split_is_80_10_10_seeded_and_loses_nothing(tmp_path):
    manifest = write_corpus(tmp_path, ["a"] * 50)
    sets = split(manifest, tmp_path / "one")
    assert [len(rows) for rows in sets] == [40, 5, 5]
    assert len({row["wav_filename"] for rows in sets for row in rows}) == 50
    assert split(manifest, tmp_path / "two") == sets
    assert split(manifest, tmp_path / "three", "--random_seed", 1) != sets


def test_known_speakers_are_kept_apart(tmp_path):
    rows = [f"{write_clip(tmp_path / f'{n}.wav', 0.1).name},a,s{n % 10}\n" for n in range(40)]
    manifest = write_text(tmp_path / "all.csv", "path,sentence,client_id\n" + "".join(rows))
    speakers = [{row["speaker"] for row in rows} for rows in split(manifest, tmp_path / "out")]
    assert [len(each) for each in speakers] == [8, 1, 1] and len(set.union(*speakers)) == 10


def test_shards_hold_the_same_audio_and_text(tmp_path):
    write_clip(tmp_path / "long.wav", 3)
    lines = "".join(f"long.wav,part {n},{n / 2},0.5\n" for n in range(4)) + "long.wav,all,,\n"
    manifest = write_text(tmp_path / "m.csv", "wav_filename,transcript,offset,duration\n" + lines)
    run("ds-import", "pack", manifest, "--output_dir", tmp_path / "out", "--shard_megabytes", 0.03)

    shards = sorted(tmp_path.glob("out/*.tar"))
    assert len(shards) > 1
    packed = [row for shard in shards for row in read_rows(shard)]
    for row, original in zip(packed, read_rows(manifest), strict=True):
        assert row.transcript == original.transcript
        np.testing.assert_array_equal(load(row.clip, 16000), load(original.clip, 16000))


def test_raw_text_reaches_training_by_the_printed_commands(tmp_path):
    texts = ["Нажмите 1, пожалуйста.", "Cпасибо!", *["Добрый вечер — это всё?"] * 8]
    for number, text in enumerate(texts):
        write_clip(tmp_path / "my raw" / f"{number}.wav")
        write_text(tmp_path / "my raw" / f"{number}.txt", text)
    command = ["ds-import", "folder", "my raw", "--output_dir", "it's out"]

    advice = run(*command, cwd=tmp_path).stderr
    draft = tmp_path / "it's out" / "replacements.txt"
    write_text(draft, draft.read_text(encoding="utf-8").replace("# 1 ->", "1 -> один"))
    (again,) = [line for line in advice.splitlines() if line.startswith("  --text_replacements")]
    advice = run(*command, *shlex.split(again), cwd=tmp_path).stderr

    check, train = (shlex.split(line) for line in advice.splitlines() if line.startswith("  ds-"))
    assert train[:3] == ["ds-train", "--model", "auto"]
    run(*check, cwd=tmp_path)
    run(*train, "--n_hidden", 8, "--epochs", 1, cwd=tmp_path)
    labels = (tmp_path / "it's out" / "alphabet.txt").read_text(encoding="utf-8").split()
    assert set(labels) == set("нажмитеодинпожалуйстаспасибодобрыйвечерэтовсё")


@pytest.mark.parametrize("suffix", [".zip", ".tgz"])
def test_an_archive_is_imported_as_its_folder_would_be(tmp_path, suffix):
    members = {"c/a.wav": write_clip(tmp_path / "a.wav").read_bytes(), "c/a.txt": b"one"}
    archive = write_archive(tmp_path / f"corpus{suffix}", members)
    shares = ["--dev_share=0", "--test_share=0"]
    run("ds-import", "folder", archive, "--output_dir", tmp_path / "out", *shares)
    assert checked_rows(tmp_path / "out" / "train.csv")[0]["transcript"] == "one"


@pytest.mark.parametrize("suffix", [".zip", ".tar"])
@pytest.mark.parametrize("name", ["../../stray", "a/../../../stray", "..\\..\\stray", "ABSOLUTE"])
def test_no_member_lands_outside_the_output_folder(tmp_path, suffix, name):
    name = name.replace("ABSOLUTE", str(tmp_path / "stray"))
    archive = write_archive(tmp_path / f"c{suffix}", {name: b"x"})
    (output := tmp_path / "out").mkdir()
    with pytest.raises(InputError, match="outside the output folder"):
        unpack_if_archive(archive, output)
    assert set(tmp_path.rglob("*")) == {archive, output}


def test_a_link_in_an_archive_leads_nowhere(tmp_path):
    archive = write_archive(tmp_path / "c.tar", {"link": tmp_path, "link/stray": b"x"})
    (output := tmp_path / "out").mkdir()
    assert (unpack_if_archive(archive, output) / "link" / "stray").is_file()
    assert not (tmp_path / "stray").exists()


@given(st.sampled_from([".zip", ".tgz"]), st.floats(0, 1, exclude_max=True), st.integers(0, 255))
def test_a_damaged_archive_is_refused_or_whole(tmp_path_factory, suffix, place, flipped):
    folder = tmp_path_factory.mktemp("archive")
    members = {f"{n}.txt": np.random.default_rng(n).bytes(300) for n in range(3)}
    content = bytearray((archive := write_archive(folder / f"c{suffix}", members)).read_bytes())
    position = int(place * len(content))
    content[position] ^= flipped
    archive.write_bytes(content if flipped else content[:position])
    try:
        unpacked = unpack_if_archive(archive, folder)
    except InputError as error:
        assert archive.name in str(error) and list(folder.iterdir()) == [archive]
    else:
        assert {path.name: path.read_bytes() for path in unpacked.iterdir()} == members


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize(
    ("kind", "step", "flags"),
    [("split", "_cells", ["--random_seed=2"]), ("pack", "stored_bytes", ["--shard_megabytes=0.1"])],
)
def test_an_interrupted_run_changes_nothing(tmp_path, monkeypatch, is_first, kind, step, flags):
    arguments = [str(write_corpus(tmp_path, ["a"] * 20)), f"--output_dir={tmp_path / 'out'}"]
    assert is_first or COMMANDS[kind].run(arguments) == 0
    before = {path: path.read_bytes() for path in tmp_path.glob("out/*")}
    work, calls = getattr(writing, step), []

    def work_until_the_last_row(*given):
        calls.append(given)
        if len(calls) == 20:
            raise KeyboardInterrupt
        return work(*given)

    monkeypatch.setattr(writing, step, work_until_the_last_row)
    assert COMMANDS[kind].run([*arguments, *flags, "--overwrite"]) == 130
    assert {path: path.read_bytes() for path in tmp_path.glob("out/*")} == before


def test_an_import_keeps_its_own_inputs(tmp_path, capsys):
    manifest = write_corpus(tmp_path, ["a"] * 10)
    alphabet = write_text(tmp_path / "alphabet.txt", "# mine\na\n")
    flags = [f"--output_dir={tmp_path}", f"--alphabet_config_path={alphabet}", "--overwrite"]
    assert COMMANDS["split"].run([str(manifest), *flags]) == 0
    assert alphabet.read_text() == "# mine\na\n"
    assert COMMANDS["split"].run([str(tmp_path / "train.csv"), *flags]) == 2
    assert "is also an input" in capsys.readouterr().err
