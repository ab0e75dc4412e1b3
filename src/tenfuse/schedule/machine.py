"""What the scheduler needs to know of a machine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tenfuse.ir.graph import Node
from tenfuse.ir.indexing import Index
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.expressions import Scalar
from tenfuse.loopir.statements import LONGEST_BODY, Stmt
from tenfuse.schedule import sorting

# Makes the steps for a node, given each operand's elements and the result's buffer.
Lowerer: TypeAlias = Callable[
    [Node, Sequence[Callable[[Index], Scalar]], Buffer, "Machine"], list[Stmt]
]


@dataclass(frozen=True)
class Machine:
    """Costs are in additions of one element."""

    store_cost: int  # Keeping a value in memory rather than computing it again.
    row_chunk: int  # The most elements that one sum takes along the axis that is contiguous,
    column_chunk: int  # and along any other, before it is split into partial sums.
    # A core's own cache. With none, nests are neither tiled nor grouped into sweeps.
    cache_bytes: int | None
    exchanges: bool = False  # Whether buffers can swap their memory at run time.
    argsort: sorting.Sorter = sorting.argsort
    attention: Lowerer | None = None  # With none, it is written out as products and a softmax.
    # Whether products and attention load their operands, padding and all, with no packing.
    reads_in_place: bool = False
    longest_body: int = LONGEST_BODY  # Nests are merged up to this cost.
    vector_bytes: int = 16
    vector_registers: int = 16
