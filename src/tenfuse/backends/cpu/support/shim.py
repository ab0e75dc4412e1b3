"""The passage between Python and a compiled program: the built-in function that runs one.

The tables of `runtime/tables.py` drive it, so no program needs code of its own for this. It calls
Python only for what is rare: a new workspace, more memory, or a failure.
"""

from tenfuse.backends.cpu.llvm import Module, Vec
from tenfuse.backends.cpu.support.builder import WORD, Code
from tenfuse.runtime.native import HOST_RAISED, Workspace


def define_shim(module: Module) -> None:
    _define_execute(module)
    _define_borrow_heap(module)
    _define_attempt(module)
    _define_report(module)
    _define_run(module)


def _define_execute(module: Module) -> None:
    code = Code(module, "execute_with_flag", 2)
    workspace = code.record(Workspace, code.arguments[0])
    workspace.set(interrupt=code.arguments[1], thread_state=0)
    with code.branch(code.load(workspace.lengthy) > 0):
        workspace.set(thread_state=code.call("PyEval_SaveThread"))
    status = code.call_at(workspace.main, "i32 ptr ptr", workspace.slots, workspace.address)
    with code.branch(workspace.thread_state.ne(0)):
        code.call("PyEval_RestoreThread", workspace.thread_state)
    code.finish(status)


def _define_borrow_heap(module: Module) -> None:
    """Takes an idle heap with enough rows, or has the loan find one. It gives a status."""
    code = Code(module, "borrow_heap", 1)
    workspace, shared = code.record(Workspace, code.arguments[0]), code.globals
    count = code.call("PyList_Size", shared.idle_heaps)
    with code.branch(count > 0) as branch:
        branch.give(code.new_reference(code.call("PyList_GetItem", shared.idle_heaps, count - 1)))
        code.call("PyList_SetSlice", shared.idle_heaps, count - 1, count, 0)
        branch.otherwise()
        branch.give(code.call("PyObject_Vectorcall", shared.heap_type, 0, 0, 0))
    (heap,) = branch.results
    code.leave_if(heap.eq(0), HOST_RAISED)
    workspace.set(heap=heap)
    with code.function.repeat() as loop:
        table = code.call("PyObject_GetAttr", heap, shared.table_name)
        code.leave_if(table.eq(0), HOST_RAISED)
        fields = code.array(table)
        workspace.set(blocks=fields.data)
        has_rows = code.load(fields.shape) >= workspace.block_count
        code.call("Py_DecRef", table)
        loop.leave_if(has_rows)
        none = code.call_method(heap, "widen", "L", workspace.block_count)
        code.leave_if(none.eq(0), HOST_RAISED)
        code.call("Py_DecRef", none)
    code.finish(0)

    code = Code(module, "return_heap", 1)
    heap, shared = code.record(Workspace, code.arguments[0]).heap, code.globals
    is_large = code.call("PyObject_GetAttr", heap, shared.is_large_name)
    code.leave_if(is_large.eq(0), HOST_RAISED)
    code.call("Py_DecRef", is_large)
    with code.branch(is_large.eq(shared.true), rare=True):
        none = code.call_method(heap, "trim")
        code.leave_if(none.eq(0), HOST_RAISED)
        code.call("Py_DecRef", none)
    has_failed = code.call("PyList_Append", shared.idle_heaps, heap).ne(0)
    code.finish(has_failed.select(code.word(HOST_RAISED), 0))


def _define_attempt(module: Module) -> None:
    """The stages of a call, up to the first whose status is not 0."""
    code = Code(module, "attempt", 3)
    workspace = code.record(Workspace, code.arguments[0])
    workspace.set(heap=0, outputs=0, is_under_way=0, was_refused=0)
    workspace.set(threads=code.load(code.globals.threads))

    def stage(name: str, *more: Vec) -> None:
        status = code.call(name, workspace.address, *more)
        code.leave_if(status.ne(0), status)

    stage("take_arguments", *code.arguments[1:])
    stage("make_outputs")
    stage("borrow_heap")
    workspace.set(is_under_way=1)
    stage("execute")
    workspace.set(is_under_way=0)
    with code.branch(workspace.extents.ne(0)):
        stage("shape_outputs")
    stage("return_heap")
    code.finish(0)


def _define_report(module: Module) -> None:
    """Has the loan undo a failed run. An exception is set afterwards."""
    code = Code(module, "report", 4)
    address, arguments, count, status = code.arguments
    workspace = code.record(Workspace, address)
    with code.branch(status.eq(HOST_RAISED)):
        code.leave_if(code.call("PyErr_ExceptionMatches", code.globals.exception).eq(0), 0)
    workspace.set(status=status)
    error = code.stack(0, 0, 0)
    code.call("PyErr_Fetch", error, error + WORD, error + 2 * WORD)
    fail = code.call("PyObject_GetAttrString", workspace.loan, code.text("fail"))
    with code.branch(fail.ne(0)):
        none = code.call("PyObject_Vectorcall", fail, arguments, count, 0)
        code.call("Py_DecRef", fail)
        with code.branch(none.ne(0)):
            code.call("Py_DecRef", none)
            code.leave(code.call("PyErr_Restore", *(code.load(error, n) for n in range(3))))
    for part in range(3):
        code.call("Py_DecRef", code.load(error, part))
    code.finish(0)


def _define_run(module: Module) -> None:
    """`run(*arrays)`. It is bound to the head of a list of idle workspaces, and their owner.

    The GIL guards that list.
    """
    code = Code(module, "run", 3)
    bound, arguments, count = code.arguments
    idle = code.table_of(bound)
    with code.branch(code.load(idle).eq(0), rare=True) as branch:
        made = code.call_method(code.call("PyTuple_GetItem", bound, 1), "new_workspace")
        code.leave_if(made.eq(0), 0)
        branch.give(code.call("PyLong_AsLong", made))
        code.call("Py_DecRef", made)
        branch.otherwise()
        branch.give(first := code.load(idle))
        code.store(idle, code.record(Workspace, first).next)
    workspace = code.record(Workspace, branch.results[0])
    status = code.call("attempt", workspace.address, arguments, count)
    with code.branch(status.ne(0), rare=True):
        code.call("report", workspace.address, arguments, count, status)
    heap, outputs = workspace.heap, workspace.outputs
    workspace.set(heap=0, outputs=0, next=code.load(idle))
    code.store(idle, workspace.address)
    code.call("Py_DecRef", heap)
    with code.branch(status.ne(0), rare=True):
        code.call("Py_DecRef", outputs)
        code.leave(0)
    code.finish(outputs)
