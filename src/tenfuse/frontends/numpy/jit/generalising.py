"""Applies the shared policy, in `capturing/specialisation.py`, to `jit`'s captures and engines."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

from tenfuse.capturing.specialisation import Generalisation, Layouts, SpecialisationPolicy
from tenfuse.cost_model.fixed import USAGE_SAMPLE_SECONDS
from tenfuse.frontends.numpy.values.inputs import GraphInputs
from tenfuse.frontends.numpy.values.memory import layout_of
from tenfuse.runtime import OverlapError


def generalisation_for(policy: SpecialisationPolicy, inputs: GraphInputs) -> Generalisation | None:
    """How to capture again the call that read these `inputs`; None if it stays specialised."""
    if inputs.plan.blocks:
        return None
    family = tuple((array.path, array.dtype, len(array.shape)) for array in inputs.signature)
    return policy.generalise(family, inputs.layouts)


def metered(
    run: Callable[..., Any], general: Generalisation, paths: Sequence[str]
) -> Callable[..., Any]:
    """`run`, whose time is charged to `general`. `paths` names its arguments.

    A call that should have another engine raises `OverlapError`, as if a guard had failed. Short
    calls are sampled, since looking at their shapes would cost about as much as running them.
    """
    positions = {path: paths.index(path) for path in general.patterns}
    uncharged, is_due = 0.0, False

    def layouts(arrays: Sequence[Any]) -> Layouts:
        return {path: layout_of(arrays[position]) for path, position in positions.items()}

    def timed(*arrays: Any) -> Any:
        nonlocal uncharged, is_due
        if is_due and general.hands_over(layouts(arrays)):
            is_due = False
            raise OverlapError
        started = perf_counter()
        results = run(*arrays)
        uncharged += perf_counter() - started
        if uncharged > USAGE_SAMPLE_SECONDS:
            is_due, uncharged = general.charge(layouts(arrays), uncharged), 0.0
        return results

    return timed
