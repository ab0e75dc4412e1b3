"""The attributes, methods and operators of libraries' objects, as host calls."""

from __future__ import annotations

import copy
import io
import logging
import operator
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from tenfuse.errors import FinalRefusal
from tenfuse.frontends.numpy.host import differentiable, draws, solvers, sparse
from tenfuse.frontends.numpy.host.emit import RANDOM
from tenfuse.frontends.numpy.host.library_calls import DeferredMethod, by_trial
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.library_objects import LibraryObject, is_library_object
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.special_methods import ARITHMETIC

# The methods that change their object, beside those whose names begin with "set" or "add_".
_CHANGING = {
    *("sort_indices", "sum_duplicates", "eliminate_zeros", "prune", "check_format", "extend"),
    *("sort_vertices_of_regions", "close", "__setitem__"),
    *("update", "pop", "popitem", "clear"),
}
# These give a list or a set whose length depends on the data, or change what is guarded.
_UNSUPPORTED = {"resize", "set_shape", "query_ball_tree", "keys", "values", "items"}


def attribute(owner: OpaqueObject, name: str) -> Any:
    sample = owner.sample
    if isinstance(sample, RANDOM):
        return draws.method_of(owner, name)
    if isinstance(owner, solvers.LazyOperator):
        return owner.attribute(name)
    if sample is sys.float_info or sample is sys.version_info:  # Each is its class's only object.
        return getattr(sample, name)
    is_known = isinstance(sample, io.IOBase | logging.Logger) or is_library_object(sample)
    if is_known and (name in _UNSUPPORTED or not is_library_object(sample)):
        raise FinalRefusal(f"{_label(owner, name)} cannot be compiled: use it outside the function")
    if not is_known:
        owner.refuse()
    # A result's attributes may differ from those of its sample.
    is_open = isinstance(sample, dict) and not owner.source and not hasattr(dict, name)
    if callable(getattr(type(sample), name, None)) and (name != "__call__" or callable(sample)):
        return partial(_call_method, owner, name)
    if owner.source:
        return current_context().sources.part(owner.source, f".{name}")
    if owner.shape_key and name in ("shape", "dtype", "ndim", "format"):
        return getattr(sample, name)
    if not (is_open or name in dir(sample)):
        return getattr(sample, name)  # It raises `AttributeError`.
    plain = partial(by_trial, _label(owner, name), getattr, (owner, name), {})
    return differentiable.member(owner, name, (), {}, plain)


def _label(owner: OpaqueObject, name: str) -> str:
    return f"{type(owner.sample).__name__}.{name}"


def _call_method(owner: OpaqueObject, name: str, /, *args: Any, **keywords: Any) -> Any:
    is_list = name == "query_ball_point" and not keywords.get("return_length")
    if is_list or (name == "query_pairs" and keywords.get("output_type") != "ndarray"):
        raise FinalRefusal(
            f"{_label(owner, name)} gives a list or a set of any length: "
            'use query, or query_pairs with output_type="ndarray"'
        )
    plain = partial(_plain_method, owner, name, args, keywords)
    return differentiable.member(owner, name, args, keywords, plain)


def _plain_method(owner: OpaqueObject, name: str, args: Any, keywords: Any) -> Any:
    if not keywords and (product := sparse.product(owner, name, args)) is not None:
        return product
    changes = name in _CHANGING or name.startswith(("set", "add_")) or keywords.get("inplace")
    changed = _to_change(owner) if changes else None
    return by_trial(_label(owner, name), DeferredMethod(owner, name), args, keywords, None, changed)


def _to_change(owner: OpaqueObject) -> LibraryObject:
    """`owner`, with a sample that a trial may change."""
    if not isinstance(owner, LibraryObject):
        raise FinalRefusal(f"{owner.description} is changed: change a copy that is made inside")
    owner.before_change()
    owner.sample = copy.deepcopy(owner.sample)
    return owner


def special(owner: OpaqueObject, name: str) -> Callable[..., Any] | None:
    """`len` or `bool` of an object, which may be known only at run time."""
    function = {"__len__": len, "__bool__": bool}.get(name)
    if function is None or not is_library_object(owner.sample):
        return None
    if function is bool and not any(hasattr(owner.sample, x) for x in ("__bool__", "__len__")):
        return lambda: True
    return lambda: by_trial(_label(owner, name), function, (owner,), {})


def operate(owner: OpaqueObject, name: str, *operands: Any) -> Any:
    """An operator, by the name of its method. Python's own dispatch is left to run time."""
    if isinstance(owner, solvers.LazyOperator) and name in ("__matmul__", "__mul__"):
        return owner.attribute("dot")(*operands)
    if not is_library_object(owner.sample) or isinstance(owner, solvers.LazyOperator):
        owner.refuse()
    plain = partial(_plain_operator, owner, name, operands)
    return differentiable.member(owner, name, operands, {}, plain)


def _plain_operator(owner: OpaqueObject, name: str, operands: Any) -> Any:
    if (product := sparse.product(owner, name, operands)) is not None:
        return product
    stem, label = name.strip("_"), _label(owner, name)
    side = stem[0] if stem[1:] in ARITHMETIC.split() else ""
    if side == "r":
        function = getattr(operator, f"__{stem[1:]}__", divmod)
        return by_trial(label, function, (*operands, owner), {})
    if side == "i":
        # The base class of sparse matrices declines every operator in place.
        home = next((cls for cls in type(owner.sample).__mro__ if name in vars(cls)), None)
        if home is None or home.__name__ == "_spbase":
            return NotImplemented
    changed = _to_change(owner) if side or name == "__setitem__" else None
    return by_trial(label, getattr(operator, name, divmod), (owner, *operands), {}, None, changed)
