"""Changes thresholds and decisions of the cost model for a while."""

import os
from unittest import mock


def overriding(settings):
    """Adds `settings` to those of TENFUSE_OVERRIDE."""
    earlier = os.environ.get("TENFUSE_OVERRIDE", "")
    return mock.patch.dict(os.environ, TENFUSE_OVERRIDE=f"{earlier} {settings}")
