"""A folder to publish, and a second user who has only that."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlparse

import pytest
from huggingface_hub import ModelCard

from deepspeech_pt import InputError, Model, train
from deepspeech_pt.checkpoints import stored
from deepspeech_pt.cli import export, transcribe
from tests.models.support import saved_model
from tests.support import DEMO, run
from tests.training.support import corpus, saved

pytestmark = pytest.mark.slow
CLIP, COMMIT = min(DEMO.glob("clips/test-*")), "c" * 40


@pytest.fixture(scope="module")
def shared(trained, tmp_path_factory):
    """The folder, and the figures of the run's test."""
    home = tmp_path_factory.mktemp("author")
    flags = {
        "checkpoint_dir": shutil.copytree(trained, home / "run"),
        "limit_train": 4,
        "epochs": 1,
    }
    flags |= {"train_files": DEMO / "train.csv", "scorer_text": DEMO / "train.csv", "limit_dev": 10}
    (tested,) = train(**flags, test_files=DEMO / "test.csv").tests
    words = ["--checkpoint_dir", home / "run", "--export_dir", home / "model", "--export_zip"]
    words += ["--export_format=hub", "--export_language=en-GB", "--export_license=CC-BY-4.0"]
    assert export.COMMAND.run(list(map(str, words))) == 0
    shutil.rmtree(home / "run")
    return home / "model", tested


@pytest.fixture
def hub(shared, tmp_path):
    """A stand-in that holds the folder as ana/speech: its environment, and what was fetched."""
    files = {f.relative_to(shared[0]).as_posix(): f for f in shared[0].rglob("*") if f.is_file()}
    fetched = []

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            path, body = urlparse(self.path).path, None
            name = path.split("/", 5)[-1]
            if path.startswith("/api/models/ana/speech/tree"):
                tree = [
                    {
                        "type": "file",
                        "path": n,
                        "size": f.stat().st_size,
                        "oid": hashlib.sha1(f.read_bytes()).hexdigest(),
                    }
                    for n, f in files.items()
                ]
                body = json.dumps(tree).encode()
            elif path.startswith("/api/models/ana/speech"):
                siblings = [{"rfilename": name} for name in files]
                body = json.dumps(
                    {"id": "ana/speech", "sha": COMMIT, "siblings": siblings}
                ).encode()
            elif path.startswith("/ana/speech/resolve/") and name in files:
                body = files[name].read_bytes()
                fetched.append(name)
            self.send_response(404 if body is None else 200)
            if body is None:
                self.send_header(
                    "X-Error-Code", "EntryNotFound" if "ana/speech" in path else "RepoNotFound"
                )
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", f'"{hashlib.sha1(body or b"").hexdigest()}"')
            self.send_header("Content-Length", str(len(body or b"")))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body or b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        yield {"HF_ENDPOINT": address, "HF_HOME": str(tmp_path / "hf"), "NO_PROXY": "*"}, fetched
        server.shutdown()


def test_the_hubs_library_reads_the_card_and_its_figures_are_a_recipients(shared, tmp_path):
    folder, tested = shared
    card = ModelCard.load(folder / "README.md")
    assert (card.data.language, card.data.license) == (["en"], "cc-by-4.0")
    stated = {result.metric_type: result.metric_value for result in card.data.eval_results}
    assert stated == pytest.approx({"wer": 100 * tested.wer, "cer": 100 * tested.cer}, abs=0.01)
    words = [
        "--model",
        folder,
        "--test_files",
        DEMO / "test.csv",
        "--test_output_file",
        tmp_path / "o",
    ]
    assert transcribe.COMMAND.run(list(map(str, words))) == 0
    rows = json.loads((tmp_path / "o").read_text())
    wer = sum(row["word_distance"] for row in rows) / sum(row["word_length"] for row in rows)
    assert stated["wer"] == pytest.approx(100 * wer, abs=0.01)
    assert "minutes of transcribed speech" in card.text and "--load_checkpoint_dir" in card.text


def test_it_holds_no_sentence_or_path(shared):
    content = b"".join(file.read_bytes() for file in shared[0].rglob("*") if file.is_file())
    sentences = [line.split(",")[2] for line in (DEMO / "train.csv").read_text().splitlines()[1:]]
    for private in [shared[0].parent.name, str(DEMO), "clips/", *sentences]:
        assert private.encode() not in content


@pytest.mark.parametrize("suffix", ["", ".zip"])
def test_a_second_user_runs_it_and_trains_on(shared, tmp_path, suffix):
    source = shared[0].with_suffix(suffix)
    flags = {"load_checkpoint_dir": source, "checkpoint_dir": tmp_path / "run", "epochs": 0}
    test = corpus(tmp_path, 2, "test", 30)
    result = train(**flags, train_files=corpus(tmp_path, 2), test_files=test)
    assert Model(tmp_path / "run").log_probs(CLIP) == pytest.approx(
        Model(source).log_probs(CLIP), abs=1e-3
    )
    assert result.tests[0].rows == 2
    heard = train(
        **flags | {"epochs": 1},
        train_files=tmp_path / "train.csv",
        test_files=DEMO / "train.csv",
        limit_test=3,
    )
    assert heard.tests[0].is_training_error and saved(tmp_path / "run").state["step"]
    (tested,) = train(load_checkpoint_dir=source, test_files=DEMO / "test.csv").tests
    assert tested.wer == shared[1].wer


def test_it_is_fetched_by_its_name(shared, hub, tmp_path):
    environment, fetched = hub
    options = {"env": environment, "cwd": tmp_path}
    heard = run("ds-transcribe", "--model", "ana/speech", "--audio", CLIP, **options).stdout
    assert heard.strip() == Model(shared[0]).stt(CLIP)
    assert fetched and not any("checkpoint" in name for name in fetched)
    words = ["--train_files", corpus(tmp_path, 2), "--checkpoint_dir", "run", "--epochs", 1]
    run("ds-train", "--load_checkpoint_dir", "ana/speech", *words, **options)
    assert "--load_checkpoint_dir=ana/speech\n" in (tmp_path / "run" / "flags.txt").read_text()
    words = ["--checkpoint_dir", tmp_path / "run", "--export_dir", tmp_path / "mine"]
    assert export.COMMAND.run([*map(str, words), "--export_format=hub"]) == 0
    assert ModelCard.load(tmp_path / "mine" / "README.md").data.base_model == "ana/speech"
    wrong = run("ds-transcribe", "--model", "ana/typo", "--audio", CLIP, status=2, **options)
    assert "ana/typo does not exist here, and could not be fetched" in wrong.stderr


def test_a_mistyped_path_is_no_download(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(stored, "fetched", lambda *_: pytest.fail("a download"))
    (tmp_path / "models").mkdir()
    for path in "models/typo", "./typo/model", "typo/output_graph.onnx", "typo":
        with pytest.raises((InputError, RuntimeError), match="does not exist"):
            Model(path)
    with pytest.raises(InputError, match="does not exist"):
        train(checkpoint_dir="typo/run", test_files=DEMO / "test.csv")


def test_a_card_that_was_edited_is_kept(trained, tmp_path):
    def exported(licence):
        words = [
            "--checkpoint_dir",
            trained,
            "--export_dir",
            tmp_path / "out",
            "--export_format=hub",
        ]
        assert export.COMMAND.run([*map(str, words), "--export_license", licence]) == 0
        return [file.read_text() for file in tmp_path.glob("out/*.bak")]

    assert exported("MIT") == exported("Our own: ask first") == []
    card = tmp_path / "out" / "README.md"
    assert ModelCard.load(card).data.license == "other"
    card.write_text(typed := card.read_text().replace("## Using it", "Thanks.\n## Using it"))
    assert exported("MIT") == [typed]


def test_a_published_recogniser_is_run_and_exported_as_it_is(tmp_path):
    saved_model(published := tmp_path / "published")
    assert (
        export.COMMAND.run(["--pretrained", str(published), "--export_dir", str(tmp_path / "a")])
        == 0
    )
    expected = Model(published).log_probs(CLIP)
    assert Model(tmp_path / "a").log_probs(CLIP) == pytest.approx(expected, abs=2e-3)
