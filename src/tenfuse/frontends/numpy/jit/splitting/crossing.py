"""How variables cross into a region, and out of it at an exit."""

from __future__ import annotations

import sys
from typing import Any

from tenfuse.frontends.numpy.interpret.current import current_interpreter
from tenfuse.frontends.numpy.values.guards import MISSING
from tenfuse.frontends.numpy.values.locations import DEAD
from tenfuse.frontends.numpy.values.proxies import MaybeUnbound
from tenfuse.tracing.trace import current_region


def leave(number: int, names: tuple[str | None, ...]) -> tuple[Any, ...]:
    """What a region returns at an exit. `names` has None for each output that is dead there."""
    if current_region() is None:
        variables = sys._getframe(1).f_locals
    else:
        locations = current_interpreter().flow.frames[-1].variables
        variables = {name: locations[name].get() for name in names if name}
    return number, *(variables.get(name, MISSING) if name else DEAD for name in names)


def unpacked(left: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...], tuple[Any, ...]]:
    """The exit's number, each output's value, and whether the region has assigned it."""
    number, *outputs = left
    pairs = [
        (x.value, x.flag)
        if type(x) is MaybeUnbound
        else (None, False)
        if _is_unset(x)
        else (x, True)
        for x in outputs
    ]
    return number, tuple(value for value, _ in pairs), tuple(flag for _, flag in pairs)


def _is_unset(value: Any) -> bool:
    return value is MISSING or value is DEAD
