"""Checks that the arguments and the result of a function suit a derivative."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tenfuse.decompositions.basics import as_array
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.autodiff.tangents import (
    expand_objects,
    is_inexact,
    is_numeric,
    values_in,
)
from tenfuse.frontends.numpy.values.containers import DICTS, leaves, split_container
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.proxies import MaybeNone, type_of
from tenfuse.frontends.numpy.values.variants import Variant, for_each_option
from tenfuse.ir.dtypes import kind


def differentiable(arguments: dict[int, Any]) -> dict[int, Any]:
    """The arguments, by position, with the structure that their derivatives have."""
    expanded: dict[int, Any] = expand_objects(arguments)
    for position, argument in expanded.items():
        for path, leaf in _with_paths(argument, ""):
            if leaf is not None and not is_inexact(leaf):
                where = f"{path} of argument" if path else "argument"
                way_out = "make it a float, or " if is_numeric(leaf) else ""
                raise TypeError(
                    f"derivatives are taken along floats and complex numbers, not along "
                    f"{_described(leaf)}, which is {where} {position}: {way_out}pass it in an "
                    "argument that is not differentiated"
                )
    return expanded


def _with_paths(tree: Any, path: str) -> Iterator[tuple[str, Any]]:
    if not (parts := split_container(tree)):
        yield path, tree
        return
    spec, items = parts
    names = getattr(spec.kind, "_fields", spec.keys)
    keys = names if isinstance(names, tuple) and len(names) == len(items) else range(len(items))
    for key, item in zip(keys, items):
        is_attribute = isinstance(key, str) and spec.kind not in DICTS
        yield from _with_paths(item, f"{path}.{key}" if is_attribute else f"{path}[{key!r}]")


def scalar(result: Any, holomorphic: bool) -> Any:
    """The result of a function whose gradient is wanted."""
    if isinstance(result, Variant):  # Such as an array on one path, and `np.inf` on another.
        return for_each_option(_as_number, result, holomorphic)
    result = result.present() if isinstance(result, MaybeNone) else result
    result = result * 1.0 if type_of(result) is int else result
    if not is_inexact(result) or values_in(result)[0].shape:
        raise TypeError(
            f"a gradient needs a function that returns one float, not {_described(result)}; "
            "for more, use has_aux=True, jacobian, vjp or jvp"
        )
    if has_complex(result) and not holomorphic:
        raise TypeError(
            "a gradient needs a function that returns one float, not a complex number; if the "
            "function is holomorphic, say holomorphic=True, and else use vjp or jvp"
        )
    return result


def _as_number(result: Any, holomorphic: bool) -> Any:
    return as_array(scalar(result, holomorphic))[()]


def refuse_hidden_numbers(result: Any) -> None:
    """Refuses a result with a part that may hold floats, which would get no derivative."""
    for leaf in leaves(result):
        if isinstance(leaf, MaybeNone | Variant):
            raise UnsupportedError("a differentiated result must have one structure on all paths")
        if isinstance(leaf, OpaqueObject) and not leaf.source:
            raise UnsupportedError(f"a differentiated result cannot hold {leaf.description}")


def has_complex(tree: Any) -> bool:
    return any(kind(value.dtype) == "c" for value in values_in(tree))


def require_complex(arguments: Any, result: Any) -> None:
    if any(kind(value.dtype) != "c" for value in values_in((arguments, result))):
        raise TypeError("holomorphic=True needs complex arguments and complex results")


def _described(leaf: Any) -> str:
    if isinstance(leaf, OpaqueObject):
        return leaf.description
    if type_of(leaf).__name__ == "ndarray" and is_numeric(leaf):
        return f"an array of {leaf.dtype} with the shape {leaf.extents}"
    return f"a value of type {type_of(leaf).__name__}"
