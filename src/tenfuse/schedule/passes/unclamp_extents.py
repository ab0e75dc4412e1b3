"""Lets a nest's extent go below zero, where it was clamped there. Both mean that there is no point.

Slices of an array of run-time size then differ by constants, as fusion and sliding windows need.
Matrix products stay as they are, since their axes are multiplied together.

    map i < max(0, n - 2):          =>      map i < n - 2:
      y[i] = x[i + 2] - x[i]                  y[i] = x[i + 2] - x[i]
"""

from __future__ import annotations

from tenfuse.ir.estimates import is_given
from tenfuse.ir.indexing import index_of
from tenfuse.ir.sizes import Size, as_clamp
from tenfuse.loopir.dependence import rewrite_runs
from tenfuse.loopir.statements import LoopProgram, Nest
from tenfuse.schedule.matmul.matching import is_matmul


def unclamp_extents(program: LoopProgram) -> None:
    rewrite_runs(program.body, lambda run: [*map(_unclamped, run)])


def _unclamped(nest: Nest) -> Nest:
    extents = tuple(map(_value, nest.extents))
    if extents == nest.extents or is_matmul(nest):
        return nest
    return nest.over(extents, index_of(extents))


def _value(extent: Size) -> Size:
    clamp = as_clamp(extent)
    return clamp[0] if clamp and clamp[1] == 0 and is_given(extent) else extent
