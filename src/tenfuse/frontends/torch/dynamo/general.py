"""Engines for all the sizes that Dynamo has left open, and when the policy wants another."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from time import perf_counter
from typing import Any

import torch

from tenfuse.capturing.patterns import ArrayLayout
from tenfuse.capturing.specialisation import Generalisation, SpecialisationPolicy
from tenfuse.frontends.torch.dynamo.engine import GraphEngine
from tenfuse.frontends.torch.dynamo.inputs import InputRegion
from tenfuse.frontends.torch.dynamo.patterns import CallKey, typical_shape
from tenfuse.ir.indexing import packed_strides
from tenfuse.runtime.sizing import Dim

_CALLS_PER_SAMPLE = 16  # One call in so many is timed for the policy, which takes microseconds.


class OpenSizes:
    """Shows the policy the inputs at `positions`, whose sizes or values Dynamo lets vary.

    Dynamo makes a graph for each order of the strides, so the policy is told of shapes only.
    """

    def __init__(self, positions: Sequence[int]) -> None:
        self._positions = positions
        self._policy = SpecialisationPolicy(specialised=0)  # Dynamo has had a fixed graph first.

    def layouts(self, inputs: Sequence[Any]) -> dict[int, ArrayLayout]:
        given = {position: inputs[position] for position in self._positions}
        shapes = {n: (abs(x),) if type(x) is int else tuple(x.shape) for n, x in given.items()}
        return {n: ArrayLayout(shape, packed_strides(shape)) for n, shape in shapes.items()}  # type: ignore[arg-type]

    def generalise(self, family: Hashable, inputs: Sequence[Any]) -> Generalisation | None:
        layouts = self.layouts(inputs)
        dims = {}
        for position, (shape, _) in layouts.items():
            if torch.is_tensor(given := inputs[position]):
                shape = typical_shape(shape, given.dtype)
            dims[position] = [Dim("size", 0, typical=size) for size in shape]
        return self._policy.generalise(family, layouts, dims)


class GeneralEngine:
    """`match` gives the variables' values for a key. The inputs at `fixed` are compiled in."""

    def __init__(
        self,
        engine: GraphEngine,
        match: Callable[[CallKey], tuple[int, ...] | None],
        fixed: dict[int, Hashable],
        sizes: OpenSizes,
        account: Generalisation,
    ) -> None:
        self._run, self._match, self._fixed = engine.run, match, fixed
        self._sizes, self._account = sizes, account
        self._calls, self._is_due = 0, False

    def values_for(self, key: CallKey, inputs: Sequence[Any]) -> tuple[int, ...] | None:
        """What `run` needs for this call, or None if it is not served."""
        if self._fixed and any(value_key(inputs[n]) != v for n, v in self._fixed.items()):
            return None
        return self._match(key)

    def hands_over(self, inputs: Sequence[Any]) -> bool:
        """Whether a call that is served should get a better engine, which would now pay."""
        return self._is_due and self._account.hands_over(self._sizes.layouts(inputs))

    def run(self, inputs: Sequence[Any], values: tuple[int, ...]) -> Any:
        self._calls += 1
        if self._calls % _CALLS_PER_SAMPLE:
            return self._run(inputs, values)
        start = perf_counter()
        results = self._run(inputs, values)
        seconds = (perf_counter() - start) * _CALLS_PER_SAMPLE
        self._is_due = self._account.charge(self._sizes.layouts(inputs), seconds)
        return results


def family_of(shared: Sequence[InputRegion]) -> Hashable:
    """Which inputs share memory. The keys of one family nest alike."""
    return tuple(tuple(position for position, _ in region.members) for region in shared)


def value_key(value: Any) -> Hashable:
    """A cache key. Floats are compared as text, so that 0.0 and -0.0 differ and NaN equals NaN."""
    value = value.item() if isinstance(value, torch.Tensor) else value
    return repr(value) if isinstance(value, float) else value
