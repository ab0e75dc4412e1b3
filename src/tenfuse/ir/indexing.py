"""Index maps: which element of a base array each element of a view is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple, TypeAlias

from tenfuse.ir.sizes import (
    LARGEST_SIZE,
    Shape,
    Size,
    Symbol,
    dot,
    product,
    slope,
    substitute,
    symbols_in,
)

Index: TypeAlias = tuple[Size, ...]


class Axis(Symbol):
    """The position along one axis of a view or of a loop nest."""

    def __init__(self, position: int, extent: Size) -> None:
        super().__init__(f"@{position}", 0, extent - 1)
        self.position, self.extent = position, extent


@lru_cache(maxsize=4096)
def axes_of(shape: Shape) -> tuple[Axis, ...]:
    return tuple(Axis(position, extent) for position, extent in enumerate(shape))


def index_of(shape: Shape) -> Index:
    """The index of a general element. An axis of length one has only position 0."""
    return tuple(0 if axis.extent == 1 else axis.expr for axis in axes_of(shape))


def packed_strides(shape: Shape) -> Shape:
    """The strides, in elements, of a C-ordered array."""
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


def stride_symbol(name: str, typical: int) -> Symbol:
    """The magnitude, in elements, of an argument's stride that may vary from call to call."""
    return Symbol(name, 1, LARGEST_SIZE, typical)


def unravel(flat: Size, shape: Shape) -> Index:
    """The index of the element at position `flat` in C order."""
    if 0 in shape:
        return (0,) * len(shape)
    index: list[Size] = []
    for extent in reversed(shape[1:]):
        index.append(flat % extent)
        flat = flat // extent
    return (0 if shape[0] == 1 else flat, *reversed(index)) if shape else ()


class Run(NamedTuple):
    """The positions `start + step * i` on a base axis, where `i` runs along view axis `axis`."""

    start: Size
    step: int = 0
    axis: int | None = None


@dataclass(frozen=True)
class IndexMap:
    """A view of `shape`, whose element at `index_of(shape)` is its base's element at `index`."""

    shape: Shape
    index: Index

    @staticmethod
    def identity(shape: Shape) -> IndexMap:
        return IndexMap(shape, index_of(shape))

    @staticmethod
    def transpose(base: Shape, order: Sequence[int]) -> IndexMap:
        shape = tuple(base[axis] for axis in order)
        index = index_of(shape)
        return IndexMap(shape, tuple(index[order.index(axis)] for axis in range(len(base))))

    @staticmethod
    def broadcast(base: Shape, shape: Shape) -> IndexMap:
        trailing = index_of(shape)[len(shape) - len(base) :]
        return IndexMap(shape, tuple(0 if n == 1 else i for n, i in zip(base, trailing)))

    @staticmethod
    def reshape(base: Shape, shape: Shape) -> IndexMap:
        return IndexMap(shape, unravel(dot(index_of(shape), packed_strides(shape)), base))

    def at(self, index: Index) -> Index:
        """The base's index for the view's element at `index`."""
        values: dict[Symbol, Size] = dict(zip(axes_of(self.shape), index, strict=True))
        return tuple(substitute(position, values) for position in self.index)

    def then(self, view: IndexMap) -> IndexMap:
        """The map to this one's base from a further view taken of this one."""
        return IndexMap(view.shape, self.at(view.index))

    def substitute(self, values: Mapping[Symbol, Size]) -> IndexMap:
        shape = tuple(substitute(extent, values) for extent in self.shape)
        values = {**values, **dict(zip(axes_of(self.shape), index_of(shape)))}
        return IndexMap(shape, tuple(substitute(position, values) for position in self.index))

    def is_identity(self, base: Shape) -> bool:
        return self.shape == base and self.index == index_of(base)

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        """The run-time integers that this map depends on."""
        return symbols_in(*self.shape, *self.index).difference(axes_of(self.shape))

    @cached_property
    def runs(self) -> tuple[Run, ...] | None:
        """A run for each base axis, or None if one mixes view axes, as after a reshape."""
        runs = []
        for position in self.index:
            axes = [symbol for symbol in symbols_in(position) if isinstance(symbol, Axis)]
            if not axes:
                runs.append(Run(position))
            elif len(axes) == 1 and (step := slope(position, axes[0])):
                runs.append(Run(position - axes[0].expr * step, step, axes[0].position))
            else:
                return None
        return tuple(runs)

    def __repr__(self) -> str:
        return f"{list(self.shape)} -> {list(self.index)}"
