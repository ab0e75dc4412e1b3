import pytest
from support.gpu_checks import HAS_GPU
from support.gpu_meter import Meter


@pytest.fixture(autouse=True)
def cuda_by_default(monkeypatch):
    monkeypatch.setenv("TENFUSE_DEVICE", "cuda")
    monkeypatch.delenv("TENFUSE_TARGET", raising=False)
    if not HAS_GPU:
        monkeypatch.setenv("TRITON_INTERPRET", "1")


@pytest.fixture
def meter(monkeypatch):
    monkeypatch.setenv("TENFUSE_OVERRIDE", f"autotuning.min_work={2**60}")  # Trials would count.
    return Meter(monkeypatch)
