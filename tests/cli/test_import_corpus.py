"""The steps that ds-import prints."""

import shlex

import pytest

from tests.corpus.support import write_clip, write_text
from tests.support import run


@pytest.mark.slow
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
