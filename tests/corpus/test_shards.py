import io
import json
import tarfile

import pytest

from deepspeech_pt.audio.reading import load
from deepspeech_pt.corpus.manifests import read_rows
from tests.corpus.support import write_clip, write_text
from tests.importers.support import write_archive


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_a_shard_is_read_in_place_and_what_it_lacks_is_named(tmp_path, mode):
    wav = write_clip(tmp_path / "source.wav").read_bytes()
    members = {"../a.wav": wav, "../a.txt": b"one\n", "b.json": b'{"text": "two"}', "b.wav": wav}
    (tmp_path / "in").mkdir()
    with tarfile.open(path := tmp_path / "in" / "m.tar", mode) as archive:
        for name, content in (members | {"c.txt": b"three"}).items():
            (entry := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(entry, io.BytesIO(content))

    rows = list(read_rows(path, labelled=True))
    assert [row.problem or row.transcript for row in rows] == ["one", "two", "missing"]
    assert len(load(rows[1].clip, 16000)) == 16000
    assert not (tmp_path / "a.wav").exists()


@pytest.mark.parametrize(
    "given", ["tarred_audio_manifest.json", "sharded_manifests/manifest_1.json", "audio_1.tar"]
)
def test_a_nemo_tarred_set_is_read_from_its_text_or_its_shards(tmp_path, given):
    folder, lines = tmp_path / "set", []
    for n, names in enumerate([["_d_a.wav"], ["_d_b.wav", "_d_b-sub1.wav"]]):
        own = [json.dumps({"audio_filepath": name, "text": name, "shard_id": n}) for name in names]
        write_text(folder / f"sharded_manifests/manifest_{n}.json", "\n".join(own))
        lines += own
        with tarfile.open(folder / f"audio_{n}.tar", "w") as archive:
            archive.add(write_clip(tmp_path / "a.flac", n + 1), names[0].replace("wav", "flac"))
    write_text(folder / "tarred_audio_manifest.json", "\n".join(lines))

    rows = read_rows(folder / given, labelled=True)
    found = [(row.transcript, len(load(row.clip, 16000))) for row in rows]
    expected = [("_d_a.wav", 16000), ("_d_b.wav", 32000), ("_d_b-sub1.wav", 32000)]
    assert found == expected[not given.startswith("tarred") :]


def test_of_two_texts_only_the_namesake_of_the_audio_is_its_transcript(tmp_path):
    members = {"a.fr.txt": b"un", "a.wav": b"", "a.txt": b"one"}
    members |= {"b.wav": b"", "b.fr.txt": b"deux", "b.en.txt": b"two"}
    first, second = read_rows(write_archive(tmp_path / "m.tar", members), labelled=True)
    assert (first.transcript, second.transcript, second.problem) == ("one", None, "malformed")
    assert "b.fr.txt and b.en.txt" in second.detail
