"""Attributes that only some paths set."""

import types

import numpy as np
import pytest
from support.eager import normal

import tenfuse


def search(x):
    found = types.SimpleNamespace(count=0)
    for v in x:
        if v > 1:
            found.best = v
            found.count += 1
    return found, hasattr(found, "best"), getattr(found, "best", -1.0)


@pytest.mark.parametrize("scale", [0, 1])
def test_an_object_has_just_the_attributes_that_were_set(scale):
    x = normal(50) * scale
    assert tenfuse.jit(search, strict=True)(x) == search(x)


def test_reading_a_missing_one_raises():
    compiled = tenfuse.jit(lambda x: search(x)[0].best, strict=True)
    with pytest.raises(AttributeError):
        compiled(np.zeros(50))
