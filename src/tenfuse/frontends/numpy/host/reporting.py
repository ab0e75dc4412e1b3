"""Host calls that report on a program: clocks, streams and saved arrays."""

from __future__ import annotations

import io
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.host import effects
from tenfuse.frontends.numpy.host.emit import effect_once, emit_call
from tenfuse.frontends.numpy.host.operands import Operands
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.proxies import DeferredString
from tenfuse.ir.graph import ArrayType
from tenfuse.runtime.contracts import laid_out
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import FakeNumber

_CLOCKS = ("time", "perf_counter", "monotonic", "process_time", "thread_time")
_LONGEST_TEXT = 256  # In bytes.
_Meaning = Callable[..., Any]


def report(
    label: str,
    callee: Any,
    args: Any,
    keywords: Any,
    *,
    result: type | None = None,
    caller: _Meaning | None = None,
) -> Any:
    """Emits a call that is made once, and gives a number of type `result`, or None.

    `callee` is a function, or an opaque object and the name of its method. It gets copies of
    arrays, laid out as they are eagerly, since a log may keep them and a file records their order.
    """
    owner, name = callee if type(callee) is tuple else (None, "")
    operands = Operands((owner, args, keywords))
    strides, function = operands.strides(), None if name else callee
    has_arrays = any(type(x) is FakeArray for x in operands.fakes)

    def run(*given: Any) -> list[Any]:
        owner, args, keywords = operands.real(
            [*map(_copy, given, strides)] if has_arrays else given
        )
        real = function or getattr(owner, name)
        return [effect_once(real, args, keywords, caller and partial(caller, real))]

    outputs = emit_call(label, run, operands, [ArrayType(np.dtype(result), ())] if result else [])
    return FakeNumber(outputs[0]) if result else None


def _copy(array: Any, steps: list[int]) -> Any:
    return laid_out(array, steps, True) if array.ndim else array.copy()


def _reporting(label: str, callee: Any, result: type | None = None) -> _Meaning:
    return lambda *args, **keywords: report(label, callee, args, keywords, result=result)


def _clock_text(function: Callable[..., str], /, *args: Any) -> DeferredString:
    """The text is carried as bytes, so that it can pass through loops and branches."""
    operands = Operands(args)

    def run(*arrays: Any) -> list[Any]:
        data = effect_once(function, operands.real(arrays), {}).encode()
        if len(data) > _LONGEST_TEXT:
            raise UnsupportedError(
                f"time.{function.__name__} gives a long text: shorten its format"
            )
        return [np.frombuffer(data.ljust(_LONGEST_TEXT, b"\0"), np.uint8)]

    types = [ArrayType(np.dtype(np.uint8), (_LONGEST_TEXT,))]
    (data,) = emit_call(f"time.{function.__name__}", run, operands, types)
    return DeferredString(_decoded, (FakeArray.holding(data),))


def _decoded(data: Any) -> str:
    return bytes(data).rstrip(b"\0").decode()


def method_of(owner: OpaqueObject, name: str) -> _Meaning | None:
    """The meaning of a method that writes to a stream; else None."""
    if isinstance(owner.sample, io.IOBase) and name in ("write", "flush"):
        return _reporting(name, (owner, name), int if name == "write" else None)
    return None


FUNCTIONS: dict[Any, _Meaning] = {
    **{
        clock: _reporting(f"time.{name}{suffix}", clock, kind)
        for name in _CLOCKS
        for suffix, kind in (("", float), ("_ns", int))
        if (clock := getattr(time, name + suffix, None))
    },
    **{text: partial(_clock_text, text) for text in (time.strftime, time.ctime, time.asctime)},
    time.sleep: _reporting("time.sleep", time.sleep),
    **{
        save: _reporting(f"numpy.{save.__name__}", save)
        for save in (np.save, np.savez, np.savez_compressed, np.savetxt)
    },
    os.path.join: partial(effects.text, os.path.join),
}
