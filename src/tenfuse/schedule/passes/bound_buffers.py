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

from collections.abc import Callable, Iterable

from tenfuse.cost_model.common import LoweringCosts
from tenfuse.ir.extremes import extreme
from tenfuse.ir.sizes import Shape, Size, Symbol, maximum, product, provably_le, symbols_in
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.statements import LoopProgram, OpaqueCall, buffers_of, users_of, walk


def bound_buffers(program: LoopProgram, costs: LoweringCosts) -> None:
    known, used = program.variables, users_of(program.body)
    is_affordable = affordability(
        (b for b in (*program.inputs, *used) if b.symbols <= known), costs
    )
    # A call has noted its operands' strides. Buffers of one shape may swap, so all stay alike.
    calls = (stmt for stmt in walk(program.body) if isinstance(stmt, OpaqueCall))
    called = (buffer for call in calls for buffer in buffers_of(call))
    settled = {buffer.shape for buffer in called if not _keeps_strides(buffer, known)}
    for buffer in used:
        if buffer.is_temporary and not (buffer.symbols <= known or buffer.capacity):
            shape = None if buffer.shape in settled else _bound(buffer.shape, known)
            if shape is not None and is_affordable(product(shape)):
                buffer.resize(shape)


def affordability(buffers: Iterable[Buffer], costs: LoweringCosts) -> Callable[[Size], bool]:
    """A test of whether so many elements cost little in a program that has `buffers` anyway."""
    sizes = {0, *(buffer.length for buffer in buffers)}
    allowances = [costs.max_bound_ratio * size + costs.free_bound_elements for size in sizes]
    return lambda elements: any(provably_le(elements, allowance) for allowance in allowances)


def _keeps_strides(buffer: Buffer, known: frozenset[Symbol]) -> bool:
    """Whether its bound would change no stride that is used, since none depends on data."""
    return symbols_in(*(step for n, step in zip(buffer.shape, buffer.strides) if n != 1)) <= known


def _bound(shape: Shape, known: frozenset[Symbol]) -> Shape | None:
    limits = [limit for n in shape if (limit := extreme(n, known, greatest=True)) is not None]
    if len(limits) < len(shape):
        return None
    return tuple(maximum(limit, 0) if isinstance(limit, int) else limit for limit in limits)
