"""The cost model of a CPU's solves and factorisations. An order is the longer side of a matrix."""


class LinalgCosts:
    """Which matrices get code of our own, and which go to LAPACK."""

    def __init__(self) -> None:
        # Order: up to which a real elimination is written out. Its code grows with the cube.
        self.max_unrolled_order = 8
        # Order: the same for complex numbers, rotations and reflections, whose steps are longer.
        self.max_unrolled_long_order = 4
        # Order: of a lone real matrix, above which LAPACK's vector code repays its fixed costs.
        self.max_order = 24
        # Order: the same for complex numbers and reflections.
        self.max_long_order = 12
        # Order: the same for Jacobi's rotations, which take several times LAPACK's arithmetic.
        self.max_rotated_order = 6
        # Times: those orders in a batch, where each lane of a vector has a matrix.
        self.batch_gain = 1.5
        # Order: up to which threads share a batch. LAPACK has threads of its own for larger ones.
        self.max_threaded_order = 64
        # Work: of one matrix, from which threads call LAPACK at once. OpenBLAS takes a global lock
        # for its work space on each call, so with less they would mostly wait for each other.
        self.min_threaded_call = 3000
        # Elements: of each row that a transposing copy takes at a time, whose lines stay in L1.
        self.copied_columns = 32
