"""Finds the syntax tree of a function, and checks that it is the code that Python would run."""

import __future__

import ast
import dis
import linecache
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from tenfuse.errors import FinalRefusal, UnsupportedError
from tenfuse.frontends.numpy.syntax.nodes import copied, located

_FUTURE = __future__.annotations.compiler_flag
_NAMED = {*dis.hasconst, *dis.hasname, *dis.haslocal, *dis.hasfree, *dis.hascompare}
_OPERATORS = ("BINARY_", "UNARY_", "IS_OP", "CONTAINS_OP", "RETURN_", "POP_JUMP", "BUILD_")
# From Python 3.14, these load literals that are not in `co_consts`.
_LITERALS = ("LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT")

# From version 3.1.3, cloudpickle gives this file name to all the code that it takes by value.
_ERASED_FILE = "<dynamic-code>"
# The files and notebook cells whose text has come here with a pickled function.
SUPPLIED_FILES: dict[str, None] = {}


class Definition(NamedTuple):
    tree: ast.FunctionDef | ast.Lambda
    owner: str | None  # The enclosing class, which private names are mangled with.


# For generated code, by its id: its definition, and the names that its closure may hold.
_GENERATED: dict[int, tuple[Definition, tuple[str, ...]]] = {}


def definition_of(code: CodeType, namespace: dict[str, Any]) -> Definition:
    """The definition that `code` was compiled from. `namespace` is its module's globals."""
    if generated := _GENERATED.get(id(code)):
        return generated[0]
    return _found(with_file_name(code, namespace), namespace)[0]


def compile_definition(definition: Definition, free: Iterable[str], like: CodeType) -> CodeType:
    """Compiles generated syntax as `like` was: in its file, in its class and under its name.

    The names in `free` come from a closure. `definition_of` knows the code that this gives.
    """
    code = _compiled_alone(definition, free := tuple(free), like)
    _GENERATED[id(code)] = definition, free
    weakref.finalize(code, _GENERATED.pop, id(code))
    return code


def _compiled_alone(definition: Definition, free: Iterable[str], like: CodeType) -> CodeType:
    tree: Any = definition.tree
    wrappers = f"class {definition.owner or '_'}:\n def enclosing({', '.join(free)}): 0"
    module: Any = ast.parse(wrappers)
    module.body[0].body[0].body = [tree]
    with warnings.catch_warnings(action="ignore"):  # Importing the file has shown its warnings.
        top = compile(located(module), like.co_filename, "exec", like.co_flags & _FUTURE, True)
    code = next(x for x in nested(top) if x.co_name == tree.name)
    return _renamed(code, code.co_qualname, like.co_qualname).replace(co_name=like.co_name)


def _renamed(code: CodeType, old: str, new: str) -> CodeType:
    """`code`, with `new` for `old` at the start of every qualified name in it."""

    def renamed(x: Any) -> Any:
        if isinstance(x, str) and x.startswith(old):  # A class's qualified name is a constant.
            return new + x.removeprefix(old)
        return _renamed(x, old, new) if isinstance(x, CodeType) else x

    constants = tuple(map(renamed, code.co_consts))
    return code.replace(co_qualname=renamed(code.co_qualname), co_consts=constants)


def with_file_name(code: CodeType, namespace: dict[str, Any]) -> CodeType:
    """`code`, with the name of the file that defines it if pickling has erased that."""
    if code.co_filename == _ERASED_FILE:
        for file in filter(None, [namespace.get("__file__"), *SUPPLIED_FILES]):
            with suppress(UnsupportedError):
                _found(named := code.replace(co_filename=file), namespace)
                return named
    return code


def transformed(
    code: CodeType, namespace: dict[str, Any], transformer: Callable[[], ast.NodeTransformer]
) -> CodeType:
    """`code`, compiled again with its whole file after a change that adds no names or functions."""
    if generated := _GENERATED.get(id(code)):
        (tree, owner), free = generated
        return _compiled_alone(Definition(transformer().visit(copied(tree)), owner), free, code)
    code = with_file_name(code, namespace)
    _, text, position = _found(code, namespace)
    compiled = _parse(text, code.co_filename, transformer)[1]
    return compiled[code.co_name, code.co_firstlineno][position]


def _found(code: CodeType, namespace: dict[str, Any]) -> tuple[Definition, str, int]:
    """The definition, the file's text, and the code's index among those of its name and line."""
    text = "".join(linecache.getlines(code.co_filename, namespace))
    if not text:
        raise FinalRefusal(f"the source of {code.co_qualname} is not available")
    definitions, compiled = _parse(text, code.co_filename)
    # Several lambdas can start on one line: the right one is the innermost that holds the code.
    found = [
        definition
        for definition in definitions.get((code.co_name, code.co_firstlineno), [])
        if isinstance(definition.tree, ast.FunctionDef) or _spans(definition.tree.body, code)
    ]
    rivals = compiled.get((code.co_name, code.co_firstlineno), [])
    for position, rival in enumerate(rivals):
        if found and _same_code(code, rival, found[-1].tree):
            return found[-1], text, position
    raise FinalRefusal(f"the source of {code.co_qualname} has changed since it was loaded")


_Key = tuple[str, int]


@lru_cache(maxsize=64)
def _parse(
    text: str, file: str, transformer: Callable[[], ast.NodeTransformer] | None = None
) -> tuple[dict[_Key, list[Definition]], dict[_Key, list[CodeType]]]:
    """A file's function definitions and their code, each by name and first line."""
    try:
        # Importing the file has already shown its warnings.
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(text, file)
            if transformer:
                module = ast.fix_missing_locations(transformer().visit(module))
            flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            top = compile(module, file, "exec", flags, dont_inherit=True)
    except SyntaxError:
        return {}, {}
    definitions: dict[_Key, list[Definition]] = {}
    waiting: list[tuple[ast.AST, str | None]] = [(module, None)]
    while waiting:
        node, owner = waiting.pop()
        if isinstance(node, ast.FunctionDef):
            line = min([node.lineno, *(part.lineno for part in node.decorator_list)])
            definitions.setdefault((node.name, line), []).append(Definition(node, owner))
        elif isinstance(node, ast.Lambda):
            definitions.setdefault(("<lambda>", node.lineno), []).append(Definition(node, owner))
        elif isinstance(node, ast.ClassDef):
            owner = node.name
        waiting.extend((child, owner) for child in ast.iter_child_nodes(node))
    compiled: dict[_Key, list[CodeType]] = {}
    for code in nested(top):
        compiled.setdefault((code.co_name, code.co_firstlineno), []).append(code)
    return definitions, compiled


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def copy_function(function: FunctionType) -> FunctionType:
    """A new function object with the same code, globals, closure and defaults."""
    code, namespace = function.__code__, function.__globals__
    copy = FunctionType(code, namespace, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _spans(body: ast.expr, code: CodeType) -> bool:
    """Whether the instructions of a lambda's `code` all come from the text of `body`."""
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    return all(
        start <= (at.lineno, at.col_offset) and (at.end_lineno, at.end_col_offset) <= end
        for instruction in dis.get_instructions(code)
        if (at := instruction.positions)
        and at.end_col_offset
        and not instruction.opname.startswith("RETURN_")
    )


def _same_code(loaded: CodeType, fresh: CodeType, tree: ast.AST) -> bool:
    """Whether two code objects match, but for a notebook's call opcodes and pytest's asserts."""
    if loaded == fresh:
        return True
    skipped: set[int] = set()
    if any("@pytest_ar" in code.co_names for code in nested(loaded)):
        for node in ast.walk(tree):
            if isinstance(node, ast.Assert):
                skipped.update(range(node.lineno, (node.end_lineno or node.lineno) + 1))
    return _outline(loaded, skipped) == _outline(fresh, skipped)


def _outline(code: CodeType, skipped: set[int]) -> list[object]:
    """The arguments, and each name, constant and operator with its place in the text."""
    outline: list[object] = [code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]]
    for instruction in dis.get_instructions(code):
        at, operand = instruction.positions, instruction.argval
        if not (at and at.end_col_offset) or at.lineno in skipped:
            continue
        if isinstance(operand, CodeType):
            outline.append(_outline(operand, skipped))
        elif instruction.opcode in _NAMED or instruction.opname in _LITERALS:
            outline.append((at, repr(operand)))
        elif instruction.opname.startswith(_OPERATORS):
            jumps = instruction.opcode in dis.hasjrel
            outline.append((at, instruction.opname, None if jumps else operand))
    return outline
