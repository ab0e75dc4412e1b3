"""Decides when a function that keeps meeting new shapes gets one engine for all of them.

Such an engine knows less, so a shape in heavy use still gets its own.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from tenfuse.frontends.numpy.values.inputs import ArraySignature, GraphInputs
from tenfuse.frontends.numpy.values.plan import Shapes
from tenfuse.runtime import Dim, Engine, OverlapError

_SPECIALISED = 3  # How many shapes get engines of their own before a general one is tried.
# The most general engines for one set of dtypes. More would mean that sizes are not what varies.
_MOST_GENERAL = 6
# Work is counted in elements copied. A shape that passes `_HEAVY_USE` gets its own engine.
_WORK_OF_A_CALL = 4096
_HEAVY_USE = 2**25
_MOST_COUNTED = 4096


class Generaliser:
    def __init__(self) -> None:
        self._seen: dict[tuple[Any, ...], list[list[ArraySignature]]] = {}
        self._attempts: Counter[tuple[Any, ...]] = Counter()
        self._work: Counter[tuple[Any, ...]] = Counter()

    def shapes_for(self, inputs: GraphInputs) -> Shapes:
        """The symbolic shapes to capture this call with again; none if it stays specialised."""
        arrays, family = inputs.signature, _family(inputs.signature)
        earlier = self._seen.setdefault(family, [])
        if len(earlier) < _SPECIALISED or arrays in earlier:
            if arrays not in earlier:
                earlier.append(arrays)
            return {}
        if inputs.plan.blocks or self._attempts[family] >= _MOST_GENERAL:
            return {}
        dims: dict[int, Dim] = {}  # Sizes that are equal now are taken to stay so.
        shapes = {}
        for array, *others in zip(arrays, *earlier):
            # Sizes of 0 and 1 stay fixed, since they decide what broadcasts.
            shape = tuple(
                dims.setdefault(n, Dim(f"size{len(dims)}", 2, typical=n))
                if n > 1 and any(other.shape[axis] != n for other in others)
                else n
                for axis, n in enumerate(array.shape)
            )
            if shape != array.shape:
                shapes[array.path] = shape
                if not array.can_vary:
                    return {}
        if self._work[tuple(array.shape for array in arrays if array.path in shapes)] > _HEAVY_USE:
            return {}
        if shapes:
            self._attempts[family] += 1
        return shapes

    def give_up(self, inputs: GraphInputs) -> None:
        self._attempts[_family(inputs.signature)] = _MOST_GENERAL

    def runner(self, engine: Engine) -> Callable[..., Any]:
        """`engine.run`, which raises `OverlapError` for a call that should have another engine."""
        run, work = engine.run, self._work
        sized = sorted({position for position, _, _ in engine.convention.axes})
        written = [input_.written for input_ in engine.inputs]
        may_conflict = [
            (a, b) for a, b in combinations(range(len(written)), 2) if written[a] or written[b]
        ]

        def general(*arrays: Any) -> Any:
            shapes = tuple(arrays[n].shape for n in sized)
            if len(work) > _MOST_COUNTED:
                work.clear()
            overlap = any(np.may_share_memory(arrays[a], arrays[b]) for a, b in may_conflict)
            if overlap or work[shapes] > _HEAVY_USE:
                raise OverlapError
            work[shapes] += _WORK_OF_A_CALL + sum(arrays[n].size for n in sized)
            return run(*arrays)

        return general


def _family(arrays: Sequence[ArraySignature]) -> tuple[Any, ...]:
    return tuple((array.path, array.dtype, len(array.shape)) for array in arrays)
