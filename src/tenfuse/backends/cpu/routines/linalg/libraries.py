"""Calls of NumPy's gufuncs and SciPy's LAPACK, and the kernels that take their small matrices."""

from collections.abc import Callable
from functools import partial

from tenfuse.backends.cpu.llvm import INT32, Vec
from tenfuse.backends.cpu.routines import calls
from tenfuse.backends.cpu.routines.calls import RoutineCall, emits
from tenfuse.backends.cpu.routines.linalg import dense, reflections, rotations
from tenfuse.backends.cpu.routines.linalg.lanes import (
    Index,
    Kernel,
    Strided,
    as_vec,
    greater,
    lesser,
    looping,
)
from tenfuse.backends.cpu.routines.linalg.stacks import Method, Stack, copy, emit_stack
from tenfuse.cost_model.linalg import LinalgCosts
from tenfuse.ir.dtypes import BOOL
from tenfuse.ops.linalg import Gufunc, Lapack
from tenfuse.runtime.linalg import LAPACK

_FE_INVALID = 1  # On x86-64 and on aarch64. A gufunc reports a failure by this flag.

_ELIMINATIONS: dict[str, Callable[..., Vec]] = {
    "solve": dense.solve,
    "inv": dense.invert,
    "det": dense.determinant,
    "slogdet": dense.determinant,
}
_REAL_ELIMINATIONS: dict[str, Callable[..., Vec]] = {
    **_ELIMINATIONS,
    "cholesky_lo": dense.cholesky,
    "cholesky_up": lambda k, a, factor: dense.cholesky(k, a.transposed, factor.transposed),
}
_REFLECTIONS: dict[str, Callable[..., Vec]] = {
    "qr_r_raw": reflections.factor,
    "qr_reduced": reflections.multiply_out,
    "qr_complete": reflections.multiply_out,
}
_ROTATIONS: dict[str, Callable[..., Vec]] = {
    "eigvalsh_lo": rotations.eigenvalues,
    "eigvalsh_up": lambda k, a, values: rotations.eigenvalues(k, a.transposed, values),
    "svd": rotations.singular_values,
    "svd_s": rotations.singular_values,
}


@emits(Gufunc)
def _gufunc(op: Gufunc, call: RoutineCall) -> None:
    costs = call.costs.linalg
    is_fixed = all(isinstance(n, int) for n in call.operands[0].type.shape[-2:])
    method = None if op.is_verbatim else _method_for(op, is_fixed, costs)
    emit_stack(op, call, method, partial(_call_gufunc, op, costs.copied_columns))


def _method_for(op: Gufunc, is_fixed: bool, costs: LinalgCosts) -> Method | None:
    long = costs.max_unrolled_long_order, costs.max_long_order
    families = [(_ELIMINATIONS, long)]
    if op.dtype.kind == "f":
        families = [(_REAL_ELIMINATIONS, (costs.max_unrolled_order, costs.max_order))]
        families += [(_REFLECTIONS, long)]
        families += [
            (_ROTATIONS, (costs.max_unrolled_long_order, costs.max_rotated_order))
        ] * is_fixed
    for bodies, orders in families:
        if op.function in bodies:
            return Method(partial(_without_flag, bodies[op.function]), *orders)
    return None


def _without_flag(body: Callable[..., Vec], k: Kernel, *arrays: Strided) -> Vec:
    """Only the library fails."""
    return body(k, *arrays[:-1])


def _call_gufunc(op: Gufunc, block: int, stack: Stack, begin: Index, end: Index) -> None:
    """One call takes the items along the batch's last axis, and so sets up its work space once."""
    function, rank, skipped = stack.function, stack.rank, int(op.overwrites)
    for item in looping(function, begin, end) if op.overwrites else ():
        source, target, *_ = stack.items(item)
        copy(source, target, block)
    invalid = function.constant(_FE_INVALID, INT32)

    def has_failed() -> Vec:
        if op.function in ("det", "slogdet"):
            return function.constant(False, BOOL)
        test = calls.extern(function, "fetestexcept")
        return calls.call_for(INT32, function, test, invalid).ne(0)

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
    costs, method = call.costs.linalg, None
    if op.dtype.kind == "f" and op.function in ("potrf", "potrs", "trtrs"):
        method = Method(partial(_lapack_kernel, op), costs.max_unrolled_order, costs.max_order)
    emit_stack(op, call, method, partial(_call_lapack, op, costs.copied_columns))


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


def _call_lapack(op: Lapack, block: int, stack: Stack, begin: Index, end: Index) -> None:
    function, routine, count = stack.function, LAPACK[op.function], len(op.signature.operands)

    def by_reference(integer: Index) -> str:
        """A LAPACK with 32-bit integers reads the low half, which comes first."""
        return calls.record(function, [as_vec(function, integer)])

    for item in looping(function, begin, end):
        arrays = stack.items(item)
        for source, target in zip(arrays[routine.kept : count], arrays[count:]):
            copy(source, target, block)
        arrays[-1].store(0)
        pointers = [x.pointers[0] for x in (*arrays[: routine.kept], *arrays[count:])]
        given = routine.arguments((op.lower, op.upper), _sizes(op, arrays), pointers, greater)
        arguments = [x if isinstance(x, str) else by_reference(x) for x in given]
        flags = [by_reference(ord(flag)) for flag in op.flags]
        calls.call(function, calls.extern(function, op.externs[0]), *flags, *arguments)
