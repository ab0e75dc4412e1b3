"""Statements and expressions other than loops and branches."""

import numpy as np
import pytest
from support.eager import agrees, normal

import tenfuse

X = normal(6)


def test_errstate_inside_and_around():
    @np.errstate(divide="ignore")
    def inverse(x):
        return 1 / x

    def quiet(x):
        with np.errstate(divide="ignore"):
            y = 1 / x
        return y + inverse(x)

    loud, zeros = tenfuse.jit(lambda x: 1 / x, strict=True), np.zeros(3)
    assert np.isinf(loud(zeros)).all()
    with np.errstate(divide="raise"):
        agrees(quiet, (zeros,))
        with pytest.raises(FloatingPointError):
            loud(zeros)


def test_everyday_python():
    def everyday(x, mode):
        import math
        from math import pi

        def pieces():
            for k in range(3):
                yield x[k:] * k

        first, *others = (piece[:2] for piece in pieces())
        table = {f"k{n}": piece for n, piece in enumerate(others) if n < 2}
        size: int = int(np.prod(x.shape)) + math.ceil(pi)
        if isinstance(x, np.ndarray) and (rank := x.ndim) == 1 and mode in ("a", "b"):
            first = first + rank
        try:
            scale = table["absent"]
        except KeyError:
            scale = np.hanning(size)[1:3]
        rows, _ = np.mgrid[:2, :2]
        rows.shape = 4
        return first * scale, sorted(table, key=lambda key: -int(key[1])), rows, np.sqrt(2.0)

    agrees(everyday, (X, "a"), (X, "c"))
