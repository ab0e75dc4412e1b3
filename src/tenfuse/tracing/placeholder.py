"""Arrays with no data as users hold them: outside a capture, with `Dim`s for sizes."""

from __future__ import annotations

import keyword
import math
import re
from collections.abc import Sequence
from typing import Any

from tenfuse.cost_model.fixed import (
    MAX_CREDIBLE_BOUND,
    TYPICAL_BATCH,
    TYPICAL_ELEMENTS,
    TYPICAL_TOKENS,
    UNBOUNDED_ESTIMATE,
)
from tenfuse.ir.dtypes import DType
from tenfuse.ir.sizes import LARGEST_SIZE, Size, Symbol, terms
from tenfuse.runtime.sizing import Dim
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import FakeNumber
from tenfuse.tracing.trace import current_region


class DimSymbol(Symbol):
    """The size that a `Dim` stands for. `usual` is typical of one that names no such size."""

    def __init__(self, dim: Dim, usual: int = UNBOUNDED_ESTIMATE) -> None:
        # The name goes into generated code, beside the `s0`, `s1`, ... of sizes made from data.
        is_plain = dim.name.isidentifier() and not re.fullmatch(r"s\d+", dim.name)
        name = dim.name
        if not is_plain or keyword.iskeyword(name):
            name = "dim_" + re.sub(r"[^A-Za-z0-9]", lambda match: f"_{ord(match[0]):x}", name)
        most = LARGEST_SIZE if dim.max is None else min(dim.max, LARGEST_SIZE)
        typical = min(max(usual, dim.min), most) if dim.typical is None else dim.typical
        super().__init__(name, dim.min, most, typical)
        self.dim = dim
        if dim.typical is not None:
            # Caches hand back any equal symbol, which must not be of a `Dim` that names no size.
            self.key += "!"
            self.symbols = frozenset([self])


def usual_shape(dtype: DType, shape: Sequence[int | Dim]) -> list[int]:
    """A guess at the sizes that an input usually has."""
    usual = [n if isinstance(n, int) else n.typical for n in shape]
    are_tokens = dtype.kind != "f" and len(shape) == 2
    if usual[:1] == [None] and None in usual[1:] and (are_tokens or len(shape) > 2):
        usual[0] = TYPICAL_BATCH
    share = TYPICAL_ELEMENTS / math.prod(n for n in usual if n)
    each = TYPICAL_TOKENS if are_tokens else share ** (1 / max(usual.count(None), 1))
    return [1 << max(round(math.log2(each)), 1) if n is None else n for n in usual]


def shown(size: Size) -> Any:
    """An int, a `Dim`, or a formula that prints as Python and has an `interval`."""
    own = (atom for atom in terms(size) if isinstance(atom, DimSymbol) and atom.expr == size)
    return next((symbol.dim for symbol in own), size)


def as_dim(size: Size) -> int | Dim:
    """A formula becomes a `Dim` of its own."""
    size = shown(size)
    if isinstance(size, int | Dim):
        return size
    low, high = size.interval
    return Dim(repr(size), int(max(low, 0)), None if high > MAX_CREDIBLE_BOUND else int(high))


class Placeholder(FakeArray):
    """What `fake` and `infer` return. `library` is "torch" if it was described in its terms."""

    device = "cpu"
    library = "numpy"
    base: Placeholder | None = None  # The argument or earlier result whose memory it shares.

    @property  # type: ignore[misc]
    def shape(self) -> tuple[Any, ...]:
        return _outside(super().shape)

    @property
    def strides(self) -> tuple[Any, ...]:
        return _outside(super().strides)

    def __repr__(self) -> str:
        return f"fake({self.extents}, {self.dtype})"

    __str__ = __repr__  # type: ignore[assignment]

    def __format__(self, specification: str) -> str:  # type: ignore[override]
        return format(repr(self), specification)


def _outside(sizes: tuple[Any, ...]) -> tuple[Any, ...]:
    if current_region() is not None:
        return sizes
    return tuple(shown(n.symbolic) if isinstance(n, FakeNumber) else n for n in sizes)  # type: ignore[arg-type]
