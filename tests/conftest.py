import os

import pytest
from hypothesis import HealthCheck, settings

# Tests run one to a core, and thread pools that outnumber the cores spin against each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def private_user_folders(tmp_path_factory):
    """Keeps default checkpoints and caches out of the home folder."""
    os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.mktemp("user-data"))
    os.environ["DEEPSPEECH_PT_CACHE"] = str(tmp_path_factory.mktemp("user-cache"))
