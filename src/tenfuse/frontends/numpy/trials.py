"""Finds the types of a library function's results, by running it on sample arrays."""

import warnings
from collections.abc import Callable, Sequence
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np

from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.containers import leaves
from tenfuse.ir.graph import ArrayType

Call = Callable[[list[Any]], Any]
_LONG = 64  # An axis of this length is shortened for all trials but one.


class Outcome(NamedTuple):
    results: Any
    written: frozenset[int]  # The positions of the arrays that the call changed.
    returned: dict[int, int]  # For each result that is one of the arrays, the array's position.

    @property
    def types(self) -> tuple[object, ...]:
        return tuple(
            (type(x), getattr(x, "dtype", None), getattr(x, "shape", None))
            for x in leaves(self.results)
        )


def outcome_of(label: str, call: Call, types: Sequence[ArrayType]) -> Outcome:
    """What `call` gives for arrays of these types, if unlike samples agree on that."""
    if not all(isinstance(extent, int) for type_ in types for extent in type_.shape):
        raise UnsupportedError(f"{label} on an array of run-time size is not supported")
    short = _shortened(types)
    try:
        small = _agreed(label, call, short)
    except UnsupportedError:
        raise
    except Exception:  # Another argument may be tied to the true sizes.
        if short == list(types):
            raise
        return _agreed(label, call, types)
    return small if short == list(types) else _agreed(label, call, types, enough=1)


def _agreed(label: str, call: Call, types: Sequence[ArrayType], enough: int = 3) -> Outcome:
    outcomes: list[Outcome] = []
    errors: list[Exception] = []
    for kind in range(3):
        try:
            outcomes.append(_trial(label, call, [_sample(type_, kind) for type_ in types]))
        except UnsupportedError:
            raise
        except Exception as error:
            errors.append(error)
        if len(outcomes) == enough:
            break
    if not outcomes:
        raise errors[0]
    if len({outcome.types for outcome in outcomes}) > 1:
        raise UnsupportedError(f"the shape or dtype of the result of {label} depends on the data")
    return outcomes[0]._replace(written=frozenset().union(*(each.written for each in outcomes)))


def _trial(label: str, call: Call, arrays: list[Any]) -> Outcome:
    """Runs the call so that it leaves no trace: no warning, and no random numbers drawn."""
    originals, state = [array.copy() for array in arrays], np.random.get_state(legacy=False)
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            results = call(arrays)
    finally:
        np.random.set_state(state)
    written = {n for n, pair in enumerate(zip(arrays, originals)) if not np.array_equal(*pair)}
    returned = {}
    for (k, result), (n, array) in product(enumerate(leaves(results)), enumerate(arrays)):
        if n in written and _is_all_of(result, array):
            returned[k] = n
        elif isinstance(result, np.ndarray) and np.may_share_memory(result, array) and array.any():
            raise UnsupportedError(f"{label} returns a view of its argument")
    return Outcome(results, frozenset(written), returned)


def _is_all_of(result: Any, array: Any) -> bool:
    """Whether `result` is `array`, as it is or in the transposed form that the callee got."""
    layout = getattr(result, "__array_interface__", None)
    return result is array or (array.ndim > 1 and layout == array.T.__array_interface__)


def _shortened(types: Sequence[ArrayType]) -> list[ArrayType]:
    """Long axes made short, keeping their order and differences of one or two."""
    extents: list[Any] = [extent for type_ in types for extent in type_.shape]
    new = {_LONG: _LONG}
    for shorter, longer in pairwise(sorted({_LONG, *(n for n in extents if n > _LONG)})):
        new[longer] = new[shorter] + min(longer - shorter, 3)
    return [ArrayType(dtype, tuple(new.get(n, n) for n in shape)) for dtype, shape in types]  # type: ignore[arg-type]


def _sample(type_: ArrayType, kind: int) -> Any:
    """Data that most functions accept, then data with both signs, and then degenerate data."""
    shape: Any = type_.shape
    generator = np.random.default_rng(kind)
    if type_.dtype.kind in "biu":
        if not shape:
            return np.array(kind + 1, type_.dtype)
        return generator.integers(0, 2 if kind else 1, shape).astype(type_.dtype)
    if kind == 2:
        return np.zeros(shape, type_.dtype)
    data = generator.random(shape)
    square = len(shape) > 1 and shape[-1] == shape[-2]
    if kind == 1:
        data = data - data.mT if square else data - 0.5
    elif square:
        data = data + data.mT + 2 * shape[-1] * np.eye(shape[-1])
    elif len(shape) == 1:  # Rising, and with a sum of one.
        data = np.cumsum(data + 0.5)
        data /= data.sum()
    return np.array(data, type_.dtype)
