"""Samplers that fill a whole array, `out`. After their operands they take scratch arrays."""

from math import floor
from typing import Any, TypeAlias

from tenfuse.cost_model.fixed import POLAR_BLOCK
from tenfuse.ops.sampling.continuous import polar_factor, standard_gamma, standard_normal
from tenfuse.ops.sampling.discrete import binomial, exported_binomial, integers, lemire, mask
from tenfuse.ops.sampling.source import Api, Source
from tenfuse.ops.sampling.standard_library import getrandbits, randrange

Flat: TypeAlias = Any  # An array of one axis.

# A sample of k items permutes the whole population only if that is below this times k + 1.
MOST_PERMUTED = 50
NARROW_FILLS = {1: "bounded_bool_fill", 8: "bounded_uint8_fill", 16: "bounded_uint16_fill"}


def randoms(g: Source, out: Flat) -> None:
    g.fill(out, 0, len(out))


def standard_normals(g: Source, out: Flat) -> None:
    """`RandomState`'s. It sifts a block of pairs without branches, and then takes logarithms."""
    done = 0
    if len(out) > 0 and g.has_spare[0]:
        out[0], done = standard_normal(g), 1
    while len(out) - done >= 2:
        pairs, kept = min(len(out) - done >> 1, POLAR_BLOCK), done
        g.fill(out, done, done + 2 * pairs)
        for k in range(pairs):
            x, y = 2.0 * out[done + 2 * k] - 1.0, 2.0 * out[done + 2 * k + 1] - 1.0
            out[kept], out[kept + 1] = y, x
            kept += 2 * (0.0 < x * x + y * y < 1.0)
        while done < kept:
            y, x = out[done], out[done + 1]
            factor = polar_factor(x * x + y * y)
            out[done], out[done + 1], done = factor * y, factor * x, done + 2
        g.spare[0] = 0.0
    if done < len(out):
        out[done] = standard_normal(g)


def many_integers(g: Source, out: Flat, low: int, last: int) -> None:
    """`integers`, with the same limits for all."""
    span, is_masked = last - low, g.api is Api.LEGACY
    if g.width < 32:
        offset, count = low & (1 << g.width) - 1, len(out)
        g.library(NARROW_FILLS[g.width], int, offset, span, count, is_masked, out)
    elif span >> 32:
        g.library("bounded_uint64_fill", int, low, span, len(out), is_masked, out)
    elif is_masked and span > 0:
        done, ones = 0, mask(span)
        while done < len(out):  # A rejected draw is overwritten, which saves a branch.
            value = g.word() & ones
            out[done] = low + value
            done += value <= span
    else:
        for i in range(len(out)):
            out[i] = low + lemire(g, span + 1) if span > 0 else low


def _count_up(out: Flat, count: int) -> None:
    for i in range(count):
        out[i] = i


def permutation(g: Source, out: Flat) -> None:
    """Fisher and Yates's. A rejected draw swaps an item with itself, which saves a branch."""
    _count_up(out, len(out))
    i = len(out) - 1
    while i > 0:
        if g.api is Api.PYTHON:
            drawn = getrandbits(g, (i + 1).bit_length())
        else:
            drawn = g.library("interval", int, i) if i >> 32 else g.word() & mask(i)
        j = min(drawn, i)
        out[i], out[j] = out[j], out[i]
        i -= drawn <= i


def _search(sums: Flat, x: float) -> int:
    """How many of the rising `sums`, without the last, are at most `x`."""
    start, count = 0, len(sums)
    while count > 1:
        half = count >> 1
        start += half & -(sums[start + half - 1] <= x)
        count -= half
    return start


def _accumulate(sums: Flat, p: Flat) -> None:
    total = 0.0
    for i in range(len(p)):
        total += p[i]
        sums[i] = total
    for i in range(len(p)):
        sums[i] /= total


def weighted(g: Source, out: Flat, p: Flat, sums: Flat) -> None:
    _accumulate(sums, p)
    for i in range(len(out)):
        out[i] = _search(sums, g.double())


def weighted_distinct(g: Source, out: Flat, p: Flat, sums: Flat, left: Flat) -> None:
    """Each round draws as many as are missing, from the items that no earlier round has taken."""
    for i in range(len(p)):
        left[i] = p[i]
    found = 0
    while found < len(out):
        _accumulate(sums, left)
        for _ in range(len(out) - found):
            item = _search(sums, g.double())
            if left[item] != 0.0:
                out[found], left[item] = item, 0.0
                found += 1


def _clear(table: Flat, items: int) -> int:
    """Makes a hash set of the start of `table`, with room for `items`. Returns its last index."""
    last = mask(2 * items + 1)
    for i in range(last + 1):
        table[i] = -1
    return last


def _insert(table: Flat, last: int, item: int) -> bool:
    """Adds to a hash set. Returns whether `item` is new."""
    at = item & last
    while table[at] != -1:
        if table[at] == item:
            return False
        at = at + 1 & last
    table[at] = item
    return True


def _shuffle_end(g: Source, items: Flat, count: int, first: int) -> None:
    """Settles the items from `first` on, among `count`."""
    for done in range(count - first):
        i = count - 1 - done
        j = integers(g, 0, i)
        items[i], items[j] = items[j], items[i]


def distinct(g: Source, out: Flat, n: int, shuffles: bool, work: Flat) -> None:
    """`Generator`'s sample without replacement: the end of a shuffle, or else Floyd's method."""
    k = len(out)
    if n > 10000 and k > n // (MOST_PERMUTED if shuffles else 20):
        _count_up(work, n)
        _shuffle_end(g, work, n, max(n - k, 1))
        for i in range(k):
            out[i] = work[n - k + i]
        return
    last = _clear(work, k)
    for i in range(k):
        out[i] = integers(g, 0, n - k + i)
        if not _insert(work, last, out[i]):
            out[i] = n - k + i
            _insert(work, last, out[i])
    if shuffles:
        _shuffle_end(g, out, k, 1)


def sample(g: Source, out: Flat, n: int, work: Flat) -> None:
    """Python's: from a shrinking pool if that is smaller than a set would be, else by retries."""
    k = len(out)
    of_set = 21 + (1 << ((3 * k).bit_length() + 1 & -2) if k > 5 else 0)
    if n <= of_set:
        _count_up(work, n)
        for i in range(k):
            j = randrange(g, n - i)
            out[i], work[j] = work[j], work[n - i - 1]
        return
    last, found = _clear(work, k), 0
    while found < k:
        out[found] = randrange(g, n)
        found += _insert(work, last, out[found])


def choices(g: Source, out: Flat, n: int) -> None:
    for i in range(len(out)):
        out[i] = floor(g.double() * n)


def weighted_choices(g: Source, out: Flat, sums: Flat) -> None:
    """Python's. It bisects as `bisect` does, since nothing says that the sums rise."""
    for i in range(len(out)):
        low, high = 0, len(sums) - 1
        x = g.double() * sums[high]
        while low < high:
            middle = low + high >> 1
            is_below = x < sums[middle]
            low, high = low + (middle + 1 - low & is_below - 1), high + (middle - high & -is_below)
        out[i] = low


def dirichlet(g: Source, out: Flat, alpha: Flat) -> None:
    start = 0
    while start < len(out):
        total = 0.0
        for j in range(len(alpha)):
            out[start + j] = standard_gamma(g, alpha[j])
            total += out[start + j]
        for j in range(len(alpha)):
            out[start + j] *= 1.0 / total
        start += len(alpha)


def multinomial(g: Source, out: Flat, n: int, p: Flat) -> None:
    _by_binomials(g, out, n, p, binomial)


def exported_multinomial(g: Source, out: Flat, n: int, p: Flat) -> None:
    """Before NumPy 2.5, `RandomState` uses `Generator`'s binomial here."""
    _by_binomials(g, out, n, p, exported_binomial)


def _by_binomials(g: Source, out: Flat, n: int, p: Flat, sampler: Any) -> None:
    for i in range(len(out)):
        out[i] = 0
    start = 0
    while start < len(out):
        left, mass = n, 1.0
        for j in range(len(p) - 1):
            out[start + j] = sampler(g, left, p[j] / mass)
            left, mass = left - out[start + j], mass - p[j]
            if left <= 0:
                break
        start += len(p)
        out[start - 1] = max(left, 0)
