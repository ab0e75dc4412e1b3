"""Gives a power of a root, a norm or `abs` its true derivatives at zero.

The chain rule meets zero times infinity there. So the power is computed a second way, which passes
by the root, and that *smooth form* is chosen where both are zero:

    r = sqrt(s)[i]          r, r2 = sqrt(s)[i], s[i]
    y = k * r * r           y = where((k * r * r == 0) & (k * r2 == 0), k * r2, k * r * r)

`r2` follows `r` through views, stores, products, loops and branches, as a tangent would.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import reduce

from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ir.indexing import IndexMap
from tenfuse.ir.open_arrays import is_open
from tenfuse.ops import Branch, Cast, Empty, Gather, Reduce, Scatter, Update, View
from tenfuse.ops.control import passed_values
from tenfuse.ops.operation import is_inexact
from tenfuse.transforms.autodiff.builder import DerivativeBuilder, NewSymbol
from tenfuse.transforms.autodiff.monomials import Monomial, Monomials, constant, function_of
from tenfuse.transforms.autodiff.norms import find_norms, flattened
from tenfuse.transforms.autodiff.trips import add_state

_DEGREES = {"sqrt": 2.0, "cbrt": 3.0, "absolute": 2.0, "hypot": 2.0}


def smooth_roots(graph: Graph, active: set[Value], new_symbol: NewSymbol) -> bool:
    """Changes `graph` in place, and says whether it did."""
    if not any(_degree(node) and node.outputs[0] in active for node in graph.walk()):
        return False
    smoother = _Smoother(graph, active, new_symbol)
    smoother.smooth(graph)
    return bool(smoother.powers or smoother.norms)


def _degree(node: Node) -> float | None:
    """The power that undoes the node, if that is a root. A run-time exponent may be a half."""
    if (function := function_of(node)) != "power":
        return _DEGREES.get(function or "")
    exponent = constant(node.inputs[1])
    return 2.0 if math.isnan(exponent) else _tidied(1 / exponent) if 0 < exponent < 1 else None


def _tidied(exponent: float) -> float:
    """Snaps to an integer, undoing the rounding of an exponent such as `1 / 3`."""
    return round(exponent) if math.isclose(exponent, round(exponent), rel_tol=1e-6) else exponent


def _carried(node: Node, active: set[Value]) -> list[Value]:
    """The operands from whose powers the node can make the same power of its result."""
    op, function = node.op, function_of(node)
    moves = isinstance(op, Cast | Gather | Update | View) or function == "where"
    extreme = isinstance(op, Reduce) and op.combine in ("maximum", "minimum")
    if moves or extreme or function == "multiply" or (isinstance(op, Scatter) and not op.combine):
        return [*filter(is_inexact, node.inputs)]
    pairs = (node.inputs, node.inputs[::-1])
    if function in ("maximum", "minimum"):
        return next(([x, y] for x, y in pairs if x in active and _is_magnitude(x)), [])
    if function in ("add", "subtract"):  # An offset, such as a spring's rest length, may be zero.
        offsets = (pair for pair in pairs if not (pair[1] in active or abs(constant(pair[1])) > 0))
        return [x for x, _ in offsets if x in active and _is_magnitude(x)]
    return [node.inputs[0]] if function in ("divide", "negative") else []


class _Smoother(DerivativeBuilder):
    def __init__(self, graph: Graph, active: set[Value], new_symbol: NewSymbol) -> None:
        super().__init__(new_symbol)
        self.monomials = Monomials(graph)
        self.norms = find_norms(graph, active, self.monomials)
        self.sources: defaultdict[Value, list[Value]] = defaultdict(list)
        self.degrees = self._rooted(graph, active)
        self.powers = {node: found for node in graph.walk() if (found := self._raised_roots(node))}
        self.wanted: defaultdict[Value, list[float]] = defaultdict(list)
        self.made: dict[tuple[Value, float], Value] = {}
        raised = (pair for found in self.powers.values() for pair in found.items())
        work = [(root, n) for root, n in raised if not self._is_flat(root, n)]
        while work:
            value, exponent = work.pop()
            if self._is_smoothed(value, exponent) and exponent not in self.wanted[value]:
                self.wanted[value].append(exponent)
                work += self._needs(value, exponent)

    # Which powers of which values are wanted

    def _rooted(self, graph: Graph, active: set[Value]) -> dict[Value, float]:
        """The values that may hold a root, each with the least power that undoes one."""
        later: defaultdict[Value, list[Value]] = defaultdict(list)
        work, signed = [], set[Value]()
        for node in graph.walk():
            flows = [*passed_values(node), *((v, node.outputs[0]) for v in _carried(node, active))]
            if (degree := _degree(node)) and node.outputs[0] in active:
                work.append((node.outputs[0], degree))
            elif isinstance(node.op, Reduce) and not _is_magnitude(node.inputs[0]):
                signed.update(node.outputs)  # With mixed signs, max(x) ** 2 is not max(x ** 2).
            for source, target in flows:
                self.sources[target].append(source)
                later[source].append(target)
        degrees: dict[Value, float] = {}
        while work:
            value, degree = work.pop()
            if value in active and value not in signed and degree < degrees.get(value, math.inf):
                degrees[value] = degree
                work += [(target, degree) for target in later[value] if target.dtype.kind == "f"]
        return degrees

    def _is_smoothed(self, value: Value, exponent: float) -> bool:
        return exponent >= self.degrees.get(value, math.inf)

    def _is_flat(self, root: Value, exponent: float) -> bool:
        """Whether a fractional power is left once the root is undone. Its slope is zero at zero."""
        return self._is_smoothed(root, exponent) and exponent % self.degrees[root] != 0

    def _raised_roots(self, node: Node) -> dict[Value, float]:
        """The roots that the node raises to a higher power than its operands do."""
        function = function_of(node)
        if function == "power" and node.outputs[0] not in self.monomials:
            base, exponent = node.inputs[0], constant(node.inputs[1])
            undone = base in self.degrees and not exponent < self.degrees[base]
            return {base: self.degrees[base]} if undone else {}
        if function not in ("multiply", "power"):
            return {}
        exponents = self.monomials[node.outputs[0]].exponents
        found = {root: float(n) for root, n in exponents.items() if self._is_smoothed(root, n)}
        if all(n % 2 and _is_absolute(root) for root, n in found.items()):
            return {}  # An odd power of `abs` gets its true slopes, zero, from the chain rule.
        before = [self.monomials[value].exponents for value in node.inputs]
        is_new = any(all(each.get(root, 0) < n for each in before) for root, n in found.items())
        return found if is_new else {}

    def _needs(self, value: Value, exponent: float) -> Iterator[tuple[Value, float]]:
        node = value.node
        if not (node and (degree := _degree(node))):
            yield from ((source, exponent) for source in self.sources[value])
        elif function_of(node) in ("absolute", "hypot"):
            yield from ((operand, 2) for operand in node.inputs)
        else:
            yield node.inputs[0], _tidied(exponent / degree)

    # Computing those powers

    def smooth(self, region: Graph) -> None:
        self.extend(region, self._loop, self._branch, self._operation)

    def _operation(self, node: Node) -> None:
        value = node.outputs[0]
        if node in self.powers or node in self.norms:
            result = Value(value.type, node)
            node.outputs = (result,)
            result = flattened(self, node, result) if node in self.norms else result
            result = self._chosen(node, value, result) if node in self.powers else result
            assert result.node
            result.node.outputs, value.node = (
                (value,),
                result.node,
            )  # Users of `value` need no change.
        for exponent in self.wanted[value]:
            self.made[value, exponent] = self.spread(self._passed(node, exponent), value.type)

    def _chosen(self, node: Node, value: Value, result: Value) -> Value:
        first, second = node.inputs
        if first is second and function_of(node) == "multiply" and _is_absolute(first):
            assert first.node
            if (signed := first.node.inputs[0]) not in self.degrees:
                return self.apply("multiply", signed, signed)  # |x| * |x| rounds as x * x does.
        if value in self.monomials:
            tests, smooth = [self.apply("equal", result, 0)], self._product(self.monomials[value])
        else:
            # To second order at zero, any power from the first is the first, the second, or zero.
            ((base, degree),) = self.powers[node].items()
            left, undone = self.apply("divide", second, degree), self._raised(base, degree)
            square = self.apply("where", self.apply("equal", left, 2), self._power(undone, 2), 0)
            smooth = self.apply("where", self.apply("equal", left, 1), undone, square)
            tests = [self.apply("equal", base, 0), self.apply("greater_equal", left, 1)]
        tests.append(self.apply("equal", smooth, 0))
        both = reduce(lambda a, b: self.apply("bitwise_and", a, b), tests)
        return self.apply("where", both, smooth, result)

    def _product(self, monomial: Monomial) -> Value:
        total = None
        for factor, n in sorted(monomial.exponents.items(), key=lambda pair: pair[1] < 0):
            part = self._raised(factor, abs(n)) if n > 0 else self._power(factor, -n)
            if self._is_flat(factor, n):
                part = self.apply("where", self.apply("equal", factor, 0), 0, part)
            total = self.apply("multiply" if n > 0 else "divide", total, part) if total else part
        assert total
        return self.apply("negative", total) if monomial.is_negative else total

    def _raised(self, value: Value, exponent: float) -> Value:
        if value.node and isinstance(value.node.op, Empty):
            return self.emit(value.node.op)
        return self.made.get((value, exponent)) or self._power(value, exponent)

    def _negated(self, value: Value, exponent: float) -> Value:
        sign = -1 if exponent % 2 == 1 else 1 if exponent % 2 == 0 else math.nan
        return self.apply("multiply", self._raised(value, exponent), sign)

    def _power(self, value: Value, exponent: float) -> Value:
        if is_open(value.shape):
            rows = self._power(self.part_in_use(value), exponent)
            return self.emit(Update(IndexMap.identity(rows.shape)), self.full(value.type), rows)
        if exponent not in range(1, 9):
            return self.apply("power", value, exponent)
        return reduce(lambda a, b: self.apply("multiply", a, b), [value] * int(exponent))

    def _passed(self, node: Node, exponent: float) -> Value:
        """The node's result to a power, from powers of its operands."""
        function, (first, *rest) = function_of(node), node.inputs
        if function in ("absolute", "hypot"):
            squares = [self._raised(operand, 2) for operand in node.inputs]
            return self._power(reduce(self.add, squares), exponent / 2)
        if function == "power" and math.isnan(constant(rest[0])):
            return self.apply("power", first, self.apply("multiply", rest[0], exponent))
        if degree := _degree(node):
            return self._raised(first, _tidied(exponent / degree))
        if function == "negative":
            return self._negated(first, exponent)
        if function in ("add", "subtract"):
            (root,) = self.sources[node.outputs[0]]
            offset = rest[0] if root is first else first
            negates = function == "subtract" and root is not first
            raised = (self._negated if negates else self._raised)(root, exponent)
            plain = self._power(node.outputs[0], exponent)
            return self.apply("where", self.apply("equal", offset, 0), raised, plain)
        if function in ("maximum", "minimum"):
            # A magnitude is never below zero, so at a tie there it is the greater on both sides.
            root, other = self.sources[node.outputs[0]]
            wins = self.apply("greater_equal" if function == "maximum" else "less", root, other)
            return self.apply("where", wins, *(self._raised(x, exponent) for x in (root, other)))
        operands = [self._raised(v, exponent) if is_inexact(v) else v for v in node.inputs]
        return self.emit(node.op, *operands)

    def _loop(self, node: Node) -> None:
        (body,) = node.regions
        pairs = [(k, n) for k, state in enumerate(body.parameters) for n in self.wanted[state]]
        initial = [self._raised(node.inputs[1 + k], n) for k, n in pairs]
        for k, n in pairs:
            self.made[body.parameters[k], n] = Value(body.parameters[k].type)
        self.smooth(body)
        for (k, n), first in zip(pairs, initial):
            with self.inside(body):
                following = self._raised(body.results[1 + k], n)
            state = self.made[body.parameters[k], n]
            self.made[node.outputs[k], n] = add_state(node, first, state, following)

    def _branch(self, node: Node) -> None:
        pairs = [(k, n) for k, value in enumerate(node.outputs) for n in self.wanted[value]]
        for arm in node.regions:
            self.smooth(arm)
            with self.inside(arm):
                arm.results += [self._raised(arm.results[k], n) for k, n in pairs]
        for k, n in pairs:
            node.outputs += (Value(node.outputs[k].type, node),)
            self.made[node.outputs[k], n] = node.outputs[-1]
        node.op = Branch(tuple(value.type for value in node.outputs))


def _is_absolute(value: Value) -> bool:
    return value.node is not None and function_of(value.node) == "absolute"


def _is_magnitude(value: Value, depth: int = 4) -> bool:
    """Whether `value` is a root that is never negative, or a selection of such."""
    if not (node := value.node) or not depth:
        return False
    function = function_of(node)
    if isinstance(node.op, View | Gather) or function in ("maximum", "minimum"):
        found = [_is_magnitude(each, depth - 1) for each in node.inputs if is_inexact(each)]
        return all(found) if function == "minimum" else any(found)
    return function in ("sqrt", "absolute", "hypot")
