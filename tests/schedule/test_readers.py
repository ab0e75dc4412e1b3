"""`reading_point` against a search through every point."""

from itertools import product

import pytest

from tenfuse.ir.indexing import axes_of, index_of
from tenfuse.ir.sizes import substitute
from tenfuse.loopir.statements import Nest
from tenfuse.schedule.readers import fills_box, reading_point

STORED = (4, 12)
READERS = {
    "the same": ((4, 12), lambda i, j: (i, j)),
    "transposed": ((12, 4), lambda i, j: (j, i)),
    "split": ((4, 2, 3, 2), lambda i, j, k, m: (i, 6 * j + 2 * k + m)),
    "cropped": ((2, 7), lambda i, j: (i + 1, j + 3)),
    "with gaps": ((4, 3, 2), lambda i, j, k: (i, 4 * j + k + 1)),
    "one row": ((12,), lambda j: (2, j)),
}
REFUSED = {
    "broadcast": ((4, 12, 2), lambda i, j, k: (i, j)),
    "overlapping": ((4, 10, 3), lambda i, j, k: (i, j + k)),
    "padded": ((4, 13), lambda i, j: (i, j - 1)),
    "divided": ((48,), lambda k: (k // 12, k % 12)),
    "diagonal": ((4,), lambda i: (i, i)),
}


def solved(extents, read):
    return reading_point(index_of(STORED), Nest(extents, ()), read(*index_of(extents)))


@pytest.mark.parametrize("name", READERS)
def test_each_element_finds_its_reader_if_it_has_one(name):
    extents, read = READERS[name]
    found, readers = solved(extents, read), {}
    for element in product(*map(range, STORED)):
        values = dict(zip(axes_of(STORED), element))
        if all(substitute(guard, values) >= 0 for guard in found.guards):
            readers[element] = tuple(substitute(position, values) for position in found.point)
    assert readers == {read(*point): point for point in product(*map(range, extents))}
    assert bool(found.guards) == (len(readers) < 4 * 12)


@pytest.mark.parametrize("name", REFUSED)
def test_a_reader_that_does_not_pair_off_is_refused(name):
    assert solved(*REFUSED[name]) is None


def test_only_a_store_with_no_gaps_or_repeats_fills_a_box():
    i, j = index_of(STORED)
    assert fills_box((j + 1, 3, i), STORED)
    assert not any(fills_box(index, STORED) for index in [(i, 2 * j), (i,), (i, j, j), (i + j,)])
