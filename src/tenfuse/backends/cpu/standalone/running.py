"""An exported program's `run` and `extents`, which stand between C's arguments and the code."""

import numpy as np

from tenfuse.backends.cpu.context import as_integer, field
from tenfuse.backends.cpu.llvm import INT32, Function, Module, Vec
from tenfuse.backends.cpu.standalone.blocks import contents_of, set_row
from tenfuse.backends.cpu.standalone.context import ExportedContext
from tenfuse.backends.cpu.standalone.libc import call_c
from tenfuse.backends.cpu.standalone.preconditions import (
    NO_MEMORY,
    NULL_POINTER,
    GivenSizes,
    Span,
    refuse_bad_spans,
    refuse_if,
    return_if,
)
from tenfuse.backends.cpu.standalone.signature import Role
from tenfuse.ir.dtypes import INT64, part_dtype
from tenfuse.loopir.statements import IS_COPIED, LOG_LENGTH


def define_extents(module: Module, name: str, exported: ExportedContext) -> None:
    signature = exported.signature
    count = 1 + bool(signature.dims) + signature.has_extents_from_state
    function = module.function(f"{name}_extents", ["ptr"] * count, "i32")
    *others, extents = function.arguments
    refuse_if(function, as_integer(function, extents).eq(0), NULL_POINTER)
    sizes = GivenSizes(function, signature, others[-1] if signature.dims else None)
    if signature.has_extents_from_state:
        refuse_if(function, as_integer(function, others[0]).eq(0), NULL_POINTER)
        exported.state.read_counters(function, others[0], sizes)
    bounds = [
        function.constant(-1) if extent.bound is None else sizes.extent(extent.bound)
        for extent in signature.extents
    ]
    for output in signature.outputs:
        sizes.nbytes(output)  # The caller can then multiply the extents with no overflow.
    sizes.refuse_overflow()
    for k, bound in enumerate(bounds):
        function.store(function.address(extents, k, INT64), bound)
    function.do("ret i32 0")


def define_run(module: Module, name: str, exported: ExportedContext) -> None:
    signature, program = exported.signature, exported.program
    run = module.function(f"{name}_run", ["ptr"] * (1 + len(signature.arguments)), "i32")
    context, *given = run.arguments
    pointers = {(each.role, each.position): at for each, at in zip(signature.arguments, given)}
    refuse_if(run, as_integer(run, context).eq(0), NULL_POINTER)
    sizes = GivenSizes(run, signature, pointers.get((Role.SIZES, 0)))
    exported.state.read_counters(run, context, sizes)
    spans = {
        (each.role, each.position): Span(as_integer(run, at), sizes.nbytes(each), each.is_written)
        for each, at in zip(signature.arguments, given)
    }
    known = [None if each.size is None else sizes.extent(each.size) for each in signature.extents]
    sizes.refuse_overflow()
    # A run writes over what the last one lent, so no argument may lie there.
    lent = {
        each.position: exported.output_row(run, context, each.position)
        for each in signature.outputs
        if each.is_lent
    }
    blocks = (contents_of(run, row) for row in lent.values())
    reclaimed = [Span(start, nbytes, is_written=True) for start, nbytes in blocks]
    refuse_bad_spans(run, [*spans.values(), *reclaimed])

    for k, variable in enumerate(program.variables):
        run.store(exported.word(run, context, "sizes", k), sizes.values[variable.name])
    # The empty inputs that follow the state get any address.
    hidden = exported.state.fit(run, context, sizes)
    hidden += [as_integer(run, context)] * len(signature.counters)
    for slot, address in enumerate(hidden, start=len(signature.inputs)):
        run.store(exported.word(run, context, "slots", slot), address)
    first_output = len(program.inputs)
    for slot, each in (*enumerate(signature.inputs), *enumerate(signature.outputs, first_output)):
        if each.is_lent:
            continue
        start, nbytes, _ = spans[each.role, each.position]
        # The code may read at an empty array's address, and discard what it finds.
        start = nbytes.eq(0).select(as_integer(run, context), start)
        run.store(exported.word(run, context, "slots", slot), start)
        if each.role is Role.OUTPUT:
            set_row(run, exported.output_row(run, context, each.position), start, nbytes)
    found = run.alloca(f"[{program.run_time_extents} x i64]")
    if program.run_time_extents:
        last = exported.word(run, context, "slots", first_output + len(signature.outputs))
        run.do(f"store ptr {found}, ptr {last}")

    run.do(f"store ptr null, ptr {field(run, context, 'arena')}")
    operands = f"ptr {exported.word(run, context, 'slots')}, ptr {context}"
    status = Vec(run, run.emit(f"call i32 @tenfuse.main({operands}) noinline"), INT32)
    if program.undo_logs:
        with run.branch(status.ne(0) if program.atomic else status.eq(NO_MEMORY), rare=True):
            _undo(run, context, exported, sizes)
    return_if(run, status.ne(0), status.typed)

    from_data = (run.address(found, k, INT64) for k in range(program.run_time_extents))
    for k, extent in enumerate(known):
        value = run.load(next(from_data), INT64) if extent is None else extent
        run.store(run.address(pointers[Role.EXTENTS, 0], k, INT64), value)
    for position, row in lent.items():
        run.store(pointers[Role.OUTPUT, position], contents_of(run, row)[0])
    run.do("ret i32 0")


def _undo(run: Function, context: str, exported: ExportedContext, sizes: GivenSizes) -> None:
    """Restores the inputs from their logs, as `runtime/undo.py` does."""
    program, arena = exported.program, run.emit(f"load ptr, ptr {field(run, context, 'arena')}")
    with run.branch(as_integer(run, arena).ne(0)):  # A run that has no arena has not begun.
        for number, formula in enumerate(program.layout):
            sizes.values[f"${number}"] = sizes.value(formula)
        for log in program.undo_logs:
            argument = [*exported.signature.inputs, *exported.signature.state][log.input]
            array = run.emit(f"load ptr, ptr {exported.word(run, context, 'slots', log.input)}")
            state, addresses, values, copy = (
                run.address(arena, sizes.value(offset))
                for offset in (log.state, log.addresses, log.values, log.copy)
            )
            nbytes = sizes.nbytes(argument).typed
            with run.branch(run.load(run.address(state, IS_COPIED, INT64), INT64).ne(0)):
                call_c(run, "ptr", "memcpy", f"ptr {array}", f"ptr {copy}", nbytes)
            bits = np.dtype(f"u{part_dtype(argument.dtype).itemsize}")
            length = run.load(run.address(state, LOG_LENGTH, INT64), INT64)
            with run.loop(0, length) as loop:
                entry = length - 1 - loop.index
                address = run.load(run.address(addresses, entry, INT64), INT64)
                value = run.load(run.address(values, entry, bits), bits)
                run.store(run.address(array, address, bits), value)
