"""Gives a temporary whose size is found during the run its upper bound, if that costs little.

It then lies in the arena, so that no statement need allocate it, and threads can share the loop
around it. A bound costs little if the program has an array of about that size anyway. Indices stay
as they are.

    t: [n - k]                              t: [n]
    for k from 0 to n:              =>      (the same statements)
      map i < n - k:
        t[i] = exp(x[k + i])
"""

from __future__ import annotations

from tenfuse.cost_model.common import LoweringCosts
from tenfuse.ir.extremes import extreme
from tenfuse.ir.sizes import Shape, Symbol, maximum, product, provably_le
from tenfuse.loopir.statements import CallHost, LoopProgram, buffers_of, users_of, walk


def bound_buffers(program: LoopProgram, costs: LoweringCosts) -> None:
    known, used = program.variables, users_of(program.body)
    sizes = {b.length for b in (*program.inputs, *used) if b.symbols <= known} | {0}
    allowances = [costs.max_bound_ratio * size + costs.free_bound_elements for size in sizes]
    # A host call has noted its operands' strides. Buffers of one shape may swap, so all stay alike.
    calls = (stmt for stmt in walk(program.body) if isinstance(stmt, CallHost))
    settled = {buffer.shape for call in calls for buffer in buffers_of(call)}
    for buffer in used:
        if buffer.is_temporary and not (buffer.symbols <= known or buffer.capacity):
            shape = None if buffer.shape in settled else _bound(buffer.shape, known)
            if shape is not None and any(provably_le(product(shape), n) for n in allowances):
                buffer.resize(shape)


def _bound(shape: Shape, known: frozenset[Symbol]) -> Shape | None:
    limits = [limit for n in shape if (limit := extreme(n, known, greatest=True)) is not None]
    if len(limits) < len(shape):
        return None
    return tuple(maximum(limit, 0) if isinstance(limit, int) else limit for limit in limits)
