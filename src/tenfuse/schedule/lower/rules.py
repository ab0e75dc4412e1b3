"""What differs between devices in how a graph is lowered, apart from costs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from tenfuse.ir.graph import Node
from tenfuse.ir.indexing import Index
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.expressions import Scalar
from tenfuse.loopir.statements import Stmt

Element: TypeAlias = Callable[[Index], Scalar]  # An operand, as a function from index to element.


class LoweringRules(NamedTuple):
    """Each function gives the statements that put a node's result in a buffer."""

    argsort: Callable[[Node, Element, Buffer], list[Stmt]] | None  # None if routines sort.
    attention: Callable[[Node, Sequence[Element], Buffer], list[Stmt]]
    # Whether products and attention copy their operands into blocks that fit a cache. If not, they
    # load each element where it lies, padding and all, every time that it is used.
    packs_operands: bool
