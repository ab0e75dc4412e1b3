"""Finds the results of a program that share memory with an argument, or with each other."""

from collections.abc import Mapping, Sequence

from tenfuse.errors import UnsupportedError
from tenfuse.ir import sizes
from tenfuse.ir.formulas import formula_of
from tenfuse.ir.indexing import Axis, index_of
from tenfuse.ir.sizes import Atom, Size, Symbol, symbols_in, terms
from tenfuse.runtime.formulas import Formula
from tenfuse.runtime.views import Base, ResultView
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.placeholder import DimSymbol
from tenfuse.tracing.storage import Storage

_Names = Mapping[Symbol, str]  # The names of the `Dim`s among the inputs' sizes.


def bases_of(inputs: Sequence[FakeArray], results: Sequence[FakeArray]) -> list[Base]:
    """The memory that results share. A result whose position depends on data stays a copy."""
    arguments = {array.storage: position for position, array in enumerate(inputs)}
    symbols = symbols_in(*(extent for array in inputs for extent in array.extents))
    dims: _Names = {s: s.dim.name for s in symbols if isinstance(s, DimSymbol)}
    groups: dict[Storage, list[ResultView]] = {}
    for output, result in enumerate(results):
        position, storage = arguments.get(result.storage), result.storage
        whole = storage.value.shape if position is None else inputs[position].extents
        if view := _view(output, result, whole, dims):
            groups.setdefault(storage, []).append(view)
    bases = []
    for storage, views in groups.items():
        position, (dtype, shape) = arguments.get(storage), storage.value.type
        if position is not None or (views[1:] and any(_is_whole(view) for view in views)):
            bases.append(Base(position, dtype.name, [], views))
        elif views[1:] and _is_known(dims, *shape):
            bases.append(Base(None, dtype.name, _formulas(dims, shape), views))
    return bases


def _is_whole(view: ResultView) -> bool:
    return view.index is None and not view.part


def _view(output: int, result: FakeArray, whole: sizes.Shape, dims: _Names) -> ResultView | None:
    if not isinstance(result.part, str | None):
        raise UnsupportedError("an engine cannot return a view as another dtype: copy it")
    index_map, strides = result.index_map, result.storage.strides
    if index_map.shape == whole and index_map.index == index_of(whole):
        return ResultView(output, None, None, result.part, result.writeable)
    # An index that divides its positions, as after a reshape, suits only some layouts.
    divides = not all(_is_linear(atom) for position in index_map.index for atom in terms(position))
    if not _is_known(dims, *index_map.index, *(strides if divides else ())):
        return None
    needed = _formulas(dims, strides) if divides else None
    return ResultView(
        output, _formulas(dims, index_map.index), needed, result.part, result.writeable
    )


def _is_linear(atom: Atom) -> bool:
    if isinstance(atom, sizes.Product):
        return all(_is_linear(factor) for operand in atom.operands for factor in terms(operand))
    return isinstance(atom, Symbol) or not any(isinstance(s, Axis) for s in atom.symbols)


def _is_known(dims: _Names, *formulas: Size) -> bool:
    """Whether the shapes of a call's arguments determine the `formulas`."""
    return all(isinstance(symbol, Axis) or symbol in dims for symbol in symbols_in(*formulas))


def _formulas(dims: _Names, formulas: Sequence[Size]) -> list[Formula]:
    def name_of(symbol: Symbol) -> str:
        return f"#{symbol.position}" if isinstance(symbol, Axis) else dims[symbol]

    return [formula_of(size, name_of) for size in formulas]
