"""NumPy's choices and permutations. Native code draws positions, and the graph gathers items."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tenfuse.decompositions.basics import Array, as_array, reshaped
from tenfuse.decompositions.extents import any_size, as_extent, bind, is_integer
from tenfuse.decompositions.slicing import span
from tenfuse.frontends.numpy.host.sampling.distributions import between
from tenfuse.frontends.numpy.host.sampling.drawing import (
    Declined,
    Drawer,
    assume,
    ensure,
    numeric,
    real,
    shape_of,
    whole,
)
from tenfuse.frontends.numpy.values.proxies import type_of
from tenfuse.ir.dtypes import FLOAT64, INT64
from tenfuse.ir.graph import ArrayType
from tenfuse.ir.sizes import LARGEST_SIZE, Shape, Size, maximum, minimum, product, provably_le
from tenfuse.ops.sampling.arrays import MOST_PERMUTED
from tenfuse.ops.sampling.source import Api
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import FakeNumber, number
from tenfuse.tracing.operand import Fake


def permutation_of(drawer: Drawer, count: Size) -> Array:
    return drawer.draw("permutation", INT64, (count,))


def work_for(population: Any, count: Size) -> list[ArrayType]:
    """Room for a sample without replacement: a hash set, or else the whole population."""
    if isinstance(population, Fake):
        size = bind(np.clip(as_array(population), 0, LARGEST_SIZE), 0, LARGEST_SIZE)
    else:
        size = min(max(int(population), 0), LARGEST_SIZE)
    return [ArrayType(INT64, (maximum(4 * count + 2, minimum(size, MOST_PERMUTED * (count + 1))),))]


def _axis(axis: Any, x: Array) -> int:
    if type(axis) is not int or not -x.ndim <= axis < x.ndim:
        raise Declined
    return normalize_axis_index(axis, x.ndim)


def as_length(count: Any) -> Size:
    """The length of `range(count)`."""
    return as_extent(number(maximum(any_size(count), 0)))


def choice(
    drawer: Drawer,
    /,
    a: Any,
    size: Any = None,
    replace: Any = True,
    p: Any = None,
    axis: Any = 0,
    shuffle: Any = True,
) -> Any:
    items, shape = numeric(a, "biufc"), shape_of(size)
    if type(replace) is not bool or type(shuffle) is not bool or (size is not None and not shape):
        raise Declined
    axis = _axis(axis, items) if items.ndim else 0
    n = number(items.extents[axis]) if items.ndim else whole(items)
    count = number(product(shape))
    ensure((n > 0) | (count == 0), ValueError, "a cannot be empty unless no samples are taken")
    if not replace:
        message = "Cannot take a larger sample than population when replace is False"
        ensure(count <= n, ValueError, message)
    if p is not None:
        at = _weighted(drawer, n, shape, replace, p)
    elif replace:
        at = between(drawer, INT64, shape, 0, n - 1)
    elif drawer.api is Api.LEGACY:
        total = items.extents[axis] if items.ndim else as_length(n)
        at = reshaped(span(permutation_of(drawer, total), 0, 0, product(shape)), shape).copy()
    else:
        at = drawer.draw("distinct", INT64, shape, n, shuffle, scratch=work_for(n, product(shape)))
    if not items.ndim:
        return at if shape else FakeNumber(at.value)
    return np.take(items, at, axis)


def legacy_choice(
    drawer: Drawer, /, a: Any, size: Any = None, replace: Any = True, p: Any = None
) -> Any:
    if (a := numeric(a, "biufc")).ndim > 1:
        raise Declined
    return choice(drawer, a, size, replace, p)


def _weighted(drawer: Drawer, n: Any, shape: Shape, replace: bool, given: Any) -> Array:
    p = real(given)
    if p.ndim != 1:
        raise Declined
    is_narrow = type(given) is FakeArray and given.dtype in (np.float16, np.float32)
    tolerance = float(np.sqrt(np.finfo(given.dtype if is_narrow else FLOAT64).eps))
    ensure(number(p.extents[0]) == n, ValueError, "a and p must have same size")
    ensure(~(p < 0), ValueError, "probabilities are not non-negative")
    with np.errstate(all="ignore"):
        message = "probabilities do not sum to 1, or contain NaN"
        ensure(abs(p.sum() - 1.0) <= tolerance, ValueError, message)
    sums = ArrayType(FLOAT64, p.extents)
    if replace:
        return drawer.draw("weighted", INT64, shape, p, scratch=[sums])
    enough = (p > 0).sum() >= number(product(shape))
    ensure(enough, ValueError, "Fewer non-zero entries in p than size")
    return drawer.draw("weighted_distinct", INT64, shape, p, scratch=[sums, sums])


def permutation(drawer: Drawer, /, x: Any, axis: Any = 0) -> Any:
    if type(x) is not FakeArray and is_integer(x):
        if not issubclass(type_of(x), int | np.int64):
            raise Declined
        return permutation_of(drawer, as_length(x))
    axis = _axis(axis, items := numeric(x, "biufc"))
    return items[(*[slice(None)] * axis, permutation_of(drawer, items.extents[axis]))]


def shuffle(drawer: Drawer, /, x: Any, axis: Any = 0) -> None:
    if type(x) is not FakeArray or not x.writeable:
        raise Declined
    others = list(x.extents)
    count = others.pop(axis := _axis(axis, x))
    if not all(provably_le(1, n) for n in others):
        assume(number(product(others)) > 0, "an array with elements, or NumPy draws nothing")
    x[...] = np.take(x, permutation_of(drawer, count), axis)


def legacy_permutation(drawer: Drawer, /, x: Any) -> Any:
    return permutation(drawer, x)


def legacy_shuffle(drawer: Drawer, /, x: Any) -> None:
    shuffle(drawer, x)
