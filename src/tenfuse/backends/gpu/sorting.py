"""Lowers a sort to a merge sort in which every element finds its own place, all at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial

from tenfuse.cost_model.gpu import SORT_SEARCH_STEPS
from tenfuse.ir.dtypes import INT64, kind
from tenfuse.ir.estimates import estimate
from tenfuse.ir.graph import ArrayType, Node
from tenfuse.ir.indexing import Index, index_of
from tenfuse.ir.sizes import LARGEST_SIZE, Size, Symbol
from tenfuse.loopir.buffers import Buffer, upper_bound
from tenfuse.loopir.expressions import Scalar, apply, as_size, cast, literal, load, position
from tenfuse.loopir.statements import For, Kind, Let, Nest, Stmt, Store


def argsort(node: Node, key: Callable[[Index], Scalar], result: Buffer) -> list[Stmt]:
    """Puts in `result` the stable order of the elements `key` along the last axis."""
    ((dtype, shape),) = (value.type for value in node.inputs)
    *row, at = index = index_of(shape)
    name, length, most = f"sort{id(node)}", shape[-1], upper_bound(shape[-1])
    is_bound_usual = estimate(length) == most
    counting, passes = _merge_passes(f"{name}_passes", most if is_bound_usual else length)
    counter = Symbol(f"{name}_level", 0, passes - 1)
    level, nest = counter.expr, partial(Nest, shape, nodes=frozenset([node]))
    # Each pass reads one half of these and writes the other.
    keys, order = (Buffer.holding(ArrayType(each, (2, *shape))) for each in (dtype, INT64))
    half = level % 2
    merge = _Merge(lambda k: load(keys, (half, *row, k)), at, length, level)
    one_pass: list[Stmt] = []
    if isinstance(passes, int):
        end = merge.searched(merge.other_start, (position(1 << k) for k in range(passes)))
    else:
        # The search could have dozens of steps, so it takes them a few at a time, as needed.
        ends, last_round = Buffer.holding(ArrayType(INT64, shape)), level // SORT_SEARCH_STEPS
        round_, end = Symbol(f"{name}_round", 0, last_round), load(ends, index)
        lowest = (last_round - round_.expr) * SORT_SEARCH_STEPS
        steps = (_power_of_two(lowest + k) for k in range(SORT_SEARCH_STEPS))
        one_pass.append(nest((Store(ends, index, merge.other_start),)))
        search = nest((Store(ends, index, merge.searched(end, steps)),))
        one_pass.append(For(round_, 0, last_round + 1, [search]))
    moved = (1 - half, *row, merge.place(end))
    one_pass.append(nest(tuple(Store(b, moved, load(b, (half, *index))) for b in (keys, order))))
    first = Store(keys, (0, *index), key(index)), Store(order, (0, *index), position(at))
    last = (Store(result, index, load(order, (passes % 2, *index))),)
    merges = [] if passes == 0 else [For(counter, 0, passes, one_pass)]
    return [*counting, Nest(shape, first), *merges, Nest(shape, last)]


class _Merge:
    """Where element `at` goes when sorted runs of `2**level` are merged in pairs.

    It moves past those of the other run that come before it, whose end a binary search finds.
    """

    def __init__(self, key: Callable[[Size], Scalar], at: Size, length: Size, level: Size) -> None:
        self._key, self._at, width = key, at, _power_of_two(level)
        self._own_start = apply("bitwise_and", position(at), apply("negative", width))
        self.other_start = apply("bitwise_xor", self._own_start, width)
        self._limit = apply("minimum", apply("add", self.other_start, width), position(length))

    def searched(self, end: Scalar, steps: Iterable[Scalar]) -> Scalar:
        """`end`, moved on by each of the ascending `steps` that fits, from the longest down."""
        own, limit = self._key(self._at), self._limit
        is_second = apply("less", self.other_start, self._own_start)
        for step in reversed([*steps]):
            further = apply("add", end, step)
            other = self._key(as_size(apply("minimum", further, limit)) - 1)
            # Of equal keys, that of the first run comes first, which keeps the sort stable.
            is_not_later = apply("invert", _comes_before(own, other))
            earlier = apply("where", is_second, is_not_later, _comes_before(other, own))
            earlier = apply("bitwise_and", earlier, apply("less_equal", further, limit))
            end = apply("where", earlier, further, end)
        return end

    def place(self, end: Scalar) -> Size:
        second_start = apply("maximum", self._own_start, self.other_start)
        return self._at + as_size(apply("subtract", end, second_start))


def _power_of_two(exponent: Size) -> Scalar:
    return apply("left_shift", position(1), position(exponent))


def _merge_passes(name: str, length: Size) -> tuple[list[Stmt], Size]:
    """How often a run of one must double to reach `length`, after the statements that find it."""
    most = max(_longest(length) - 1, 0).bit_length()
    if isinstance(length, int):
        return [], most
    total, passes = Buffer(INT64, (), ()), Symbol(name, 0, most)
    (level,) = index_of((most,))
    run = apply("left_shift", literal(1, INT64), position(level))
    store = Store(total, (), cast(apply("less", run, position(length)), INT64), combine="add")
    return [Nest((most,), (store,), Kind.REDUCE, (0,)), Let(passes, load(total, ()))], passes.expr


def _longest(length: Size) -> int:
    """A row lies in memory, though a product of sizes may have a bound that passes 64 bits."""
    return min(upper_bound(length), LARGEST_SIZE)


def _comes_before(a: Scalar, b: Scalar) -> Scalar:
    """Whether `a < b`, where a NaN is greater than any number."""
    if kind(a.dtype) != "f":
        return apply("less", a, b)
    only_b_is_nan = apply("bitwise_and", apply("equal", a, a), apply("not_equal", b, b))
    return apply("bitwise_or", apply("less", a, b), only_b_is_nan)
