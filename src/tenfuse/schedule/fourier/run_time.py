"""The passes over a group of transforms whose length is known only at run time.

Each radix has one nest of butterflies, in a loop that runs once for each time that it divides the
length. A length with a larger prime becomes a convolution, by Bluestein's method, whose three
transforms are rounds of a loop around the same nests.

Where vectors run along a transform, it is a matrix with about as many rows as columns. The passes
transform all its columns at once, twiddle and transpose it, and do so again. So every butterfly
has whole vectors of neighbouring points, and one root for all their lanes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import NamedTuple

from tenfuse.cost_model.common import FourierCosts
from tenfuse.ir.dtypes import DType
from tenfuse.ir.estimates import estimate
from tenfuse.ir.indexing import index_of
from tenfuse.ir.sizes import Shape, Size, maximum, minimum
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.builder import BlockBuilder, ceil_div
from tenfuse.loopir.expressions import Scalar, apply, cast, holds, literal, load, position
from tenfuse.loopir.statements import Nest, Stmt, Store
from tenfuse.schedule.fourier.butterflies import Complex, butterfly
from tenfuse.schedule.fourier.factoring import (
    ODD_PRIMES,
    factored,
    most_factors,
    product_of_powers,
)
from tenfuse.schedule.fourier.roots import RootTable, as_float
from tenfuse.schedule.fourier.stages import Signal, Stages

_KERNEL, _SIGNAL, _PRODUCT = range(3)  # What each round of Bluestein's method transforms.
_Points = Callable[..., Iterable[tuple[Size, Complex]]]


class _Phase(NamedTuple):
    """Transforms of `length` points down the columns of a matrix whose rows are `width` long."""

    length: Size
    width: Size
    exponents: dict[int, Size]
    number: Size = 0


class RunTimeStages(Stages):
    """Stages around one forward transform of `points` points.

    `setup` and then the `tables` come once before all groups. The nests up to `forward` go to
    `before`, and those after it to `nests`. With `width` above one, a transform is a matrix whose
    rows are whole vectors of that width.
    """

    def __init__(
        self,
        dtype: DType,
        members: Size,
        across: bool,
        lanes: int,
        costs: FourierCosts,
        name: str,
        points: Size,
        width: int,
    ) -> None:
        super().__init__(dtype, members, across, lanes, costs, {})
        self._name, self._width, self._builder = name, width, BlockBuilder()
        self.setup: list[Stmt] = self._builder.stmts
        self.before: list[Nest] = []
        self._butterflies: dict[int, Nest] = {}
        self.tables: list[RootTable] = []
        points = self._let("points", points, 1, points)
        self._plan = plan = factored(self._builder, name, points, width * width)
        self._rows = plan.length
        self._columns: Size = 1
        self._passes = _pass_count(plan.exponents)
        if width > 1:
            first, second = self._exponents(0), self._exponents(1)
            self._rows = self._bind("rows", product_of_powers(first), 1, plan.length)
            self._columns = self._let("columns", plan.length // self._rows, 1, plan.length)
            gaps = self._is_ragged(self._columns) + self._is_ragged(self._rows)
            self._passes = _pass_count(first) + 1 + _pass_count(second) + gaps
        self._side = self._let("side", self._passes % 2, 0, 1)  # Where a transform's result is.
        # Rows and columns are within a factor of 15. Spare points keep parts out of step in cache.
        area = self._padded(self._rows) * self._padded(self._columns) if width > 1 else plan.length
        most = 2 * plan.length + 16 * width * width if width > 1 else plan.length
        self._area = self._let("area", area, 1, most)
        self._pitch = self._area + (5 if across else 5 * lanes)
        self._work = Buffer(dtype, (4 * self._pitch * members,), (1,))
        self._chirped = self._let("chirped", plan.is_chirped * plan.length, 0, plan.length)
        self._response = Buffer(dtype, (2 * self._chirped + 1,), (1,))
        self.buffers = [self._work, self._response]
        self._root = self._roots_of_stages()
        self._chirp = self._chirps()
        self._twiddle = self._twiddles() if width > 1 else None

    # What the algorithms ask for.

    def stored(self, signal: Signal, length: Size) -> Signal:
        self.nests.append(self._filling(1, (length,), lambda m, at: [(at, signal(m, at))]))
        return self._signal(1)

    def forward(self, signal: Signal, n: Size) -> Signal:
        """The transform of `signal`, whose length `n` equals `points` whenever this is run."""
        loading = self._filling(0, (n,), lambda member, at: [(at, signal(member, at))])
        self.before, self.nests = [*self.nests, loading], []
        return self._signal(self._side)

    def roots(self, rows: int, columns: Size, n: Size) -> Callable[[int, Size], Complex]:
        assert rows == 1
        table = self._table((1, columns), n, lambda _, start, lane: _plus(start, lane))
        return lambda _, column: table(column)

    # The statements.

    def keeping(self) -> list[Stmt]:
        """What precedes a thread's groups, since a buffer's life begins at its first store."""
        return [Nest((), (Store(self._response, (2 * self._chirped,), literal(0, self.dtype)),))]

    def transforming(self, loading: Sequence[Stmt], earlier_groups: Size) -> list[Stmt]:
        """Runs `loading`, and transforms what it stores. A thread's first group does the kernel."""
        plan, builder, response = self._plan, self._builder, self._response
        stmts = builder.stmts = []
        result, given = self._signal(self._side), self._signal(0)
        whole = plan.length // self._width * self._width  # Bluestein's length is whole vectors.

        def fill(side: Size, count: Size, points: _Points) -> None:
            builder.stmts.append(self._filling(side, (count,), points, in_bounds=True))

        def kernel(_: Size, k: Size) -> Iterable[tuple[Size, Complex]]:
            """The image of the first point falls among the spare ones."""
            return [(at, self._chirp(k).conjugate()) for at in (k, plan.length - k)]

        def filtered(member: Size, k: Size) -> Iterable[tuple[Size, Complex]]:
            parts = (load(response, (part * self._chirped + k,)) for part in (0, 1))
            yield k, (result(member, k) * Complex(*parts)).swapped()

        needs_kernel = plan.is_chirped * (1 - minimum(earlier_groups, 1))
        first = self._let("first_round", _SIGNAL - needs_kernel, _KERNEL, _SIGNAL)
        with builder.loop(f"{self._name}_round", first, 2 + plan.is_chirped, True) as round_:
            with self._when(round_, _SIGNAL):
                builder.stmts += loading
                with self._when(plan.is_chirped, 1):
                    fill(0, plan.points, lambda m, k: [(k, given(m, k) * self._chirp(k))])
            with builder.when(holds(plan.is_chirped - 1, _SIGNAL - round_)):
                zero = Complex.zero(self.dtype)
                fill(
                    0, maximum(plan.length - plan.points, 0), lambda _, k: [(plan.points + k, zero)]
                )
            with self._when(round_, _KERNEL):
                fill(0, plan.points, kernel)
            with self._when(round_, _PRODUCT):
                fill(0, whole, filtered)
            if self._twiddle:
                self._matrix_passes(self._twiddle)
            else:
                self._stages(_Phase(plan.length, 1, plan.exponents), 0)
            with self._when(round_, _KERNEL):
                (k,) = index_of((whole,))
                scale = apply("divide", as_float(1), as_float(plan.length))
                parts = enumerate(result(0, k).times(cast(scale, self.dtype)).parts)
                stores = (Store(response, (n * self._chirped + k,), part) for n, part in parts)
                builder.stmts.append(Nest((whole,), tuple(stores), in_bounds=True))
        with self._when(plan.is_chirped, 1):
            fill(
                self._side, plan.points, lambda m, k: [(k, result(m, k).swapped() * self._chirp(k))]
            )
        return stmts

    def usual_stages(self, points: Size) -> Nest:
        """A nest that does about the work of all the stages, for reports."""
        nest, stages = self._butterflies[4], max(estimate(points).bit_length() // 2, 1)
        return nest.over((stages, self.members, ceil_div(points, 4)), (0,) * len(nest.extents))

    def _matrix_passes(self, twiddle: Callable[..., Complex]) -> None:
        """The four-step method. Rows that are not whole vectors are padded, and at last packed."""
        builder, rows, columns, width = self._builder, self._rows, self._columns, self._width
        wide, high, zero = self._padded(columns), self._padded(rows), Complex.zero(self.dtype)

        def spread(member: Size, i: Size, j: Size) -> Iterable[tuple[Size, Complex]]:
            point = self._signal(0)(member, i * columns + j)
            yield i * wide + j, point.where(holds(columns - 1 - j), zero)

        with builder.when(holds(columns % width - 1)):
            builder.stmts.append(self._filling(1, (rows, wide), spread, in_bounds=True))
        before = self._is_ragged(columns)
        with builder.loop(f"{self._name}_phase", 0, 2, True) as second:
            length = self._let("height", rows + second * (columns - rows), 1, self._plan.length)
            vectors = ceil_div(self._plan.length // length, width)
            vectors = self._let("vectors", vectors, 1, self._plan.length)
            phase = _Phase(length, vectors * width, self._exponents(second), second)
            after = before + _pass_count(self._exponents(0))
            self._stages(phase, self._let("passes", before + second * (after + 1 - before), 0, 64))
            with self._when(second, 0):
                side = self._let("turned_side", after % 2, 0, 1)

                def turned(
                    m: Size, block: Size, j: Size, lane: Size
                ) -> Iterable[tuple[Size, Complex]]:
                    i = block * width + lane
                    point = self._signal(side)(m, i * wide + j) * twiddle(block, j, lane)
                    yield j * high + i, point.where(holds(rows - 1 - i), zero)

                box = (ceil_div(rows, width), columns, width)
                builder.stmts.append(self._filling(1 - side, box, turned, in_bounds=True))

        def packed(member: Size, j: Size, i: Size) -> Iterable[tuple[Size, Complex]]:
            yield j * rows + i, self._signal(1 - self._side)(member, j * high + i)

        with builder.when(holds(rows % width - 1)):
            builder.stmts.append(self._filling(self._side, (columns, rows), packed, in_bounds=True))

    def _stages(self, phase: _Phase, passes: Size) -> None:
        """Stockham's stages, after so many `passes` between the two sides of the work buffer."""
        joined: dict[int, Size] = {}
        for radix, count in _radices(phase.exponents).items():
            name = f"radix{radix}"
            trips = self._let(f"{name}_stages", count, 0, most_factors(radix))
            with self._builder.loop(f"{self._name}_{name}", 0, trips, True) as stage:
                powers = product_of_powers({**joined, radix: stage})
                done = self._bind(f"{name}_done", powers, 1, phase.length)
                rest = self._let(f"{name}_rest", phase.length // (done * radix), 1, phase.length)
                side = self._let(f"{name}_side", (passes + stage) % 2, 0, 1)
                self._radix_stage(phase, radix, done, rest, side)
            joined[radix], passes = trips, passes + trips

    def _radix_stage(self, phase: _Phase, radix: int, done: Size, rest: Size, side: Size) -> None:
        """Joins `radix * rest` interleaved transforms of length `done` into `rest` longer ones."""
        name, signal = f"radix{radix}", self._signal(side)
        vectors = self._let(f"{name}_vectors", rest * phase.width // self._width, 1, self._area)
        span = vectors * self._width
        leap = self._let(f"{name}_leap", done * span, 1, self._area)

        def points(member: Size, k: Size, j: Size) -> Iterable[tuple[Size, Complex]]:
            operands = [signal(member, (k * radix + q) * span + j) for q in range(radix)]
            for q in range(1, radix):
                operands[q] *= self._root(q * k * rest, phase.number)
            for s, result in enumerate(butterfly(operands)):
                yield k * span + s * leap + j, result

        self._builder.stmts.append(nest := self._filling(1 - side, (done, span), points, True))
        self._butterflies[radix] = nest

    # Tables.

    def _table(
        self, shape: tuple[Size, Size], n: Size, power: Callable[[Size, Size, Scalar], Scalar]
    ) -> RootTable:
        self.tables.append(RootTable(self.dtype, shape, self.lanes, n, power))
        return self.tables[-1]

    def _roots_of_stages(self) -> RootTable:
        """A row of all the roots for each phase's length."""
        rows, columns = self._rows, self._columns

        def power(second: Size, start: Size, lane: Scalar) -> Scalar:
            step = as_float(columns + second * (rows - columns))
            return apply("multiply", _plus(start, lane), step)

        shape = (2 if self._width > 1 else 1, maximum(rows, columns))
        return self._table(shape, self._plan.length, power)

    def _chirps(self) -> RootTable:
        points = self._plan.points

        def square(_: Size, start: Size, lane: Scalar) -> Scalar:
            """Only a lane's share is left unreduced, so float64 holds it exactly."""
            share = apply("multiply", _plus(2 * start, lane), lane)
            return _plus(start * start % (2 * points), share)

        count = self._let("chirps", self._plan.is_chirped * points, 0, points)
        return self._table((1, count), 2 * points, square)

    def _twiddles(self) -> Callable[[Size, Size, Size], Complex]:
        """The root for a block of rows, a column, and a row within the block, from two tables."""
        length, width = self._plan.length, self._width

        def of_block(block: Size, start: Size, lane: Scalar) -> Scalar:
            return apply("multiply", as_float(block * width), _plus(start, lane))

        coarse = self._table((ceil_div(self._rows, width), self._columns), length, of_block)
        fine = self._table(
            (self._columns, width), length, lambda j, _, lane: apply("multiply", as_float(j), lane)
        )
        return lambda block, j, lane: coarse(j, block) * fine(lane, j)

    # The work buffer, which has two sides, each with real and then imaginary parts.

    def _place(self, side: Size, member: Size, at: Size, part: int) -> tuple[Size]:
        within = (2 * side + part) * self._pitch + at
        if self.across:
            return (within * self.members + member,)
        return (4 * self._pitch * member + within,)

    def _signal(self, side: Size) -> Signal:
        return lambda member, at: Complex(
            *(load(self._work, self._place(side, member, at, part)) for part in (0, 1))
        )

    def _filling(
        self, side: Size, extents: Shape, points: _Points, in_bounds: bool = False
    ) -> Nest:
        """A nest that stores `points(member, *index)`, each at its position on one side."""

        def stores(member: Size, *index: Size) -> Iterable[Store]:
            for at, point in points(member, *index):
                for part, value in enumerate(point.parts):
                    yield Store(self._work, self._place(side, member, at, part), value)

        return replace(self.nest(extents, stores), in_bounds=in_bounds)

    # Sizes.

    def _exponents(self, second: Size) -> dict[int, Size]:
        """Those of the number of rows or, if `second` is 1, of columns: half of each prime's."""
        extra = {2: 1 - second, 7: 1 - second, 3: second, 5: second}
        return {prime: (k + extra[prime]) // 2 for prime, k in self._plan.exponents.items()}

    def _padded(self, size: Size) -> Size:
        return ceil_div(size, self._width) * self._width

    def _is_ragged(self, size: Size) -> Size:
        return minimum(size % self._width, 1)

    def _when(self, size: Size, value: int) -> AbstractContextManager[None]:
        return self._builder.when(holds(size - value, value - size))

    def _let(self, name: str, value: Size, low: Size, high: Size) -> Size:
        return self._bind(name, position(value), low, high)

    def _bind(self, name: str, value: Scalar, low: Size, high: Size) -> Size:
        return self._builder.bind(f"{self._name}_{name}", value, low, high)


def _radices(exponents: dict[int, Size]) -> dict[int, Size]:
    """How many stages each radix has."""
    return {4: exponents[2] // 2, 2: exponents[2] % 2, **{p: exponents[p] for p in ODD_PRIMES}}


def _plus(size: Size, number: Scalar) -> Scalar:
    return apply("add", as_float(size), number)


def _pass_count(exponents: dict[int, Size]) -> Size:
    return sum(_radices(exponents).values())
