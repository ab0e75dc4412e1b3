"""Prints a loop program, for people who are debugging it.

    input0: float64[1000] strides [1]
    input1: float64[999] strides [1]
    map i0 < 999:
      input0[i0 + 1] = add(input0[i0 + 1], input1[i0])

The examples at the head of each pass use the same notation, with plainer names.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from tenfuse.ir.indexing import Index
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.expressions import Apply, Holds, Literal, Load, Scalar, data_in
from tenfuse.loopir.statements import (
    Allocate,
    Assert,
    For,
    If,
    Let,
    LoopProgram,
    Nest,
    OpaqueCall,
    ParallelFor,
    Save,
    Stmt,
    Store,
    SwapBuffers,
    blocks_of,
    buffers_of,
    scalars_of,
    walk,
)

_LONGEST_INLINE = 60  # Characters. A longer expression gets a line and a name of its own.


def format_program(program: LoopProgram) -> str:
    used = (buffer for stmt in walk(program.body) for buffer in buffers_of(stmt))
    buffers = dict.fromkeys([*program.inputs, *program.outputs, *used])
    names = {buffer: f"{buffer.space.name.lower()}{k}" for k, buffer in enumerate(buffers)}
    lines = [f"let {symbol} = {size}" for symbol, size in program.layout.items()]
    lines += [*(_declaration(*each) for each in names.items()), *_lines(program.body, names, "")]
    return re.sub(r"@(\d+)", r"i\1", "\n".join(lines))


def summary(nests: Sequence[Nest]) -> str:
    """A few words by which to recognise these nests: the largest one's box, and a source line."""
    largest = max(nests, key=lambda nest: nest.points, default=None)
    box = " x ".join(map(str, largest.extents if largest else ())) or "scalars"
    sources = [node.source for nest in nests for node in nest.nodes if node.source]
    return f"{box} at {max(sources)}" if sources else box


def _declaration(buffer: Buffer, name: str) -> str:
    place = f" at byte {buffer.offset}" if buffer.offset != 0 else ""
    place += f" in block {buffer.block}" if buffer.block else ""
    return f"{name}: {buffer.dtype}{list(buffer.shape)} strides {list(buffer.strides)}{place}"


def _lines(stmts: Sequence[Stmt], names: dict[Buffer, str], indent: str) -> Iterator[str]:
    for stmt in stmts:
        printer = _StmtPrinter(stmt, names)
        if isinstance(stmt, Nest):
            yield indent + _nest_heading(stmt)
            body = [*printer.definitions, *map(printer.store, stmt.stores)]
            yield from (f"{indent}  {line}" for line in body)
            continue
        yield from (indent + line for line in [*printer.definitions, printer.heading(stmt)])
        for number, block in enumerate(blocks_of(stmt)):
            if number and block:
                yield f"{indent}else:"
            yield from _lines(block, names, indent + "  ")


def _nest_heading(nest: Nest) -> str:
    def ranges(axes: Sequence[int]) -> str:
        return ", ".join(f"@{axis} < {nest.extents[axis]}" for axis in axes)

    kept = [axis for axis in range(len(nest.extents)) if axis not in nest.along]
    words = nest.kind.name.lower(), ranges(kept), nest.along and f"over {ranges(nest.along)}"
    return " ".join(word for word in words if word) + ":"


class _StmtPrinter:
    """`definitions` name the expressions that are long, used twice, or used as an index."""

    def __init__(self, stmt: Stmt, names: dict[Buffer, str]) -> None:
        self.definitions: list[str] = []
        self._names, self._texts = names, dict[Scalar, str]()
        scalars, stores = scalars_of(stmt), stmt.stores if isinstance(stmt, Nest) else ()
        uses = Counter(operand for scalar in scalars for operand in scalar.operands)
        uses.update(store.value for store in stores)
        indices = data_in(*(size for each in scalars for size in each.sizes))
        indices += data_in(*(size for store in stores for size in store.index))
        for scalar in scalars:
            text = self._texts[scalar] = self._expression(scalar)
            is_shared = isinstance(scalar, Apply) and uses[scalar] > 1
            if scalar in indices or is_shared or len(text) > _LONGEST_INLINE:
                name = f"data{scalar.serial}" if scalar in indices else f"t{len(self.definitions)}"
                self.definitions.append(f"{name} = {text}")
                self._texts[scalar] = name

    def store(self, store: Store) -> str:
        target, value = self._element(store.buffer, store.index), self._texts[store.value]
        guards = " and ".join(f"{guard} >= 0" for guard in store.guards)
        return f"{target} {store.combine or ''}= {value}" + (f" if {guards}" if guards else "")

    def heading(self, stmt: Stmt) -> str:
        names, texts = self._names, self._texts
        match stmt:
            case Let(symbol, value):
                return f"let {symbol} = {texts[value]}"
            case For(counter, start, stop, proceed=proceed):
                test = f" while {texts[proceed]}" if proceed else ""
                return f"for {counter} from {start} to {stop}{test}:"
            case ParallelFor(count, begin, end, surplus=surplus):
                test = "" if surplus == 0 else f" if {surplus} >= 0"
                return f"parallel {begin} to {end} of {count}{test}:"
            case Allocate(buffer, rows):
                return f"allocate {names[buffer]}" + ("" if rows is None else f" to {rows} rows")
            case If(condition):
                return f"if {texts[condition]}:"
            case Assert(condition, node=node):
                return f"assert {texts[condition]}: {node.op}"
            case OpaqueCall(node=node):
                return f"{node.op} on {', '.join(names[buffer] for buffer in buffers_of(stmt))}"
            case SwapBuffers(first, second):
                return f"swap {names[first]}, {names[second]}"
            case Save(log, address):
                return f"save {names[log.argument]}" + (f" at {texts[address]}" if address else "")
        raise AssertionError(f"{stmt} has no heading")

    def _element(self, buffer: Buffer, index: Index) -> str:
        return f"{self._names[buffer]}[{', '.join(map(str, index))}]"

    def _expression(self, scalar: Scalar) -> str:
        if isinstance(scalar, Apply):
            name = scalar.dtype.name if scalar.function == "cast" else scalar.function
            return f"{name}({', '.join(self._texts[operand] for operand in scalar.operands)})"
        if isinstance(scalar, Load):
            return self._element(scalar.buffer, scalar.index)
        if isinstance(scalar, Literal):
            return str(scalar.value)
        return f"{scalar.sizes[0]} >= 0" if isinstance(scalar, Holds) else str(scalar.sizes[0])
