"""Matches expressions whatever views lie between their steps, by following one element."""

from __future__ import annotations

from dataclasses import dataclass, field

from tenfuse.ir.graph import Node, Value
from tenfuse.ir.indexing import Axis, Index
from tenfuse.ir.sizes import symbols_in
from tenfuse.ops import Reduce, View
from tenfuse.passes.matching import operands_of, producer


@dataclass(frozen=True)
class Element:
    """The element of `value`, which is no view, at `index`. `views` led to it."""

    value: Value
    index: Index
    views: tuple[Node, ...] = field(default=(), compare=False)

    @staticmethod
    def of(value: Value, index: Index) -> Element:
        index, views = index if value.shape else (), []
        while value.node and isinstance(view := value.node.op, View):
            views.append(value.node)
            value, index = value.node.inputs[0], view.index_map.at(index)
        return Element(value, index, tuple(views))

    @property
    def nodes(self) -> set[Node]:
        return {*self.views, *filter(None, [self.value.node])}

    def operands(self, function: str) -> tuple[Element, ...]:
        """Those of the elementwise `function`, if that made this term; else none."""
        return tuple(Element.of(value, self.index) for value in operands_of(self.value, function))

    def varies_along(self, axis: Axis) -> bool:
        return axis in symbols_in(*self.index)

    def combined(self, combine: str, axis: Axis) -> Element | None:
        """What this term combines along the whole of `axis`, if it is such a reduction."""
        op = producer(self.value)
        if not (isinstance(op, Reduce) and op.combine == combine and len(op.axes) == 1):
            return None
        assert self.value.node
        (operand,), (at,) = self.value.node.inputs, op.axes
        if operand.shape[at] != axis.extent or self.varies_along(axis):
            return None
        return Element.of(operand, (*self.index[:at], axis.expr, *self.index[at:]))
