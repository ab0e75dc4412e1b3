"""Lowers a sort to a merge sort in which every element finds its own place, all at once."""

from __future__ import annotations

from collections.abc import Callable

from tenfuse.ir.dtypes import INT64
from tenfuse.ir.graph import ArrayType, Node
from tenfuse.ir.indexing import Index, index_of
from tenfuse.ir.sizes import Size, Symbol
from tenfuse.loopir.buffers import Buffer, upper_bound
from tenfuse.loopir.expressions import Scalar, apply, as_size, load, position
from tenfuse.loopir.statements import For, Nest, Stmt, Store
from tenfuse.schedule.lower.sorting import comes_before


def argsort(node: Node, key: Callable[[Index], Scalar], result: Buffer) -> list[Stmt]:
    """Puts in `result` the stable order of the elements `key` along the last axis."""
    ((dtype, shape),) = (value.type for value in node.inputs)
    *row, at = index = index_of(shape)
    passes = (upper_bound(shape[-1]) - 1).bit_length()
    level = Symbol(f"sort{id(node)}_level", 0, passes - 1)
    # Each pass reads one half of these and writes the other.
    keys, order = (Buffer.holding(ArrayType(each, (2, *shape))) for each in (dtype, INT64))
    half = level.expr % 2
    place = _merged_place(lambda k: load(keys, (half, *row, k)), at, shape[-1], level.expr, passes)
    first = Store(keys, (0, *index), key(index)), Store(order, (0, *index), position(at))
    moves = tuple(Store(b, (1 - half, *row, place), load(b, (half, *index))) for b in (keys, order))
    last = (Store(result, index, load(order, (passes % 2, *index))),)
    merging = For(level, 0, passes, [Nest(shape, moves, nodes=frozenset([node]))])
    merges = [merging] if passes else []
    return [Nest(shape, first), *merges, Nest(shape, last)]


def _merged_place(
    key: Callable[[Size], Scalar], at: Size, length: Size, level: Size, passes: int
) -> Size:
    """Where element `at` goes when sorted runs of `2**level` are merged in pairs.

    It moves past those of the other run that come before it, which a binary search counts.
    """
    width, own = apply("left_shift", position(1), position(level)), key(at)
    own_start = apply("bitwise_and", position(at), apply("negative", width))
    other_start = apply("bitwise_xor", own_start, width)
    is_second = apply("less", other_start, own_start)
    limit = apply("minimum", apply("add", other_start, width), position(length))
    end = other_start
    for bit in reversed(range(passes)):
        further = apply("add", end, position(1 << bit))
        other = key(as_size(apply("minimum", further, limit)) - 1)
        # Of equal keys, that of the first run comes first, which keeps the sort stable.
        is_not_later = apply("invert", comes_before(own, other))
        earlier = apply("where", is_second, is_not_later, comes_before(other, own))
        earlier = apply("bitwise_and", earlier, apply("less_equal", further, limit))
        end = apply("where", earlier, further, end)
    return at + as_size(apply("subtract", end, apply("maximum", own_start, other_start)))
