from tests.training.gpu_cases import on_cpu, untrained  # noqa: F401
