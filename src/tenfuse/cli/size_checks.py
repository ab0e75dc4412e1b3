"""Finds sizes that pass an engine's own checks, such as of divisibility, with no run."""

import operator
from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any

import numpy as np

from tenfuse.cli.arrays import dims_of
from tenfuse.ir.formulas import formula_of
from tenfuse.ir.graph import Graph, Node, Value
from tenfuse.ops import Bind, Cast, Check, Constant, Elementwise, Iota
from tenfuse.portable import graph_of
from tenfuse.runtime import Engine
from tenfuse.runtime.formulas import Formula
from tenfuse.runtime.program import Array

_NEARBY = 4096  # How many sizes are tried from zero up, and as many to each side of the wanted one.
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": np.floor_divide,
    "%": np.remainder,
    "min": np.minimum,
    "max": np.maximum,
}


class SizeChecks:
    """The checks, outside loops and branches, that depend on nothing but the inputs' sizes.

    Sizes go by the names of the program's variables.
    """

    def __init__(self, engine: Engine) -> None:
        self._dims, self._bound = dims_of(engine), dict[str, Value]()
        graph = graph_of(engine) if engine.program.checks and engine.stored_graph() else Graph()
        self._conditions: list[Value] = []
        known = set[Value]()
        for node in graph.nodes:
            names = {symbol.name for symbol in node.symbols}
            is_given = names <= {*self._dims, *self._bound} and known.issuperset(node.inputs)
            if isinstance(node.op, Check) and node.inputs[0] in known:
                self._conditions.append(node.inputs[0])
            elif isinstance(node.op, Bind) and is_given:
                self._bound[node.op.symbol.name] = node.inputs[0]
            elif is_given and _is_arithmetic(node):
                known.update(node.outputs)

    def accept(self, sizes: Mapping[str, int]) -> bool:
        return bool(self._passed(sizes) == len(self._conditions))

    def nearest(self, wanted: Mapping[str, int], free: Collection[str]) -> dict[str, int] | None:
        """Sizes near the `wanted` ones that pass, if a change of those that are `free` finds any.

        Each step changes one size, or all the equal ones, so that more of the checks pass.
        """
        sizes = dict(wanted)
        equal = (tuple(name for name in free if wanted[name] == wanted[each]) for each in free)
        groups = dict.fromkeys([*((name,) for name in free), *equal])
        while (passed := self._passed(sizes)) < len(self._conditions):
            steps = [self._best_step(sizes, group, wanted[group[0]]) for group in groups]
            most, _, changes = max(steps, key=lambda step: step[:2], default=(0, 0.0, {}))
            if most <= passed:
                return None
            sizes |= changes
        return sizes

    def _best_step(
        self, sizes: Mapping[str, int], group: Collection[str], wanted: int
    ) -> tuple[int, float, dict[str, int]]:
        """The most checks that a change of `group` can pass, its nearness, and that change."""
        tried = np.union1d(np.arange(_NEARBY), wanted + np.arange(-_NEARBY, _NEARBY))
        tried = np.union1d(tried, self._constants())
        for dim in (self._dims[name] for name in group):
            tried = tried[(tried >= max(dim.min, 1)) & (tried <= (dim.max or np.inf))]
        if not tried.size:
            return 0, 0.0, {}
        passed = np.broadcast_to(
            self._passed({**sizes, **dict.fromkeys(group, tried)}), tried.shape
        )
        nearness = -len(group) * np.abs(np.log(tried / max(wanted, 1)))
        best = np.lexsort((nearness, passed))[-1]
        return int(passed[best]), float(nearness[best]), dict.fromkeys(group, int(tried[best]))

    def _constants(self) -> Array:
        """The numbers that sizes are compared with."""
        nodes = (x.node for each in self._conditions if each.node for x in each.node.inputs)
        numbers = (node.op.array for node in nodes if node and isinstance(node.op, Constant))
        return np.array([n for n in numbers if n.dtype.kind == "i" and n < 2**31], np.int64)

    def _passed(self, sizes: Mapping[str, Any]) -> Any:
        """How many checks pass before the first that fails. A size may be an array of many."""

        def integer(formula: Formula) -> Any:
            if isinstance(formula, list):
                return _OPERATIONS[formula[0]](integer(formula[1]), integer(formula[2]))
            if isinstance(formula, int):
                return formula
            return sizes[formula] if formula in sizes else value_of(self._bound[formula])

        @cache
        def value_of(value: Value) -> Any:
            assert value.node
            operands, op = map(value_of, value.node.inputs), value.node.op
            if isinstance(op, Elementwise):
                return getattr(np, op.function)(*operands)
            if isinstance(op, Iota):
                return np.asarray(integer(formula_of(op.value)))
            return op.array if isinstance(op, Constant) else next(operands).astype(value.dtype)

        count: Any = 0
        holds: Any = True
        with np.errstate(all="ignore"):
            for condition in self._conditions:
                holds = holds & value_of(condition)
                count = count + holds
        return count


def _is_arithmetic(node: Node) -> bool:
    """Whether it computes one number, as NumPy can."""
    is_numpys = isinstance(node.op, Elementwise) and hasattr(np, node.op.function)
    return (is_numpys or isinstance(node.op, Iota | Constant | Cast)) and not node.outputs[0].shape
