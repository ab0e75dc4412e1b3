"""Builds graphs by hand, and interprets them in the plainest way, with a copy at every step."""

import math

import numpy as np

from tenfuse import ops
from tenfuse.ir.graph import ArrayType, Graph, SourceLine, Value
from tenfuse.ir.indexing import IndexMap, axes_of, index_of
from tenfuse.ir.sizes import substitute
from tenfuse.tracing.trace import Trace


class Builder(Trace):
    def __init__(self):
        super().__init__({}, lambda: SourceLine("model.py", 7))

    def parameter(self, shape=(), dtype=float, name=None):
        self.graph.parameters.append(Value(ArrayType(np.dtype(dtype), shape), name=name))
        return self.graph.parameters[-1]

    def __call__(self, op, *inputs):
        """Adds a node. A string names an elementwise function, and a number is a constant."""
        op = ops.Elementwise(op) if isinstance(op, str) else op
        dtype = next((v.dtype for v in reversed(inputs) if isinstance(v, Value)), None)
        inputs = [v if isinstance(v, Value) else self(ops.Constant.of(v, dtype)) for v in inputs]
        return next(iter(self.emit(op, *inputs).outputs), None)

    def constant(self, contents, dtype=None):
        return self(ops.Constant.of(contents, dtype))

    def full(self, shape, number, dtype=None):
        return self(ops.View(IndexMap(shape, ())), self.constant(number, dtype))

    def view(self, base, shape, index):
        return self(ops.View(index_map(shape, index)), base)

    def update(self, base, index, part):
        return self(ops.Update(index_map(part.shape, index)), base, part)

    def sum(self, value):
        return self(ops.Reduce("add", tuple(range(len(value.shape)))), value)

    def loop(self, trips, initial, step, proceed=None):
        """`step(i, *state)` gives the next state, after a condition if there is `proceed`."""
        counter = self.symbol(0, None if trips is None else trips - 1)
        body = Graph([Value(value.type, name=value.name) for value in initial])
        with self.inside(body):
            results = step(counter.expr, *body.parameters)
            body.results = list(results) if proceed else [self.constant(True), *results]
        proceed = proceed or self.constant(True)
        return self.emit(ops.Loop(counter, trips), proceed, *initial, regions=[body]).outputs

    def branch(self, condition, *arms):
        regions = [Graph(), Graph()]
        for region, arm in zip(regions, arms):
            with self.inside(region):
                region.results = list(arm())
        types = tuple(value.type for value in regions[0].results)
        return self.emit(ops.Branch(types), condition, regions=regions).outputs

    def bind(self, value, low, high):
        symbol = self.symbol(low, high)
        self(ops.Bind(symbol), value)
        return symbol.expr

    def returning(self, *results):
        self.graph.results = list(results)
        return self.graph


def index_map(shape, index):
    return IndexMap(shape, tuple(index(*index_of(shape))))


def names(graph):
    """The operations of a graph, but for its constants."""
    return [node.op.name for node in graph.walk() if node.op.name != "constant"]


def interpret(graph, *arguments):
    """The results, and then the final values of the parameters."""
    scope = {p: np.array(argument) for p, argument in zip(graph.parameters, arguments)}
    with np.errstate(all="ignore"):
        results = _run(graph, scope)
    return results + [scope[graph.writes.get(p, p)] for p in graph.parameters]


def _run(graph, scope):
    for node in graph.nodes:
        results = _step(node, scope, *(scope[value] for value in node.inputs))
        for value, result in zip(node.outputs, results, strict=True):
            shape = [_size(extent, scope) for extent in value.shape]
            scope[value] = np.array(result, value.dtype).reshape(shape)
    return [scope[value] for value in graph.results]


def _size(size, scope):
    return substitute(size, scope)


def _positions(index_map, scope):
    for index in np.ndindex(*(_size(extent, scope) for extent in index_map.shape)):
        scope.update(zip(axes_of(index_map.shape), index))
        yield index, tuple(_size(position, scope) for position in index_map.index)


def _inside(position):
    assert min(position, default=0) >= 0
    return position


def _step(node, scope, *arrays):
    match op := node.op:
        case ops.Constant():
            return [op.array]
        case ops.Empty():
            return [np.full([_size(n, scope) for n in op.type.shape], 77)]
        case ops.Iota():
            return [[n for _, (n,) in _positions(IndexMap(op.shape, (op.value,)), scope)]]
        case ops.Elementwise("erf" | "erfc" | "gamma" | "lgamma"):
            return [[getattr(math, op.function)(x) for x in arrays[0].flat]]
        case ops.Elementwise("complex"):
            return [np.vectorize(complex, [complex])(*arrays)]
        case ops.Elementwise("multiply_add"):
            return [arrays[0] * arrays[1] + arrays[2]]
        case ops.Elementwise():
            return [getattr(np, op.function)(*arrays)]
        case ops.Cast():
            return [arrays[0].astype(op.dtype)]
        case ops.Bitcast():
            return [arrays[0].view(op.dtype)]
        case ops.View():
            return [[arrays[0][_inside(at)] for _, at in _positions(op.index_map, scope)]]
        case ops.Update():
            base = arrays[0].copy()
            for index, at in _positions(op.index_map, scope):
                base[_inside(at)] = arrays[1][index]
            return [base]
        case ops.Gather():
            return [arrays[0][arrays[1:]]]
        case ops.Scatter():
            base, part, *indices = arrays
            base, places = base.copy(), dict(_positions(op.index_map, scope))
            for index in np.ndindex(part.shape):
                entry, rest = index[: indices[0].ndim], index[indices[0].ndim :]
                at = places[(*(int(each[entry]) for each in indices), *rest)]
                combined = op.combine and getattr(np, op.combine)(base[at], part[index])
                base[at] = combined if op.combine else part[index]
            return [base]
        case ops.Reduce():
            initial = ops.reduction.identity(op.combine, arrays[0].dtype)
            return [getattr(np, op.combine).reduce(arrays[0], op.axes, initial=initial)]
        case ops.Scan():
            return [getattr(np, op.combine).accumulate(arrays[0], op.axis)]
        case ops.ArgSort():
            return [np.argsort(arrays[0], kind="stable")]
        case ops.MatMul():
            return [arrays[0] @ arrays[1]]
        case ops.Bind():
            scope[op.symbol] = int(arrays[0])
            return []
        case ops.Check():
            if not arrays[0]:
                raise op.error(op.message.format(*arrays[1:]))
            return []
        case ops.HostCall():
            return op.function(*arrays)
        case ops.Branch():
            return _run(node.regions[not arrays[0]], scope)
        case ops.Loop():
            (body,), (proceed, *state), count = node.regions, arrays, 0
            while proceed and (op.trips is None or count < _size(op.trips, scope)):
                scope.update(zip([op.counter, *body.parameters], [count, *state]))
                (proceed, *state), count = _run(body, scope), count + 1
            return state
