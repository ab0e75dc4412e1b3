"""The calls that one engine serves: their sizes and strides, as ints or in terms of variables.

A call's key is a tuple of its shared regions, the shape and the strides of each tensor, and each
integer that sizes arrays. A pattern is such a key with variables in it; a fixed engine's has none.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any, NamedTuple, TypeAlias

import sympy
import torch

from tenfuse.cost_model.fixed import MIN_TOKEN_FEATURES, TYPICAL_TOKENS
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.torch.dynamo.examples import has_open_layout, symbols_of
from tenfuse.frontends.torch.dynamo.inputs import InputRegion, own_region
from tenfuse.frontends.torch.tensors.layout import TensorLayout
from tenfuse.ir.formulas import formula_of
from tenfuse.ir.sizes import LARGEST_SIZE, Size, Symbol, maximum, minimum, product, substitute
from tenfuse.runtime.formulas import as_function
from tenfuse.runtime.sizing import Dim
from tenfuse.tracing.placeholder import DimSymbol

CallKey: TypeAlias = tuple[Any, ...]

_FEWEST_ALIKE = 3  # Tensors of one shape, from which that is taken to be no accident.
_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Pow": lambda base, power: product([base] * power),
    "FloorDiv": operator.floordiv,
    "Max": maximum,
    "Min": minimum,
}


class Source(NamedTuple):
    """Where a variable is in a key, as Python over `key`, and its value in the first call."""

    path: str
    value: int


@dataclass
class CallPattern:
    """`layouts` and `integers` are by the inputs' positions, in the order of a key."""

    shared: tuple[InputRegion, ...]
    layouts: dict[int, TensorLayout]
    integers: dict[int, Size]
    variables: dict[Symbol, Source] = field(default_factory=dict)

    @staticmethod
    def fixed(key: CallKey, tensors: Sequence[int], integers: Sequence[int]) -> CallPattern:
        shared, *items = key
        layouts = {
            n: TensorLayout(tuple(shape), steps) for n, (shape, steps) in zip(tensors, items)
        }
        return CallPattern(shared, layouts, dict(zip(integers, items[len(tensors) :])))

    def opened(self, examples: Sequence[Any], fixed: Collection[int]) -> CallPattern:
        """This fixed pattern, with variables for what PyTorch's `examples` leave open.

        The integers at the positions `fixed` keep their values.
        """
        return _Opener(self, examples).pattern(fixed)

    @cached_property
    def regions(self) -> list[InputRegion]:
        taken = {position for region in self.shared for position, _ in region.members}
        apart = {n: x for n, x in self.layouts.items() if n not in taken and 0 not in x.shape}
        return [*map(own_region, apart, apart.values()), *self.shared]

    def function_of(self, sizes: Any) -> Callable[..., Any]:
        """A fast function from the variables' values to those of `sizes`, which nest in tuples."""
        return as_function([symbol.name for symbol in self.variables], formulas_of(sizes))

    def matcher(self, guard: Callable[..., bool]) -> Callable[[CallKey], tuple[int, ...] | None]:
        """A fast function from a key to the variables' values, or to None if it does not fit."""
        paths = "".join(f"{source.path}, " for source in self.variables.values())
        read = eval(f"lambda key: ({paths})")
        layouts = (layout[:2] for layout in self.layouts.values())
        expected = self.function_of((self.shared, *layouts, *self.integers.values()))

        latest: tuple[CallKey, tuple[int, ...] | None] = (), None

        def match(key: CallKey) -> tuple[int, ...] | None:
            nonlocal latest
            known, values = latest
            if key != known:
                values = read(key)
                values = values if expected(*values) == key and guard(*values) else None
                latest = key, values
            return values

        return match


def formulas_of(sizes: Any, convert: Callable[[Size], Any] = formula_of) -> Any:
    """The formula of each of the `sizes`, which nest in tuples."""
    if isinstance(sizes, tuple):
        return tuple(formulas_of(part, convert) for part in sizes)
    return convert(sizes)


def typical_shape(shape: tuple[int, ...], dtype: torch.dtype) -> tuple[int, ...]:
    """The shape to tune for, given the first. A sequence that starts short is often long later.

    A batch of sequences is a matrix of integers, or has rows of features along its last two axes.
    """
    if dtype.is_floating_point:
        is_sequence, axis = len(shape) > 2 and shape[-1] >= MIN_TOKEN_FEATURES, len(shape) - 2
    else:
        is_sequence, axis = len(shape) == 2, 1
    return tuple(
        max(n, TYPICAL_TOKENS) if is_sequence and k == axis else n for k, n in enumerate(shape)
    )


class _Opener:
    def __init__(self, call: CallPattern, examples: Sequence[Any]) -> None:
        self._call, self._examples = call, examples
        self._paths = {n: f"key[{k}]" for k, n in enumerate([*call.layouts, *call.integers], 1)}
        self._variables: dict[Symbol, Source] = {}
        self._sizes: dict[sympy.Expr, Size] = {}  # Ours for each of PyTorch's.
        self._typical: dict[sympy.Expr, int] = {}

    def pattern(self, fixed: Collection[int]) -> CallPattern:
        call, examples = self._call, self._examples
        for position in call.integers.keys() & fixed:
            self._sizes[examples[position].node.expr] = call.integers[position]
        # Plain symbols come first, so that the other sizes can be written in terms of them.
        self._declare_extents()
        for position, value in call.integers.items():
            if examples[position].node.expr.is_Symbol:
                self._integer(position, value)
        integers = {n: self._integer(n, value) for n, value in call.integers.items()}
        layouts = {n: self._layout(n, layout) for n, layout in call.layouts.items()}
        shared = tuple(self._region(k, region) for k, region in enumerate(call.shared))
        return CallPattern(shared, layouts, integers, self._variables)

    def _declare_extents(self) -> None:
        """Gives each symbol that is the length of an axis a variable.

        Each layer of a key-value cache has symbols of its own. With one variable for them all, the
        layers share their code.
        """
        places: dict[sympy.Expr, tuple[int, int]] = {}
        for position, layout in self._call.layouts.items():
            if not has_open_layout(example := self._examples[position]):
                continue
            typical = typical_shape(layout.shape, example.dtype)
            for axis, size in enumerate(example.shape):
                if symbols_of([size]) and (symbol := size.node.expr).is_Symbol:
                    places.setdefault(symbol, (position, axis))
                    self._typical[symbol] = max(typical[axis], self._typical.get(symbol, 0))
        kinds = {s: (self._call.layouts[n].shape, axis) for s, (n, axis) in places.items()}
        counts, common = Counter(kinds.values()), dict[Hashable, Size]()
        for symbol, kind in kinds.items():
            if kind in common:
                self._sizes.setdefault(symbol, common[kind])
            size = self._extent(*places[symbol])
            if counts[kind] >= _FEWEST_ALIKE:
                common[kind] = size

    def _extent(self, position: int, axis: int) -> Size:
        value, example = self._call.layouts[position].shape[axis], self._examples[position]
        source = Source(f"{self._paths[position]}[0][{axis}]", value)
        return self._size(example.shape[axis], source, 1) if value else 0

    def _integer(self, position: int, value: Any) -> Size:
        return self._size(self._examples[position], Source(self._paths[position], value), 0)

    def _size(self, example: Any, source: Source, least: int) -> Size:
        """PyTorch's size in terms of the variables so far, or else as a new one."""
        if not symbols_of([example]):
            return source.value
        if (size := self._expressed(example, source.value)) is not None:
            return size
        limits = example.node.shape_env.bound_sympy(example.node.expr)
        if source.value < 0:  # A variable is the length of an axis, and so is never negative.
            flipped = Source(f"-{source.path}", -source.value)
            size = -self._variable(flipped, max(-limits.upper, 0), -limits.lower)
        else:
            typical = self._typical.get(example.node.expr, 0)
            size = self._variable(source, max(limits.lower, least), limits.upper, typical)
        self._sizes[example.node.expr] = size
        return size

    def _variable(
        self, source: Source, low: Any, high: Any = LARGEST_SIZE, typical: int = 0
    ) -> Size:
        if source.value > LARGEST_SIZE:
            raise UnsupportedError(f"{source.value} is too large for a size")
        low, high = int(min(low, source.value)), int(max(min(high, LARGEST_SIZE), source.value))
        if low == high:
            return source.value
        typical = min(max(source.value, typical), high)
        symbol = DimSymbol(Dim(f"size{len(self._variables)}", low, high, typical))
        self._variables[symbol] = source
        return symbol.expr

    def _expressed(self, example: Any, value: int) -> Size | None:
        """PyTorch's number in terms of the variables so far, if that gives `value` in this call."""
        size = example if isinstance(example, int) else self._translated(example.node.expr)
        values: dict[Symbol, Size] = {s: source.value for s, source in self._variables.items()}
        return size if size is not None and substitute(size, values) == value else None

    def _translated(self, expr: Any) -> Size | None:
        if expr.is_Integer or expr in self._sizes:
            return int(expr) if expr.is_Integer else self._sizes[expr]
        name = type(expr).__name__
        is_scaling = name in ("Pow", "FloorDiv")
        if name not in _OPERATIONS or (is_scaling and not _is_positive_integer(expr.args[1])):
            return None
        operands = list(map(self._translated, expr.args))
        return None if None in operands else reduce(_OPERATIONS[name], operands)

    def _layout(self, position: int, real: TensorLayout) -> TensorLayout:
        """A stride that continues the axis inside it is taken to do so at every size.

        The example's own strides may not be the real ones, as when a saved image has channels last.
        """
        example, axes = self._examples[position], range(len(real.shape))
        if not has_open_layout(example):
            return real
        shape = tuple(self._extent(position, axis) for axis in axes)
        strides, known = list(real.strides), dict[int, Size]({0: 0, 1: 1})
        for axis in sorted(axes, key=lambda a: (real.strides[a], real.shape[a] > 1, -a)):
            value, length = real.strides[axis], real.shape[axis]
            stride = known.get(value, self._expressed(example.stride(axis), value))
            if stride is None:
                stride = self._variable(Source(f"{self._paths[position]}[1][{axis}]", value), 2)
            strides[axis] = known[value] = stride
            if length:
                known[value * length] = stride * shape[axis]
        return TensorLayout(shape, tuple(strides))

    def _region(self, number: int, region: InputRegion) -> InputRegion:
        """Its length and its members' offsets vary, unless those tensors' layouts are all fixed."""
        examples = (self._examples[position] for position, _ in region.members)
        if not any(map(has_open_layout, examples)):
            return region
        path = f"key[0][{number}]"
        length: Any = self._variable(Source(f"{path}.layout.shape[0]", region.layout.shape[0]), 1)
        members: Any = enumerate(region.members)
        moved = tuple(
            (position, self._variable(Source(f"{path}.members[{k}][1]", offset), 0))
            for k, (position, offset) in members
        )
        return region._replace(layout=TensorLayout.flat(length), members=moved)


def _is_positive_integer(expr: Any) -> bool:
    return bool(expr.is_Integer and expr > 0)
