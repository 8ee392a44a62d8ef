import json

import pytest

from tests.support import DEMO
from tests.transcription.aligning.support import SAID, table, talk


def test_a_folder_gives_one_manifest_and_names_what_failed(align, tmp_path):
    for name in ("a.wav", "sub/b.flac", "c.wav"):
        talk(tmp_path / "talks" / name, f"{SAID}\n{SAID}", (0.5, 1))
    (tmp_path / "talks" / "c.txt").unlink()
    flags = ["--output_dir", tmp_path / "out", "--output_format", "csv,eaf", "--json"]
    output = align(tmp_path / "talks", *flags, status=1)
    assert "c.wav has no text" in output.err
    audio = [json.loads(line)["audio"] for line in output.out.splitlines()]
    assert audio == [row["wav_filename"] for row in table(tmp_path / "out" / "aligned.csv")]
    assert len(audio) == 4 and (tmp_path / "out" / "sub" / "b.eaf").exists()


def test_no_file_is_replaced_unasked_and_an_input_never(align, tmp_path):
    audio, _ = talk(tmp_path / "talk.wav", SAID, [0.5])
    (corrected := tmp_path / "talk.eaf").write_text("a week's work")
    flags = [audio, "--output_dir", tmp_path, "--output_format", "csv,eaf"]
    assert "--overwrite" in align(*flags, status=2).err
    assert "also an input" in align(*flags, "--overwrite", "--text", corrected, status=2).err
    assert corrected.read_text() == "a week's work" and not (tmp_path / "talk.csv").exists()
    align(*flags, "--overwrite")
    assert SAID in corrected.read_text()


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (" \n...\n", [], "talk.txt has no words"),
        ("Позвоните в офис.", [], "alphabet lacks much of"),
        (SAID, ["--text", "missing.txt"], "missing.txt does not exist"),
        (SAID, ["--output_format", "csv"], "Give --output_dir"),
        (SAID, ["--audio", DEMO / "dev.csv"], "not a manifest"),
    ],
)
def test_mistakes_are_named(align, tmp_path, text, flags, message):
    audio, _ = talk(tmp_path / "talk.wav", text, [0.5])
    assert message in align(*([] if "--audio" in flags else [audio]), *flags, status=2).err


def test_a_document_beside_a_recording_is_its_text_unless_there_are_two(align, tmp_path):
    audio, _ = talk(tmp_path / "talk.wav", SAID, [0.5])
    audio.with_suffix(".txt").rename(audio.with_suffix(".HTML"))
    assert align(audio).out.endswith(f"\t{SAID}\n")
    audio.with_suffix(".rtf").write_text(rf"{{\rtf1 {SAID}}}")
    message = align(audio, status=2).err
    assert "talk.rtf" in message and "--text" in message


def test_subtitles_are_a_text_only_where_text_points_to_them(align, tmp_path):
    audio, _ = talk(tmp_path / "talk.wav", f"1\n00:00:02,000 --> 00:00:04,000\n{SAID}\n", [0.5])
    audio.with_suffix(".txt").rename(audio.with_suffix(".srt"))
    assert "has no text" in align(audio, status=2).err
    assert align(audio, "--text", tmp_path).out.endswith(f"\t{SAID}\n")
