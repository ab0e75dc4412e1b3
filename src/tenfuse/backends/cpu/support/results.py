"""Makes the arrays that a run returns, and gives it more memory when it asks."""

import ctypes

from tenfuse.backends.cpu.llvm import Module
from tenfuse.backends.cpu.support.builder import WORD, Code
from tenfuse.cost_model.fixed import MIN_RECYCLED_BYTES
from tenfuse.runtime.native import HOST_RAISED, TOO_LARGE, Workspace
from tenfuse.runtime.tables import OVERFLOWED, OutputRow

_ANY_ORDER = -1  # NumPy's NPY_ANYORDER.


def define_results(module: Module) -> None:
    """Defines `make_outputs(workspace)` and `shape_outputs(workspace)`, which give a status."""
    _define_new_output(module)
    _define_make_outputs(module)
    _define_shape_outputs(module)
    _define_allocate(module)


def _define_new_output(module: Module) -> None:
    """Puts an uninitialised array in the list of outputs, and its data in its slot."""
    code = Code(module, "new_output", 5)
    address, position, rank, shape, nbytes = code.arguments
    workspace, shared = code.record(Workspace, address), code.globals
    workspace.set(wanted_bytes=nbytes)
    code.leave_if(nbytes.eq(OVERFLOWED), TOO_LARGE)
    row = code.record(OutputRow, workspace.output_rows + position * ctypes.sizeof(OutputRow))
    has_entered = code.stack(0)
    with code.branch(nbytes >= MIN_RECYCLED_BYTES):
        # That fails only while another thread is inside, making a `MemoryError`.
        code.store(has_entered, code.call("PyContext_Enter", shared.recycling).eq(0))
        code.call("PyErr_Clear")
    operands = shared.array_type, code.new_reference(row.dtype), rank, shape, 0, 0, 0, 0
    array = code.call_at(shared.new_array, "ptr ptr ptr i32 ptr ptr ptr i32 ptr", *operands)
    with code.branch(code.load(has_entered).ne(0)):
        code.call("PyContext_Exit", shared.recycling)
    with code.branch(array.eq(0), rare=True):
        code.call("PyErr_Clear")
        code.leave(TOO_LARGE)
    code.store(workspace.slots, code.array(array).data, workspace.input_count + position)
    code.call("PyList_SetItem", workspace.outputs, position, array)
    code.finish(0)


def _define_make_outputs(module: Module) -> None:
    """An output whose size comes from data is empty until the run asks for it."""
    code = Code(module, "make_outputs", 1)
    workspace = code.record(Workspace, code.arguments[0])
    workspace.set(outputs=code.call("PyList_New", workspace.output_count))
    code.leave_if(workspace.outputs.eq(0), HOST_RAISED)
    with code.rows(OutputRow, workspace.output_rows, workspace.output_count) as (position, row):
        shape, is_known = workspace.sizes + row.shape * WORD, row.from_data.eq(0)
        rank, nbytes = (is_known.select(x, 0) for x in (row.rank, code.load(shape, row.rank)))
        status = code.call("new_output", workspace.address, position, rank, shape, nbytes)
        code.leave_if(status.ne(0), status)
    code.finish(0)


def _define_shape_outputs(module: Module) -> None:
    """Gives outputs the extents that the run has found."""
    code = Code(module, "shape_outputs", 1)
    workspace = code.record(Workspace, code.arguments[0])
    cursor = code.stack(workspace.extents)
    with (
        code.rows(OutputRow, workspace.output_rows, workspace.output_count) as (position, row),
        code.branch(row.from_data.ne(0)),
    ):
        shape = workspace.sizes + row.shape * WORD
        with code.loop(0, row.rank) as axes, code.branch(((row.from_data >> axes.index) & 1).ne(0)):
            found = code.load(cursor)
            code.store(shape, code.load(found), axes.index)
            code.store(cursor, found + WORD)
        array = code.call("PyList_GetItem", workspace.outputs, position)
        # A `PyArray_Dims`. Its length is an int, which is the low half of a word.
        operands = array, code.stack(shape, row.rank), 0, _ANY_ORDER
        none = code.call_at(code.globals.resize_array, "ptr ptr ptr i32 i32", *operands)
        code.leave_if(none.eq(0), HOST_RAISED)
        code.call("Py_DecRef", none)
    code.finish(0)


def _define_allocate(module: Module) -> None:
    """An exception stays set in the thread's state, and is raised when the run has ended."""
    code = Code(module, "allocate_with_gil", 4)
    address, block, nbytes, keep = code.arguments
    workspace = code.record(Workspace, address)
    workspace.set(wanted_bytes=nbytes)
    code.leave_if(nbytes.eq(OVERFLOWED), TOO_LARGE)
    with code.branch(block >= 0):
        result = code.call_method(workspace.heap, "grow", "LLL", block, nbytes, keep)
        code.call("Py_DecRef", result)
        code.leave(result.eq(0).select(code.word(HOST_RAISED), 0))
    position = -1 - block
    row = code.record(OutputRow, workspace.output_rows + position * ctypes.sizeof(OutputRow))
    shape = code.stack(nbytes.binary("udiv", row.itemsize))
    code.finish(code.call("new_output", address, position, 1, shape, nbytes))

    code = Code(module, "tenfuse_allocate", 4, "i32")
    workspace = code.record(Workspace, code.arguments[0])
    state = workspace.thread_state
    with code.branch(state.ne(0)):
        code.call("PyEval_RestoreThread", state)
    status = code.call("allocate_with_gil", *code.arguments)
    with code.branch(state.ne(0)):
        code.call("PyEval_SaveThread")
    with code.branch(status.ne(0), rare=True):
        workspace.set(was_refused=1, refused=code.arguments[1])
    code.finish(status)
