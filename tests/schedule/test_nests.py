"""The axes of a nest, and the parts of a long sum."""

from support.schedules import Scheduled

from tenfuse.loopir.statements import Nest


def test_a_flattened_computation_is_walked_in_rows():
    def f(x, scale):
        return (x * scale).flatten()[1:] + 1

    scheduled = Scheduled(f, (500, 26), (26,))
    assert not any("%" in str(size) for nest in scheduled.stmts(Nest) for size in nest.integers)


def test_a_short_sum_with_a_distant_limit_does_not_walk_a_whole_chunk():
    def f(x, share):
        return x[: int(10 * share[0])].sum()

    sums = [nest for nest in Scheduled(f, (100_000,), (1,)).stmts(Nest) if nest.along]
    assert len(sums) == 2 and not any(isinstance(nest.extents[-1], int) for nest in sums)
