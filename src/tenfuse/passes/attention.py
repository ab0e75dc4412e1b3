"""Fuses two products and a softmax into one `Attention`, and expands one into those again."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from tenfuse.ir.dtypes import BOOL
from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.indexing import Index, IndexMap, index_of
from tenfuse.ir.sizes import Shape
from tenfuse.ops import Attention, Cast, Constant, Elementwise, View
from tenfuse.ops.operation import Operation
from tenfuse.ops.rewriting import Rewriter
from tenfuse.passes.attention_patterns import Match, match_attention
from tenfuse.passes.dead_code import remove_dead_code
from tenfuse.passes.elements import Element
from tenfuse.passes.matching import scalar
from tenfuse.passes.simplify import simplify


def find_attention(graph: Graph) -> Graph:
    """Fuses each match, unless its scores or weights have other uses and must be stored anyway."""
    found = {node: match for node in graph.walk() if (match := match_attention(node))}
    if found:
        users = _users(graph)
        found = {node: match for node, match in found.items() if match.is_closed(node, users)}
    return remove_dead_code(simplify(_AttentionFuser(found).rewrite(graph))) if found else graph


def expand_attention(graph: Graph, unless: Callable[[Node], bool] = lambda _: False) -> Graph:
    """Writes attention out as primitives, `unless` the back end has a kernel for the node."""
    chosen = {n for n in graph.walk() if isinstance(n.op, Attention) and not unless(n)}
    return _AttentionExpander(chosen).rewrite(graph) if chosen else graph


def _users(graph: Graph) -> dict[Value, set[Node | None]]:
    """The nodes that use each value. None stands for its use as a result."""
    users: defaultdict[Value, set[Node | None]] = defaultdict(set)
    for region in (graph, *(region for node in graph.walk() for region in node.regions)):
        for value in (*region.results, *region.writes.values()):
            users[value].add(None)
        for node in region.nodes:
            for value in node.inputs:
                users[value].add(node)
    return users


class _AttentionExpander(Rewriter):
    def __init__(self, chosen: set[Node]) -> None:
        super().__init__()
        self._chosen = chosen

    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        if isinstance(op, Attention) and node in self._chosen:
            return [op.expansion(self.emit, *inputs)]
        return super().operation(node, op, inputs)


class _AttentionFuser(Rewriter):
    def __init__(self, found: dict[Node, Match]) -> None:
        super().__init__()
        self._found = found

    def operation(self, node: Node, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        if node in self._found:
            return [_OperandBuilder(self, self._found[node]).result()]
        return super().operation(node, op, inputs)


class _OperandBuilder:
    """Builds attention's operands, folding in one step of the scores after another."""

    def __init__(self, rewriter: Rewriter, match: Match) -> None:
        self.emit, self.mapped, self.match = rewriter.emit, rewriter.mapped, match
        self.dtype, (*batch, rows, keys) = match.product.outputs[0].dtype, match.box
        self.heads = tuple(batch) or (1,)
        self.scores = (*self.heads, rows, keys)
        self.query = self._by_rows(match.factors[0])
        self.scale = 1.0
        self.bias: Value | None = None
        self.keep: Value | None = None
        for function, operands in match.steps:
            other = next(filter(None, operands[::-1]))
            if function in ("multiply", "divide"):
                self._scale(function, other)
            elif function == "where":
                self._choose(operands)
            else:
                self.bias = self._apply(function, self._bias(), self._by_scores(other))

    def result(self) -> Value:
        match, shape = self.match, (*self.heads, self.scores[-1], self.match.depth)
        key = self._array(match.factors[1], shape, (0, *index_of(shape)[-2:]))
        given = match.product.inputs[1 - match.side]
        shape = (*self.heads, *match.oriented(given.shape)[-2:])
        index = match.oriented(index_of(shape)[-len(given.shape) :])
        value = self.emit(View(IndexMap(shape, index)), *self.mapped([given]))
        op = Attention(self.scale, None, match.allows_empty, match.hides_nan)
        result = self.emit(op, self.query, key, value, *filter(None, (self.bias, self.keep)))
        *batch, row, feature = match.oriented(match.reading.index)
        index = (*batch[:-1], row, *(batch[-1:] or [0]), feature)
        return self.emit(View(IndexMap(match.reading.shape, index)), result)

    def _scale(self, function: str, factor: Element) -> None:
        number = scalar(factor.value)
        if number is not None and 1e-30 < abs(number) < 1e30:
            self.scale = self.scale * number if function == "multiply" else self.scale / number
        else:
            self.query = self._apply(function, self.query, self._by_rows(factor))
        if self.bias:
            self.bias = self._apply(function, self.bias, self._by_scores(factor))

    def _choose(self, operands: Sequence[Element | None]) -> None:
        condition, *arms = (self._by_scores(term) if term else self._bias() for term in operands)
        self.bias = self._apply("where", condition, *arms)
        keep = self._apply("invert", condition) if operands[1] else condition
        self.keep = self._apply("bitwise_and", self.keep, keep) if self.keep else keep

    def _bias(self) -> Value:
        """The bias so far, or else -0.0, whose addition is simplified away."""
        return self.bias or self.emit(Constant.of(-0.0, self.dtype))

    def _apply(self, function: str, *operands: Value) -> Value:
        return self.emit(Elementwise(function), *operands)

    def _by_rows(self, term: Element) -> Value:
        shape = (*self.scores[:-1], self.match.depth)
        *_, row, k = index_of(shape)
        return self._array(term, shape, (row, 0, k))

    def _by_scores(self, term: Element) -> Value:
        return self._array(term, self.scores, (*index_of(self.scores)[-2:], 0))

    def _array(self, term: Element, shape: Shape, index: Index) -> Value:
        """`term` as an array, given the row, key and depth that each element stands for."""
        box = self.match.box
        at = IndexMap((*box, self.match.depth), term.index).at(
            (*index_of(shape)[: len(box) - 2], *index)
        )
        (base,) = self.mapped([term.value])
        base = base if base.dtype == BOOL else self.emit(Cast(self.dtype), base)
        return self.emit(View(IndexMap(shape, at)), base)
