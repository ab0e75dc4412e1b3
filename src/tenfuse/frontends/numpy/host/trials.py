"""Guesses the contract of a call to a library, by running it on sample arrays.

A guess decides no answer, since every call is checked against it. Where one has proved wrong, the
real call's outcome corrects it.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import count, pairwise
from typing import Any

import numpy as np

from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.ir.graph import ArrayType
from tenfuse.ir.indexing import packed_strides
from tenfuse.ir.sizes import Size, Symbol, substitute, symbols_in
from tenfuse.runtime.contracts import (
    Call,
    Contract,
    Description,
    Outcome,
    orders_of,
    sizes_of,
    varies,
)

_LONG = 64  # An axis longer than this is shortened for all trials but one.


def guess(unfilled: Contract, call: Call, fakes: Sequence[Any], is_costly: bool) -> Outcome:
    """What `call` does for operands like `fakes`, which `unfilled` lays out.

    A call that `is_costly` may involve large objects, and is tried as few times as will do.
    """
    types = [fake.value.type for fake in fakes]
    has_sizes = any(symbols_in(*shape) or (not shape and t.kind in "iu") for t, shape in types)
    real = partial(_samples, fakes, types)
    if is_costly or any(symbols_in(*shape) for _, shape in types):
        return _agreed(unfilled, call, real, enough=(2 if is_costly else 3) if has_sizes else 1)
    short = _shortened(types)
    if short == types:
        return _agreed(unfilled, call, real)
    packed: list[Any] = [packed_strides(type_.shape) for type_ in short]
    try:
        small = _agreed(replace(unfilled, strides=packed), call, partial(_samples, fakes, short))
    except UnsupportedError:
        raise
    except Exception:  # Another argument may be tied to the true sizes.
        return _agreed(unfilled, call, real)
    full = _agreed(unfilled, call, real, enough=1)
    pairs = zip(full.descriptions, small.descriptions + full.descriptions)
    return full._replace(descriptions=[_varying_as(*pair) for pair in pairs])


def _varying_as(ours: Description, theirs: Description) -> Description:
    """`ours`, with the extents that vary in `theirs`."""
    if not (ours[0] == theirs[0] == "array" and varies(theirs) and theirs[3] in orders_of(ours)):
        return ours
    shape = [n if type(m) is int else m for n, m in zip(ours[2], theirs[2])]
    return [*ours[:2], shape, theirs[3], ours[4]]


def merged(old: Outcome, new: Outcome) -> Outcome | None:
    """One outcome for both, if they differ in no more than some extents. `new` has fixed ones."""

    def extent(ours: Any, theirs: int) -> Any:
        if type(ours) is not int:
            return ours if ours and new.sizes[ours[0]] == theirs else None
        pairs = enumerate(zip(old.sizes, new.sizes))
        return (
            ours if ours == theirs else next(([k] for k, x in pairs if x == (ours, theirs)), None)
        )

    def both(a: Description, b: Description) -> Description | None:
        if a == b or a[0] not in ("array", "object") or a[:2] != b[:2] or len(a[2]) != len(b[2]):
            return a if a == b else None
        shape = list(map(extent, a[2], b[2]))
        if a[0] == "object":  # Sample indices say nothing of a sparse matrix's real shape.
            is_corrected = old.is_guess and not new.is_guess and not varies(a)
            return None if a[3] != b[3] else b if is_corrected else [*a[:2], shape, a[3]]
        orders = [order for order in orders_of(a) if order in orders_of(b)]
        joined = [*a[:2], shape, orders and orders[0], a[4]]
        return joined if orders and varies(joined) and a[4] == b[4] else None

    descriptions = list(map(both, old.descriptions, new.descriptions))
    if None in descriptions or len(old.descriptions) != len(new.descriptions):
        return None
    results = old.results if new.is_guess else new.results
    return Outcome(results, descriptions, old.written | new.written, new.sizes, new.is_guess)  # type: ignore[arg-type]


def _agreed(
    unfilled: Contract, call: Call, samples: Callable[[int], list[Any]], enough: int = 3
) -> Outcome:
    outcomes: list[Outcome] = []
    errors: list[Exception] = []
    for kind in range(3):
        try:
            outcomes.append(_trial(unfilled, call, samples(kind)))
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
        agreed = agreed and (merged(agreed, outcome) or _but_for_layout(agreed, outcome))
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
            outcome = unfilled.outcome(call, arrays)[0]
            return outcome._replace(sizes=sizes_of(arrays), is_guess=True)
    finally:
        np.random.set_state(state)


def _shortened(types: Sequence[ArrayType]) -> list[ArrayType]:
    """Long axes made short, keeping their order and differences of one or two."""
    extents: list[Any] = [extent for type_ in types for extent in type_.shape]
    new = {_LONG: _LONG}
    for shorter, longer in pairwise(sorted({_LONG, *(n for n in extents if n > _LONG)})):
        new[longer] = new[shorter] + min(longer - shorter, 3)
    return [ArrayType(dtype, tuple(new.get(n, n) for n in shape)) for dtype, shape in types]  # type: ignore[arg-type]


def _samples(fakes: Sequence[Any], types: Sequence[ArrayType], kind: int) -> list[Any]:
    """Operands of one `kind`. Open sizes differ between kinds, and in kind 1 among themselves.

    In kind 0, an array of integers that comes from constants alone is the real one.
    """
    values: dict[Symbol, Size] = {}

    def fixed(size: Size) -> Any:
        for symbol in sorted(symbols_in(size), key=lambda each: each.key):
            if symbol not in values:
                value = (8, 11 + 2 * len(values), 5)[kind]
                value = value if symbol.high is None else min(value, fixed(symbol.high))
                values[symbol] = value if symbol.low is None else max(value, fixed(symbol.low))
        return substitute(size, values)

    def sample(fake: Any, type_: ArrayType) -> Any:
        dtype, shape = type_.dtype, tuple(map(fixed, type_.shape))
        if (size := getattr(fake, "symbolic", None)) is not None:
            return np.array(fixed(size), dtype)
        if dtype.kind in "iu" and not shape:  # Later ones are larger, as upper limits are.
            return np.array((2 + (rank := next(ranks)), 4 + 2 * rank, 1)[kind], dtype)
        known = current_context().constant_of(fake) if kind == 0 and dtype.kind in "iu" else None
        is_known = known is not None and known.shape == shape
        return np.array(known) if is_known else _sample(ArrayType(dtype, shape), kind)

    ranks = count()
    return list(map(sample, fakes, types))


def _sample(type_: ArrayType, kind: int) -> Any:
    """An array of one `kind`: 0 suits most functions, 1 has both signs, and 2 is degenerate."""
    shape: Any = type_.shape
    generator = np.random.default_rng(kind)
    if type_.dtype.kind in "biu":
        return np.array(generator.integers(0, 1 if kind == 1 else 2, shape), type_.dtype)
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
