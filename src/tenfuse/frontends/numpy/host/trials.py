"""Guesses the contract of a call to a library, by running it on sample arrays.

A guess decides no answer, since every call is checked against it. Where one has proved wrong, the
real call's outcome corrects it.
"""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from tenfuse.errors import UnsupportedError
from tenfuse.ir.graph import ArrayType
from tenfuse.ir.indexing import packed_strides
from tenfuse.runtime.contracts import Call, Contract, Description, Outcome, is_open, of_any_length

_LONG = 64  # An axis longer than this is shortened for all trials but one.


def guess(unfilled: Contract, call: Call, types: Sequence[ArrayType]) -> Outcome:
    """What `call` does for operands of these types, which `unfilled` lays out."""
    short = _shortened(types)
    if short == list(types):
        return _agreed(unfilled, call, types)
    packed: list[Any] = [packed_strides(type_.shape) for type_ in short]
    try:
        small = _agreed(replace(unfilled, strides=packed), call, short)
    except UnsupportedError:
        raise
    except Exception:  # Another argument may be tied to the true sizes.
        return _agreed(unfilled, call, types)
    full = _agreed(unfilled, call, types, enough=1)
    descriptions = [
        of_any_length(ours) if is_open(theirs) else ours
        for ours, theirs in zip(full.descriptions, small.descriptions + full.descriptions)
    ]
    return Outcome(full.results, descriptions, full.written)


def merged(old: Outcome, new: Outcome, types: Sequence[ArrayType]) -> Outcome | None:
    """One outcome for both, if they differ in no more than the lengths of some arrays."""
    descriptions = []
    for a, b in zip(old.descriptions, new.descriptions):
        # With an integer operand, a length most likely follows from it, and is better specialised.
        may_open = not any(dtype.kind in "iu" and not shape for dtype, shape in types)
        if a != b and not (may_open and of_any_length(a) == of_any_length(b)):
            return None
        descriptions.append(a if a == b else of_any_length(a))
    return Outcome(new.results, descriptions, old.written | new.written)


def _agreed(unfilled: Contract, call: Call, types: Sequence[ArrayType], enough: int = 3) -> Outcome:
    outcomes: list[Outcome] = []
    errors: list[Exception] = []
    for kind in range(3):
        try:
            outcomes.append(_trial(unfilled, call, [_sample(type_, kind) for type_ in types]))
        except UnsupportedError:
            raise
        except Exception as error:
            errors.append(error)
        if len(outcomes) == enough:
            break
    if not outcomes:
        raise errors[0]
    agreed: Outcome | None = outcomes[0]
    for outcome in outcomes[1:]:
        agreed = agreed and (merged(outcome, agreed, types) or _but_for_layout(agreed, outcome))
    if agreed is None:
        message = f"the shape or dtype of the result of {unfilled.label} depends on the data"
        raise UnsupportedError(message)
    return agreed


def _but_for_layout(usual: Outcome, other: Outcome) -> Outcome | None:
    """`usual`, if `other` has its types. A solver may take a shortcut for degenerate data."""
    pairs = zip(usual.descriptions, other.descriptions)
    alike = all(
        a[:3] == b[:3] or {a[0], b[0]} & {"operand", "view"} or _may_turn_complex(a, b)
        for a, b in pairs
    )
    return usual._replace(written=usual.written | other.written) if alike else None


def _may_turn_complex(a: Description, b: Description) -> bool:
    """Whether one array is real and the other complex, as eigenvalues are by turns."""
    return a[0] == b[0] == "array" and {np.dtype(x[1]).kind for x in (a, b)} == {"f", "c"}


def _trial(unfilled: Contract, call: Call, arrays: list[Any]) -> Outcome:
    """Runs the call so that it leaves no trace: no warning, and no random numbers drawn."""
    state = np.random.get_state(legacy=False)
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            return unfilled.outcome(call, arrays)[0]
    finally:
        np.random.set_state(state)


def _shortened(types: Sequence[ArrayType]) -> list[ArrayType]:
    """Long axes made short, keeping their order and differences of one or two."""
    extents: list[Any] = [extent for type_ in types for extent in type_.shape]
    new = {_LONG: _LONG}
    for shorter, longer in pairwise(sorted({_LONG, *(n for n in extents if n > _LONG)})):
        new[longer] = new[shorter] + min(longer - shorter, 3)
    return [ArrayType(dtype, tuple(new.get(n, n) for n in shape)) for dtype, shape in types]  # type: ignore[arg-type]


def _sample(type_: ArrayType, kind: int) -> Any:
    """An array of one `kind`: 0 suits most functions, 1 has both signs, and 2 is degenerate."""
    shape: Any = type_.shape
    generator = np.random.default_rng(kind)
    if type_.dtype.kind in "biu":
        if not shape:
            return np.array(kind + 1, type_.dtype)
        return generator.integers(0, 1 if kind == 1 else 2, shape).astype(type_.dtype)
    if kind == 2:
        return np.zeros(shape, type_.dtype)
    data = generator.random(shape)
    square = len(shape) > 1 and shape[-1] == shape[-2]
    if kind == 1:
        data = data - data.mT if square else data - 0.5
        # Large values pass most thresholds, as on the height of a peak.
        data *= 1e4 if len(shape) == 1 else 1
    elif square:
        data = data + data.mT + 2 * shape[-1] * np.eye(shape[-1])
    elif len(shape) == 1:  # A rising vector that sums to one serves as knots and as probabilities.
        data = np.cumsum(data + 0.5)
        data /= data.sum()
    return np.array(data, type_.dtype)
