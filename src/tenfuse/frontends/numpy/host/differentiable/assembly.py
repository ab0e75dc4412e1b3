"""Rules for the sparse matrices that loops fill, element by element.

A list of entries cannot pass from trip to trip, so such a matrix also has a dense copy that follows
its changes. A program that never needs the copy drops it.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tenfuse.cost_model.fixed import MAX_DENSE_COPY
from tenfuse.decompositions.basics import as_array, cast, full
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.host.differentiable import sparse_matrices  # noqa: F401
from tenfuse.frontends.numpy.host.differentiable.entries import entries_of, is_sparse, shape_of
from tenfuse.frontends.numpy.host.differentiable.rules import (
    RULES,
    Plain,
    insist,
    is_constant,
    may_be_active,
    rule,
    with_derivative_of,
)
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.library_objects import LibraryObject


def _copying(home: str, name: str) -> None:
    """Adds the dense copy to the rule of a call that makes such a matrix."""
    with_entries: Callable[..., Any] = RULES[f"{home}.{name}"]

    @rule(home, name, always=True)
    def make(plain: Plain, /, *args: Any, **keywords: Any) -> Any:
        made, source = plain(), [*args, *keywords.values()][0]
        (height, width), dtype = shape_of(made), made.sample.dtype
        is_blank = type(source) is tuple
        if not (is_blank or is_constant(made)):
            with_entries(plain, *args, **keywords)
        insist(dtype.kind in "fc" and height * width <= MAX_DENSE_COPY)
        insist(made is not source and len(made.relatives) == 1)
        made.dense = full((height, width), cast(0, dtype)) if is_blank else entries_of(made).dense()
        return made


for _form in ("lil", "dok"):
    _copying("scipy.sparse", f"{_form}_matrix")
    _copying("scipy.sparse", f"{_form}_array")
    _copying("_spbase", f"to{_form}")


def _get(plain: Plain, owner: LibraryObject, key: Any) -> Any:
    if getattr(owner, "dense", None) is None or is_sparse(plain()):
        return RULES["_spbase.__getitem__"](plain, owner, key)
    return with_derivative_of(owner.dense[key], plain())


def _set(plain: Plain, owner: LibraryObject, key: Any, value: Any) -> None:
    insist(isinstance(owner, LibraryObject))
    dense, part = owner.dense, entries_of(value).dense() if is_sparse(value) else as_array(value)
    is_active = may_be_active(owner.token.value, part.value)
    if is_active and owner.region is current_context().region:
        with suppress(UnsupportedError):  # The copy may still follow, and `plain` raises again.
            RULES["_spbase.__setitem__"](plain, owner, key, value)
    plain()
    if dense is not None:
        target = as_array(dense[key])
        dense[key] = part.reshape(target.shape) if part.ndim > target.ndim else part
        owner.dense = dense


for _class in ("_lil_base", "_dok_base"):
    rule(_class, "__getitem__")(_get)
    rule(_class, "__setitem__", always=True)(_set)
