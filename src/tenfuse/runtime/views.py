"""Makes results share memory with arguments, and with each other, where the program's own do.

The code fills a fresh array for each result, and a `ResultView` says what should take its place.
Its formulas name `Dim`s, and have `"#k"` for a position along the result's axis k.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tenfuse.runtime.formulas import Formula, evaluate
from tenfuse.runtime.program import Array


@dataclass(frozen=True)
class ResultView:
    """`index` leads from a position in `output` to one in its base, or is None for all of that.

    If `strides` are given, in elements, it is a view only of a base that has them. `part` is
    "real" or "imag" for that part of a complex base.
    """

    output: int
    index: list[Formula] | None
    strides: list[Formula] | None
    part: str | None
    writeable: bool


@dataclass(frozen=True)
class Base:
    """Memory that `views` share: an argument's, or else that of an array of this type."""

    input: int | None
    dtype: str
    shape: list[Formula]
    views: list[ResultView]


def shared(
    bases: Sequence[Base], inputs: Sequence[Any], outputs: Sequence[Any], sizes: Mapping[str, int]
) -> list[Any]:
    """The outputs, with views in the place of copies. On a GPU only whole arrays are shared."""
    results = list(outputs)
    for base in bases:
        wholes = [outputs[v.output] for v in base.views if v.index is None and not v.part]
        if base.input is not None or wholes:
            array = wholes[0] if base.input is None else inputs[base.input]
            taken = _views_of(array, base.views, outputs, sizes)
        else:
            array = np.empty([evaluate(n, sizes) for n in base.shape], base.dtype)
            taken = _views_of(array, base.views, outputs, sizes)
            if not any(np.shares_memory(*pair) for pair in combinations(taken.values(), 2)):
                continue
            for output, view in taken.items():
                view[...] = outputs[output]
        for each in base.views:
            result = results[each.output] = taken.get(each.output, outputs[each.output])
            if not each.writeable and isinstance(result, np.ndarray):
                results[each.output] = np.broadcast_to(result, result.shape)
    return results


def _views_of(
    base: Any, views: Sequence[ResultView], outputs: Sequence[Any], sizes: Mapping[str, int]
) -> dict[int, Any]:
    taken = {}
    for view in views:
        output = outputs[view.output]
        if type(output) is not type(base):
            continue
        whole = getattr(base, view.part) if view.part else base
        if view.index is None:
            taken[view.output] = whole
        elif isinstance(base, np.ndarray) and output.size and _fits(base, view, sizes):
            taken[view.output] = _strided(whole, view.index, output.shape, sizes)
    return taken


def _fits(base: Array, view: ResultView, sizes: Mapping[str, int]) -> bool:
    wanted = (evaluate(stride, sizes) * base.itemsize for stride in view.strides or ())
    return all(n == 1 or a == b for n, a, b in zip(base.shape, base.strides, wanted))


def _strided(
    base: Array, index: Sequence[Formula], shape: Sequence[int], sizes: Mapping[str, int]
) -> Array:
    def place(axis: int | None) -> list[int]:
        """Where one step along `axis` leads in the base."""
        values = {**sizes, **{f"#{k}": int(k == axis) for k in range(len(shape))}}
        return [evaluate(position, values) for position in index]

    start = place(None)
    strides = [
        sum((to - at) * stride for to, at, stride in zip(place(axis), start, base.strides))
        for axis in range(len(shape))
    ]
    corner: Any = (*(slice(at, at + 1) for at in start), ...)
    # NumPy's interface for arrays has no code for bfloat16.
    return as_strided(base[corner].view(f"V{base.itemsize}"), shape, strides).view(base.dtype)
