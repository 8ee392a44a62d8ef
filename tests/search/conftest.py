from tests.inference.conftest import exported  # noqa: F401
