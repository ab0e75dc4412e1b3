"""A value as a function from index to element. Inlining a producer is calling that function."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator
from functools import reduce
from itertools import product
from typing import TypeAlias

from tenfuse.cost_model.fixed import MAX_UNROLLED_REDUCTION
from tenfuse.ir.dtypes import FLOAT32, HALVES
from tenfuse.ir.graph import Node, Value
from tenfuse.ir.indexing import Index, IndexMap
from tenfuse.ir.sizes import Shape, Size
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.expressions import (
    Literal,
    Load,
    Scalar,
    apply,
    as_size,
    cast,
    holds,
    literal,
    load,
    position,
)
from tenfuse.ops import (
    Bitcast,
    Cast,
    Constant,
    Elementwise,
    Gather,
    Iota,
    Parts,
    Reduce,
    Update,
    View,
)

# Which part of a complex value: (0,) or (1,). A real value has the one part ().
Part: TypeAlias = tuple[int, ...]
_Request: TypeAlias = tuple[Value, Index, Part]
_Rule: TypeAlias = Generator[_Request, Scalar, Scalar]


def parts_of(value: Value) -> list[Part]:
    return [(0,), (1,)] if value.dtype.kind == "c" else [()]


class Elements:
    """Builds elements of values, loading those that are in a buffer and inlining the rest."""

    def __init__(self, buffer_of: Callable[[Value], Buffer | None]) -> None:
        self._buffer_of = buffer_of
        self._known: dict[_Request, Scalar] = {}
        self.nodes: set[Node] = set()  # All that has been inlined.

    def at(self, value: Value, index: Index, part: Part = ()) -> Scalar:
        # Rules yield what they need instead of calling, since chains can be thousands long.
        first = (value, index, part)
        stack = [(first, self._rule(*first))]
        answer: Scalar | None = None
        while stack:
            request, rule = stack[-1]
            try:
                needed = next(rule) if answer is None else rule.send(answer)
            except StopIteration as finished:
                answer = self._known[request] = finished.value
                stack.pop()
            else:
                answer = self._known.get(needed)
                if answer is None:
                    stack.append((needed, self._rule(*needed)))
        return self._known[first]

    def _rule(self, value: Value, index: Index, part: Part) -> _Rule:
        if buffer := self._buffer_of(value):
            return load(buffer, index + part)
        node = value.node
        assert node, "a parameter is always in a buffer"
        self.nodes.add(node)
        match node.op:
            case Constant() as constant:
                number = constant.array.reshape(())
                number = (number.real, number.imag)[part[0]] if part else number
                return literal(number, number.dtype)
            case Iota(shape, size):
                return position(*IndexMap(shape, (size,)).at(index))
            case View(index_map):
                return (yield node.inputs[0], index_map.at(index), part)
            case Cast(dtype) | Bitcast(dtype):
                return cast((yield node.inputs[0], index, ()), dtype, node.op.name)
            case Elementwise(function):
                return (yield from _elementwise(function, node.inputs, index, part))
            case Parts():
                return (yield from _part(node.inputs[0], index[:-1], index[-1]))
            case Update(index_map):
                return (yield from _piecewise(index_map, *node.inputs, index=index, part=part))
            case Gather():
                base, *indices = node.inputs
                rank = len(indices[0].shape)
                picked = []
                for array in indices:
                    picked.append(as_size((yield array, index[:rank], ())))
                return (yield base, (*picked, *index[rank:]), part)
            case Reduce(combine):
                wide = FLOAT32 if value.dtype in HALVES else value.dtype
                # NumPy's sums start from zero, which makes a sum of negative zeros positive.
                terms = [literal(0, wide)] if combine == "add" else []
                for term in unrolled_terms(node, index):
                    terms.append(cast((yield node.inputs[0], term, ()), wide))
                return cast(reduce(lambda a, b: apply(combine, a, b), terms), value.dtype)
        raise AssertionError(f"{node.op} cannot be inlined")


def _elementwise(function: str, inputs: tuple[Value, ...], index: Index, part: Part) -> _Rule:
    if function == "complex":
        chosen = inputs[part[0]]
        return (yield chosen, index if chosen.shape else (), ())
    if function in ("real", "imag"):
        return (yield inputs[0], index, (int(function == "imag"),))
    operands = []
    for operand in inputs:
        own_part = part if operand.dtype.kind == "c" else ()
        operands.append((yield operand, index if operand.shape else (), own_part))
    return apply(function, *operands)


def _part(value: Value, index: Index, which: Size) -> _Rule:
    real = yield value, index, (0,)
    imag = yield value, index, (1,)
    if isinstance(real, Load) and real.index[-1:] == (0,):
        pair = real.buffer, real.index[:-1]
        if imag is load(pair[0], (*pair[1], 1)):
            return load(pair[0], (*pair[1], which))
    return apply("where", holds(-which), real, imag)


def _piecewise(index_map: IndexMap, *inputs: Value, index: Index, part: Part) -> _Rule:
    base, piece = inputs
    within, conditions = locate(index_map, base.shape, index)
    inside = holds(*conditions)
    if isinstance(inside, Literal):
        return (yield (piece, within, part) if inside.value else (base, index, part))
    return apply("where", inside, (yield piece, within, part), (yield base, index, part))


def is_invertible(index_map: IndexMap) -> bool:
    """Whether `locate` can find an element of the base in `index_map`."""
    if index_map.runs is None:
        return False
    axes = sorted(run.axis for run in index_map.runs if run.axis is not None)
    return axes == [axis for axis, extent in enumerate(index_map.shape) if extent != 1]


def locate(index_map: IndexMap, base: Shape, index: Index) -> tuple[Index, list[Size]]:
    """Where the base's element `index` is in the view, if all the conditions are zero or more."""
    assert index_map.runs is not None
    within: list[Size] = [0] * len(index_map.shape)
    conditions: list[Size] = []
    for (start, step, axis), at, length in zip(index_map.runs, index, base, strict=True):
        last = start if axis is None else start + (index_map.shape[axis] - 1) * step
        low, high = (last, start) if step < 0 else (start, last)
        # An index outside the base is never used, so the base's own edges need no test.
        if low != 0:
            conditions.append(at - low)
        if high != length - 1:
            conditions.append(high - at)
        if axis is not None:
            travelled = at - start if step > 0 else start - at
            within[axis] = travelled // abs(step)
            conditions.append(-(travelled % abs(step)))
    return tuple(within), conditions


def is_unrolled(node: Node) -> bool:
    """Whether `node` is a reduction so short that it is inlined as a plain expression."""
    if not isinstance(node.op, Reduce):
        return False
    extents = [node.inputs[0].shape[axis] for axis in node.op.axes]
    fixed = [extent for extent in extents if isinstance(extent, int)]
    return len(fixed) == len(extents) and 0 < math.prod(fixed) <= MAX_UNROLLED_REDUCTION


def unrolled_terms(node: Node, index: Index) -> list[Index]:
    """The indices of the operand that an unrolled reduction's element `index` combines."""
    assert isinstance(node.op, Reduce)
    kept = iter(index)
    choices = [
        range(extent) if axis in node.op.axes and isinstance(extent, int) else [next(kept)]
        for axis, extent in enumerate(node.inputs[0].shape)
    ]
    return list(product(*choices))
