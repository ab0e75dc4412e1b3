import os

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("TENFUSE_PASSES", "verify")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the tests from reading or filling the user's own cache."""
    os.environ["TENFUSE_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
