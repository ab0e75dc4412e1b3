"""ONNX's rules for dtypes and axes, where they differ from NumPy's."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, TypeVar

from numpy.lib.array_utils import normalize_axis_index

from tenfuse.decompositions.basics import Array, as_array, cast, widened
from tenfuse.decompositions.extents import as_axes
from tenfuse.decompositions.registry import Function, register_decomposition
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.onnx.data_propagation import numbers
from tenfuse.ir.dtypes import kind
from tenfuse.tracing.array import FakeArray

T = TypeVar("T")


def onnx(names: str) -> Callable[[Function], Function]:
    """Registers a rule under each of the space-separated names."""
    return register_decomposition([f"onnx.{name}" for name in names.split()])


def arithmetic(names: str) -> Callable[[Function], Function]:
    """Registers a rule that gets halves as float32. Float results get the first input's dtype."""

    def register(rule: Function) -> Function:
        @wraps(rule)
        def wrapped(first: Array, /, *others: Array, **attributes: Any) -> Any:
            inputs = (widened(x) if isinstance(x, FakeArray) else x for x in (first, *others))
            result = rule(*inputs, **attributes)
            if isinstance(result, tuple):
                return tuple(like(first, each) for each in result)
            return like(first, result)

        onnx(names)(wrapped)
        return rule

    return register


def like(x: Array, result: Array) -> Array:
    return cast(result, x.dtype) if kind(as_array(result).dtype) == "f" else result


def expand_function(names: str, domain: str = "onnx") -> None:
    """Registers operators that are computed by their function bodies in the standard."""
    register = register_decomposition([f"{domain}.{name}" for name in names.split()])
    register(lambda *inputs, node, **attributes: node.expand_function())


def axis_of(x: Array, axis: int) -> int:
    return normalize_axis_index(axis, x.ndim)


def axes_of(x: Array, axes: Array) -> tuple[int, ...]:
    """The axes in an input or an attribute. None stands for all of them."""
    return as_axes(None if axes is None else numbers(axes, "the axes"), x.ndim)


def axes_from(x: Array, axis: int) -> tuple[int, ...]:
    return tuple(range(axis_of(x, axis), x.ndim))


def on_axis(vector: Array, axis: int, rank: int) -> Array:
    """A vector that broadcasts along one axis."""
    return vector[(slice(None), *[None] * (rank - axis - 1))]


def chosen(attribute: str, value: Any, meanings: Mapping[Any, T]) -> T:
    if value not in meanings:
        raise UnsupportedError(f"the attribute {attribute}={value!r} is not supported")
    return meanings[value]


def one_of(attribute: str, value: str, choices: str) -> str:
    return chosen(attribute, value, {choice: choice for choice in choices.split()})


def refuse_attributes(attributes: Mapping[str, Any]) -> None:
    """Refuses the attributes that a rule took with `**` and did not use."""
    for name, value in attributes.items():
        chosen(name, str(value), {})
