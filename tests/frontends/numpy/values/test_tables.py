"""Dicts and sets whose keys are run-time values."""

from collections import Counter, defaultdict

import numpy as np
import pytest
from support.eager import agrees, normal

import tenfuse

X = np.abs(normal(300)) + 0.1
K = np.random.default_rng(1).integers(-20, 60, 300)
CALLS = (X, K), (X[::-1] * 2, (K * 7 + 3) % 41)


def counts(x, k):
    seen = {}
    for n in k:
        seen[n] = seen.get(n, 0) + 1
    return seen, max(seen.values()), max(seen, key=seen.get), len(seen)


def sparse_grid(x, k):
    cells = {(0, 0): 1.0}
    for v, a, b in zip(x.tolist(), k.tolist(), k[1:].tolist()):
        if (a % 9, b % 7) in cells:
            cells[a % 9, b % 7] += v
        else:
            cells[a % 9, b % 7] = v
    for key in cells:
        cells[key] /= 2
    return sorted(cells.items()), [v for (a, b), v in cells.items() if a > b]


def constant(x, k):
    prices, total = {0: 1.5, 3: 2.5, 7: 0.25}, 0.0
    for n in k:
        total += prices.get(n, 0.0) + prices[3 * (n % 2)]
    return total


def deletions(x, k):
    open_, gaps = {}, []
    for i, n in enumerate(k):
        if n in open_:
            gaps.append(i - open_.pop(n))
        else:
            open_[n] = i
    return open_, gaps, list(open_), len(open_)


def groups(x, k):
    members, firsts = defaultdict(list), {}
    for v, n in zip(x, k):
        members[n % 11].append(v)
        firsts.setdefault(n, v)
    return members, {n: sum(each) for n, each in members.items()}, firsts


def counter(x, k):
    tally = Counter(k.tolist())
    tally[1000] += 2
    return tally.most_common(5), tally[-99], tally.total(), tally


def named(x, k):
    sums = defaultdict(float)
    for v in x:
        sums["all"] += v
    return sums


def walk(x, k):
    visited, a, b, repeats = set(), 0, 0, 0
    for n in k.tolist():
        a, b = a + n % 3 - 1, b + n % 5 - 2
        repeats += (a, b) in visited
        visited.add((a, b))
        visited.discard((b, a + 1))
    return repeats, sorted(visited), visited, len(set(k)), min({k[0], k[1]})


def algebra(x, k):
    common = set(k.tolist()) & {1, 2, 3, 500}
    return sorted(common), sum(common), common == {1}


def generations(x, k):
    amounts = {0: 1.0}
    for n in k[:40].tolist():
        spread = {}
        for place, amount in amounts.items():
            for step in (n % 3, -1):
                spread[place + step] = spread.get(place + step, 0.0) + amount / 2
        amounts = spread
    return amounts


def fixed_keys_on_some_paths(x, k):
    found = {}
    if k[0] > 20:
        found[1] = x[0]
    return found


@pytest.mark.parametrize(
    "function",
    [
        counts,
        sparse_grid,
        constant,
        deletions,
        groups,
        counter,
        named,
        walk,
        algebra,
        generations,
        fixed_keys_on_some_paths,
    ],
)
def test_it_agrees_and_the_loop_stays_a_loop(function):
    assert len(agrees(function, *CALLS).engine(X, K).kernels) < 250


@pytest.mark.parametrize("kind", [dict, Counter, lambda: defaultdict(int)])
def test_a_real_one_is_updated_from_call_to_call(kind):
    def tally(k, seen):
        for n in k.tolist():
            seen[n] = seen.get(n, 0) + 1
        return seen

    compiled, ours, theirs = tenfuse.jit(tally, strict=True), kind(), kind()
    for shift in range(6):
        assert compiled(K + 9 * shift, ours) is ours
        assert list(ours.items()) == list(tally(K + 9 * shift, theirs).items())
    assert len(compiled._variants) <= 3


def test_a_missing_key_raises():
    def total(k):
        return sum({1: 2, 3: 4}[n] for n in k)

    with pytest.raises(KeyError):
        agrees(total, (np.array([1, 3] * 9),))(np.array([1, 2] * 9))


def test_reading_one_entry_guards_no_other():
    def scaled(x, settings):
        return x * settings["k7"] + settings.get("offset", 0)

    calls = [(X, {f"k{n}": n * 0.5 for n in range(size)}) for size in (100, 5000)]
    assert len(agrees(scaled, *calls)._variants) == 1


def test_a_key_error_carries_the_key_itself():
    def missing(x):
        return {(int(v), 0): 1 for v in x}[int(x[0]) + 99, 0]

    def caught(x):
        table = {int(v): 1 for v in x}
        try:
            return table[int(x[0]) + 99]
        except KeyError as error:
            return error.args[0] + 1

    with pytest.raises(KeyError) as raised:
        tenfuse.jit(missing, strict=True)(np.arange(40.0))
    assert raised.value.args == ((99, 0),)
    with pytest.warns(tenfuse.FallbackWarning, match="KeyError"):
        assert tenfuse.jit(caught)(np.arange(40.0)) == 100
