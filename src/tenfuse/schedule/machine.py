"""What the scheduler needs to know of a machine."""

from dataclasses import dataclass

from tenfuse.schedule import sorting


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
    vector_bytes: int = 16
    vector_registers: int = 16
