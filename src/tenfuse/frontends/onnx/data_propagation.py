"""Data propagation: what is known at build time of the elements of small arrays.

ONNX computes shapes, axes and slices as tensors. Those are recorded like any others, and read back
from the graph here. An element is a NumPy scalar, a symbolic size, a float on its way to becoming
one, or None if it depends on data.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Set
from functools import partial, reduce
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
from numpy.typing import NDArray

from tenfuse.decompositions.basics import Array, as_array, cast, check
from tenfuse.decompositions.extents import as_extent, as_size
from tenfuse.errors import UnsupportedError
from tenfuse.ir.dtypes import BOOL, INT64, DType, kind
from tenfuse.ir.estimates import fits_int64, usual_interval
from tenfuse.ir.graph import Node, Value
from tenfuse.ir.indexing import IndexMap
from tenfuse.ir.sizes import Expr, Interval, Size, interval, maximum, provably_le
from tenfuse.ops import Cast, Constant, Elementwise, Gather, Iota, Reduce, Update, View
from tenfuse.ops.reduction import identity
from tenfuse.passes.folding import ARITHMETIC, ORDERINGS
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import number
from tenfuse.tracing.trace import Trace, current_trace, emit

SMALL = 64  # The most elements in an array whose contents are followed.
_PARTS = 256  # A float factor is rounded up to a multiple of 1/256, with a margin for error.

_known: WeakKeyDictionary[Value, NDArray[Any] | None] = WeakKeyDictionary()
# The values whose contents are right only if an int32 or a float holds a size exactly.
_assumed: WeakSet[Value] = WeakSet()


class ModelTrace(Trace):
    fixable: Set[str]  # The inputs whose values could be compiled in.


class UnknownValueError(UnsupportedError):
    """A value that decides a shape depends on data, which comes from the graph's `inputs`."""

    def __init__(self, role: str, value: Value) -> None:
        self.inputs = _inputs_behind(value)
        names = ", ".join(map(repr, sorted(self.inputs)))
        cause = f"the contents of the input {names}" if names else "run-time sizes or values"
        super().__init__(f"{role} must be known when compiling, but depends on {cause}")


def _inputs_behind(value: Value) -> set[str]:
    seen, pending = {value: None}, [value]
    while pending:
        node = pending.pop().node
        new = [operand for operand in (node.operands() if node else ()) if operand not in seen]
        seen.update(dict.fromkeys(new))
        pending += new
    return {each.name for each in seen if not each.node and each.name}


def folded(x: FakeArray) -> Array:
    """`x`, as a constant or a size if it is small and is one."""
    contents = _contents(x.value) if is_small(x.extents) else None
    if contents is None or (x.value in _assumed and kind(x.dtype) == "f"):
        return x
    _verify(x, contents)
    _assumed.discard(x.value)
    if contents.dtype != object:
        return FakeArray.holding(emit(Constant.of(contents, x.dtype)))
    size = None if x.ndim else contents.item()
    return cast(as_array(number(size)), x.dtype) if isinstance(size, Expr) else x


def _verify(x: Array, contents: NDArray[Any]) -> None:
    """Checks that a narrow type has not rounded or wrapped the sizes that `x` is taken to hold."""
    message = "a size is too large for the narrow type in which the model computes it"
    for k, element in enumerate(contents.flat if x.value in _assumed else ()):
        if isinstance(element, Expr | np.generic):
            expected = as_array(number(element) if isinstance(element, Expr) else element)
            check(x.reshape(-1)[k] == expected, OverflowError, message)


def elements(x: Array) -> list[Any] | None:
    """The elements in C order as Python numbers, fixed or symbolic; None if any depends on data."""
    contents = _contents(x.value)
    if contents is None or any(e is None or isinstance(e, _Ratio | _AtMost) for e in contents.flat):
        return None
    _verify(x, contents)
    return [number(e) if isinstance(e, Expr) else e.item() for e in contents.flat]


def sizes(x: Array, role: str) -> list[Any]:
    """The elements, fixed or symbolic. Raises `UnknownValueError` if any depends on data."""
    found = elements(x)
    if found is None:
        raise UnknownValueError(role, x.value)
    return found


def prefer_examples(x: Array, role: str) -> None:
    """Raises `UnknownValueError` if compiling in some inputs' examples would make `x` known."""
    contents, trace = _contents(x.value), current_trace()
    assert isinstance(trace, ModelTrace)
    if contents is None or any(element is None for element in contents.flat):
        error = UnknownValueError(role, x.value)
        if not is_small(x.extents) or (error.inputs and error.inputs <= trace.fixable):
            raise error


def lengths(x: Array, role: str, meaning: Callable[[int], Array] | None = None) -> list[Any]:
    """The elements, as the lengths of new axes. One that depends on data becomes a symbol.

    `meaning` gives the length for such an element, by its position, if that is not the element.
    """
    if (found := elements(x)) is not None:
        return found
    prefer_examples(x, role)
    found, contents = integers(x), _contents(x.value)
    for k, length in enumerate(found):
        if isinstance(length, FakeArray):
            limit = None if contents is None else contents.flat[k]
            length = cast(meaning(k) if meaning and limit is None else length, INT64)
            check(length >= 0, ValueError, f"{role} has the negative length {{}}", length)
            found[k] = number(as_length(length, limit))
    return found


def as_length(count: Array, limit: Any = None) -> Size:
    """An int64 as a length, with 0 for a negative one. Equal counts share one symbol."""
    if limit is None and (contents := _contents(count.value)) is not None:
        limit = contents.item()
    count = np.maximum(count, 0)
    if not isinstance(limit, _AtMost):
        return as_extent(count)
    make = partial(as_size, count, 0, maximum(limit.size, 0))
    return current_trace().once((as_length, limit.origin), make)


def numbers(x: Array, role: str) -> list[Any]:
    """The elements, which must all be fixed. A list of numbers passes through."""
    if isinstance(x, list):
        return x
    contents = _contents(x.value)
    if contents is None or contents.dtype == object:
        raise UnknownValueError(role, x.value)
    return [element.item() for element in contents.flat]


def integers(x: Array) -> list[Any]:
    """The elements, each of which is fixed, symbolic, or else a fake scalar."""
    contents, flat = _contents(x.value), x.reshape(-1)
    if contents is not None:
        _verify(x, contents)
    return [
        number(e) if isinstance(e, Expr) else int(e) if isinstance(e, np.generic) else flat[k]
        for k, e in enumerate([None] * len(flat) if contents is None else contents.flat)
    ]


def is_small(shape: Any) -> bool:
    return all(isinstance(extent, int) for extent in shape) and math.prod(shape) <= SMALL


def _contents(value: Value) -> NDArray[Any] | None:
    """An array of the value's dtype if all is fixed, of objects if some is known, or else None."""
    node = value.node
    if node and isinstance(node.op, Constant):
        return node.op.array
    if not node or type(node.op) not in _RULES or not is_small(value.shape):
        return None
    if value not in _known:
        with np.errstate(all="ignore"):
            found = list(_RULES[type(node.op)](node))
        is_fixed = all(isinstance(element, np.generic) for element in found)
        contents = np.fromiter(found, value.dtype if is_fixed else object, len(found))
        is_short = len(found) != math.prod(value.shape)
        is_unknown = is_short or (found and all(e is None for e in found))
        is_narrow = isinstance(node.op, Cast | Elementwise | Reduce) and not all(
            _holds(value.dtype, size, interval) for size in _formulas(found)
        )
        if is_narrow or any(operand in _assumed for operand in node.inputs):
            _assumed.add(value)
        _known[value] = None if is_unknown else contents.reshape(value.shape)  # type: ignore[arg-type]
    return _known[value]


def _formulas(found: list[Any]) -> Iterator[Size]:
    return (e.size if isinstance(e, _Ratio) else e for e in found if isinstance(e, Expr | _Ratio))


def _places(index_map: IndexMap) -> Iterator[Any]:
    return map(index_map.at, np.ndindex(index_map.shape))  # type: ignore[arg-type]


def _at(contents: NDArray[Any] | None, index: Any) -> Any:
    """The element, or None. With an index out of range, the program fails a check first."""
    if contents is None or not all(isinstance(i, int | np.integer) for i in index):
        return None
    return contents[index] if all(0 <= i < n for i, n in zip(index, contents.shape)) else None


def _iota(node: Node) -> Iterator[Any]:
    assert isinstance(node.op, Iota)
    for (size,) in _places(IndexMap(node.op.shape, (node.op.value,))):
        yield _element(size, node.outputs[0].dtype)


def _view(node: Node) -> Iterator[Any]:
    assert isinstance(node.op, View)
    if (base := _contents(node.inputs[0])) is not None:
        yield from (_at(base, place) for place in _places(node.op.index_map))


def _update(node: Node) -> Iterator[Any]:
    assert isinstance(node.op, Update)
    base, part = map(_contents, node.inputs)
    if not node.op.index_map.symbols and not (base is None and part is None):
        sources = dict(zip(_places(node.op.index_map), np.ndindex(node.op.index_map.shape)))  # type: ignore[arg-type]
        for index in np.ndindex(node.inputs[0].shape):  # type: ignore[arg-type]
            yield _at(part, sources[index]) if index in sources else _at(base, index)


def _gather(node: Node) -> Iterator[Any]:
    base, *indices = map(_contents, node.inputs)
    rank = len(node.inputs[1].shape)
    for index in np.ndindex(node.outputs[0].shape) if base is not None else ():  # type: ignore[arg-type]
        yield _at(base, (*(_at(each, index[:rank]) for each in indices), *index[rank:]))


def _reduce(node: Node) -> Iterator[Any]:
    assert isinstance(node.op, Reduce)
    contents, dtype = _contents(node.inputs[0]), node.outputs[0].dtype
    if contents is not None and contents.size <= SMALL and kind(dtype) in "biu":
        rows = np.moveaxis(contents, node.op.axes, range(-len(node.op.axes), 0))
        combine, start = partial(_applied, node.op.combine, dtype), identity(node.op.combine, dtype)
        for index in np.ndindex(rows.shape[: rows.ndim - len(node.op.axes)]):
            row = list(rows[(*index, ...)].flat)
            yield reduce(combine, row) if row else start[()]


def _each_element(node: Node) -> Iterator[Any]:
    operands, (result,) = list(map(_contents, node.inputs)), node.outputs
    if all(operand is None for operand in operands):
        return
    for index in np.ndindex(result.shape):  # type: ignore[arg-type]
        row = [None if each is None else each[index[: each.ndim]] for each in operands]
        if isinstance(node.op, Cast):
            yield _converted(row[0], result.dtype)
        else:
            yield _applied(node.op.name, result.dtype, *row)


_RULES: dict[type, Callable[[Node], Iterator[Any]]] = {
    Iota: _iota,
    View: _view,
    Update: _update,
    Gather: _gather,
    Reduce: _reduce,
    Elementwise: _each_element,
    Cast: _each_element,
}


class _Ratio(NamedTuple):
    """A float that is a size over a positive integer, on its way to being rounded."""

    size: Size
    divisor: int


class _AtMost(NamedTuple):
    """A number that float arithmetic makes from sizes, of which only an upper bound is known.

    Those with the same `origin`, which records that arithmetic, are equal.
    """

    size: Size
    origin: Hashable


def _estimated(function: str, dtype: DType, *operands: Any) -> _AtMost | None:
    first, last, origin = operands[0], operands[-1], (function, dtype, *operands)
    if function in ("add", "multiply") and isinstance(first, np.generic):
        first, last = last, first
    if isinstance(first, _Ratio):
        first = first.size // first.divisor + 1
    most = first.size if isinstance(first, _AtMost) else first
    if not isinstance(most, Expr):
        return None
    if function in ("cast", "floor", "ceil", "trunc", "rint"):
        return _AtMost(most, origin)
    if not (isinstance(last, np.integer | np.floating) and np.isfinite(last)):
        return None
    if function in ("add", "subtract", "maximum"):
        return _AtMost(most + math.ceil(abs(float(last))), origin)
    if function in ("multiply", "divide") and last > 0:
        factor = float(last) if function == "multiply" else 1 / float(last)
        return _AtMost(most * math.ceil(factor * (_PARTS + 1)) // _PARTS + 1, origin)
    return None


def _element(size: Size, dtype: DType) -> Any:
    """None for a size that `dtype` would not hold exactly even for inputs of typical sizes."""
    if not _holds(dtype, size):
        return None
    return dtype.type(size) if isinstance(size, int) else size


def _holds(dtype: DType, size: Size, limits: Callable[[Size], Interval] = usual_interval) -> bool:
    if dtype == INT64:
        return fits_int64(size)
    low, high = limits(size)
    if dtype.kind == "f":
        return bool(max(-low, high) <= 2 ** np.finfo(dtype).nmant)
    return dtype.kind in "iu" and np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max


def _converted(element: Any, dtype: DType) -> Any:
    if isinstance(element, _Ratio):
        return _applied("trunc", dtype, element) if dtype.kind in "iu" else None
    if isinstance(element, _AtMost):
        return _estimated("cast", dtype, element) if kind(dtype) in "iuf" else None
    if isinstance(element, Expr):
        return (
            _applied("not_equal", BOOL, element, np.int64(0))
            if dtype == BOOL
            else _element(element, dtype)
        )
    return None if element is None else element.astype(dtype)


def _applied(function: str, dtype: DType, *operands: Any) -> Any:
    exact = _exactly(function, dtype, *operands)
    is_rounded = kind(dtype) == "f" or any(isinstance(x, _AtMost | _Ratio) for x in operands)
    return _estimated(function, dtype, *operands) if exact is None and is_rounded else exact


def _exactly(function: str, dtype: DType, *operands: Any) -> Any:
    first, last = operands[0], operands[-1]
    if function == "where":
        return None if first is None else operands[1] if first else last
    if all(isinstance(operand, np.generic) for operand in operands):
        return getattr(np, function)(*operands).astype(dtype) if hasattr(np, function) else None
    if function in ("floor", "ceil", "trunc") and isinstance(first, Expr | _Ratio):
        size, divisor = first if isinstance(first, _Ratio) else (first, 1)
        if function == "trunc" and divisor > 1 and not provably_le(0, size):
            return None
        return _element((size + (divisor - 1 if function == "ceil" else 0)) // divisor, dtype)
    if isinstance(first, Expr) and isinstance(last, np.floating) and 0 < last < math.inf:
        above, below = last.as_integer_ratio()[:: -1 if function == "divide" else 1]
        if function in ("multiply", "divide") and below > 1:
            return _Ratio(first * above, below) if _holds(dtype, first * above) else None
    return _on_sizes(function, dtype, *map(_as_size, operands))


def _as_size(element: Any) -> Size | None:
    if isinstance(element, np.integer) or (
        isinstance(element, np.floating) and element.is_integer()
    ):
        return int(element)
    return element if isinstance(element, Expr) else None


def _on_sizes(function: str, dtype: DType, *operands: Any) -> Any:
    if any(operand is None for operand in operands):
        return None
    if function in ORDERINGS:
        holds = ORDERINGS[function](*operands)
        return None if holds is None else np.bool_(holds)
    if function == "fmod" and provably_le(0, operands[0]):
        function = "remainder"
    if function in ("floor_divide", "remainder") and not provably_le(1, operands[1]):
        return None
    return _element(ARITHMETIC[function](*operands), dtype) if function in ARITHMETIC else None
