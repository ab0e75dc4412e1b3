"""A generated program with its arguments, and what it means for it to agree with NumPy."""

import itertools
import linecache
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from support.eager import flattened, sharing
from support.guarded import guarded

import tenfuse

_serials = itertools.count()


class Skipped(Exception):
    """The program proves nothing: it was refused, or NumPy gives no reference for it."""


@dataclass
class Case:
    """`source` defines `program`. Each of `calls` makes fresh arguments for one call."""

    source: str
    calls: list[Callable[[], tuple]]
    tolerance: float = 0  # For all results. Those in a dict under "near" always get one.
    # Where paths meet, a view of all of an array counts as that array.
    joins_whole_views: bool = False

    def function(self):
        name = f"<generated {next(_serials)}>"
        linecache.cache[name] = len(self.source), None, self.source.splitlines(True), name
        namespace = {"np": np, "math": math, "__name__": name}
        exec(compile(self.source, name, "exec"), namespace)
        return namespace["program"]

    def check(self, side=None):
        eager = self.function()
        compiled = tenfuse.jit(eager, strict=True)
        for make in self.calls:
            want = outcome(eager, tuple(make()))
            tenfuse.set_num_threads(3)
            got = outcome(compiled, guarded(make(), side))
            if isinstance(got[0], tenfuse.UnsupportedError):
                cause = got[0].__cause__
                if cause is None or isinstance(cause, tenfuse.UnsupportedError | OverflowError):
                    raise Skipped(str(got[0]))
                raise got[0]  # The capture itself has broken.
            assert_agree(got, want, self.tolerance, identities=not self.joins_whole_views)
            tenfuse.set_num_threads(1)
            assert_agree(outcome(compiled, guarded(make(), side)), got, exactly=True)


def outcome(function, arguments):
    """The result or the exception, and the arguments afterwards."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return function(*arguments), arguments
    except Exception as error:
        return error, arguments


def assert_agree(got, want, tolerance=0, exactly=False, identities=True):
    if isinstance(want[0], Exception):
        assert isinstance(got[0], type(want[0])), f"{got[0]!r} for {want[0]!r}"
        got, want = (None, got[1]), (None, want[1])
    if isinstance(got[0], Exception):
        raise got[0]
    near = {id(x) for x in want[0]["near"]} if isinstance(want[0], dict) else ()
    got, want = flattened(got), flattened(want)
    assert list(map(type, got)) == list(map(type, want)), "the types differ"
    for position, (g, w) in enumerate(zip(got, want)):
        if not isinstance(w, np.ndarray | np.generic | float | complex):
            assert g == w, f"leaf {position}: {g!r} for {w!r}"
            continue
        limit = 0 if exactly else _rounding(w) if id(w) in near else tolerance
        if limit and np.asarray(w).dtype.kind in "fc":
            scale = max(np.abs(w).max(initial=0, where=np.isfinite(w)), 1)
            options = {"rtol": limit, "atol": limit * float(scale)}
            np.testing.assert_allclose(g, w, strict=True, err_msg=f"leaf {position}", **options)
        else:
            np.testing.assert_array_equal(g, w, strict=True, err_msg=f"leaf {position}")
    for (is_same, shares), wanted in zip(sharing(got), sharing(want)):
        assert shares == wanted[1], "memory is shared differently"
        assert is_same == wanted[0] or not identities, "other arrays are one object"


def _rounding(array):
    dtype = np.asarray(array).dtype
    return float(np.finfo(dtype).eps) ** 0.6 if dtype.kind in "fc" else 0
