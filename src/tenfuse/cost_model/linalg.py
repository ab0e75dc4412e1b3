"""The cost model of a CPU's solves and factorisations."""


class LinalgCosts:
    """Which matrices get code of our own, and which go to LAPACK."""

    def __init__(self) -> None:
        # Rows: up to which elimination is written out. Its code grows with their cube.
        self.max_unrolled_order = 8
        # Rows: of a lone matrix, above which LAPACK's vector code repays its fixed costs.
        self.max_order = 24
        # Rows: the same in a batch, where each lane of a vector has a matrix.
        self.max_batched_order = 32
        # Rows: and columns up to which threads share a batch. LAPACK threads larger ones itself.
        self.max_threaded_order = 64
        # Elements: of each row that a transposing copy takes at a time, whose lines stay in L1.
        self.copied_columns = 32
