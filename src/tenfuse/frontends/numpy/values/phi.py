"""Phis: one description for all the values that a location may hold where paths meet.

An SSA phi selects among values of one type, but a Python variable may hold a number, an array, a
container or nothing. So a `Phi` flattens each incoming value to the same list of leaves, which a
loop or a branch carries, and builds a value from such a list. A leaf is a graph value, or a Python
bool for a flag that is known.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np

from tenfuse.decompositions.basics import as_array, cast, full, memory_order, python_type
from tenfuse.decompositions.carriers import carried_in, taken_from
from tenfuse.decompositions.contiguity import see_strides
from tenfuse.decompositions.extents import bind
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.values import libraries
from tenfuse.frontends.numpy.values.aliases import views_of
from tenfuse.frontends.numpy.values.containers import ContainerSpec, split_container
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.exactness import exactly, holds_exactly
from tenfuse.frontends.numpy.values.guards import MISSING
from tenfuse.frontends.numpy.values.locations import DEAD
from tenfuse.frontends.numpy.values.proxies import MaybeNone, MaybeUnbound, same_view, type_of
from tenfuse.frontends.numpy.values.undo_log import Savepoint
from tenfuse.frontends.numpy.values.unions import NumberUnion, is_number, tagged, union_of
from tenfuse.frontends.numpy.values.variants import Variant
from tenfuse.frontends.numpy.values.wide_ints import MOST_BITS, LongInt, RoundedInt, WideInt, wide
from tenfuse.ir.dtypes import FLOAT64, INT64, DType
from tenfuse.ir.graph import ArrayType, SourceLine, Value
from tenfuse.ir.indexing import IndexMap
from tenfuse.ir.open_arrays import carrier_type, common_limit, open_type, varying_axes
from tenfuse.ir.sizes import LARGEST_SIZE, Size, Symbol, interval, product, provably_le, symbols_in
from tenfuse.tracing.array import FakeArray, FakeScalar
from tenfuse.tracing.layout import inverse
from tenfuse.tracing.number import PYTHON_TYPES, FakeNumber, number

Leaf: TypeAlias = Value | bool
_MOST_OPTIONS = 8


class MergeConflict(UnsupportedError):
    """Two paths leave values in one location that no phi can describe."""

    source: SourceLine | None = None


def as_value(leaf: Leaf) -> Value:
    return as_array(leaf).value if isinstance(leaf, bool) else leaf


def flag_leaf(flag: Any) -> Leaf:
    return flag if isinstance(flag, bool) else flag.value


def flag_from(leaf: Leaf) -> Any:
    return leaf if isinstance(leaf, bool) else FakeNumber(leaf)


@dataclass
class MergedObjects:
    """The arrays and containers that a join makes afresh, and the sizes that vary, in order."""

    arrays: list[Any] = field(default_factory=list)
    # The `arrays` as the program holds them, before their axes are put in memory order.
    objects: list[Any] = field(default_factory=list)
    containers: list[Any] = field(default_factory=list)  # The mutable containers.
    sizes: list[Any] = field(default_factory=list)
    equal_sizes: Sequence[int] = ()  # For each size, the first one that it equals on every path.


class Phi:
    def flatten(self, value: Any, merged: MergedObjects) -> list[Leaf]:
        """The leaves that carry one incoming value, which may be `DEAD`."""
        raise NotImplementedError

    def build(self, leaves: Iterator[Any], merged: MergedObjects) -> Any:
        """The value after the join, from as many of `leaves` as `flatten` gives."""
        raise NotImplementedError


@dataclass(eq=False)
class InvariantPhi(Phi):
    """A value that is the same on every path, and so needs no leaves."""

    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, InvariantPhi) and _identical(self.value, other.value)

    def flatten(self, value: Any, merged: MergedObjects) -> list[Leaf]:
        return []

    def build(self, leaves: Iterator[Any], merged: MergedObjects) -> Any:
        return self.value


@dataclass
class StoragePhi(Phi):
    """The contents of a storage."""

    type: ArrayType

    def flatten(self, value: Any, merged: MergedObjects) -> list[Leaf]:
        return [_zeros(self.type) if value is DEAD else value]

    def build(self, leaves: Iterator[Any], merged: MergedObjects) -> Any:
        return next(leaves)


@dataclass
class ScalarPhi(Phi):
    """A number, promoted to one dtype. With several `types`, a second leaf is the union's tag."""

    dtype: DType
    weak: bool  # Whether it is held as a Python number, and not as one of NumPy's.
    types: tuple[type, ...]

    def flatten(self, value: Any, merged: MergedObjects) -> list[Leaf]:
        if self.types == (bool,) and isinstance(value, bool):
            return [value]
        value = self.types[0](0) if value is DEAD else value
        leaves = [exactly(value, self.dtype).value]
        if len(self.types) > 1:
            own, tag = union_of(value)
            positions = [self.types.index(kind) for kind in own]
            position: Any = positions[0]
            for choice, other in enumerate(positions[1:], 1):
                position = np.where(tag == choice, other, position)
            leaves.append(cast(tag if own == self.types else position, INT64).value)
        return leaves

    def build(self, leaves: Iterator[Any], merged: MergedObjects) -> Any:
        value = next(leaves)
        if len(self.types) == 1:
            return flag_from(value) if self.weak else FakeScalar.holding(value)
        current_context().has_unions = True
        return tagged(value, NumberUnion(self.types, FakeNumber(next(leaves))), self.weak)

    def alters(self, value: Any) -> bool:
        """Whether arithmetic on `value` could round differently once it has passed this phi."""
        if value is DEAD or type_of(value) is (
            PYTHON_TYPES[self.dtype.kind] if self.weak else self.dtype.type
        ):
            return False
        return type(value) not in (bool, int, float) or value not in (0, 1, -1, np.inf, -np.inf)


@dataclass
class WidePhi(Phi):
    """An int of up to so many `bits`, as its limbs. A run deoptimises if it has more."""

    bits: int
    is_signed: bool

    @property
    def _range(self) -> tuple[int, int]:
        return -(2**self.bits) if self.is_signed else 0, 2**self.bits - 1

    def flatten(self, value: Any, merged: MergedObjects) -> list[Leaf]:
        with np.errstate(all="ignore"):
            own = wide(0 if value is DEAD else value)
            own.require_within(*self._range)
            return [cast(limb, INT64).value for limb in WideInt(own.limbs, *self._range).limbs]

    def build(self, leaves: Iterator[Any], merged: MergedObjects) -> Any:
        built = WideInt([0], *self._range)
        built.limbs = [FakeArray.holding(next(leaves)) for _ in built.limbs]
        return built


@dataclass
class RoundedPhi(Phi):
    """An int that outgrows every width, as a float."""

    def flatten(self, value: Any, merged: MergedObjects) -> list[Leaf]:
        if isinstance(value, LongInt):
            value = value.rounded if isinstance(value, RoundedInt) else value.as_float()
        return [cast(0 if value is DEAD else value, FLOAT64).value]

    def build(self, leaves: Iterator[Any], merged: MergedObjects) -> Any:
        return RoundedInt(FakeArray.holding(next(leaves)))


@dataclass
class ArrayPhi(Phi):
    """An array that is carried in memory of its own.

    `type` has the array's axes in memory `order`. On the `varying` axes it gives an upper limit.
    The array then lies in one of the type `carrier`, and further leaves give its sizes. If some
    incoming array is not packed in that order, the strides are leaves too, since they decide
    whether a reshape is a view.
    """

    type: ArrayType
    varying: tuple[int, ...]
    all_fixed: bool = field(compare=False)  # Whether each of the values had a fixed shape.
    order: tuple[int, ...] | None = None
    has_strides: bool = False
    order_is_guessed: bool = False
    mixes_orders: bool = False  # Whether the values differ in their memory order.
    carrier: ArrayType | None = None

    def flatten(self, value: Any, merged: MergedObjects) -> list[Leaf]:
        merged.objects.append(value)
        if self.order and value is not DEAD:
            value = value.permuted(self.order)
        merged.arrays.append(None if value is DEAD else value)
        sizes = [0 if value is DEAD else value.extents[axis] for axis in self.varying]
        merged.sizes += sizes
        if self.carrier is None:
            contents = _zeros(self.type) if value is DEAD else value.value
        else:
            contents = carried_in(self.carrier, None if value is DEAD else value.value)
        if self.has_strides:
            sizes += [0] * len(self.type.shape) if value is DEAD else value.as_seen.steps
        return [contents, *(cast(number(size), INT64).value for size in sizes)]

    def build(self, leaves: Iterator[Any], merged: MergedObjects) -> Any:
        current_context().has_mixed_orders |= self.mixes_orders
        contents, shape = next(leaves), list(self.type.shape)
        for axis in self.varying:
            size, equal = FakeNumber(next(leaves)), merged.equal_sizes[len(merged.sizes)]
            shape[axis] = (
                merged.sizes[equal] if equal < len(merged.sizes) else bind(size, 0, shape[axis])
            )
            merged.sizes.append(shape[axis])
        array = taken_from(contents, tuple(shape))
        array.storage.order_is_guessed = self.order_is_guessed
        if self.has_strides:
            see_strides(array, [FakeNumber(next(leaves)) for _ in shape])
        merged.arrays.append(array)
        built = array.permuted(inverse(self.order)) if self.order else array
        current_context().aliases.joined[array.storage] = built
        return built


@dataclass(eq=False)
class ViewPhi(Phi):
    """Views of one storage that differ only in where they start, such as the rows of a matrix."""

    array: FakeArray  # The view that starts at index zero.
    axes: tuple[int, ...]  # The storage's axes on which the start varies.

    def __eq__(self, other: object) -> bool:
        same = isinstance(other, ViewPhi) and self.axes == other.axes
        return same and _identical(self.array, other.array)  # type: ignore[attr-defined]

    def _limits(self, axis: int) -> tuple[int, Any]:
        low, high = map(int, interval(self.array.index_map.index[axis]))
        return -low, self.array.storage.value.shape[axis] - 1 - high

    def flatten(self, value: Any, merged: MergedObjects) -> list[Leaf]:
        starts = (
            self._limits(axis)[0] if value is DEAD else value.index_map.runs[axis].start
            for axis in self.axes
        )
        return [cast(number(start), INT64).value for start in starts]

    def build(self, leaves: Iterator[Any], merged: MergedObjects) -> Any:
        index, array = list(self.array.index_map.index), self.array
        for axis in self.axes:
            index[axis] += bind(FakeNumber(next(leaves)), *self._limits(axis))
        index_map = IndexMap(array.extents, tuple(index))
        return FakeArray(array.storage, index_map, array.writeable, array.part)


@dataclass
class ContainerPhi(Phi):
    """A container with the same structure on every path, and a phi for each item."""

    layout: ContainerSpec
    items: list[Phi]

    def flatten(self, value: Any, merged: MergedObjects) -> list[Leaf]:
        parts = split_container(value)
        items = parts[1] if parts else [DEAD] * len(self.items)
        leaves = [x for phi, item in zip(self.items, items) for x in phi.flatten(item, merged)]
        if self.layout.is_mutable:
            merged.containers.append(value)
        return leaves

    def build(self, leaves: Iterator[Any], merged: MergedObjects) -> Any:
        built = self.layout.build([phi.build(leaves, merged) for phi in self.items])
        if self.layout.is_mutable:
            merged.containers.append(built)
        return built


@dataclass
class MaybeUnboundPhi(Phi):
    """A variable that some path leaves unassigned."""

    phi: Phi

    def flatten(self, value: Any, merged: MergedObjects) -> list[Leaf]:
        flag = value.flag if isinstance(value, MaybeUnbound) else value is not MISSING
        return [flag_leaf(flag), *self.phi.flatten(_if_assigned(value), merged)]

    def build(self, leaves: Iterator[Any], merged: MergedObjects) -> Any:
        flag, value = flag_from(next(leaves)), self.phi.build(leaves, merged)
        return value if flag is True else MISSING if flag is False else MaybeUnbound(flag, value)


@dataclass
class MaybeNonePhi(Phi):
    """A value that is None on some path."""

    phi: Phi

    def flatten(self, value: Any, merged: MergedObjects) -> list[Leaf]:
        flag = value.flag if isinstance(value, MaybeNone) else value is not None
        return [flag_leaf(flag), *self.phi.flatten(_unless_none(value), merged)]

    def build(self, leaves: Iterator[Any], merged: MergedObjects) -> Any:
        flag, value = flag_from(next(leaves)), self.phi.build(leaves, merged)
        return value if flag is True else None if flag is False else MaybeNone(flag, value)


@dataclass
class VariantPhi(Phi):
    """Values of unlike kinds: a tag, and a phi for each of the `kinds`."""

    kinds: list[Hashable]
    options: list[Phi]
    description: str = field(compare=False)

    def flatten(self, value: Any, merged: MergedObjects) -> list[Leaf]:
        own = {} if value is DEAD else {_kind_of(x): x for x in _options_of(value)}
        positions = [*map(self.kinds.index, own)] or [0]
        tag = as_array(positions[0])
        if isinstance(value, Variant):
            is_same = positions == list(range(len(positions)))
            tag = as_array(
                value.tag if is_same else as_array(positions).take(value.tag, mode="clip")
            )
        held = (phi.flatten(own.get(k, DEAD), merged) for k, phi in zip(self.kinds, self.options))
        return [tag.value, *(leaf for leaves in held for leaf in leaves)]

    def build(self, leaves: Iterator[Any], merged: MergedObjects) -> Any:
        tag = FakeNumber(next(leaves))
        options = tuple(phi.build(leaves, merged) for phi in self.options)
        return Variant(tag, options, self.description)


def phi_of(values: Sequence[Any], savepoint: Savepoint, inner: set[Symbol]) -> Phi:
    """The phi of `values`. The symbols in `inner` mean nothing once the region has ended."""
    values = [value for value in values if value is not DEAD]
    if not values:
        return InvariantPhi(DEAD)
    first = values[0]
    if all(_identical(first, value) for value in values) and _outlives(first, savepoint, inner):
        return InvariantPhi(first)
    if any(value is MISSING or isinstance(value, MaybeUnbound) for value in values):
        return MaybeUnboundPhi(phi_of(list(map(_if_assigned, values)), savepoint, inner))
    if any(value is None or isinstance(value, MaybeNone) for value in values):
        return MaybeNonePhi(phi_of(list(map(_unless_none, values)), savepoint, inner))
    if isinstance(first, Value):
        return StoragePhi(first.type)
    if all(map(is_number, values)):
        return _long_phi(values) or scalar_phi(values)
    if all(type(x) is FakeArray and _kind_of(x) == _kind_of(first) for x in values):
        return _array_phi(values, savepoint, inner)
    if lists := current_context().lists.phi(values, inner):
        return lists
    parts: list[Any] = list(map(split_container, values))
    if all(parts) and all(part[0].matches(parts[0][0]) for part in parts):
        items = [phi_of(column, savepoint, inner) for column in zip(*(part[1] for part in parts))]
        return ContainerPhi(parts[0][0], items)
    return _variant_phi(values, savepoint, inner)


def _variant_phi(values: Sequence[Any], savepoint: Savepoint, inner: set[Symbol]) -> Phi:
    options = [option for value in values for option in _options_of(value)]
    description = " or ".join(dict.fromkeys(map(_described, options)))
    groups: dict[Hashable, list[Any]] = {}
    for option in options:
        groups.setdefault(_kind_of(option), []).append(option)
    are_held = all(
        is_number(x) or type(x) in (FakeArray, tuple) or _outlives(x, savepoint, inner)
        for x in options
    )
    # More lengths of tuples are a sign of one that grows.
    tuples = sum(type(group[0]) is tuple for group in groups.values())
    fits = are_held and 1 < len(groups) <= _MOST_OPTIONS and tuples <= 2
    if not (fits and current_context().evaluator.takes_variant(any(map(_stays_a_view, options)))):
        raise MergeConflict(description)
    phis = [phi_of(group, savepoint, inner) for group in groups.values()]
    return VariantPhi(list(groups), phis, description)


def _options_of(value: Any) -> tuple[Any, ...]:
    return value.options if isinstance(value, Variant) else (value,)


def _kind_of(value: Any) -> Any:
    """A key that is equal for the options of variants that one phi can hold."""
    if is_number(value):
        return "number"
    if _stays_a_view(value):
        return value.storage, value.extents, tuple(run[1:] for run in value.index_map.runs)
    if type(value) is FakeArray:
        return value.dtype, value.ndim
    if type(value) is tuple:
        return tuple, len(value)
    return (type(value), repr(value)) if libraries.is_literal(value) else id(value)


def _stays_a_view(value: Any) -> bool:
    """Whether this is a part of an array that is written later, as `best = population[i]` is."""
    if type(value) is not FakeArray or not current_context().inputs.plan.as_data:
        return False
    is_part = value.index_map.runs and product(value.extents) != product(value.storage.value.shape)
    return bool(is_part and current_context().lists.group_of(views_of(value.storage)))


def _long_phi(values: Sequence[Any]) -> Phi | None:
    """The phi of Python ints, if some may be past 64 bits."""
    if not all(union_of(value).types == (int,) for value in values):
        return None
    if RoundedInt in map(type, values):
        return RoundedPhi()
    ranges = [
        (x.low, x.high) if isinstance(x, WideInt) else (x, x) if type(x) is int else (-(2**63), 0)
        for x in values
    ]
    widths = [max(high, ~low).bit_length() for low, high in ranges]
    context = current_context()
    if max(widths) < 64 or not context.inputs.plan.lists_grow:
        return None
    # A width that grows in two passes over a loop would do so in all of them.
    if len({*accumulate(widths, max)} - {*range(64)}) < 2 or len(values) < 3:
        return WidePhi(max(widths), any(low < 0 for low, _ in ranges))
    return (
        RoundedPhi()
        if context.locate() in context.inputs.plan.limited
        else WidePhi(MOST_BITS, True)
    )


def scalar_phi(values: Sequence[Any]) -> ScalarPhi:
    strong = [value.dtype for value in values if not python_type(value)]
    dtype = np.result_type(*strong, *(kind(0) for kind in map(python_type, values) if kind))
    for value in values:
        if (kind := python_type(value)) and not holds_exactly(dtype, value):
            dtype = np.result_type(dtype, kind)
    types = {kind for value in values for kind in union_of(value).types}
    return ScalarPhi(dtype, not strong, tuple(sorted(types, key=repr)))


def _array_phi(arrays: Sequence[FakeArray], savepoint: Savepoint, inner: set[Symbol]) -> Phi:
    first = arrays[0]
    if varying_axes([array.extents for array in arrays], inner):
        return _in_own_memory(arrays, inner)
    runs: list[Any] = [array.index_map.runs for array in arrays]
    share_storage = len({(array.storage, array.part, array.writeable) for array in arrays}) == 1
    differ_in_start = all(runs) and len({tuple(run[1:] for run in each) for each in runs}) == 1
    if share_storage and savepoint.predates(first.storage) and differ_in_start:
        starts = [{run.start for run in column} for column in zip(*runs)]
        axes = tuple(
            axis for axis, each in enumerate(starts) if len(each) > 1 or inner & symbols_in(*each)
        )
        index = tuple(
            position - runs[0][axis].start if axis in axes else position
            for axis, position in enumerate(first.index_map.index)
        )
        # A start has a range only if the view is a fixed, positive length along that axis.
        lengths = (first.extents[along] for a in axes if (along := runs[0][a].axis) is not None)
        if 0 not in first.extents and all(isinstance(length, int) for length in lengths):
            index_map = IndexMap(first.extents, index)
            return ViewPhi(FakeArray(first.storage, index_map, first.writeable, first.part), axes)
    return _in_own_memory(arrays, inner)


def _in_own_memory(arrays: Sequence[FakeArray], inner: set[Symbol]) -> ArrayPhi:
    """A phi in the memory order that the arrays agree on, and else in C order."""
    dtype, orders, plain = (
        arrays[0].dtype,
        set(map(memory_order, arrays)),
        (*range(arrays[0].ndim),),
    )
    order = plain if len(orders) > 1 else next(iter(orders))
    guessed = any(array.has_guessed_layout for array in arrays)
    has_strides = not (guessed or all(x.permuted(order).as_seen.is_packed("C") for x in arrays))
    shapes = [tuple(array.extents[axis] for axis in order) for array in arrays]
    varying = varying_axes(shapes, inner)
    limits = tuple(
        _widened_limit(column, inner) if axis in varying else column[0]
        for axis, column in enumerate(zip(*shapes))
    )
    carrier = None
    if varying:
        is_unlimited = LARGEST_SIZE in limits
        carrier = (
            open_type(dtype, limits, varying)
            if is_unlimited
            else carrier_type(dtype, shapes, inner)
        )
    return ArrayPhi(
        ArrayType(dtype, limits),
        varying,
        all_fixed=not (varying and any(symbols_in(*shape) for shape in shapes)),
        order=None if order == plain else order,
        has_strides=has_strides,
        order_is_guessed=guessed,
        mixes_orders=len(orders) > 1,
        carrier=carrier,
    )


def _widened_limit(sizes: Sequence[Size], inner: set[Symbol]) -> Size:
    """A limit on the sizes, which after the first two are from further passes over a loop.

    A size that outgrows the limit that it was captured with may do so again, and so gets none.
    """
    limit = common_limit(sizes[:2], inner)
    holds = all(provably_le(common_limit([size], inner), limit) for size in sizes[2:])
    return limit if holds else LARGEST_SIZE


def _identical(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is FakeArray:
        return same_view(a, b)
    if isinstance(a, FakeNumber):
        return a.symbolic is not None and a.symbolic == b.symbolic
    return libraries.is_literal(a) and libraries.is_literal(b) and repr(a) == repr(b)


def _outlives(value: Any, savepoint: Savepoint, inner: set[Symbol]) -> bool:
    """Whether `value` can be used as it is after the region."""
    if type(value) is FakeArray:
        return savepoint.predates(value.storage) and inner.isdisjoint(value.index_map.symbols)
    if isinstance(value, FakeNumber) and value.symbolic is not None:
        return inner.isdisjoint(value.symbolic.symbols)
    return (
        value is MISSING
        or libraries.is_literal(value)
        or libraries.is_fixed(value)
        or current_context().sources.source_of(value) is not None
        or id(value) in savepoint.known
    )


def _if_assigned(value: Any) -> Any:
    return value.value if isinstance(value, MaybeUnbound) else DEAD if value is MISSING else value


def _unless_none(value: Any) -> Any:
    return value.value if isinstance(value, MaybeNone) else DEAD if value is None else value


def _zeros(type_: ArrayType) -> Value:
    return full(type_.shape, np.zeros((), type_.dtype)[()]).value


def _described(value: Any) -> str:
    if type(value) is FakeArray:
        return f"an array of {value.dtype} with shape {value.extents}"
    if libraries.is_literal(value):
        return repr(value)
    parts = split_container(value)
    return f"a {type_of(value).__name__}" + (f" of {parts[0].size} items" if parts else "")
