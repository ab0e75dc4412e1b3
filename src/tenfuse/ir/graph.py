"""The typed graph: pure nodes in static single assignment, some of which hold further graphs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from tenfuse.ir.dtypes import DType, short_name
from tenfuse.ir.sizes import Shape, Symbol, symbols_in


class ArrayType(NamedTuple):
    dtype: DType
    shape: Shape

    def __repr__(self) -> str:
        return f"{short_name(self.dtype)}{list(self.shape)}"


class SourceLine(NamedTuple):
    """Where in the user's program a node comes from."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class GraphError(Exception):
    """A graph breaks a typing or scoping rule: a fault of the compiler, never of the user."""


def require(condition: bool, rule: str) -> None:
    if not condition:
        raise GraphError(rule)


class Primitive:
    """An operation and its settings. Subclasses are frozen dataclasses, so equal ones merge."""

    # An effect is never removed, merged, or moved past another effect.
    has_effect: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        """The types of the results. Raises `GraphError` for operands that do not fit."""
        raise NotImplementedError

    def check_regions(self, operands: Sequence[ArrayType], regions: Sequence[Graph]) -> None:
        require(not regions, f"{self.name} holds no regions")

    @property
    def reads(self) -> frozenset[Symbol]:
        """The symbols in the settings, besides those in the results' shapes."""
        return frozenset()

    @property
    def defines(self) -> Symbol | None:
        """The symbol that gets its value here: for the regions if there are any, else onwards."""
        return None


@dataclass(eq=False)
class Value:
    """An immutable array. `node` made it, unless it is a parameter; `name` is only a hint."""

    type: ArrayType
    node: Node | None = None
    name: str | None = None

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    def __repr__(self) -> str:
        return f"<{self.name or (self.node.op.name if self.node else 'parameter')}: {self.type}>"


class Node:
    """One use of a primitive. Its regions may use any value or symbol defined before it."""

    def __init__(
        self,
        op: Primitive,
        inputs: Sequence[Value],
        source: SourceLine | None = None,
        regions: Sequence[Graph] = (),
    ) -> None:
        self.op, self.inputs, self.source, self.regions = op, tuple(inputs), source, tuple(regions)
        types = op.infer(*(value.type for value in self.inputs))
        self.outputs = tuple(Value(type_, self) for type_ in types)

    @property
    def has_effect(self) -> bool:
        return self.op.has_effect or any(
            node.has_effect for region in self.regions for node in region.nodes
        )

    @property
    def symbols(self) -> frozenset[Symbol]:
        """The symbols that this node reads, leaving aside its regions."""
        return self.op.reads | symbols_in(*(n for value in self.outputs for n in value.shape))

    def operands(self) -> list[Value]:
        """The inputs, and then the outer values that the regions use."""
        return [*self.inputs, *(value for region in self.regions for value in region.captures())]


@dataclass(eq=False)
class Graph:
    """Nodes in the order of the program, which is also the order of their effects.

    `writes` gives the final value of each parameter that the program changes in place. Only the
    outermost graph has any.
    """

    parameters: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)
    writes: dict[Value, Value] = field(default_factory=dict)

    def walk(self) -> Iterator[Node]:
        """Every node, each followed by those of its regions."""
        for node in self.nodes:
            yield node
            for region in node.regions:
                yield from region.walk()

    def captures(self) -> list[Value]:
        """The values that this region takes from the graphs around it."""
        own = {*self.parameters, *(value for node in self.nodes for value in node.outputs)}
        used = [*(value for node in self.nodes for value in node.operands()), *self.results]
        return [value for value in dict.fromkeys(used) if value not in own]

    def __str__(self) -> str:
        return "\n".join(self._listing("graph", {}))

    def _listing(self, title: str, names: dict[Value, str]) -> Iterator[str]:
        def declared(values: Sequence[Value]) -> str:
            for value in values:
                names[value] = f"%{len(names)}"
            return ", ".join(f"{names[value]}: {value.type}" for value in values)

        def listed(values: Sequence[Value]) -> str:
            return ", ".join(names.get(value, "<undefined>") for value in values)

        yield f"{title}({declared(self.parameters)}):"
        for node in self.nodes:
            target = f"{declared(node.outputs)} = " if node.outputs else ""
            yield f"  {target}{node.op}({listed(node.inputs)})"
            for region in node.regions:
                yield from (f"    {line}" for line in region._listing("region", names))
        for parameter, value in self.writes.items():
            yield f"  write {listed([parameter])} <- {listed([value])}"
        yield f"  return {listed(self.results)}"
