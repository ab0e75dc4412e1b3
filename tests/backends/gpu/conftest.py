import pytest
from support.gpu_checks import HAS_GPU


@pytest.fixture(autouse=True)
def cuda_by_default(monkeypatch):
    monkeypatch.setenv("TENFUSE_DEVICE", "cuda")
    monkeypatch.delenv("TENFUSE_TARGET", raising=False)
    if not HAS_GPU:
        monkeypatch.setenv("TRITON_INTERPRET", "1")
