"""Builds the loop that runs a recursive function's blocks."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from copy import copy
from functools import partial
from typing import TypeAlias

from tenfuse.ir.dtypes import INT64, DType
from tenfuse.ir.graph import ArrayType, Graph, Node, SourceLine, Value
from tenfuse.ir.indexing import IndexMap
from tenfuse.ir.open_arrays import OPEN, is_open, placement
from tenfuse.ir.sizes import LARGEST_SIZE, Shape, Size, Symbol, product, substitute, symbols_in
from tenfuse.ops import (
    Bind,
    Branch,
    Constant,
    Elementwise,
    Empty,
    Iota,
    Length,
    Loop,
    Scatter,
    Update,
    View,
)
from tenfuse.ops.calls import Call, Function
from tenfuse.ops.control import passed_values
from tenfuse.ops.operation import Operation, substitute_type
from tenfuse.ops.rewriting import Rewriter
from tenfuse.passes.recursion.blocks import (
    Block,
    Blocks,
    Goto,
    Invoke,
    Return,
    Split,
    in_order,
    limits_of,
    names_used,
)

NewSymbol: TypeAlias = Callable[[Size | None, Size | None], Symbol]

_DONE = -1  # The state to which the outermost call returns.
_INTEGER = ArrayType(INT64, ())


def call_as_loop(
    function: Function,
    arguments: Sequence[Value],
    region: Graph,
    source: SourceLine | None,
    new_symbol: NewSymbol,
) -> list[Value]:
    """Appends the outermost call of `function` to `region`, and returns its results."""
    layout = _Layout(function)
    outside = _Path(layout, new_symbol)
    outside.region, outside.source = region, source
    outside.start(arguments)
    body = Graph([Value(value.type) for value in outside.registers.values()])
    inside = outside.fork(body)
    inside.registers = dict(zip(layout.registers, body.parameters))
    for number, state in enumerate(layout.blocks.states):
        is_next = inside.compare("equal", number)
        inside.choose(is_next, partial(_Path.run_state, state=state), lambda _: None)
    body.results = [inside.compare("not_equal", _DONE), *inside.registers.values()]
    operands = [outside.emit(Constant.of(True)), *outside.registers.values()]
    outputs = outside.append(Loop(new_symbol(0, LARGEST_SIZE), None), operands, [body])
    final = dict(zip(layout.registers, outputs))
    return [final[register] for register in layout.results]


class _Layout:
    """Where each value is kept between states.

    A register is a part of the loop's state. Frames lie in one array for each dtype. A saved array
    lies on a heap of its dtype, and its frame has the offset.
    """

    def __init__(self, function: Function) -> None:
        self.function, self.blocks = function, Blocks(function)
        self.registers: dict[Hashable, ArrayType] = {"state": _INTEGER, "depth": _INTEGER}
        body, states, lineage = function.body, self.blocks.states, _lineage(function)
        threaded = {k: k for k in range(function.threaded)}
        self.results = self._allot(body.results, threaded)
        self.parameters = {states[0]: self._allot(body.parameters, threaded)}
        for state in states[1:]:
            first = state.parameters[0].node if state.parameters else None
            if first and isinstance(first.op, Call):
                self.parameters[state] = self.results
            else:
                versions = {lineage[p]: n for n, p in enumerate(state.parameters) if p in lineage}
                self.parameters[state] = self._allot(state.parameters, versions)

        live = {value for state in states for value in state.live}
        in_sequence = [v for block in self.blocks.all for v in block.defined]
        self.saved = [value for value in in_sequence if value in live]
        self.heaps = list(dict.fromkeys(value.dtype for value in self.saved if value.shape))
        slots: list[tuple[Hashable, DType]] = [("return", INT64)]
        slots += [(("top", dtype), INT64) for dtype in self.heaps]
        slots += [(value, INT64 if value.shape else value.dtype) for value in self.saved]
        slots += [(("rows", value), INT64) for value in self.saved if is_open(value.shape)]
        widths = Counter[DType]()
        self.slots: dict[Hashable, tuple[DType, int]] = {}
        for key, dtype in slots:
            self.slots[key] = dtype, widths[dtype]
            widths[dtype] += 1
        for dtype, width in widths.items():
            self.registers["frames", dtype] = ArrayType(dtype, (OPEN, width))
        for dtype in self.heaps:
            self.registers["heap", dtype] = ArrayType(dtype, (OPEN,))
            self.registers["top", dtype] = _INTEGER

    def _allot(self, values: Sequence[Value], versions: dict[int, int]) -> list[Hashable]:
        """Registers for `values`. Threaded state, at the positions in `versions`, has its own."""
        own = {position: k for k, position in versions.items()}
        taken, registers = Counter[ArrayType](), list[Hashable]()
        for position, value in enumerate(values):
            type_ = self.blocks.carrier(value)
            registers.append(own.get(position, (type_, taken[type_])))
            taken[type_] += position not in own
            self.registers[registers[-1]] = type_
        return registers


def _lineage(function: Function) -> dict[Value, int]:
    """The versions of each part of the threaded state. Kept in one register, none is copied."""
    earlier: defaultdict[Value, list[Value]] = defaultdict(list)
    work = list(enumerate(function.body.results[: function.threaded]))
    for node in function.body.walk():
        for source, target in passed_values(node):
            earlier[target].append(source)
        if isinstance(node.op, Update | Scatter):
            earlier[node.outputs[0]].append(node.inputs[0])
        elif isinstance(node.op, Call) and node.op.function is function:
            work += enumerate(node.inputs[: function.threaded])
    lineage: dict[Value, int] = {}
    while work:
        k, value = work.pop()
        if value not in lineage:
            lineage[value] = k
            work += [(k, source) for source in earlier[value]]
    return lineage


class _Path(Rewriter):
    """Writes out one path from the start of a state, restoring what it needs when it needs it."""

    def __init__(self, layout: _Layout, new_symbol: NewSymbol) -> None:
        super().__init__()
        self.layout, self.blocks, self.new_symbol = layout, layout.blocks, new_symbol
        self.registers: dict[Hashable, Value] = {}
        self.depth: Size = 0
        self.unsaved: set[Value] = set()  # What this path has defined.

    def fork(self, region: Graph) -> _Path:
        path = copy(self)
        path.region, path.values, path.sizes = region, dict(self.values), dict(self.sizes)
        path.registers, path.unsaved = dict(self.registers), set(self.unsaved)
        return path

    def symbol_like(self, symbol: Symbol, low: Size | None, high: Size | None) -> Symbol:
        return self.new_symbol(low, high)

    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        return self.append(op, inputs)  # A node may be written out on several paths.

    # Control

    def start(self, arguments: Sequence[Value]) -> None:
        entry = self.blocks.states[0]
        given = dict(zip(self.layout.parameters[entry], arguments, strict=True))
        for register, type_ in self.layout.registers.items():
            blank = Empty(type_) if type_.shape else Constant.of(0, type_.dtype)
            self.registers[register] = given.get(register) or self.emit(blank)
        self._store("return", self._integer(_DONE))
        self.registers["depth"] = self._integer(1)

    def compare(self, function: str, state: int) -> Value:
        return self.emit(Elementwise(function), self.registers["state"], self._integer(state))

    def choose(self, condition: Value, *arms: Callable[[_Path], None]) -> None:
        paths = [self.fork(Graph()) for _ in arms]
        for arm, path in zip(arms, paths):
            arm(path)
        old = self.registers
        changed = [key for key in old if any(path.registers[key] is not old[key] for path in paths)]
        for path in paths:
            path.region.results = [path.registers[key] for key in changed]
        op = Branch(tuple(old[key].type for key in changed))
        old.update(zip(changed, self.append(op, [condition], [path.region for path in paths])))

    def run_state(self, state: Block) -> None:
        self.bind(self.layout.function.depth, self.registers["depth"])
        self.depth = self.sizes[self.layout.function.depth]
        registers = self.layout.parameters[state]
        if registers is self.layout.results:  # The callee's arrays are gone.
            for dtype in self.layout.heaps:
                self.registers["top", dtype] = self._load(("top", dtype))
        for parameter, register in zip(state.parameters, registers, strict=True):
            carried = self.registers[register]
            if carried.type != parameter.type:
                place = placement(carried.shape, self._shape_of(parameter))
                carried = self.emit(View(place), carried)
            self.values[parameter] = carried
        self.run(state)

    def run(self, block: Block) -> None:
        self.unsaved.update(block.defined)
        for node in block.nodes:
            self.source = node.source or self.source
            self._restore(names_used(node))
            self.visit(node)
        match block.end:
            case Split(condition, then, otherwise):
                arms = (partial(_Path.run, block=arm) for arm in (then, otherwise))
                self.choose(self._fetched([condition])[0], *arms)
            case Goto(target, values) if target not in self.layout.parameters:
                self.values.update(zip(target.parameters, self._fetched(values), strict=True))
                self.run(target)
            case Goto(target, values):
                self._pass(values, self.layout.parameters[target], target)
                self.registers["state"] = self._number_of(target)
            case Invoke(target, values):
                entry = self.blocks.states[0]
                self._pass(values, self.layout.parameters[entry], target)
                self._store("return", self._number_of(target))
                for dtype in self.layout.heaps:
                    self._store(("top", dtype), self.registers["top", dtype])
                self.registers["state"] = self._number_of(entry)
                self.registers["depth"] = self._integer(self.depth + 1)
            case Return(values):
                self._pass(values, self.layout.results, None)
                self.depth -= 1
                self.registers["state"] = self._load("return")
                self.registers["depth"] = self._integer(self.depth)

    def _pass(
        self, values: Sequence[Value], registers: Sequence[Hashable], later: Block | None
    ) -> None:
        """Puts `values` in `registers`, and saves what the state `later` needs of this path."""
        for register, value in zip(registers, self._fetched(values), strict=True):
            if value.type != (type_ := self.layout.registers[register]):
                place = placement(type_.shape, value.shape)
                value = self.emit(Update(place), self.emit(Empty(type_)), value)
            self.registers[register] = value
        for value in self.layout.saved:
            if later and value in later.live and value in self.unsaved:
                self._save(value)

    def _number_of(self, state: Block) -> Value:
        return self._integer(self.blocks.states.index(state))

    # The frame

    def _fetched(self, values: Sequence[Value]) -> list[Value]:
        self._restore(values)
        return self.mapped(values)

    def _restore(self, names: Iterable[Value | Symbol]) -> None:
        for name in names:
            if isinstance(name, Symbol):
                if name in self.blocks.bound and name not in self.sizes:
                    self._restore(limits_of(name))
                    self.bind(name, *self._fetched([self.blocks.bound[name]]))
            elif name in self.blocks.own and name not in self.values:
                if name.node and name in self.blocks.repeated:
                    self._restore(names_used(name.node))
                    self.visit(name.node)
                else:
                    self.values[name] = self._load_array(name) if name.shape else self._load(name)

    def _shape_of(self, value: Value) -> Shape:
        self._restore(in_order(symbols_in(*value.shape)))
        return tuple(substitute(extent, self.sizes) for extent in value.shape)

    def _save(self, value: Value) -> None:
        contents, heap, top = self.values[value], ("heap", value.dtype), ("top", value.dtype)
        if not value.shape:
            self._store(value, contents)
            return
        if is_open(value.shape):
            self._store(("rows", value), rows := self.emit(Length(), contents))
            in_use = IndexMap.identity((self._size(rows), *contents.shape[1:]))
            contents = self.emit(View(in_use), contents)
        self._store(value, self.registers[top])
        start = self._size(self.registers[top])
        place = placement((OPEN,), contents.shape, start)
        self.registers[heap] = self.emit(Update(place), self.registers[heap], contents)
        self.registers[top] = self._integer(start + product(contents.shape))

    def _load_array(self, value: Value) -> Value:
        shape = whole = self._shape_of(value)
        if is_open(whole):
            shape = (self._size(self._load(("rows", value))), *whole[1:])
        place = placement((OPEN,), shape, self._size(self._load(value)))
        contents = self.emit(View(place), self.registers["heap", value.dtype])
        if not is_open(whole):
            return contents
        blank = self.emit(Empty(substitute_type(value.type, self.sizes)))
        return self.emit(Update(placement(whole, shape)), blank, contents)

    def _slot(self, key: Hashable) -> tuple[Hashable, IndexMap]:
        dtype, column = self.layout.slots[key]
        return ("frames", dtype), IndexMap((), (self.depth, column))

    def _load(self, key: Hashable) -> Value:
        frames, place = self._slot(key)
        return self.emit(View(place), self.registers[frames])

    def _store(self, key: Hashable, value: Value) -> None:
        frames, place = self._slot(key)
        self.registers[frames] = self.emit(Update(place), self.registers[frames], value)

    def _integer(self, size: Size) -> Value:
        return self.emit(Constant.of(size, INT64) if isinstance(size, int) else Iota((), size))

    def _size(self, value: Value) -> Size:
        symbol = self.new_symbol(0, LARGEST_SIZE)
        self.append(Bind(symbol), [value])
        return symbol.expr
