"""Calls each of NumPy's array functions through `jit`, strictly, and compares with eager.

NumPy has no table of samples, so a function gets every one of some plain calls that it accepts.
"""

import argparse
import copy
import os
import warnings
from pkgutil import resolve_name

import numpy as np
from support.fakes import assert_same, leaves
from support.sweep_log import Log

import tenfuse
from tenfuse.decompositions import core_decompositions

_random = np.random.default_rng(0)
_X, _Y = _random.normal(size=(2, 6))
_A, _B = _random.normal(size=(2, 4, 4))
_I, _J = _random.integers(0, 4, (2, 6))
_POSITIVE = _A @ _A.T + np.eye(4)
# Groups of calls. From each group, a function gets the first call that it accepts.
_CALLS = (
    [(_X,), (_I,), (_I.astype("u1"),), (_X, _Y, _X), (_X > 0, _X, _Y), (_X, _I, _Y), (3,)],
    [(_A,), (_POSITIVE,), (_A.reshape(2, 2, 4), 2), (_A, 0, 1), (_A, _J[:4, None], 1)],
    [(_X, _Y), (_I, _J), (_X, _I), (_X, np.sort(_Y)), (_X, 2), (_X, "f4"), (_X, (2, 3)), (4, 2.5)],
    [(_A, _B), (_A, 1), (_A[:, :3], _B[:, :3]), ([_A, _B],), (_X, (2, 6)), ("ij,jk", _A, _B)],
)
# Calls for the functions that would make nonsense of the general ones, or accept none of them.
_OWN_CALLS = {
    "apply_along_axis": [(np.cumsum, 0, _A)],
    "apply_over_axes": [(np.sum, _A, [0])],
    "fill_diagonal": [(_A, 1)],
    "lexsort": [([_X, _I],)],
    "piecewise": [(_X, [_X < 0], [-1, 1])],
    "polyfit": [(_X, _Y, 2)],
    "put_along_axis": [(_A, _J[:4, None], 1, 1)],
    "ravel_multi_index": [((_I, _J), (4, 4))],
    "union1d": [(_I, _J)],
    "unravel_index": [(_I, (2, 2))],
    **dict.fromkeys(["indices", "ones", "zeros"], (((2, 3),),)),
    **dict.fromkeys(["tril_indices", "triu_indices"], ((3,), (4, 1, 3), (_I[0],))),
    **dict.fromkeys(["isneginf", "isposinf"], ((np.r_[_X, np.inf, -np.inf],),)),
    **dict.fromkeys(["resize", "roll", "tile"], ((_X, 4), (_A, (2, 3)))),
}
_NOT_COMPUTING = ("save", "busday", "is_busday", "datetime", "isnat", "array2", "array_repr")
_NOT_COMPUTING += ("array_str", "load", "genfrom", "from", "empty")


def functions():
    """The names of ufuncs, and of functions that dispatch on arrays or that we decompose."""
    table = core_decompositions()
    return [
        f"{module.__name__}.{name}"
        for module in (np, np.linalg, np.fft)
        for name, function in sorted(vars(module).items())
        if not name.startswith(("_", *_NOT_COMPUTING))
        and callable(function)
        and not isinstance(function, type)
        and (isinstance(function, np.ufunc | type(np.sum)) or f"{module.__name__}.{name}" in table)
    ]


def _accepts(function, arguments):
    if len(arguments) != getattr(function, "nin", len(arguments)):
        return False  # A ufunc would take the last for `out`.
    try:
        function(*copy.deepcopy(arguments))
    except Exception:
        return False
    return True


def _verdict(function, arguments):
    def program(*arguments):
        return function(*arguments)

    compiled = tenfuse.jit(program, strict=True)
    ours, theirs = copy.deepcopy(arguments), copy.deepcopy(arguments)
    try:
        results = leaves([compiled(*ours), ours]), leaves([function(*theirs), theirs])
        for got, want in zip(*results, strict=True):
            assert_same(got, want)
        on_host = any(kernel.kind == "host" for kernel in compiled.engine(*ours).kernels)
    except tenfuse.UnsupportedError as error:
        return "refused", str(error)
    except Exception as error:
        return "wrong", f"{type(error).__name__}: {' '.join(str(error).split())}"
    return "host" if on_host else "pass", ""


def outcome(name):
    """The status and its reason. A function that compiles for only some calls is partial."""
    function = resolve_name(name)
    with warnings.catch_warnings(action="ignore"):
        calls = (next((c for c in group if _accepts(function, c)), None) for group in _CALLS)
        calls = _OWN_CALLS.get(name.removeprefix("numpy."), calls)
        verdicts = dict(_verdict(function, call) for call in calls if call)
    if {"pass", "refused"} <= verdicts.keys() and "wrong" not in verdicts:
        return "partial", verdicts["refused"]
    worst = next((s for s in ("wrong", "refused", "host", "pass") if s in verdicts), None)
    return (worst, verdicts[worst]) if worst else ("skipped", "none of the plain calls fits it")


def sweep(log, names):
    for name in names:
        if name not in log:
            log.add(name, *outcome(name))
            if log[name]["status"] != "pass":
                print(log[name]["status"], name, log[name]["reason"][:300], flush=True)


def main():
    os.environ.setdefault("TENFUSE_PASSES", "verify")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="these are run afresh, whatever the log says")
    parser.add_argument("--log", help="a file of results, to go on from and to add to")
    options = parser.parse_args()
    log = Log(options.log, afresh=options.names)
    sweep(log, options.names or functions())
    return log.report()


if __name__ == "__main__":
    raise SystemExit(main())
