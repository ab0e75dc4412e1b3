"""A small network, and ways to alter its engine file."""

import io
import json
import platform
from functools import cache

import numpy as np

import tenfuse
from tenfuse.runtime import container

FOREIGN = "aarch64" if platform.machine() == "x86_64" else "x86-64-v3"

_random = np.random.default_rng(0)
X = _random.normal(size=(8, 32)).astype("f4")
_FIRST, _SECOND = (_random.normal(0, 0.2, size).astype("f4") for size in [(32, 64), (64, 5)])


def layers(x):
    return np.tanh(x @ _FIRST) @ _SECOND


@cache
def small_engine(target=None):
    return tenfuse.build(layers, X, target=target)


def rewritten(data, member, change):
    """An engine file with `change` made to one of its JSON members, and right checksums."""
    members, buffer = container.read(memoryview(data)), io.BytesIO()
    members[member] = json.dumps(change(json.loads(bytes(members[member])))).encode()
    container.write(buffer, members)
    return buffer.getvalue()


def assert_agrees(engine):
    np.testing.assert_allclose(engine(X), layers(X), rtol=1e-5, atol=1e-6)
