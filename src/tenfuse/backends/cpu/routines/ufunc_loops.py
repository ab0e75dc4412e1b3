"""Calls a ufunc's inner loop, on threads if the arrays are large."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from tenfuse.backends.cpu.llvm import INT32, Function, Vec
from tenfuse.backends.cpu.routines import calls
from tenfuse.cost_model.fixed import MIN_SHARED_UFUNC_ELEMENTS
from tenfuse.ir.dtypes import BOOL, INT64
from tenfuse.ops.ufunc_loops import UfuncLoop


@calls.emits(UfuncLoop)
def emit(op: UfuncLoop, call: calls.RoutineCall) -> None:
    function, (extern,) = call.function, op.externs
    arrays = [*call.operands, *call.results[: len(op.dtypes[1])]]
    steps = [each.type.dtype.itemsize if each.shape else 0 for each in arrays]
    pointers = [each.pointer for each in (*call.operands, *call.results)]

    def share(task: Function, begin: Vec, end: Vec, *pointers: str) -> None:
        starts = [task.address(pointer, begin * step) for pointer, step in zip(pointers, steps)]
        with _catching(task, pointers[-1]) if op.may_raise else nullcontext():
            calls.call_inner_loop(task, extern, starts, [end - begin], [*map(task.constant, steps)])

    if op.may_raise:
        function.store(pointers[-1], function.constant(True, BOOL))
    zero, one = function.constant(0), function.constant(1)
    if not arrays[-1].shape:
        return share(function, zero, one, *pointers)
    count = math.prod(arrays[-1].shape, start=one)
    name = ".".join(map(str, [op.label, op.types.replace("->", "").replace("?", "_"), *steps]))
    pays = count >= MIN_SHARED_UFUNC_ELEMENTS
    return calls.parallel(function, call.context, name, count, share, *pointers, pays=pays)


@contextmanager
def _catching(function: Function, succeeded: str) -> Iterator[None]:
    """Clears any Python exception that the body sets, and then stores false at `succeeded`.

    The thread keeps a Python state throughout, since a passing one would lose the exception.
    """
    held = calls.call_for(INT32, function, calls.extern(function, "PyGILState_Ensure"))
    state = calls.call_for(INT64, function, calls.extern(function, "PyEval_SaveThread"))
    yield
    calls.call(function, calls.extern(function, "PyEval_RestoreThread"), state)
    error = calls.call_for(INT64, function, calls.extern(function, "PyErr_Occurred"))
    with function.branch(error.ne(0), rare=True):
        calls.call(function, calls.extern(function, "PyErr_Clear"))
        function.store(succeeded, function.constant(False, BOOL))
    calls.call(function, calls.extern(function, "PyGILState_Release"), held)
