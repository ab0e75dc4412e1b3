"""Hashes the expression that some statements leave in one element, in terms of memory before them.

Sums and products are taken modulo a prime, so their order and grouping do not count. An element is
evaluated backwards, from the last store to it, so the size of its array does not matter.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Container, Iterator, Sequence
from functools import reduce
from typing import NamedTuple, TypeAlias

import numpy as np

from tenfuse.ir.sizes import Size
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.expressions import Apply, Datum, Holds, Literal, Load, Scalar
from tenfuse.loopir.statements import For, If, Kind, Let, Nest, Stmt, Store
from tenfuse.loopir.verify.footprints import grid, movement
from tenfuse.loopir.verify.integers import (
    Bindings,
    conjuncts,
    decide,
    evaluate,
    has_data,
    known_value,
)
from tenfuse.loopir.verify.references import guards_on, is_reduction, is_register, kept_extents
from tenfuse.ops.reduction import COMBINERS

Element: TypeAlias = tuple[Buffer, tuple[int, ...]]
# The buffer that a reduction or a scan fills, and the lengths of the axes that it combines.
Combination: TypeAlias = tuple[Buffer, tuple[int, ...]]

_PRIME = (1 << 61) - 1
_LONGEST_TRACE = 200  # Nests, or trips of one loop.
_MOST_SEARCHED = 1 << 16  # Points, for the one that stores an element.
_COST_OF_A_SEARCH = 20  # In scalars evaluated.


class Unknown(Exception):
    """A fingerprint depends on data, or would take too long."""


class NestRun(NamedTuple):
    """One run of a nest."""

    nest: Nest
    bindings: Bindings


def unrolled(stmts: Sequence[Stmt], bindings: Bindings) -> list[NestRun]:
    runs = list(itertools.islice(_runs(stmts, bindings), _LONGEST_TRACE + 1))
    if len(runs) > _LONGEST_TRACE:
        raise Unknown
    return runs


def _runs(stmts: Sequence[Stmt], bindings: Bindings) -> Iterator[NestRun]:
    for stmt in stmts:
        match stmt:
            case Nest():
                yield NestRun(stmt, bindings)
            case Let(symbol, value) if (number := known_value(value, bindings)) is not None:
                bindings = bindings | {symbol.key: int(number)}
            case If(condition, then, otherwise) if _is_exact(condition):
                yield from _runs(then if decide(condition, bindings) else otherwise, bindings)
            case For(counter, start, stop, body, None) if stop is not None:
                trips = range(evaluate(start, bindings), evaluate(stop, bindings))
                if trips[_LONGEST_TRACE:]:
                    raise Unknown
                for trip in trips:
                    yield from _runs(body, bindings | {counter.key: trip})
            case _:
                raise Unknown


def _is_exact(condition: Scalar) -> bool:
    """Whether the fingerprint of `condition` is its value, and not a hash."""
    parts = conjuncts(condition)
    return all(isinstance(part, Holds | Literal) and not part.operands for part in parts)


def reductions_in(runs: Sequence[NestRun]) -> set[Combination]:
    return {_combination(run, store) for run in runs for store in run.nest.stores if store.combine}


def _combination(run: NestRun, store: Store) -> Combination:
    nest, bindings = run
    return store.buffer, tuple(evaluate(nest.extents[axis], bindings) for axis in nest.along)


class Fingerprints:
    """`unset` are the buffers that hold nothing before `runs`, and `fuel` counts scalars.

    Of the `abridged` reductions, only the first, middle and last terms count.
    """

    def __init__(
        self,
        runs: Sequence[NestRun],
        unset: Container[Buffer],
        abridged: Container[Combination],
        fuel: int,
    ) -> None:
        self._runs, self._unset, self._abridged, self.fuel = runs, unset, abridged, fuel
        self._stores: dict[Buffer, list[tuple[int, Store]]] = {}
        for time, (nest, _) in enumerate(runs):
            for store in nest.stores:
                self._stores.setdefault(store.buffer, []).append((time, store))
        self._elements: dict[tuple[Element, int], int] = {}
        self._scalars: dict[tuple[int, tuple[int, ...]], dict[Scalar, int]] = {}

    def final(self, element: Element) -> int:
        try:
            return self._element(element, len(self._runs))
        except RecursionError:
            raise Unknown from None

    def _spend(self, fuel: int) -> None:
        if fuel > self.fuel:
            raise Unknown
        self.fuel -= fuel

    def _element(self, element: Element, before: int) -> int:
        buffer, index = element
        if (element, before) in self._elements:
            return self._elements[element, before]
        for time, store in reversed(self._stores.get(buffer, ())):
            if time < before and (point := self._point(time, store, index)) is not None:
                self._elements[element, before] = value = self._stored(time, store, point)
                return value
        if buffer in self._unset:
            raise Unknown
        return _hashed(id(buffer), *index)

    def _point(self, time: int, store: Store, index: tuple[int, ...]) -> tuple[int, ...] | None:
        """The point at which `store` writes the element `index`, if there is one."""
        nest, bindings = self._runs[time]
        guards = guards_on(nest, store)
        is_scatter = nest.kind is Kind.SCATTER and not is_reduction(nest)
        if is_scatter or any(map(has_data, (*store.index, *guards))):
            raise Unknown
        self._spend(1)
        lengths = [evaluate(extent, bindings) for extent in kept_extents(nest)]
        point = bindings | dict.fromkeys(range(len(lengths)), 0)
        free = {axis for axis, length in enumerate(lengths) if length != 1}
        for position, wanted in zip(store.index, index):
            steps, uneven = movement(position, bindings)
            moving = free.intersection(steps)
            if len(moving) > 1 or uneven:
                continue
            gap = wanted - evaluate(position, point)
            for axis in moving:
                point[axis], gap = divmod(gap, steps[axis])
                free.remove(axis)
            if gap:
                return None
        if not all(0 <= point[axis] < length for axis, length in enumerate(lengths)):
            return None
        if free:
            if math.prod(lengths[axis] for axis in free) > _MOST_SEARCHED:
                raise Unknown
            self._spend(_COST_OF_A_SEARCH)
            point |= grid({axis: range(lengths[axis]) for axis in sorted(free)})
        tests = [evaluate(position, point) == at for position, at in zip(store.index, index)]
        tests += [evaluate(guard, point) >= 0 for guard in guards]
        if free:
            fits = np.ones([lengths[axis] for axis in sorted(free)], bool)
            for test in tests:
                fits &= test
            tests, first = [fits.any()], np.unravel_index(fits.argmax(), fits.shape)
            point |= {axis: int(at) for axis, at in zip(sorted(free), first)}
        return tuple(point[axis] for axis in range(len(lengths))) if all(tests) else None

    def _stored(self, time: int, store: Store, point: tuple[int, ...]) -> int:
        run = self._runs[time]
        if not store.combine:
            return self._scalar(store.value, time, point)
        combination = _combination(run, store)
        positions: list[Sequence[int]] = [[at] for at in point]
        for axis, length in zip(run.nest.along, combination[1]):
            length = point[axis] + 1 if run.nest.kind is Kind.SCAN else length
            is_abridged = length > 3 and combination in self._abridged
            positions[axis] = [0, length // 2, length - 1] if is_abridged else range(length)
        if 4 * math.prod(map(len, positions)) > self.fuel:
            raise Unknown
        values = []
        for term in itertools.product(*positions) if all(positions) else ():
            if all(guard >= 0 for guard in self._sizes(store.guards, time, term)):
                values.append(self._scalar(store.value, time, term))
        return _combined(store.combine, values)

    def _sizes(self, sizes: Sequence[Size], time: int, point: tuple[int, ...]) -> tuple[int, ...]:
        bindings = self._runs[time].bindings | dict(enumerate(point))
        for size in sizes:
            for symbol in () if isinstance(size, int) else size.symbols:
                if isinstance(symbol, Datum):
                    value = self._scalar(symbol.scalar, time, point)
                    bindings[symbol.key] = value - _PRIME if value > _PRIME // 2 else value
        return tuple([evaluate(size, bindings) for size in sizes])

    def _scalar(self, scalar: Scalar, time: int, point: tuple[int, ...]) -> int:
        known = self._scalars.setdefault((time, point), {})
        if scalar not in known:
            self._spend(1)
            known[scalar] = self._computed(scalar, time, point) % _PRIME
        return known[scalar]

    def _computed(self, scalar: Scalar, time: int, point: tuple[int, ...]) -> int:
        if isinstance(scalar, Apply):
            return self._applied(scalar, time, point)
        if isinstance(scalar, Literal):
            is_number = scalar.dtype.kind in "biu" or not any(scalar.data)
            return int(scalar.value) if is_number else _hashed(scalar.data)
        if isinstance(scalar, Load) and is_register(scalar.buffer):
            return self._stored(time, self._runs[time].nest.stores[0], point)
        sizes = self._sizes(scalar.sizes, time, point)
        if isinstance(scalar, Load):
            return self._element((scalar.buffer, sizes), time)
        return int(sizes[0] >= 0) if isinstance(scalar, Holds) else sizes[0]

    def _applied(self, scalar: Apply, time: int, point: tuple[int, ...]) -> int:
        """It obeys the identities by which `apply` simplifies."""
        function, operands = scalar.function, scalar.operands
        if function == "where" and (chosen := self._scalar(operands[0], time, point)) in (0, 1):
            return self._scalar(operands[2 - chosen], time, point)
        values = [self._scalar(operand, time, point) for operand in operands]
        if function == "where" and values[1] == values[2]:
            return values[1]
        if function == "multiply_add":
            return values[0] * values[1] + values[2]
        if function in COMBINERS:
            return _combined(function, values)
        return _hashed(function, scalar.dtype.num, *values)


def _combined(combiner: str, values: Sequence[int]) -> int:
    """A product keeps the identity and the zero of "and". A sum stands in for all the others."""
    if combiner in ("multiply", "bitwise_and"):
        return reduce(lambda a, b: a * b % _PRIME, values, 1)
    return sum(values) % _PRIME


def _hashed(*parts: object) -> int:
    # Python hashes -1 and -2 alike, and tuples almost linearly.
    return hash(repr(parts)) % _PRIME
