"""Cuts a recursive function into blocks at its calls, and finds what each block needs of earlier
ones. Loops and branches that hold no call stay whole.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from tenfuse.ir.dtypes import BOOL, INT64
from tenfuse.ir.graph import ArrayType, Node, Primitive, Value
from tenfuse.ir.open_arrays import OPEN
from tenfuse.ir.sizes import Symbol, symbols_in
from tenfuse.ops import Bind, Constant, Elementwise, Empty, Iota, Loop, View
from tenfuse.ops.calls import Call, Function


class Goto(NamedTuple):
    target: Block
    values: Sequence[Value]


class Invoke(NamedTuple):
    """Calls the function on `values`. Its results are the parameters of `target`."""

    target: Block
    values: Sequence[Value]


class Return(NamedTuple):
    values: Sequence[Value]


class Split(NamedTuple):
    condition: Value
    then: Block
    otherwise: Block


Terminator: TypeAlias = Goto | Invoke | Return | Split


@dataclass(eq=False)
class Block:
    parameters: Sequence[Value]
    nodes: list[Node] = field(default_factory=list)
    end: Terminator = field(default=Return(()))
    live: set[Value] = field(default_factory=set)  # What it or a later block takes from before it.

    @property
    def defined(self) -> list[Value]:
        return [*self.parameters, *(value for node in self.nodes for value in node.outputs)]

    @property
    def successors(self) -> Sequence[Block]:
        if isinstance(self.end, Split):
            return self.end.then, self.end.otherwise
        return () if isinstance(self.end, Return) else (self.end.target,)


class Blocks:
    """`states` are the blocks that control comes back to. The first is the function's entry.

    Any other block is written out wherever control passes to it.
    """

    def __init__(self, function: Function) -> None:
        self._function, self.all = function, list[Block]()
        body = function.body
        self.states = [self._block(body.parameters)]
        self._fill(self.states[0], body.nodes, Return(body.results))
        nodes = [node for block in self.all for node in block.nodes]
        self.bound = {n.op.symbol: n.inputs[0] for n in nodes if isinstance(n.op, Bind)}
        self.own = {value for block in self.all for value in block.defined}
        self.repeated: set[Value] = set()  # What is made again after a call, and not saved.
        for node in [*body.walk(), *nodes]:
            is_view = isinstance(node.op, View) and node.outputs[0].shape
            if isinstance(node.op, Constant | Iota | Empty) or (
                is_view and (node.inputs[0] not in self.own or node.inputs[0] in self.repeated)
            ):
                self.repeated.update(node.outputs)
        self._find_live()

    def carrier(self, value: Value) -> ArrayType:
        """A type that holds `value`, and means the same in every call."""
        inner = symbols_in(*value.shape).intersection([*self.bound, self._function.depth])
        return ArrayType(value.dtype, (OPEN,)) if inner else value.type

    def _block(self, parameters: Sequence[Value] = ()) -> Block:
        self.all.append(Block(parameters))
        return self.all[-1]

    def _fill(self, block: Block, nodes: Iterable[Node], end: Terminator) -> None:
        """Continues `block` with `nodes`, and then `end`."""
        nodes = list(nodes)
        for position, node in enumerate(nodes):
            if not self._calls(node):
                block.nodes.append(node)
                continue
            after = self._block(node.outputs)
            if isinstance(node.op, Call):
                block.end = Invoke(after, node.inputs)
                self.states.append(after)
            elif isinstance(node.op, Loop):
                self._loop(block, node, node.op, after)
            else:
                block.end = Split(node.inputs[0], *(arms := (self._block(), self._block())))
                for arm, region in zip(arms, node.regions):
                    self._fill(arm, region.nodes, Goto(after, region.results))
                if position + 1 < len(nodes):
                    self.states.append(after)
            block = after
        block.end = end

    def _calls(self, node: Node) -> bool:
        if isinstance(node.op, Call):
            return node.op.function is self._function
        return any(self._calls(inner) for region in node.regions for inner in region.nodes)

    def _loop(self, before: Block, node: Node, op: Loop, after: Block) -> None:
        def emit(nodes: list[Node], op: Primitive, *inputs: Value) -> Value:
            nodes.append(Node(op, inputs, node.source))
            return nodes[-1].outputs[0]

        (body,), done, proceed = node.regions, *(Value(ArrayType(t, ())) for t in (INT64, BOOL))
        head = self._block([done, proceed, *body.parameters])
        trip, leave = self._block(), self._block()
        self.states.append(head)
        before.end = Goto(head, [emit(before.nodes, Constant.of(0, INT64)), *node.inputs])
        if op.trips is not None:
            trips = emit(head.nodes, Iota((), op.trips))
            has_more = emit(head.nodes, Elementwise("less"), done, trips)
            proceed = emit(head.nodes, Elementwise("bitwise_and"), proceed, has_more)
        head.end, leave.end = Split(proceed, trip, leave), Goto(after, body.parameters)
        nodes = [Node(Bind(op.counter), [done], node.source), *body.nodes]
        following = emit(nodes, Elementwise("add"), done, emit(nodes, Constant.of(1, INT64)))
        self._fill(trip, nodes, Goto(head, [following, *body.results]))

    def _saved_for(self, names: Iterable[Value | Symbol]) -> Iterator[Value]:
        """The values that must be at hand to restore `names`."""
        for name in names:
            if isinstance(name, Symbol):
                if name in self.bound:
                    yield from self._saved_for([self.bound[name], *limits_of(name)])
            elif name.node and name in self.repeated:
                yield from self._saved_for(names_used(name.node))
            elif name in self.own:
                yield name
                yield from self._saved_for(symbols_in(*name.shape))

    def _find_live(self) -> None:
        defined = {}
        for block in self.all:
            last = [block.end.condition] if isinstance(block.end, Split) else block.end.values
            used = {*last, *(name for node in block.nodes for name in names_used(node))}
            used.update(symbol for value in block.parameters for symbol in symbols_in(*value.shape))
            defined[block] = set(block.defined)
            block.live = {*self._saved_for(used)} - defined[block]
        has_changed = True
        while has_changed:
            has_changed = False
            for block in reversed(self.all):
                later = {value for each in block.successors for value in each.live}
                if more := later - defined[block] - block.live:
                    block.live |= more
                    has_changed = True


def limits_of(symbol: Symbol) -> list[Symbol]:
    limits = (limit for limit in (symbol.low, symbol.high) if limit is not None)
    return in_order(symbols_in(*limits))


def in_order(symbols: Iterable[Symbol]) -> list[Symbol]:
    """A set's own order differs between processes, and the cache's key would with it."""
    return sorted(symbols, key=lambda symbol: symbol.key)


def names_used(node: Node) -> list[Value | Symbol]:
    """The values and symbols that `node` and its regions read."""
    nodes = [node, *(inner for region in node.regions for inner in region.walk())]
    defined = [symbol for each in nodes if (symbol := each.op.defines)]
    symbols = {symbol for each in nodes for symbol in each.symbols}
    symbols.update(limit for symbol in defined for limit in limits_of(symbol))
    return [*node.operands(), *in_order(symbols.difference(defined))]
