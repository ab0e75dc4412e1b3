"""Takes a run's arguments: their data pointers, their sizes, and whether they overlap."""

import ctypes

from tenfuse.backends.cpu.llvm import Module, Vec
from tenfuse.backends.cpu.memory import CheckedSizes
from tenfuse.backends.cpu.support.builder import WORD, Code
from tenfuse.runtime.native import BAD_ARGUMENTS, HOST_RAISED, OVERLAP, Workspace
from tenfuse.runtime.tables import OPERATORS, OVERFLOWED, FormulaStep, InputRow, VariableRow


def define_arguments(module: Module) -> None:
    """Defines `take_arguments(workspace, arguments, count)`. It and its parts give a status."""
    _define_gather(module)
    _define_measure(module)
    _define_keep_apart(module)
    code = Code(module, "take_arguments", 3)
    address, arguments, count = code.arguments
    workspace = code.record(Workspace, address)
    code.leave_if(count.ne(workspace.input_count), BAD_ARGUMENTS)
    for part in ("gather", "measure"):
        status = code.call(part, address, arguments)
        code.leave_if(status.ne(0), status)
    with code.branch(workspace.has_writes.ne(0)):
        code.leave(code.call("keep_apart", address))
    code.finish(0)


def _define_gather(module: Module) -> None:
    code = Code(module, "gather", 2)
    workspace, arguments = code.record(Workspace, code.arguments[0]), code.arguments[1]
    with code.rows(InputRow, workspace.inputs, workspace.input_count) as (position, row):
        item = code.load(arguments, position)
        kind, fields = code.type_of(item), code.array(item)
        with code.branch(kind.eq(row.numpy_type) | kind.eq(row.float_type)) as scalar:
            scalar.give(fields.address)
            scalar.otherwise()
            with code.branch(kind.eq(row.int_type)) as whole:
                value = code.call("PyLong_AsLong", item)
                with code.branch(value.eq(-1), rare=True):
                    code.leave_if(code.call("PyErr_Occurred").ne(0), HOST_RAISED)
                code.store(workspace.sizes, value, row.cell)
                whole.give(workspace.sizes + row.cell * WORD)
                whole.otherwise()
                with code.branch(kind.ne(code.globals.array_type), rare=True):
                    is_array = code.call("PyType_IsSubtype", kind, code.globals.array_type)
                    code.leave_if(is_array.eq(0), BAD_ARGUMENTS)
                whole.give(fields.data)
            scalar.give(*whole.results)
        (data,) = scalar.results
        code.store(workspace.slots, data, position)
        with code.branch(row.is_integer.ne(0)):
            code.store(workspace.sizes, code.load(data), row.cell)
    code.finish(0)


def _define_measure(module: Module) -> None:
    """Reads the variables, and works out the words that follow from them."""
    code = Code(module, "measure", 2)
    workspace, arguments = code.record(Workspace, code.arguments[0]), code.arguments[1]
    words = workspace.sizes
    with code.rows(VariableRow, workspace.variables, workspace.variable_count) as (number, row):
        array = code.array(code.load(arguments, row.input))
        code.leave_if(row.axis >= array.rank, BAD_ARGUMENTS)
        with code.branch(row.itemsize.eq(0)) as branch:
            branch.give(code.load(array.shape, row.axis))
            branch.otherwise()
            stride = abs(code.load(array.strides, row.axis)).binary("udiv", row.itemsize)
            branch.give(stride.intrinsic("smax", 1))
        code.store(words, branch.results[0], number)
    with code.rows(FormulaStep, workspace.steps, workspace.step_count) as (_, step):
        a, b = code.load(words, step.first), code.load(words, step.second)
        for opcode, name in enumerate(OPERATORS):
            with code.branch(step.operator.eq(opcode)):
                sizes = CheckedSizes(code.function, {})
                sizes.overflows = a.eq(OVERFLOWED) | b.eq(OVERFLOWED)
                value = _applied(sizes, name, a, b)
                code.store(words, sizes.saturated(value), step.target)
    code.finish(0)


def _applied(sizes: CheckedSizes, name: str, a: Vec, b: Vec) -> Vec:
    if name in ("+", "*"):
        return sizes.step("add" if name == "+" else "mul", a, b)
    if name in ("min", "max"):
        return a.intrinsic(f"s{name}", b)
    divisor = b.intrinsic("smax", 1)
    quotient, remainder = a.binary("sdiv", divisor), a.binary("srem", divisor)
    if name == "//":
        return (remainder < 0).select(quotient - 1, quotient)
    return (remainder < 0).select(remainder + divisor, remainder)


def _define_keep_apart(module: Module) -> None:
    """If a written input overlaps another, the details hold the positions of the two."""
    code = Code(module, "keep_apart", 1)
    workspace = code.record(Workspace, code.arguments[0])

    def bounds(position: Vec) -> list[Vec]:
        row = code.record(InputRow, workspace.inputs + position * ctypes.sizeof(InputRow))
        data = code.load(workspace.slots, position)
        return [data + code.load(workspace.sizes, row.span + end) for end in range(2)]

    with (
        code.rows(InputRow, workspace.inputs, workspace.input_count) as (position, row),
        code.branch(row.is_written.ne(0)),
    ):
        begin, end = bounds(position)
        with code.loop(0, workspace.input_count) as others:
            their_begin, their_end = bounds(others.index)
            meet = begin.intrinsic("smax", their_begin) < end.intrinsic("smin", their_end)
            with code.branch(meet & others.index.ne(position), rare=True):
                code.store(workspace.at("details"), position)
                code.store(workspace.at("details"), others.index, 1)
                code.leave(OVERLAP)
    code.finish(0)
