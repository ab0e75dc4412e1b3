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
    Nest,
    ParallelFor,
    Program,
    Save,
    Stmt,
    SwapBuffers,
    blocks_of,
    buffers_of,
    scalars_of,
    walk,
)


def listing(program: Program) -> str:
    used = (buffer for step in walk(program.steps) for buffer in buffers_of(step))
    buffers = dict.fromkeys([*program.inputs, *program.outputs, *used])
    names = {buffer: f"{buffer.space.name.lower()}{k}" for k, buffer in enumerate(buffers)}
    heading = [
        f"{name}: {b.dtype}{list(b.shape)} by {list(b.strides)}" for b, name in names.items()
    ]
    return "\n".join([*heading, *_lines(program.steps, names, "")])


def _lines(steps: Sequence[Stmt], names: dict[Buffer, str], indent: str) -> Iterator[str]:
    for step in steps:
        inner = indent + "  " * isinstance(step, Nest)
        if isinstance(step, Nest):
            yield f"{indent}{step.kind.name.lower()} {list(step.extents)} {step.along or ''}"
        for scalar in scalars_of(step):
            yield f"{inner}{_name(scalar)} = {_definition(scalar, names)}"
        yield from (inner + line for line in _statements(step, names))
        for number, block in enumerate(filter(None, blocks_of(step))):
            yield from [f"{indent}else"] * number
            yield from _lines(block, names, indent + "  ")


def _statements(step: Stmt, names: dict[Buffer, str]) -> Iterator[str]:
    match step:
        case Nest():
            for buffer, index, value, guards, combine, _ in step.stores:
                condition = f" where {', '.join(f'{g} >= 0' for g in guards)}" if guards else ""
                yield f"{names[buffer]}{list(index)} {combine or ''}= {_name(value)}{condition}"
        case Let():
            yield f"let {step.symbol} = {_name(step.value)}"
        case For():
            proceeding = f" while {_name(step.proceed)}" if step.proceed else ""
            yield f"for {step.counter} from {step.start} to {step.stop}{proceeding}"
        case If():
            yield f"if {_name(step.condition)}"
        case Assert():
            yield f"{step.node.op} that {_name(step.condition)}"
        case CallHost():
            yield f"{step.node.op} on {', '.join(names[buffer] for buffer in buffers_of(step))}"
        case SwapBuffers():
            yield f"exchange {names[step.first]}, {names[step.second]}"
        case Save(log, address):
            yield f"save {names[log.argument]}" + (f" at {_name(address)}" if address else "")
        case ParallelFor():
            yield f"sweep of {step.count} tasks"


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
