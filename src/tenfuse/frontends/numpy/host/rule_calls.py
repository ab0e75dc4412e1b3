"""Host calls whose results are described by a rule, as given to `register_fake`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import as_array, laid_out, memory_order
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.host.emit import emit_call, number_like, once, result_type
from tenfuse.frontends.numpy.host.operands import Operands
from tenfuse.frontends.numpy.values import libraries
from tenfuse.frontends.numpy.values.containers import leaves, map_leaves
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.proxies import type_of
from tenfuse.ir.graph import ArrayType
from tenfuse.runtime import contracts
from tenfuse.tracing.array import FakeArray

_ARRAYS = (np.ndarray, np.generic)


def by_rule(
    function: Any,
    rule: Callable[..., Any],
    writes: Sequence[int | str],
    /,
    *args: Any,
    **keywords: Any,
) -> Any:
    """A call of a function given to `register_fake`."""
    context, operands = current_context(), Operands((args, keywords))
    label, strides = getattr(function, "__name__", "host call"), operands.strides()
    with context.scratch() as savepoint:
        results = rule(*args, **keywords)
        changed = [location.holder for location in savepoint.changes()]
    named = inspect.signature(rule).bind(*args, **keywords).arguments
    listed = [args[key] if isinstance(key, int) else named.get(key) for key in writes]
    declared = {operands.position(leaf) for leaf in leaves(listed) if type(leaf) is FakeArray}
    targets = {
        position: x
        for position, x in enumerate(operands.fakes)
        if type(x) is FakeArray and (x.storage in changed or position in declared)
    }
    written, types = list(targets), list(map(result_type, leaves(results)))
    is_opaque = id(function) in libraries.FAKE_RULES
    if is_opaque:
        operands.require_known_layouts(label)
        context.opaque.add(label)

    copies = [position in targets for position in range(len(strides))]
    only = types[0] if len(types) == 1 else None

    def run(*given: Any) -> list[Any]:
        arrays = [*map(contracts.laid_out, given, strides, copies)]
        args, keywords = operands.real(arrays)
        outputs = [arrays[position] for position in written]
        result = (
            once(function, args, keywords, outputs) if is_opaque else function(*args, **keywords)
        )
        if only and isinstance(result, _ARRAYS) and (result.dtype, result.shape) == only:
            return [result, *outputs]
        return [*_as_ruled(label, types, result), *outputs]

    kept = [*filter(None, types), *(operands.values[position].type for position in written)]
    values = iter(emit_call(label, run, operands, kept))

    def fake_for(output: Any) -> Any:
        if type_of(output) is np.ndarray:
            return laid_out(FakeArray.holding(next(values)), memory_order(as_array(output)))
        return None if output is None else number_like(output, next(values))

    results = map_leaves(fake_for, results)
    for target, value in zip(targets.values(), values):
        target.store(value)
    return results


def _as_ruled(label: str, types: Sequence[ArrayType | None], result: Any) -> list[Any]:
    """The arrays and numbers in `result`, checked against the rule's `types`.

    Unused results are checked too, since the program may have read their types.
    """
    found = list(leaves(result))
    if any(types) and len(found) != len(types):
        raise UnsupportedError(f"{label} gave {len(found)} results, and its rule {len(types)}")
    pairs = [(np.asarray(x), type_) for x, type_ in zip(found, types) if type_]
    for array, (dtype, shape) in pairs:
        differs = any(isinstance(n, int) and n != m for n, m in zip(shape, array.shape))
        if differs or (array.dtype, array.ndim) != (dtype, len(shape)):
            raise UnsupportedError(
                f"{label} gave {array.dtype} of shape {array.shape}, "
                f"and its rule {dtype} of shape {shape}"
            )
    return [array for array, _ in pairs]
