"""Rules for making sparse matrices, and for their methods. A matrix's twin is its `Entries`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, as_array, cast, full
from tenfuse.decompositions.searching import picked
from tenfuse.frontends.numpy.host import sparse
from tenfuse.frontends.numpy.host.differentiable.entries import (
    Entries,
    entries_of,
    is_sparse,
    joined,
    product,
    shape_of,
)
from tenfuse.frontends.numpy.host.differentiable.rules import (
    RULES,
    Plain,
    attach,
    fixed,
    fixed_shape,
    insist,
    is_constant,
    positions,
    rule,
    with_derivative_of,
)
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.ir.dtypes import INT64

_Formula = Callable[..., Any]


def _result(plain: Plain, equal: Entries | Array) -> Any:
    """The library's result, with the twin or the derivative of what is `equal` to it."""
    made = plain()
    if not is_sparse(made):
        equal = equal.dense() if isinstance(equal, Entries) else equal
        like = as_array(getattr(made, "array", made))
        return with_derivative_of(equal.reshape(like.shape), made)
    insist(isinstance(equal, Entries) and shape_of(made) == equal.shape)
    insist(made.sample.dtype.kind in ("c", equal.data.dtype.kind))
    return attach(made, equal.holding(cast(equal.data, made.sample.dtype)))


def _maker(names: str) -> Callable[[_Formula], _Formula]:
    """Registers a function that gets the result's shape, and then the arguments."""

    def register(function: _Formula) -> _Formula:
        @rule("scipy.sparse", names)
        def make(plain: Plain, /, *args: Any, **keywords: Any) -> Any:
            return _result(plain, function(shape_of(plain()), *args, **keywords))

        return function

    return register


def _method(names: str) -> Callable[[_Formula], _Formula]:
    """Registers a function that gets the matrix's entries, and then the arguments."""

    def register(function: _Formula) -> _Formula:
        @rule("_spbase", names)
        def method(plain: Plain, owner: OpaqueObject, /, *args: Any, **keywords: Any) -> Any:
            before = entries_of(owner)
            plain()
            return _result(plain, function(before, *args, **keywords))

        return function

    return register


def _constructed(form: str, shape: Any, /, arg1: Any, *_: Any, **__: Any) -> Entries:
    if type(arg1) is not tuple:
        return entries_of(arg1)
    if form == "dia":
        by_columns: Entries = _by_columns(shape, *arg1)
        return by_columns
    data, *pattern = arg1
    if len(pattern) == 1:
        insist(form != "bsr")
        return Entries.of(shape, pattern[0][0], pattern[0][1], data)
    insist(form in ("csr", "csc"))
    places, pointers = map(as_array, pattern)
    lines = np.searchsorted(pointers, positions(places.extents[0]), "right") - 1
    rows, columns = (lines, places) if form == "csr" else (places, lines)
    return Entries.of(shape, rows, columns, data)


for _form in ("csr", "csc", "coo", "dia", "lil", "dok", "bsr"):
    _maker(f"{_form}_matrix {_form}_array")(partial(_constructed, _form))


@_maker("spdiags")
def _by_columns(shape: Any, /, data: Any, diags: Any, *_: Any, **__: Any) -> Entries:
    data, offsets = np.atleast_2d(as_array(data)), as_array(diags).reshape(-1, 1)
    columns = positions(data.extents[1])
    return Entries.of(shape, columns - offsets, columns, data)


@_maker("diags diags_array")
def _diagonals(shape: Any, /, diagonals: Any, offsets: Any = 0, *_: Any, **__: Any) -> Entries:
    def diagonal(data: Any, offset: int) -> Entries:
        top, left = max(-offset, 0), max(offset, 0)
        length = min(shape[0] - top, shape[1] - left)
        along, data = positions(length), as_array(data).ravel()[:length]
        return Entries.of(shape, top + along, left + along, data)

    if not (offsets := fixed(offsets)).ndim:
        return diagonal(diagonals, offsets.item())
    return joined(shape, [diagonal(diagonals[k], n) for k, n in enumerate(offsets.tolist())])


@_maker("kron")
def _kron(shape: Any, /, A: Any, B: Any, format: Any = None) -> Entries:
    a, b = entries_of(A), entries_of(B)
    rows, columns = (x[:, None] * n + y for x, y, n in zip(a[1:3], b[1:3], b.shape))
    return Entries.of(shape, rows, columns, a.data[:, None] * b.data)


@_maker("bmat block_array")
def _blocks(shape: Any, /, blocks: Any, *_: Any, **__: Any) -> Entries:
    cells = {(i, j): x for i, row in enumerate(blocks) for j, x in enumerate(row)}
    grid = {place: entries_of(x) for place, x in cells.items() if x is not None}

    def starts(axis: int) -> list[int]:
        sizes = {place[axis]: block.shape[axis] for place, block in grid.items()}
        return [0, *accumulate(sizes.get(k, 0) for k in range(max(sizes)))]

    tops, lefts = starts(0), starts(1)
    moved = (
        x._replace(rows=x.rows + tops[i], columns=x.columns + lefts[j])
        for (i, j), x in grid.items()
    )
    return joined(shape, [*moved])


_maker("hstack")(lambda shape, /, blocks, *_, **__: _blocks(shape, [blocks]))
_maker("vstack")(lambda shape, /, blocks, *_, **__: _blocks(shape, [[x] for x in blocks]))
_maker("block_diag")(
    lambda shape, /, mats, *_, **__: _blocks(shape, [[None] * k + [x] for k, x in enumerate(mats)])
)

_method("tocsr tocsc tocoo todia tolil todok tobsr asformat astype copy")(lambda a, *_, **__: a)
_method("toarray todense A")(lambda a, order=None: a)
_method("T")(lambda a: a.T)
_method("transpose")(lambda a, copy=False: a.T)
_method("conj conjugate")(lambda a, copy=True: a.holding(a.data.conj()))
_method("__neg__")(lambda a: a.holding(-a.data))


@_method("__add__ __radd__")
def _sum(a: Entries, other: Any, sign: int = 1) -> Any:
    if type(other) is int and other == 0:  # As `sum` begins.
        return a
    if not is_sparse(other):
        return a.dense() + sign * as_array(getattr(other, "array", other))
    b = entries_of(other)
    return joined(a.shape, [a, b.holding(sign * b.data)])


_method("__sub__")(lambda a, other: _sum(a, other, -1))
_method("__rsub__")(lambda a, other: _sum(a.holding(-a.data), other))


@_method("multiply")
def _scaled(a: Entries, other: Any, by: Any = np.multiply) -> Entries:
    factors = as_array(other)
    if factors.ndim:
        factors = np.broadcast_to(factors, a.shape)[a.rows, a.columns]
    return a.holding(by(a.data, factors))


_divided = _method("__truediv__")(lambda a, other: _scaled(a, other, np.divide))


def _multiplied(name: str, plain: Plain, owner: OpaqueObject, other: Any) -> Any:
    """`*`, `@` and `dot`, whose meaning depends on the class and on the other operand."""
    if is_constant(owner) and (compiled := sparse.product(owner, name, [other])) is not None:
        return compiled
    a, is_reflected = entries_of(owner), name.startswith("__r")
    plain()
    is_elementwise = name in ("__mul__", "__rmul__") and not _is_matrix(owner)
    if is_sparse(other):
        insist("mat" in name or name == "dot" or (_is_matrix(owner) and _is_matrix(other)))
        b = entries_of(other)
        return _result(plain, product(b, a) if is_reflected else product(a, b))
    x = as_array(getattr(other, "array", other))
    if is_elementwise or not x.ndim:
        return _result(plain, _scaled(a, x))
    insist(x.ndim <= 2)
    return _result(plain, a.T.times(x.T).T if is_reflected else a.times(x))


def _is_matrix(owner: OpaqueObject) -> bool:
    return type(owner.sample).__name__.endswith("_matrix")


for _name in ("__mul__", "__rmul__", "__matmul__", "__rmatmul__", "dot"):
    RULES[f"_spbase.{_name}"] = partial(_multiplied, _name)


@_method("sum")
def _summed(a: Entries, axis: int | None = None) -> Array:
    return a.data.sum() if axis is None else a.added_at((a.shape[1 - axis % 2],), a[2 - axis % 2])


@_method("diagonal")
def _diagonal(a: Entries, k: int = 0) -> Array:
    length = min(a.shape[0] + min(k, 0), a.shape[1] - max(k, 0))
    insist(length > 0)
    places = np.minimum(np.minimum(a.rows, a.columns), length - 1)
    return a.only(a.columns - a.rows == k).added_at((length,), places)


_method("trace")(lambda a, offset=0: _diagonal(a, offset).sum())


def _lines(key: Any, shape: tuple[int, int]) -> list[Array]:
    """The rows and the columns of the block that `key` selects."""
    key = key if type(key) is tuple else (key, slice(None))
    rows, columns = (as_array(positions(n)[x]) for x, n in zip(key, shape, strict=True))
    is_block = any(type(x) is slice for x in key) or 0 in (rows.ndim, columns.ndim)
    if is_block:
        insist(max(rows.ndim, columns.ndim) <= 1)
    else:  # As from `np.ix_`.
        insist(rows.extents[1:] == (1,) and columns.extents[:-1] in ((), (1,)))
    return [rows.ravel(), columns.ravel()]


@rule("_spbase", "__getitem__")
def _block(plain: Plain, owner: OpaqueObject, key: Any) -> Any:
    a, made = entries_of(owner), plain()
    parts = key if type(key) is tuple else (key, slice(None))
    shape = shape_of(made) if is_sparse(made) else (1, 1)
    for part, lines, count in zip(parts, _lines(key, a.shape), shape):
        if type(part) is slice:
            start, _, step = part.indices(a.shape[0])
            rows = np.where((a.rows - start) % step == 0, (a.rows - start) // step, -1)
            a = Entries.of((count, a.shape[1]), rows, a.columns, a.data).T
        elif lines.extents == (1,):
            a = Entries.of((1, a.shape[1]), a.rows - lines[0], a.columns, a.data).T
        else:
            one = cast(1, a.data.dtype)
            selection = Entries.of((count, a.shape[0]), positions(lines.extents[0]), lines, one)
            a = product(selection, a).T
    return _result(plain, a)


def _changer(names: str) -> Callable[[_Formula], _Formula]:
    """Registers a function that gives the matrix's entries after the method has changed it."""

    def register(function: _Formula) -> _Formula:
        @rule("_spbase", names)
        def method(plain: Plain, owner: OpaqueObject, /, *args: Any, **keywords: Any) -> Any:
            before, result = entries_of(owner), plain()
            if result is not NotImplemented:
                _result(lambda: owner, function(before, *args, **keywords))
            return result

        return function

    return register


_changer("sum_duplicates sort_indices eliminate_zeros prune")(lambda a: a)
_changer("__imul__")(_scaled)
_changer("__itruediv__")(_divided)


@_changer("__setitem__")
def _assigned(a: Entries, key: Any, value: Any) -> Entries:
    def last_places(lines: Array, length: int) -> Array:
        """For each line of the matrix, where it last occurs among `lines`; else -1."""
        places = full((length,), cast(-1, INT64))
        places[lines] = positions(lines.extents[0])
        return places

    rows, columns = _lines(key, a.shape)
    down, across = last_places(rows, a.shape[0]), last_places(columns, a.shape[1])
    kept = a.only((picked(down, a.rows) < 0) | (picked(across, a.columns) < 0))
    if type(value) in (int, float) and value == 0:
        return kept
    value = entries_of(value).dense() if is_sparse(value) else as_array(value)
    value = value.reshape(-1, 1) if columns.extents == (1,) else value
    rows = np.where(picked(down, rows) == positions(rows.extents[0]), rows, -1)
    columns = np.where(picked(across, columns) == positions(columns.extents[0]), columns, -1)
    return joined(a.shape, [kept, Entries.of(a.shape, rows[:, None], columns, value)])


@_changer("setdiag")
def _with_diagonal(a: Entries, values: Any, k: int = 0) -> Entries:
    values, length = as_array(values), min(a.shape[0] + min(k, 0), a.shape[1] - max(k, 0))
    length = min((length, *fixed_shape(values)))
    along = positions(length)
    new = Entries.of(a.shape, along - min(k, 0), along + max(k, 0), values.ravel()[:length])
    is_kept = (a.columns - a.rows != k) | (np.minimum(a.rows, a.columns) >= length)
    return joined(a.shape, [a.only(is_kept), new])
