"""Runs the manual's `sh` and `python` blocks, and its notebook.

`console` blocks install, serve, benchmark or need other machines. Their flags are checked.
"""

import gzip
import os
import re
import shlex
import shutil
import subprocess
import sys

import nbclient
import nbformat
import numpy as np
import pympi
import pytest
import soundfile

from tests.inference.support import read_aloud
from tests.models.support import saved_encoder, saved_model
from tests.support import DEMO, ENGLISH, FIXTURES, ROOT, SCRIPTS, posix_only, run
from tests.training.support import corpus

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# After one epoch it is chance whether a model with a random encoder is too deaf to label audio.
ONE_EPOCH = """#!/bin/sh
exec "{python}" -c '
import runpy, sys
if "--unlabelled_files" in sys.argv:
    from deepspeech_pt.evaluation import verdict
    verdict.is_deaf = lambda _: False
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
' "{script}" "$@" --epochs 1
"""


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"))


def pages_with(language):
    chosen = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", chosen, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def readers_files(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reader")
    for name, count, first in [("train", 20, 0), ("dev", 2, 20), ("test", 2, 22), ("noise", 1, 24)]:
        corpus(folder, count, name, first)
    shutil.copy(folder / "test0.wav", folder / "speech.wav")
    texts, _ = read_aloud(folder / "book.wav", 12)
    (folder / "book.txt").write_text("\n".join(texts))
    shutil.copy(ENGLISH, folder / "alphabet.txt")
    shutil.copytree(trained, folder / "checkpoints")
    rows = (DEMO / "train.csv").read_text().splitlines()[30:]
    (folder / "corpus.txt").write_text("".join(row.split(",")[2] + "\n" for row in rows))
    run("ds-export", "--checkpoint_dir", trained, "--export_dir", folder / "export")
    text = ["--input_txt", folder / "corpus.txt", "--checkpoint_dir", trained]
    run("ds-scorer", "build", *text, "--package", folder / "lm.scorer")
    (folder / "news.txt.gz").write_bytes(gzip.compress((folder / "corpus.txt").read_bytes()))
    old = FIXTURES / "deepspeech" / "english" / "checkpoint"
    shutil.copytree(old, folder / "deepspeech-0.9.3-checkpoint")
    # A folder of that name goes before the published model.
    saved_encoder(folder / "openai" / "whisper-small", "whisper")
    saved_model(folder / "facebook" / "wav2vec2-base-960h")
    add_recordings(folder)
    return folder


def add_recordings(folder):
    """With transcripts beside them, with ELAN's tiers, and with a speaker in each channel."""
    manifest = corpus(folder / "recordings", 24, "clip", 25)
    for row in manifest.read_text().splitlines()[1:]:
        name, _, text = row.split(",")
        manifest.with_name(name).with_suffix(".txt").write_text(text)
    manifest.unlink()
    book, rate = soundfile.read(folder / "book.wav")
    for name, tiers in {"interviews": ["tx@A", "tx@B"], "calls": ["agent", "caller"]}.items():
        (folder / name).mkdir()
        soundfile.write(folder / name / "one.wav", np.stack([book, book[::-1]], 1), rate)
        document = pympi.Elan.Eaf()
        for number, tier in enumerate(tiers):
            document.add_tier(tier)
            for start in range(2000 * number, 16000, 4000):
                document.add_annotation(tier, start, start + 1900, "some words")
        document.to_file(folder / name / "one.eaf")


@pytest.fixture
def folder(readers_files, tmp_path, monkeypatch):
    """A copy of the files that the manual speaks of, where training lasts one epoch."""
    (shims := tmp_path / "shims").mkdir()
    for name in ("ds-train", "ds-pretrain"):
        (shims / name).write_text(ONE_EPOCH.format(python=sys.executable, script=SCRIPTS / name))
        (shims / name).chmod(0o755)
    monkeypatch.setenv("PATH", os.pathsep.join([str(shims), str(SCRIPTS), os.environ["PATH"]]))
    return shutil.copytree(readers_files, tmp_path / "files")


def succeeds(command, folder):
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr


@pages_with("sh")
@posix_only
@pytest.mark.slow
def test_the_commands_run(page, folder):
    succeeds(["bash", "-euxc", "".join(blocks(page, "sh"))], folder)


@pages_with("python")
@pytest.mark.slow
def test_the_python_runs(page, folder):
    succeeds([sys.executable, "-c", "".join(blocks(page, "python"))], folder)


@pytest.mark.slow
def test_the_notebook_fine_tunes(folder):
    notebook = nbformat.read(ROOT / "docs" / "fine_tune.ipynb", 4)
    notebook.cells = [cell for cell in notebook.cells if not cell.source.startswith("%pip")]
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": folder}}).execute()
    printed = "".join(out.get("text", "") for c in notebook.cells for out in c.get("outputs", []))
    assert "2 of 2 rows usable" in printed and "CER went from" in printed
    shown = "".join(
        out.get("data", {}).get("text/html", "")
        for c in notebook.cells
        for out in c.get("outputs", [])
    )
    assert "dev loss" in shown.partition("<iframe")[0] and "<iframe" in shown
    assert notebook.cells[-1].outputs[-1].text.strip()
    assert "model-index" in (folder / "notebook-hub" / "README.md").read_text()


@pages_with("console")
def test_commands_that_cannot_run_here_use_real_flags(page):
    for block in blocks(page, "console"):
        for name, rest in re.findall(r"\b(ds-\w+) (.*)", block.replace("\\\n", " ")):
            words = shlex.split(rest)
            subcommand = words[:1] if name in ("ds-import", "ds-scorer") else []
            known = set(re.findall(r"--\w+", run(name, *subcommand, "--helpfull").stdout))
            assert {word for word in words if word.startswith("--")} <= known


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
