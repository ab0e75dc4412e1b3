"""The verifier's sets of addresses, against a count of every point."""

import itertools
from random import Random

import pytest

from tenfuse.ir.dtypes import FLOAT64
from tenfuse.ir.indexing import axes_of
from tenfuse.ir.sizes import minimum, substitute
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.verify import footprints
from tenfuse.loopir.verify.references import Reference


def random_size(random, axes):
    size = random.randint(-5, 9)
    for axis in random.sample(axes, random.randint(0, len(axes))):
        at = axis.expr
        term = random.choice([at, at, at, at // 2, (at + size) % 3, minimum(at, 2)])
        size += term * random.choice([1, 1, -1, 2, -3, 7, 20_000])
    return size


def members(region):
    digits = ((start, f"{bits:b}"[::-1]) for start, bits in region.pieces)
    return {start + k for start, text in digits for k, digit in enumerate(text) if digit == "1"}


@pytest.mark.parametrize("is_cramped", [False, True])
def test_a_cover_has_the_addresses_of_the_points(is_cramped, monkeypatch):
    if is_cramped:
        monkeypatch.setattr(footprints, "_MOST_ENUMERATED", 4)
        monkeypatch.setattr(footprints, "_WIDEST_REGION", 16)
    earlier = None
    for random in map(Random, range(200)):
        extents = tuple(random.randint(1, 6) for _ in range(random.randint(0, 3)))
        axes = axes_of(extents)
        address, *guards = (random_size(random, axes) for _ in range(random.randint(1, 3)))
        points = (dict(zip(axes, point)) for point in itertools.product(*map(range, extents)))
        wanted = [
            substitute(address, p) for p in points if all(substitute(g, p) >= 0 for g in guards)
        ]
        reference = Reference(Buffer(FLOAT64, (), ()), address, extents, tuple(guards))
        region, is_exact, is_injective = footprints.cover_of(reference, {})
        if not is_exact:
            assert is_cramped and members(region) <= set(wanted)
            continue
        assert members(region) == set(wanted)
        assert is_injective == (len(set(wanted)) == len(wanted))
        if not is_cramped:
            ends = (min(wanted), max(wanted)) if wanted else None
            assert footprints.extremes(address, reference, {}) == ends
        if earlier:
            assert members(region | earlier) == set(wanted) | members(earlier)
            assert members(region & earlier) == set(wanted) & members(earlier)
            assert members(region - earlier) == set(wanted) - members(earlier)
        earlier = region
