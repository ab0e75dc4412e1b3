"""Guards what Python's objects lead to, which a program may change between two calls."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from tenfuse.frontends.numpy.host.python.reach import IsOwn, reach_of


def links(is_own: IsOwn, roots: Sequence[Any], compiled: Sequence[Any]) -> list[Hashable]:
    """For each root: the code behind it, and what it shares with the others and with `compiled`."""
    reaches = [reach_of(root, is_own, is_quick=True) for root in roots]
    keys = [id(_owner(x)) for x in compiled]
    found: list[Hashable] = []
    for position, reach in enumerate(reaches):
        held = {*reach.objects, *reach.namespaces, *(id(_owner(x)) for x, _ in reach.arrays)}
        found += [
            frozenset([*reach.codes, *reach.modules, *reach.classes]),
            tuple(key in held for key in keys),
            tuple(reach.objects.keys().isdisjoint(x.objects) for x in reaches[:position]),
        ]
    return found


def _owner(value: Any) -> Any:
    while isinstance(value, np.ndarray) and isinstance(value.base, np.ndarray):
        value = value.base
    return value
