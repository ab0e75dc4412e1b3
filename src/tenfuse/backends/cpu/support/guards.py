"""Checks a compiled function's guards and picks its variant, as `runtime/guard_steps.py` says."""

import ctypes
from collections.abc import Callable

from tenfuse.backends.cpu.llvm import Module, Vec
from tenfuse.backends.cpu.support.builder import WORD, Code, Record
from tenfuse.runtime.guard_steps import COMPARISONS, DispatchTable, EntryTable, GuardRow, Opcode

_MOST_KEY_WORDS = 1024


def define_guards(module: Module) -> None:
    _define_call_with_registers(module)
    _define_same_words(module)
    _define_get(module)
    _define_check(module)
    _define_entry(module)
    _define_dispatch(module)
    _define_call_key(module)


def _define_call_with_registers(module: Module) -> None:
    code = Code(module, "call_with_registers", 3)
    address, registers, scratch = code.arguments
    step = code.record(GuardRow, address)
    numbers, count = step.b, step.c
    with code.loop(0, count) as loop:
        code.store(scratch, code.load(registers, code.load(numbers, loop.index)), loop.index)
    code.finish(code.call("PyObject_Vectorcall", code.load(registers, step.a), scratch, count, 0))


def _define_same_words(module: Module) -> None:
    code = Code(module, "same_words", 4)
    found, found_count, wanted, count = code.arguments
    code.leave_if(found_count.ne(count), 0)
    with code.loop(0, count) as loop:
        code.leave_if(code.load(found, loop.index).ne(code.load(wanted, loop.index)), 0)
    code.finish(1)


def _define_get(module: Module) -> None:
    code = Code(module, "get_or_default", 3)
    owner, key, default = code.arguments
    with code.branch(code.type_of(owner).ne(code.globals.dict_type), rare=True):
        code.leave(code.call_method(owner, "get", "OO", key, default))
    found = code.call("PyDict_GetItemWithError", owner, key)
    with code.branch(found.eq(0)):
        code.leave_if(code.call("PyErr_Occurred").ne(0), 0)
    code.finish(code.new_reference(found.eq(0).select(default, found)))


def _operations(
    code: Code, step: Record, registers: Vec, scratch: Vec
) -> dict[Opcode, Callable[[], Vec]]:
    """Each emits what is positive if its step has passed. For a read, that is the object."""
    a = code.load(registers, step.a)

    def b() -> Vec:
        return code.load(registers, step.b)

    def has_words(field: str) -> Vec:
        array = code.array(a)
        return code.call("same_words", getattr(array, field), array.rank, step.b, step.c)

    def read(value: Vec) -> Vec:
        code.store(registers, value, step.target)
        return value.ne(0)

    def get() -> Vec:
        return code.call("get_or_default", a, b(), code.load(registers, step.c))

    def is_target(value: Vec) -> Vec:
        code.call("Py_DecRef", value)
        return value.eq(code.load(registers, step.target))

    compare, equal = "PyObject_RichCompareBool", COMPARISONS.index("Eq")
    return {
        Opcode.IS: lambda: a.eq(b()),
        Opcode.TYPE_IS: lambda: code.type_of(a).eq(b()),
        Opcode.COMPARE: lambda: code.call(compare, a, b(), step.c),
        Opcode.TRUTH: lambda: code.call("PyObject_IsTrue", a),
        Opcode.LENGTH: lambda: code.call("PyObject_Size", a).eq(step.b),
        Opcode.GET_IS: lambda: is_target(get()),
        Opcode.DTYPE: lambda: code.call(compare, code.array(a).dtype, b(), equal),
        Opcode.SHAPE: lambda: has_words("shape"),
        Opcode.STRIDES: lambda: has_words("strides"),
        Opcode.FLAGS: lambda: (code.array(a).flags & step.b).eq(step.c),
        Opcode.CODE_IS: lambda: code.call("PyFunction_GetCode", a).eq(b()),
        Opcode.GLOBALS_IS: lambda: code.call("PyFunction_GetGlobals", a).eq(b()),
        Opcode.ATTRIBUTE: lambda: read(code.call("PyObject_GetAttr", a, b())),
        Opcode.ITEM: lambda: read(code.call("PyObject_GetItem", a, b())),
        Opcode.TUPLE_ITEM: lambda: read(
            code.new_reference(code.call("PyTuple_GetItem", a, step.b))
        ),
        Opcode.GET: lambda: read(get()),
        Opcode.CALL: lambda: read(
            code.call("call_with_registers", step.address, registers, scratch)
        ),
    }


def _define_check(module: Module) -> None:
    """Whether all the steps pass. If not, an exception may be set."""
    code = Code(module, "check_steps", 3)
    function, (address, registers, scratch) = code.function, code.arguments
    table, size = code.record(EntryTable, address), ctypes.sizeof(GuardRow)
    cursor, end = code.stack(table.steps), table.steps + table.step_count * size
    with function.repeat() as loop:
        step = code.record(GuardRow, code.load(cursor))
        loop.leave_if(step.address >= end)
        code.store(cursor, step.address + size)
        operations = _operations(code, step, registers, scratch)
        labels, passed = {opcode: function.label() for opcode in Opcode}, function.label()
        cases = " ".join(f"i64 {opcode:d}, label %{label}" for opcode, label in labels.items())
        function.do(f"switch {step.opcode.typed}, label %{passed} [{cases}]")
        for opcode, label in labels.items():
            function.start(label)
            if opcode is Opcode.SKIP_IF_IS:
                with code.branch(code.load(registers, step.a).eq(code.load(registers, step.b))):
                    code.store(cursor, step.address + (step.c + 1) * size)
            else:
                code.leave_if(code.word(operations[opcode]()) <= 0, 0)
            function.jump(passed)
        function.start(passed)
    code.finish(1)


def _define_entry(module: Module) -> None:
    code = Code(module, "entry", 3)
    bound, arguments, _ = code.arguments
    table = code.record(EntryTable, code.table_of(bound))
    given, count = table.constant_count, table.register_count
    length = count + table.most_arguments
    registers = code.address_of(code.function.emit(f"alloca i64, {length.typed}"))
    scratch, first_owned = registers + count * WORD, given + 2
    code.call("memcpy", registers, table.constants, given * WORD)
    for position in range(2):
        code.store(registers, code.load(arguments, position), given + position)
    code.call("memset", registers + first_owned * WORD, 0, (count - first_owned) * WORD)
    result = code.stack(0)
    with code.branch(code.call("check_steps", table.address, registers, scratch).ne(0)) as branch:
        code.store(result, code.call("call_with_registers", table.at("finish"), registers, scratch))
        branch.otherwise()
        is_ordinary = code.call("PyErr_ExceptionMatches", code.globals.exception).ne(0)
        with code.branch(is_ordinary | code.call("PyErr_Occurred").eq(0)):
            code.call("PyErr_Clear")
            code.store(result, code.new_reference(table.miss))
    with code.loop(first_owned, count) as loop:
        code.call("Py_DecRef", code.load(registers, loop.index))
    code.finish(code.load(result))


def _define_dispatch(module: Module) -> None:
    code = Code(module, "first_hit", 2)
    address, pair = code.arguments
    table = code.record(DispatchTable, address)
    with code.loop(0, table.entry_count) as loop:
        result = code.call("PyObject_Vectorcall", code.load(table.entries, loop.index), pair, 2, 0)
        with code.branch(result.ne(table.miss)):
            code.leave(result)
        code.call("Py_DecRef", result)
    code.finish(code.call("PyObject_Vectorcall", table.otherwise, pair, 2, 0))

    code = Code(module, "dispatch", 3)
    bound, args, kwargs = code.arguments
    with code.branch(kwargs.eq(0)) as branch:
        branch.give(code.call("PyDict_New"))
        branch.otherwise()
        branch.give(code.new_reference(kwargs))
    (keywords,) = branch.results
    code.leave_if(keywords.eq(0), 0)
    result = code.call("first_hit", code.table_of(bound), code.stack(args, keywords))
    code.call("Py_DecRef", keywords)
    code.finish(result)


def _define_call_key(module: Module) -> None:
    """Bytes with the type of each item of a tuple, and all but the data of each `ndarray`.

    It gives None if they would be too many.
    """
    code = Code(module, "call_key", 3)
    items = code.load(code.arguments[1])
    key, length = code.stack(length=_MOST_KEY_WORDS), code.stack(0)

    def add(value: Vec) -> None:
        used = code.load(length)
        with code.branch(used.eq(_MOST_KEY_WORDS), rare=True):
            code.leave(code.new_reference(code.globals.none))
        code.store(key, value, used)
        code.store(length, used + 1)

    with code.loop(0, code.call("PyTuple_Size", items)) as loop:
        item = code.call("PyTuple_GetItem", items, loop.index)
        add(kind := code.type_of(item))
        with code.branch(kind.eq(code.globals.array_type)):
            array = code.array(item)
            for value in (array.dtype, array.flags, array.rank):
                add(value)
            with code.loop(0, array.rank) as axes:
                add(code.load(array.shape, axes.index))
                add(code.load(array.strides, axes.index))
    code.finish(code.call("PyBytes_FromStringAndSize", key, code.load(length) * WORD))
