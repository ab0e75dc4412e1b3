"""The passes over a group of transforms, which go back and forth between two work buffers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tenfuse.cost_model.common import FourierCosts
from tenfuse.ir.dtypes import FLOAT64, DType
from tenfuse.ir.indexing import index_of
from tenfuse.ir.sizes import Shape, Size, maximum, provably_le
from tenfuse.loopir.buffers import Buffer, Space, packed
from tenfuse.loopir.expressions import apply, cast, literal, load, position
from tenfuse.loopir.statements import Kind, Nest, Store
from tenfuse.schedule.fourier.butterflies import Complex, butterfly, roots_of_unity

# The point at a position of one member of the group, given the member first.
Signal: TypeAlias = Callable[[Size, Size], Complex]


def radices(n: int, costs: FourierCosts, largest: int) -> list[int] | None:
    """Factors of `n` that make good butterflies, or None if it has too large a prime."""
    if n == 1:
        return []
    choices = (*range(largest, 1, -1), *range(largest + 1, costs.max_prime_radix + 1))
    last = next((radix for radix in choices if n % radix == 0), None)
    before = radices(n // last, costs, largest) if last else None
    return None if last is None or before is None else [*before, last]


class Stages:
    """Vectors of `lanes` run `across` the group's members, or else along each transform."""

    on_cpu = False

    def __init__(
        self,
        dtype: DType,
        members: Size,
        across: bool,
        lanes: int,
        costs: FourierCosts,
        constants: dict[Buffer, NDArray[Any]],
    ) -> None:
        self.dtype, self.members, self.across = dtype, members, across
        self.lanes, self.costs, self._constants = lanes, costs, constants
        self.nests: list[Nest] = []
        self.buffers = [Buffer(dtype, (0,), (1,)) for _ in range(2)]

    def radices(self, n: int) -> list[int] | None:
        costs, points = self.costs, n * (self.lanes if self.across else 1)
        conflicts = points % costs.conflicting_length == 0 and points <= costs.max_near_length
        largest = costs.max_conflicting_radix if conflicts and self.on_cpu else costs.max_radix
        return radices(n, costs, largest)

    def emit(
        self, extents: Shape, stores: Callable[..., Iterable[Store]], depth: int | None = None
    ) -> None:
        self.nests.append(self.nest(extents, stores, depth))

    def nest(
        self, extents: Shape, stores: Callable[..., Iterable[Store]], depth: int | None = None
    ) -> Nest:
        """A nest of `stores(member, *index)`, with `depth` loops around that over members."""
        box, order = (self.members, *extents), list(range(1, len(extents) + 1))
        usual_depth = len(extents) if self.across else 0
        order.insert(usual_depth if depth is None else depth, 0)
        order = [axis for axis in order if box[axis] != 1]
        loops = tuple(box[axis] for axis in order)
        index = dict(zip(order, index_of(loops)))
        made = [
            store._replace(guards=tuple(g for g in store.guards if not provably_le(0, g)))
            for store in stores(*(index.get(axis, 0) for axis in range(len(box))))
        ]
        is_one_vector = self.across and order[-1:] == [0]
        return Nest(loops, tuple(made), blocked=is_one_vector)

    def filled(
        self,
        extents: tuple[int, ...],
        length: int,
        points: Callable[..., Iterable[tuple[Size, Complex]]],
        summed: int = 0,
        repeats: bool = False,
    ) -> Signal:
        """Stores `points(member, *index)`, each at its position, and returns their signal.

        With `summed`, the index has a last axis of that length, along which the points are added.
        `repeats` says that a point may come more than once.
        """
        self.buffers.reverse()
        buffer, members = self.buffers[0], self.members
        # The spare vector keeps the two parts out of each other's cache sets.
        pitch = length + -length % self.lanes + self.lanes if length > self.lanes else length
        steps = (1, 2 * members, members) if self.across else (2 * pitch, 1, pitch)
        buffer.shape = (maximum(buffer.shape[0], 2 * pitch * members),)

        def index(member: Size, at: Size, part: int) -> tuple[Size]:
            return (member * steps[0] + at * steps[1] + part * steps[2],)

        def stores(member: Size, *within: Size) -> Iterable[Store]:
            for at, point in points(member, *within):
                for part, value in enumerate(point.parts):
                    yield Store(buffer, index(member, at, part), value, repeated=repeats)

        if summed:
            nest = self.nest((*extents, summed), stores, len(extents) if self.across else 0)
            terms = tuple(store._replace(combine="add", fused=True) for store in nest.stores)
            along = (len(nest.extents) - 1,)
            self.nests.append(Nest(nest.extents, terms, Kind.REDUCE, along, blocked=True))
        else:
            self.emit(extents, stores)
        return lambda member, at: Complex(*(load(buffer, index(member, at, p)) for p in (0, 1)))

    def stored(self, signal: Signal, length: Size) -> Signal:
        assert isinstance(length, int)
        return self.filled((length,), length, lambda member, at: [(at, signal(member, at))])

    def table(self, values: NDArray[Any]) -> Callable[..., Complex]:
        """A function that loads constant complex `values` at an index."""
        parts = np.stack([values.real, values.imag]).astype(self.dtype)
        buffer = Buffer(self.dtype, parts.shape, packed(parts.shape), Space.CONSTANT)
        self._constants[buffer] = parts
        return lambda *index: Complex(load(buffer, (0, *index)), load(buffer, (1, *index)))

    def roots(self, rows: int, columns: Size, n: Size) -> Callable[[int, Size], Complex]:
        """`exp(-2πi * row * column / n)`, for rows from 1 to `rows`."""
        assert isinstance(columns, int) and isinstance(n, int)
        if rows * columns <= self.costs.max_table_length:
            powers = np.outer(np.arange(1, rows + 1), np.arange(columns))
            table = self.table(roots_of_unity(powers, n))
            return lambda row, column: table(row - 1, column)

        def computed(row: int, column: Size) -> Complex:
            step = literal(-math.tau * row / n, FLOAT64)
            angle = apply("multiply", cast(position(column), FLOAT64), step)
            return Complex(*(cast(apply(name, angle), self.dtype) for name in ("cos", "sin")))

        return computed

    def transformed(self, signal: Signal, factors: list[int], done: int = 1) -> Signal:
        """The forward transform by Stockham's method, from those of length `done` by frequency."""
        rest, by_frequency = math.prod(factors), True
        for radix in factors:
            rest //= radix
            signal, by_frequency = self._stage(signal, by_frequency, done, radix, rest)
            done *= radix
        return signal

    def _stage(
        self, signal: Signal, by_frequency: bool, done: int, radix: int, rest: int
    ) -> tuple[Signal, bool]:
        """Joins `radix * rest` interleaved transforms of length `done` into `rest` longer ones.

        Those lie `by_frequency`, which suits vectors while there are many, or else one by one.
        """
        stays = self.across or (by_frequency and rest >= min(done, self.lanes))
        twiddle = self.roots(radix - 1, done, done * radix) if done > 1 else None

        def points(member: Size, outer: Size, inner: Size) -> Iterable[tuple[Size, Complex]]:
            k, j = (outer, inner) if stays else (inner, outer)
            operands = []
            for q in range(radix):
                which = j + rest * q
                z = signal(member, k * rest * radix + which if by_frequency else which * done + k)
                operands.append(z * twiddle(q, k) if q and twiddle else z)
            for s, result in enumerate(butterfly(operands)):
                frequency = k + done * s
                yield frequency * rest + j if stays else j * done * radix + frequency, result

        extents = (done, rest) if stays else (rest, done)
        return self.filled(extents, done * radix * rest, points), stays
