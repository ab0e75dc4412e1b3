"""Native code for a `Draw`: one function for each kind, which LLVM may inline if it is small."""

from __future__ import annotations

from functools import partial
from math import prod
from typing import Any

from tenfuse.backends.cpu.llvm import Function, Vec
from tenfuse.backends.cpu.routines.calls import NativeArray, RoutineCall, emits, outlined
from tenfuse.backends.cpu.routines.sampling.sources import SOURCES
from tenfuse.backends.cpu.routines.sampling.translation import Cells, Translator, converted
from tenfuse.ir.dtypes import DType
from tenfuse.ops.sampling.draws import Draw
from tenfuse.ops.sampling.source import Bits


@emits(Draw)
def _draw(op: Draw, call: RoutineCall) -> None:
    function, (out,) = call.function, call.results
    parameters = call.operands[1 + len(out.shape) :]
    is_single = not (out.shape or op.fills)
    arrays = [*([] if is_single else [out]), *parameters, *call.scratch]
    dtypes = [x.type.dtype if x.shape or x is out else None for x in arrays]
    kinds = (op.api.name, op.bits.name, op.method, op.result.dtype, *dtypes)
    drawn = outlined(
        function,
        ".".join(map(str, ("draw", *kinds, is_single))),
        partial(_body, op, dtypes, is_single),
        function.pure(f"inttoptr {call.scalar(0).typed} to ptr"),
        *(x for array, dtype in zip(arrays, dtypes) for x in _passed(function, array, dtype)),
        returns=op.result.dtype if is_single else None,
        attributes="inlinehint" if is_single else "noinline",
    )
    if drawn is not None:
        function.store(out.pointer, drawn)


def _passed(function: Function, array: NativeArray, dtype: DType | None) -> list[Any]:
    """An array's pointer and length; or with no `dtype`, the one number in it."""
    if dtype is None:
        return [function.load(array.pointer, array.type.dtype)]
    return [array.pointer, prod(array.shape, start=function.constant(1))]


def _body(
    op: Draw,
    dtypes: list[DType | None],
    is_single: bool,
    function: Function,
    record: str,
    *passed: Any,
) -> Vec | None:
    rest = iter(passed)
    arguments: list[Any] = [
        next(rest) if x is None else Cells(next(rest), x, next(rest)) for x in dtypes
    ]
    bits = Bits.OTHER if op.is_exported else op.bits  # Then no register needs the state.
    source, translator = SOURCES[bits](function, op, record), Translator(function)

    def one(*parameters: Vec) -> Vec:
        if op.is_exported:
            return source.library(op.method, op.result.dtype.type, *parameters)
        drawn = translator.call(op.sampler, source, *parameters)
        return converted(function, drawn, op.result.dtype)

    source.load()
    result = one(*arguments) if is_single else None
    if op.fills:
        translator.call(op.sampler, source, *arguments)
    elif not is_single:
        out, *parameters = arguments
        with function.loop(0, out.length) as loop:
            at = partial(function.address, index=loop.index)
            values = [
                x if type(x) is Vec else function.load(at(x.pointer, dtype=x.dtype), x.dtype)
                for x in parameters
            ]
            function.store(at(out.pointer, dtype=out.dtype), one(*values))
    source.store()
    return result
