"""Takes a routine through a batch: in lanes and on threads, by a kernel or by a library.

A kernel says which of its results it trusts. Where rounding could decide whether a matrix is
singular, or a number is not finite, the library takes that matrix again. So errors, infinities
and NaNs are the library's own.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from operator import mul
from typing import NamedTuple, TypeAlias

from tenfuse.backends.cpu.llvm import Function, Vec
from tenfuse.backends.cpu.routines.calls import Argument, RoutineCall, outlined, parallel
from tenfuse.backends.cpu.routines.linalg.lanes import (
    Index,
    Kernel,
    Strided,
    as_vec,
    greater,
    is_exactly,
    lesser,
    looping,
)
from tenfuse.ir.dtypes import part_dtype
from tenfuse.ir.estimates import estimate
from tenfuse.ir.sizes import interval, product
from tenfuse.ops.linalg import MatrixRoutine


class Stack(NamedTuple):
    """A call's operands and results, each with the `rank` axes of the batch before its own."""

    function: Function
    arrays: Sequence[Strided]
    rank: int

    @property
    def batch(self) -> Sequence[Index]:
        return self.arrays[0].shape[: self.rank]

    @property
    def total(self) -> Index:
        return reduce(mul, self.batch, 1)

    def place(self, item: Index) -> list[Index]:
        """The indices of the item with this number in C order."""
        indices: list[Index] = []
        for extent in reversed(self.batch[1:]):
            whole = as_vec(self.function, item)
            item = whole.binary("udiv", extent)
            indices.insert(0, whole - item * extent)
        return [item, *indices][: self.rank]

    def items(self, *numbers: Index) -> list[Strided]:
        """The arrays of these items, one in each lane."""
        places = [*map(self.place, numbers)]
        return [array.parts(places) for array in self.arrays]


class Method(NamedTuple):
    """A kernel, and the orders of the matrices that it takes."""

    # From a `Kernel` and an item's arrays to the lanes whose results stand, or None if all do.
    body: Callable[..., Vec | None]
    max_unrolled_order: int = 0
    max_order: int = 0  # Of a lone matrix.


# Does the items from a first number up to a last, exclusive.
Library: TypeAlias = Callable[[Stack, Index, Index], None]


def emit_stack(
    op: MatrixRoutine, call: RoutineCall, method: Method | None, library: Library | None
) -> None:
    """With no `library`, the method takes every size, and keeps no matrix on the stack."""
    function, costs, types = call.function, call.costs, [x.type for x in call.operands]
    stack, batch = _stack_of(op, call), op.batch_axes(types[0].shape)
    is_batch = interval(product(batch))[1] > 1
    lanes = costs.lanes(part_dtype(op.dtype).itemsize) if method and is_batch else 1
    if method and is_batch:
        method = method._replace(max_order=int(method.max_order * costs.linalg.batch_gain))
    run = partial(_run, method, library, lanes)
    varying = [x for array in stack.arrays for x in _fields(array) if not isinstance(x, int)]
    fixed = [[x if isinstance(x, int) else None for x in _fields(a)] for a in stack.arrays]
    name = "linalg" + hashlib.sha1(repr((type(op), vars(op), lanes, fixed)).encode()).hexdigest()
    if op.has_flag:
        stack.arrays[-1].store(False)
    if not is_batch:

        def whole(callee: Function, *given: Argument) -> None:
            inner = _moved(stack, callee, given)
            for item in looping(callee, 0, inner.total):
                run(inner, item, item + 1)

        outlined(function, name, whole, *varying)
        return

    def share(task: Function, begin: Vec, end: Vec, *given: Argument) -> None:
        inner = _moved(stack, task, given)
        run(inner, begin * lanes, lesser(end * lanes, inner.total))

    total = as_vec(function, stack.total)
    each = max(estimate(op.work(*types)) / max(estimate(product(batch)), 1), 1)
    pays = total > int(costs.threads.min_work / each)
    pays &= bool(method) or each >= costs.linalg.min_threaded_call
    for extent in stack.arrays[0].shape[stack.rank :] if library else ():
        pays &= as_vec(function, extent) <= costs.linalg.max_threaded_order
    groups = (total + (lanes - 1)).binary("udiv", lanes)
    parallel(function, call.context, name, groups, share, *varying, pays=pays)


def _stack_of(op: MatrixRoutine, call: RoutineCall) -> Stack:
    def indices(vecs: Sequence[Vec]) -> list[Index]:
        return [vec if vec.number is None else int(vec.number) for vec in vecs]

    arrays = [
        Strided(call.function, x.type.dtype, [x.pointer], indices(x.shape), indices(x.strides))
        for x in (*call.operands, *call.results)
    ]
    return Stack(call.function, arrays, len(op.batch_axes(call.operands[0].type.shape)))


def _fields(array: Strided) -> list[Argument | int]:
    return [*array.pointers, *array.shape, *array.strides]


def _moved(stack: Stack, callee: Function, parameters: Sequence[Argument]) -> Stack:
    """`stack` inside a function that is given those of its fields that are not constant."""
    given = iter(parameters)

    def sizes(outer: Sequence[Index]) -> Iterator[Index]:
        return (x if isinstance(x, int) else next(given) for x in outer)  # type: ignore[misc]

    arrays = [
        Strided(callee, x.dtype, [str(next(given))], [*sizes(x.shape)], [*sizes(x.strides)])
        for x in stack.arrays
    ]
    return Stack(callee, arrays, stack.rank)


def _run(
    method: Method | None,
    library: Library | None,
    lanes: int,
    stack: Stack,
    begin: Index,
    end: Index,
) -> None:
    function, shape = stack.function, stack.arrays[0].shape[stack.rank :]
    order, least = reduce(greater, shape), reduce(lesser, shape)

    def by_kernel(method: Method) -> None:
        room = order if isinstance(order, int) else method.max_order
        is_unrolled = isinstance(order, int) and order <= method.max_unrolled_order
        kernel = Kernel(function, stack.arrays[0].dtype, lanes, room, is_unrolled)
        for first in looping(function, begin, end, lanes):
            # Spare lanes do the last item again.
            numbers = [first, *(lesser(first + lane, end - 1) for lane in range(1, lanes))]
            trusted = method.body(kernel, *stack.items(*numbers))
            if library and trusted is not None:
                with function.branch((~trusted).any(), rare=True):
                    for lane in looping(function, 0, lesser(lanes, end - first)):
                        with function.branch(~trusted.lane(lane)):
                            library(stack, first + lane, first + lane + 1)

    if method and library and isinstance(order, Vec):
        with function.branch((order <= method.max_order) & (least > 0)) as branch:
            by_kernel(method)
            branch.otherwise()
            library(stack, begin, end)
    elif method and (not library or (least > 0 and order <= method.max_order)):
        by_kernel(method)
    elif library:
        library(stack, begin, end)


def copy(source: Strided, target: Strided, block: int) -> None:
    """Copies a vector or a matrix. If it transposes, it takes a `block` of columns at a time."""
    function, (*rows, columns) = source.function, source.shape
    is_transposed = bool(rows) and not is_exactly(source.strides[-1], 1)
    for start in looping(function, 0, columns, block) if is_transposed else [0]:
        stop = lesser(start + block, columns) if is_transposed else columns
        for row in looping(function, 0, rows[0] if rows else 1):
            for column in looping(function, start, stop):
                place = [row, column] if rows else [column]
                target.store(source.load(*place), *place)
