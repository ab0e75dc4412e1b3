"""Operators whose results have sizes that depend on data."""

from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, cast, full
from tenfuse.decompositions.distinct import distinct, repeated_places
from tenfuse.decompositions.extents import any_size, require
from tenfuse.frontends.torch.aten.conventions import aten
from tenfuse.ir.dtypes import BOOL


@aten("nonzero.default")
def nonzero(x: Array) -> Array:
    return np.argwhere(x) if x.ndim else np.argwhere(x[None])[:, :0]


@aten("masked_select.default")
def masked_select(x: Array, mask: Array) -> Array:
    x, mask = np.broadcast_arrays(x, cast(mask, BOOL))
    return x.reshape(-1)[mask.reshape(-1)]


def _distinct(x: Array, dim: int | None, sort: bool, inverse: bool, counts: bool) -> list[Array]:
    """The values, inverse and counts. Without `dim`, those that are not asked for are empty."""
    if dim is not None:
        dim, inverse, counts = dim % x.ndim, True, True
    found, nothing = distinct(x, dim, sort), full((0,), 0)
    return [
        found.values,
        found.inverse if inverse else nothing,
        found.counts if counts else nothing,
    ]


@aten("_unique2.default")
def unique(
    x: Array, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> list[Array]:
    return _distinct(x, None, True, return_inverse, return_counts)


aten("_unique.default")(lambda *args, **settings: unique(*args, **settings)[:2])


@aten("unique_dim.default")
def unique_dim(
    x: Array,
    dim: int,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> list[Array]:
    return _distinct(x, dim, True, return_inverse, return_counts)


@aten("unique_consecutive.default")
def unique_consecutive(
    x: Array, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> list[Array]:
    return _distinct(x, dim, False, return_inverse, return_counts)


@aten("repeat_interleave.Tensor")
def repeat_interleave(repeats: Array, *, output_size: Any = None) -> Array:
    return repeated_places(repeats, None if output_size is None else any_size(output_size))


@aten("bincount.default")
def bincount(x: Array, weights: Array = None, minlength: Any = 0) -> Array:
    return np.bincount(x, weights, minlength)


@aten("sym_constrain_range sym_constrain_range_for_size")
def constrain_range(size: Any, *, min: int | None = None, max: int | None = None) -> None:
    holds = (min is None or size >= min) & (max is None or size <= max)
    require(holds, RuntimeError, f"{{}} is not from {min} to {max}", size)
