import os
import signal
import sys

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

from tests.support import DEMO, ENGLISH, run

pytest.register_assert_rewrite("tests.serving.browser", "tests.workbench.support")

# Tests run one to a core, and thread pools that outnumber the cores spin against each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# A shell starts its background jobs with Ctrl-C ignored, and their children inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# The fuzzer bounds its workers by Linux's limits on memory and time.
collect_ignore = [] if sys.platform == "linux" else ["fuzzing"]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


def pytest_make_parametrize_id(val, argname):
    """Bytes make unreadable ids, and gzip's hold the time, on which xdist's workers differ."""
    return argname if isinstance(val, bytes) else None


def pytest_itemcollected(item):
    if "trained" in item.fixturenames:  # whichever test comes first waits for the training
        item.add_marker("slow")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    return report if item.get_closest_marker("gpu") else fail_a_skip_in_ci(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_a_skip_in_ci((yield))


def fail_a_skip_in_ci(report):
    if report.skipped and os.environ.get("CI") == "true" and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"In CI only tests marked gpu may skip. {report.longrepr[2]}"
    return report


@pytest.fixture(autouse=True, scope="session")
def private_user_folders(tmp_path_factory):
    """Keeps default checkpoints and caches out of the home folder."""
    os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.mktemp("user-data"))
    os.environ["DEEPSPEECH_PT_CACHE"] = str(tmp_path_factory.mktemp("user-cache"))


@pytest.fixture
def hearing(monkeypatch):
    """Lets a model that has trained for an instant teach, and be exported."""
    monkeypatch.setattr("deepspeech_pt.evaluation.verdict.is_deaf", lambda _: False)


def shared_folder(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """The checkpoint folder of a small model of the demo corpus. Tests must not change it."""
    folder = shared_folder(tmp_path_factory) / "trained"
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / "report.html").exists():
            run(
                *("ds-train", "--train_files", DEMO / "train.csv", "--dev_files", DEMO / "dev.csv"),
                *("--alphabet_config_path", ENGLISH, "--n_hidden", 128, "--epochs", 10),
                *("--train_batch_size", 4, "--augment", "none", "--checkpoint_dir", folder),
                *("--recipe", "adamw"),
            )
    return folder


@pytest.fixture(scope="session")
def tiny_whisper(tmp_path_factory):
    """The published openai/whisper-tiny, packed once for all workers, and opened."""
    from deepspeech_pt.base.errors import InputError
    from deepspeech_pt.decoding.whisper import Whisper
    from deepspeech_pt.export.stock_whisper import pack_whisper

    file = shared_folder(tmp_path_factory) / "tiny.whisper"
    try:
        with FileLock(file.with_suffix(".lock")):
            if not file.exists():
                pack_whisper("openai/whisper-tiny", file)
    except InputError as error:
        pytest.skip(f"needs openai/whisper-tiny from Hugging Face: {error}")
    return Whisper(file)
