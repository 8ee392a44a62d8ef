"""Manifests into shards."""

import numpy as np
import pyarrow.parquet
import pytest

from deepspeech_pt.audio.reading import load
from deepspeech_pt.cli.import_corpus import COMMANDS
from deepspeech_pt.corpus.manifests import read_rows
from tests.corpus.support import write_clip, write_text
from tests.support import run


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


def test_a_source_that_needs_a_cached_copy_can_be_packed(tmp_path):
    audio = [{"bytes": write_clip(tmp_path / "a.wav").read_bytes(), "path": "a.wav"}]
    source = tmp_path / "m.parquet"
    pyarrow.parquet.write_table(pyarrow.table({"audio": audio, "text": ["one"]}), source)
    assert COMMANDS["pack"].run([str(source), f"--output_dir={tmp_path / 'out'}"]) == 0
    (row,) = read_rows(tmp_path / "out" / "m-000000.tar")
    assert (row.transcript, len(load(row.clip, 16000))) == ("one", 16000)


@pytest.mark.parametrize("has_book", [True, False])
def test_packed_sets_keep_their_rows(tmp_path, capsys, has_book):
    def pack(train, test, *flags, status=0):
        for name, clips in (("train", train), ("test", test)):
            lines = "".join(f"{write_clip(tmp_path / f'{c}.wav', 0.1)},{c}\n" for c in clips)
            write_text(tmp_path / f"{name}.csv", "path,text\n" + lines)
        files = [f"{tmp_path}/train.csv", f"{tmp_path}/test.csv"]
        assert COMMANDS["pack"].run([*files, f"--output_dir={tmp_path}/out", *flags]) == status
        shards = sorted(tmp_path.glob("out/*.tar"), reverse=True)
        return ["".join(sorted(row.transcript for row in read_rows(shard))) for shard in shards]

    assert pack("ab", "c") == ["ab", "c"]
    if not has_book:
        (tmp_path / "out" / "shards.npz").unlink()
    assert pack("acd", "be") == ["abd", "ce"]
    assert pack("ad", "ce", status=2) == ["abd", "ce"] and "--overwrite" in capsys.readouterr().err
    assert pack("ad", "ce", "--overwrite") == ["ad", "ce"]
    assert pack("ad", "bce") == ["abd", "ce"]
