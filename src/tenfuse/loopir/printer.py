"""Prints a scheduled program, for people who are debugging it."""

from collections.abc import Iterator, Sequence

from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.expressions import Apply, Holds, Literal, Load, Scalar
from tenfuse.loopir.statements import (
    Assert,
    CallHost,
    For,
    If,
    Let,
    LoopProgram,
    Nest,
    ParallelFor,
    Save,
    Stmt,
    SwapBuffers,
    blocks_of,
    buffers_of,
    scalars_of,
    walk,
)


def format_program(program: LoopProgram) -> str:
    used = (buffer for stmt in walk(program.body) for buffer in buffers_of(stmt))
    buffers = dict.fromkeys([*program.inputs, *program.outputs, *used])
    names = {buffer: f"{buffer.space.name.lower()}{k}" for k, buffer in enumerate(buffers)}
    heading = [
        f"{name}: {b.dtype}{list(b.shape)} by {list(b.strides)}" for b, name in names.items()
    ]
    return "\n".join([*heading, *_lines(program.body, names, "")])


def _lines(stmts: Sequence[Stmt], names: dict[Buffer, str], indent: str) -> Iterator[str]:
    for stmt in stmts:
        inner = indent + "  " * isinstance(stmt, Nest)
        if isinstance(stmt, Nest):
            yield f"{indent}{stmt.kind.name.lower()} {list(stmt.extents)} {stmt.along or ''}"
        for scalar in scalars_of(stmt):
            yield f"{inner}{_name(scalar)} = {_definition(scalar, names)}"
        yield from (inner + line for line in _statements(stmt, names))
        for number, block in enumerate(filter(None, blocks_of(stmt))):
            yield from [f"{indent}else"] * number
            yield from _lines(block, names, indent + "  ")


def _statements(stmt: Stmt, names: dict[Buffer, str]) -> Iterator[str]:
    match stmt:
        case Nest():
            for buffer, index, value, guards, combine, _ in stmt.stores:
                condition = f" where {', '.join(f'{g} >= 0' for g in guards)}" if guards else ""
                yield f"{names[buffer]}{list(index)} {combine or ''}= {_name(value)}{condition}"
        case Let():
            yield f"let {stmt.symbol} = {_name(stmt.value)}"
        case For():
            proceeding = f" while {_name(stmt.proceed)}" if stmt.proceed else ""
            yield f"for {stmt.counter} from {stmt.start} to {stmt.stop}{proceeding}"
        case If():
            yield f"if {_name(stmt.condition)}"
        case Assert():
            yield f"{stmt.node.op} that {_name(stmt.condition)}"
        case CallHost():
            yield f"{stmt.node.op} on {', '.join(names[buffer] for buffer in buffers_of(stmt))}"
        case SwapBuffers():
            yield f"exchange {names[stmt.first]}, {names[stmt.second]}"
        case Save(log, address):
            yield f"save {names[log.argument]}" + (f" at {_name(address)}" if address else "")
        case ParallelFor():
            yield f"sweep of {stmt.count} tasks"


def _name(scalar: Scalar) -> str:
    return f"data{scalar.serial}"


def _definition(scalar: Scalar, names: dict[Buffer, str]) -> str:
    if isinstance(scalar, Apply):
        return f"{scalar.function}({', '.join(map(_name, scalar.operands))}): {scalar.dtype}"
    if isinstance(scalar, Load):
        return f"{names[scalar.buffer]}{list(scalar.index)}"
    if isinstance(scalar, Literal):
        return str(scalar.value)
    return f"{scalar.sizes[0]} >= 0" if isinstance(scalar, Holds) else str(scalar.sizes[0])
