import datasets
import numpy as np
import pyarrow
import pyarrow.feather
import pyarrow.parquet
import pytest

from deepspeech_pt.audio.reading import load
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus.manifests import expand_patterns, read_rows
from tests.corpus.support import indexed, noise, write_clip


def test_parquet_with_embedded_audio(tmp_path):
    files = [write_clip(tmp_path / name, n + 1) for n, name in enumerate(["a.wav", "b.flac"])]
    audio = [{"bytes": file.read_bytes(), "path": file.name} for file in files]
    columns = {"path": ["/gone/a", "/gone/b"], "audio": audio, "sentence": ["nan", "two"]}
    pyarrow.parquet.write_table(pyarrow.table(columns), path := tmp_path / "m.parquet")

    rows = list(read_rows(path, labelled=True))
    assert [(row.transcript, len(load(row.clip, 16000))) for row in rows] == [
        *(("nan", 16000), ("two", 32000))
    ]
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"m\.parquet is cut off"):
        list(read_rows(path))


def test_the_audio_column_is_never_guessed(tmp_path):
    audio = [{"bytes": write_clip(tmp_path / "a.wav").read_bytes(), "path": "a.wav"}]
    columns = {"translated": audio, "spoken": audio, "text": ["one"]}
    pyarrow.parquet.write_table(pyarrow.table(columns), path := tmp_path / "m.parquet")
    with pytest.raises(InputError, match="'translated' and 'spoken' could each be the audio"):
        list(read_rows(path))


@pytest.mark.parametrize("write", [pyarrow.parquet.write_table, pyarrow.feather.write_feather])
@pytest.mark.parametrize("nested", [True, False])
def test_arrays_are_read_exactly_and_a_bad_one_costs_its_row(tmp_path, write, nested):
    arrays = [noise(0.5), np.full(100, np.nan, np.float32), noise(1, seed=1)]
    audio = [{"array": array, "sampling_rate": 16000} for array in arrays]
    columns = {"audio": audio} if nested else {"speech": arrays, "sampling_rate": [16000] * 3}
    write(pyarrow.table(columns | {"text": list("abc"), "id": [7, 8, 9]}), path := tmp_path / "m")
    first, bad, last = read_rows(path, labelled=True)
    assert (bad.line, bad.problem) == (2, "unreadable") and "NaN" in bad.detail
    assert (last.transcript, last.id) == ("c", "9")
    np.testing.assert_array_equal(load(first.clip, 16000), arrays[0])
    np.testing.assert_array_equal(load(last.clip, 16000), arrays[2])
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="is cut off"):
        list(read_rows(path))


def test_a_saved_data_set_is_one_set_in_the_order_of_its_shards(tmp_path):
    files = [str(write_clip(tmp_path / f"{n}.wav", n)) for n in (1, 2, 3)]
    data = datasets.Dataset.from_dict({"audio": files, "sentence": list("abc")})
    data = data.cast(datasets.Features(audio=datasets.Audio(), sentence=datasets.Value("string")))
    datasets.DatasetDict(train=data).save_to_disk(tmp_path / "saved", num_shards={"train": 2})
    for file in tmp_path.glob("*.wav"):
        file.unlink()
    index = indexed(tmp_path / "saved" / "train")
    assert index.samples.tolist() == [16000, 32000, 48000] and index.sizes == [3]
    assert [(row.utterance_id, row.transcript) for row in index.rows()][2] == ("3", "c")
    with pytest.raises(InputError, match=r"several splits\. Give one, such as .*train"):
        expand_patterns([tmp_path / "saved"])
