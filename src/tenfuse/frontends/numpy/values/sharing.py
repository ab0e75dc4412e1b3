"""`np.shares_memory` and `np.may_share_memory`, answered during a capture."""

from typing import Any

import numpy as np

from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.memory import strided_view
from tenfuse.frontends.numpy.values.proxies import type_of
from tenfuse.frontends.numpy.values.unions import is_number
from tenfuse.ir.sizes import dot
from tenfuse.tracing.array import FakeArray


def shares_memory(function: Any, a: Any, b: Any, /) -> bool:
    """`function(a, b)`. For arrays from outside, the answer is guarded."""
    context, name = current_context(), f"numpy.{function.__name__}"
    unknown = UnsupportedError(f"{name} of these arrays is known only at run time: ask outside")
    if any(is_number(x) or type_of(x) in (tuple, list, str) for x in (a, b)):
        return False  # NumPy makes a new array of it.
    if type(a) is not FakeArray or type(b) is not FakeArray:
        raise unknown
    if any(len([*context.aliases.of(x)]) > 1 for x in (a, b)):
        raise unknown
    first, second = map(context.sources.source_of, (a, b))
    if context.inputs.plan.frozen and all(context.inputs.members_of(x.storage) for x in (a, b)):
        raise unknown
    if first and second:
        code = f"{context.guards.constant(function)}({first}, {second})"
        return bool(context.guards.same(code, f"{name}({first.path}, {second.path})"))
    if a.storage is b.storage:
        if a.part or b.part or a.as_seen is not a or not (a.is_fixed and b.is_fixed):
            raise unknown
        starts: Any = [dot(x.index_map.at((0,) * x.ndim), x.storage.strides) for x in (a, b)]
        if not all(isinstance(start, int) for start in starts):
            raise unknown
        # Only addresses are compared, so one element can stand for the whole storage.
        base: Any = np.zeros(1, a.dtype)
        views = (strided_view(base, at, x.shape, x.steps) for at, x in zip(starts, (a, b)))  # type: ignore[arg-type]
        return bool(function(*views))
    if all(context.inputs.members_of(x.storage) for x in (a, b)):
        raise unknown
    return False
