"""Matches tangents and adjoints to the structure of the arguments and results they belong to."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from types import MemberDescriptorType
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import as_array, cast
from tenfuse.decompositions.extents import conform
from tenfuse.frontends.numpy.values.containers import (
    leaves,
    map_leaves,
    refuse_chunks,
    split_container,
)
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.guards import MISSING
from tenfuse.frontends.numpy.values.proxies import DynamicContainer, ObjectProxy, type_of
from tenfuse.ir.dtypes import kind
from tenfuse.ir.graph import ArrayType, Value
from tenfuse.tracing.array import FakeArray, FakeScalar
from tenfuse.tracing.number import FakeNumber
from tenfuse.tracing.operand import Fake


def is_numeric(leaf: Any) -> bool:
    if isinstance(leaf, DynamicContainer):  # Its numbers would be taken for constants.
        refuse_chunks(leaf)
    return isinstance(leaf, Fake | int | float | complex | np.number | np.bool_)


def is_inexact(leaf: Any) -> bool:
    return is_numeric(leaf) and kind(as_array(leaf).dtype) in "fc"


def numbers_in(tree: Any) -> list[Any]:
    return [leaf for leaf in leaves(tree) if is_numeric(leaf)]


def values_in(tree: Any) -> list[Value]:
    return [as_array(leaf).value for leaf in numbers_in(tree)]


def holding(value: Value, like: Any) -> Any:
    """`value` as a C-ordered array, a NumPy scalar or a Python number, whichever `like` is."""
    if type_of(like) is np.ndarray:
        return FakeArray.holding(value)
    return FakeScalar.holding(value) if issubclass(type_of(like), np.generic) else FakeNumber(value)


def with_values(tree: Any, values: Iterable[Value]) -> Any:
    """`tree` with its arrays and numbers replaced, each by one of the same kind."""
    remaining = iter(values)
    return map_leaves(
        lambda leaf: holding(next(remaining), leaf) if is_numeric(leaf) else leaf, tree
    )


def is_outer_object(value: Any) -> bool:
    return isinstance(value, ObjectProxy) and not isinstance(value.fields, dict)


def is_outer_dataclass(value: Any) -> bool:
    return is_outer_object(value) and dataclasses.is_dataclass(value.cls)


def attributes_of(instance: Any) -> dict[str, Any]:
    """All that an object from outside holds."""
    context, owner = current_context(), instance.fields.owner
    stored = context.guards.same(f"[*getattr({owner}, '__dict__', ())]", f"dir({owner.path})")
    members = (pair for cls in instance.cls.__mro__ for pair in vars(cls).items())
    slots = [
        name for name, x in members if isinstance(x, MemberDescriptorType) and name != "__dict__"
    ]
    found = {
        name: instance.fields.get(name) for name in (*stored, *slots, *instance.fields.current)
    }
    return {name: value for name, value in found.items() if value is not MISSING}


def fields_of(instance: ObjectProxy, ancestors: tuple[ObjectProxy, ...] = ()) -> dict[str, Any]:
    """A dataclass's fields. Those of a plain object are the attributes that hold floats."""
    if dataclasses.is_dataclass(instance.cls):
        names = [field.name for field in dataclasses.fields(instance.cls)]
        return {name: current_context().evaluator.get_attribute(instance, name) for name in names}
    if any(instance is each for each in ancestors):
        raise TypeError(f"a differentiated {instance.cls.__name__} must not hold itself")

    def has_floats(leaf: Any) -> bool:
        is_object = is_outer_object(leaf)
        return bool(fields_of(leaf, (*ancestors, instance))) if is_object else is_inexact(leaf)

    attributes = attributes_of(instance).items()
    return {name: x for name, x in attributes if any([*map(has_floats, leaves(x))])}


def expand_objects(tree: Any) -> Any:
    """`expand_dataclasses`, for any object from outside that has fields."""

    def open_(leaf: Any) -> Any:
        fields = fields_of(leaf) if is_outer_object(leaf) else None
        is_opened = fields or is_outer_dataclass(leaf)
        return ObjectProxy(leaf.cls, expand_objects(fields)) if is_opened else leaf

    return map_leaves(open_, tree)


def expand_dataclasses(tree: Any) -> Any:
    """`tree` with each proxy for a real dataclass turned into a container of its fields."""

    def open_(leaf: Any) -> Any:
        return (
            ObjectProxy(leaf.cls, expand_dataclasses(fields_of(leaf)))
            if is_outer_dataclass(leaf)
            else leaf
        )

    return map_leaves(open_, tree)


def conformed(given: Any, type_: ArrayType, role: str) -> Value:
    """A tangent or an adjoint from the user, as a value of the type that it belongs to."""
    array = as_array(given)
    sizes = (pair for pair in zip(array.extents, type_.shape) if {*map(type, pair)} == {int})
    if array.ndim != len(type_.shape) or any(have != want for have, want in sizes):
        raise ValueError(f"{role} has the shape {array.extents}, and must have {type_.shape}")
    value: Value = cast(
        conform(array, type_.shape, f"{role} has the wrong shape"), type_.dtype
    ).value
    return value


def aligned(given: Any, like: Any, role: str) -> Any:
    """`given` with the keys and attributes of its containers in the order of those of `like`."""
    mine, theirs = split_container(given), split_container(like)
    if not (mine and theirs):
        return given
    (layout, items), keys = mine, theirs[0].keys
    if isinstance(layout.keys, tuple) and isinstance(keys, tuple):
        if set(layout.keys) != set(keys):
            raise TypeError(f"{role} has the keys {[*layout.keys]}, and must have {[*keys]}")
        layout, items = layout._replace(keys=keys), [items[layout.keys.index(key)] for key in keys]
    if len(items) != len(theirs[1]):
        return given
    return layout.build([aligned(*pair, role) for pair in zip(items, theirs[1])])


def seeds_for(given: Any, like: Any, types: Sequence[ArrayType], role: str) -> list[Value]:
    """The values of a tangent or an adjoint for `like`, whose numbers have these types."""
    parts = numbers_in(aligned(expand_objects(given), like, f"the {role}"))
    if len(parts) != len(types):
        raise TypeError(f"expected {len(types)} arrays or numbers as the {role}, not {len(parts)}")
    return [conformed(part, type_, f"the {role}") for part, type_ in zip(parts, types)]


def derivatives_like(tree: Any, values: Iterable[Value]) -> Any:
    """Derivatives built like `tree`, with NumPy's scalars for Python's numbers."""
    return map_leaves(
        lambda leaf: FakeScalar.holding(leaf.value) if isinstance(leaf, FakeNumber) else leaf,
        with_values(tree, values),
    )
