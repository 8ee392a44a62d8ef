import pyarrow
import pyarrow.parquet
import pytest

from deepspeech_pt.audio.reading import load
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus.manifests import read_rows
from tests.corpus.support import write_clip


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
