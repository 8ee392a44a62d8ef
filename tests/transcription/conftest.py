from tests.inference.conftest import exported, model, scorer  # noqa: F401
