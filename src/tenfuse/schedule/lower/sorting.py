"""Lowers a sort to plain loops: a bottom-up merge sort of each row, with no branch on the data."""

from __future__ import annotations

from tenfuse.ir.dtypes import INT64, kind
from tenfuse.ir.graph import ArrayType, Node
from tenfuse.ir.indexing import index_of
from tenfuse.ir.sizes import LARGEST_SIZE, Size, Symbol, minimum
from tenfuse.loopir.buffers import Buffer, upper_bound
from tenfuse.loopir.expressions import Scalar, apply, as_size, cast, literal, load, position
from tenfuse.loopir.statements import For, Kind, Let, Nest, Stmt, Store
from tenfuse.schedule.lower.rules import Element


def argsort(node: Node, key: Element, result: Buffer) -> list[Stmt]:
    """Statements that put in `result` the stable order of `key` along the last axis."""
    ((dtype, (*leading, length)),) = (value.type for value in node.inputs)
    name, most = f"sort{id(node)}", _longest(length)
    rows = [Symbol(f"{name}_row{axis}", 0, extent - 1) for axis, extent in enumerate(leading)]
    # Each pass reads one half of `keys` and `order`, and writes the other.
    keys, order = (Buffer.holding(ArrayType(each, (2, length))) for each in (dtype, INT64))
    counting, passes = merge_passes(f"{name}_passes", length)
    level, width = Symbol(f"{name}_level", 0, passes - 1), Symbol(f"{name}_width", 1, most)
    pair = Symbol(f"{name}_pair", 0, most)
    start = pair.expr * width.expr * 2
    merging = _merge(node, keys, order, level.expr % 2, start, width.expr, length)
    one_pass: list[Stmt] = [
        Let(width, apply("left_shift", literal(1, INT64), position(level.expr))),
        For(pair, 0, (length + 2 * width.expr - 1) // (2 * width.expr), merging),
    ]
    (at,) = index_of((length,))
    index = (*(row.expr for row in rows), at)
    first = Store(keys, (0, at), key(index)), Store(order, (0, at), position(at))
    stmts: list[Stmt] = [
        Nest((length,), first),
        For(level, 0, passes, one_pass),
        Nest((length,), (Store(result, index, load(order, (passes % 2, at))),)),
    ]
    for row, extent in reversed(list(zip(rows, leading))):
        stmts = [For(row, 0, extent, stmts)]
    return [*counting, *stmts]


def merge_passes(name: str, length: Size) -> tuple[list[Stmt], Size]:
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


def comes_before(a: Scalar, b: Scalar) -> Scalar:
    """Whether `a < b`, where a NaN is greater than any number."""
    if kind(a.dtype) != "f":
        return apply("less", a, b)
    only_b_is_nan = apply("bitwise_and", apply("equal", a, a), apply("not_equal", b, b))
    return apply("bitwise_or", apply("less", a, b), only_b_is_nan)


def _merge(
    node: Node, keys: Buffer, order: Buffer, side: Size, start: Size, width: Size, length: Size
) -> list[Stmt]:
    """Merges the two sorted runs of `width` that begin at `start`."""
    middle, end = minimum(start + width, length), minimum(start + 2 * width, length)
    left, right = Buffer(INT64, (), ()), Buffer(INT64, (), ())
    i, j = load(left, ()), load(right, ())
    a, b = (load(keys, (side, as_size(cursor))) for cursor in (i, j))
    before = comes_before(b, a)
    wanted = apply("bitwise_or", before, apply("greater_equal", i, position(middle)))
    takes_right = apply("bitwise_and", wanted, apply("less", j, position(end)))
    taken = as_size(apply("where", takes_right, j, i))
    slot = Symbol(f"sort{id(node)}_slot", 0, length - 1)
    stores = (
        Store(keys, (1 - side, slot.expr), apply("where", takes_right, b, a)),
        Store(order, (1 - side, slot.expr), load(order, (side, taken))),
        Store(left, (), apply("add", i, cast(apply("invert", takes_right), INT64))),
        Store(right, (), apply("add", j, cast(takes_right, INT64))),
    )
    return [
        Nest((), (Store(left, (), position(start)), Store(right, (), position(middle)))),
        For(slot, start, end, [Nest((), stores, nodes=frozenset([node]))]),
    ]
