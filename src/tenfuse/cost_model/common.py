"""The thresholds of the steps that every device shares. A device passes in those that differ."""

import math


class LoweringCosts:
    """Which values are stored, and which updates are made in place."""

    def __init__(self, store_cost: int) -> None:
        # Work: keeping one element in memory, rather than computing it again.
        self.store_cost = store_cost
        # Work: loading an element at an index that comes from data.
        self.gather_cost = 8
        # Work: the most that an operand adds to its reader, if it is shared or broadcast and so
        # likely to be stored itself.
        self.shared_operand_cost = 2
        # Work: a longer chain of arithmetic is cut, so that two such chains fit in one CPU body.
        self.max_inlined_cost = 1250
        # Copies: of one expression in the generated code. More would slow the compiler down.
        self.max_copies = 24
        # Copies: what one that seldom runs counts for, since it still has to be compiled.
        self.rare_copy_weight = 0.25
        # Work: of a value that is written out once for its reader and again for a tape.
        self.max_taped_cost = 24
        # Updates: in a chain that is inlined as nested selects. Each costs a test at every point.
        self.max_pieces = 8
        # Share: of the base that an inlined update may leave out before its waste is counted.
        self.ignored_waste_share = 0.3
        # Work: for each element of the base, spent on an inlined piece where it is not selected.
        self.max_waste = 8
        # Share: of the base. A smaller update that another follows is stored, to avoid a full pass.
        self.small_update_share = 0.7
        # Ratio: of a base to its updated part, up to which writing all of it to a second buffer
        # beats copying the part through a temporary.
        self.max_rebuild_ratio = 1.4
        # Bytes: a smaller array is copied about as fast as it is swapped, and then fuses better.
        self.min_swapped_bytes = 2048
        # Bytes: of an array for which a second buffer costs less than a whole temporary beside it.
        self.min_windowed_bytes = 1 << 16
        # Bytes: up to which a blank array is zeroed, so that it may be kept in registers.
        self.max_zeroed_bytes = 128
        # Ratio: of a temporary's upper bound to another array, up to which it is planned for it.
        self.max_bound_ratio = 4
        # Elements: that any temporary may be planned for, since so few are no burden.
        self.free_bound_elements = 1 << 20
        # Trips: assumed for a loop whose count is known only at run time.
        self.usual_trips = 100
        # Copies: of an array that a `while` loop reads. It may well visit every element, and has
        # no vectors to compute them with.
        self.searched_copies = 4


class FusionCosts:
    """Which nests become one body."""

    def __init__(self, max_body_cost: int, max_checking_cost: float = math.inf) -> None:
        # Work: at one point of a fused nest. Code generation is quadratic in a body's length.
        self.max_body_cost = max_body_cost
        # Share: of the common box that each member must cover, as all run at all of its points.
        self.min_fill = 0.7
        # Loads: that lining up one pair of stores is worth, since a misaligned store needs a mask.
        self.store_alignment_weight = 100
        # Shifts: the likeliest ways to line up two siblings that are tried, to bound the search.
        self.shifts_tried = 4
        # Work: of a branch's two arms, up to which computing both beats a mispredicted jump.
        self.max_speculated_work = 120
        # Work: of one trip's checks, up to which they are all made in a pass of their own. A CPU
        # makes dearer ones in lanes, along with the rest of the trip.
        self.max_checking_cost = max_checking_cost


class ReductionCosts:
    """Where a long reduction is split into partial results, which bounds its rounding error."""

    def __init__(self, column_chunk: int, stops_early: bool = False) -> None:
        # Flag: whether the device ends a search at the first element that passes its test.
        self.stops_early = stops_early
        # Elements: of one partial sum along the contiguous axis, where each lane sums a share.
        self.row_chunk = 8192
        # Elements: of one partial sum along another axis, where each lane sums them all.
        self.column_chunk = column_chunk
        # Taps: of one partial sum of a sliding window. More parts would dwarf the operand.
        self.window_chunk = 1024
        # Elements: a contiguous chunk is a multiple of this, and so whole vectors on any target.
        self.chunk_multiple = 64
        # Columns: with fewer, a partial sum is too little work to repay its store.
        self.few_columns = 64
        # Ratio: by which the chunks of so few columns are longer.
        self.few_columns_factor = 8


class FourierCosts:
    """How a transform is factored."""

    def __init__(self, registers: int) -> None:
        # Points: of a butterfly whose real and imaginary parts all fit in the `registers`.
        self.max_radix = min(registers // 2, 16)
        # Points: a multiple of this puts all the points of a butterfly in one set of a CPU's L1.
        self.conflicting_length = 1024
        # Points: of a butterfly whose loads and stores then do not evict each other.
        self.max_conflicting_radix = 4
        # Points: of a transform that stays in the cache, so that more stages cost little.
        self.max_near_length = 1 << 16
        # Points: a prime's butterfly grows with its square, so a larger one is not written out.
        self.max_prime_radix = 23
        # Points: of a prime whose butterfly is a sum over a table. Beyond, Bluestein's method wins.
        self.max_summed_radix = 257
        # Roots: in one table. Beyond it they come from main memory, and computing them is as fast.
        self.max_table_length = 1 << 20
