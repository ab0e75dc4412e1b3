"""Calls of NumPy's gufuncs and SciPy's LAPACK, and the kernels that take their small matrices."""

from functools import partial

from tenfuse.backends.cpu.llvm import INT32, Vec
from tenfuse.backends.cpu.routines import calls
from tenfuse.backends.cpu.routines.calls import RoutineCall, emits
from tenfuse.backends.cpu.routines.linalg import dense
from tenfuse.backends.cpu.routines.linalg.lanes import (
    Index,
    Kernel,
    Strided,
    as_vec,
    lesser,
    looping,
)
from tenfuse.backends.cpu.routines.linalg.stacks import KernelBody, Stack, copy, emit_stack
from tenfuse.ops.linalg import Gufunc, Lapack
from tenfuse.runtime.linalg import LAPACK

_FE_INVALID = 1  # On x86-64 and on aarch64. A gufunc reports a failure by this flag.

_KERNELS: dict[str, KernelBody] = {
    "solve": dense.solve,
    "inv": dense.invert,
    "det": dense.determinant,
    "slogdet": dense.determinant,
    "cholesky_lo": dense.cholesky,
    "cholesky_up": lambda k, a, factor: dense.cholesky(k, a.transposed, factor.transposed),
}


@emits(Gufunc)
def _gufunc(op: Gufunc, call: RoutineCall) -> None:
    body = None if op.is_verbatim or op.dtype.kind == "c" else _KERNELS.get(op.function)
    kernel = (lambda k, *arrays: body(k, *arrays[:-1])) if body else None
    emit_stack(op, call, kernel, partial(_call_gufunc, op, call.costs.linalg.copied_columns))


def _call_gufunc(op: Gufunc, block: int, stack: Stack, begin: Index, end: Index) -> None:
    """One call takes the items along the batch's last axis, and so sets up its work space once."""
    function, rank, skipped = stack.function, stack.rank, int(op.overwrites)
    for item in looping(function, begin, end) if op.overwrites else ():
        source, target, *_ = stack.items(item)
        copy(source, target, block)
    invalid = function.constant(_FE_INVALID, INT32)

    def has_failed() -> Vec:
        return calls.call_for(INT32, function, calls.extern(function, "fetestexcept"), invalid).ne(
            0
        )

    with function.branch(has_failed()):  # Clearing is far slower than testing.
        calls.call(function, calls.extern(function, "feclearexcept"), invalid)
    with function.repeat([as_vec(function, begin)]) as loop:
        (first,) = loop.values
        loop.leave_if(first >= end)
        count = lesser(end - first, stack.batch[-1] - stack.place(first)[-1]) if rank else 1
        *arrays, _ = items = stack.items(first)
        sizes = _sizes(op, items)
        steps = [
            *((x, x.strides[rank - 1] if rank else 0) for x in stack.arrays[skipped:-1]),
            *((x, stride) for x in arrays[skipped:] for stride in x.strides),
        ]
        calls.call_inner_loop(
            function,
            op.externs[0],
            [x.pointers[0] for x in arrays[skipped:]],
            [as_vec(function, size) for size in (count, *sizes.values())],
            [as_vec(function, stride * x.dtype.itemsize) for x, stride in steps],
        )
        loop.values = [first + count]
    with function.branch(has_failed(), rare=True):
        stack.arrays[-1].store(True)


def _sizes(op: Gufunc | Lapack, arrays: list[Strided]) -> dict[str, Index]:
    """An item's extents, in the order in which the signature first names them."""
    axes = [*op.signature.operands, *op.signature.results]
    return {axis: size for names, x in zip(axes, arrays) for axis, size in zip(names, x.shape)}


@emits(Lapack)
def _lapack(op: Lapack, call: RoutineCall) -> None:
    has_kernel = op.dtype.kind == "f" and op.function in ("potrf", "potrs", "trtrs")
    library = partial(_call_lapack, op, call.costs.linalg.copied_columns)
    emit_stack(op, call, partial(_lapack_kernel, op) if has_kernel else None, library)


def _lapack_kernel(op: Lapack, k: Kernel, *arrays: Strided) -> Vec:
    (a, *others, info), is_lower = (x.transposed for x in arrays), op.flags[0] == "L"
    info.store(0)
    if op.function == "potrf":
        pair = (a, others[0]) if is_lower else (a.transposed, others[0].transposed)
        return dense.cholesky(k, *pair, keeps_upper=True)
    if op.function == "potrs":
        lower = a if is_lower else a.transposed
        return dense.solve_triangular(k, [(lower, True), (lower.transposed, False)], False, *others)
    triangle = (a, is_lower) if op.flags[1] == "N" else (a.transposed, not is_lower)
    return dense.solve_triangular(k, [triangle], op.flags[2] == "U", *others)


def _greater(a: Index, b: Index) -> Index:
    return -lesser(-a, -b)


def _call_lapack(op: Lapack, block: int, stack: Stack, begin: Index, end: Index) -> None:
    function, routine, count = stack.function, LAPACK[op.function], len(op.signature.operands)

    def by_reference(integer: Index) -> str:
        return calls.record(function, [as_vec(function, integer).convert("trunc", INT32)])

    for item in looping(function, begin, end):
        arrays = stack.items(item)
        for source, target in zip(arrays[routine.kept : count], arrays[count:]):
            copy(source, target, block)
        pointers = [x.pointers[0] for x in (*arrays[: routine.kept], *arrays[count:])]
        given = routine.arguments((op.lower, op.upper), _sizes(op, arrays), pointers, _greater)
        arguments = [x if isinstance(x, str) else by_reference(x) for x in given]
        flags = [by_reference(ord(flag)) for flag in op.flags]
        calls.call(function, calls.extern(function, op.externs[0]), *flags, *arguments)
