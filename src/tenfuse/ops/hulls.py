"""The hull of a view: a part of its base that holds it whatever values some symbols take."""

from collections.abc import Set

from tenfuse.ir.indexing import IndexMap, axes_of, index_of
from tenfuse.ir.sizes import Shape, Symbol, symbols_in
from tenfuse.ops.index_maps import lies_within, repeated_axes, spreading, without_axes


def hull(
    view: IndexMap, base: Shape, unknown: Set[Symbol], is_sure: bool = False
) -> tuple[IndexMap, IndexMap]:
    """A view of the base that uses no `unknown` symbol, and `view` as a view of that one.

    The hull stays inside the base even where `view` is never taken, unless that `is_sure` to be.
    """
    is_inside = [is_sure or lies_within(*pair) for pair in zip(view.index, base)]
    repeated = repeated_axes(view)
    narrow = without_axes(view, repeated)
    if all(is_inside) and unknown.isdisjoint(narrow.symbols):
        return narrow, spreading(view.shape, repeated)
    moving = {*unknown, *axes_of(view.shape)}
    whole = [
        axis
        for axis, position in enumerate(view.index)
        if not (is_inside[axis] and moving.isdisjoint(symbols_in(position)))
    ]
    shape = tuple(base[axis] for axis in whole)
    free = dict(zip(whole, index_of(shape)))
    index = tuple(free.get(axis, position) for axis, position in enumerate(view.index))
    return IndexMap(shape, index), IndexMap(view.shape, tuple(view.index[axis] for axis in whole))
