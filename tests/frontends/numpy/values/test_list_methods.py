"""Lists that are indexed by data, and that are sliced, searched, popped, sorted and nested."""

import bisect
import heapq
from collections import deque

import numpy as np
import pytest
from support.eager import agrees, assert_same, count, normal

import tenfuse

X = np.abs(normal(200)) + 0.1
K = np.random.default_rng(1).integers(0, 40, 200)
CALLS = (X, K), (X[::-1] * 2, (K * 7 + 3) % 40)


def tables(x, k):
    moves, weights, east, total = [(1, 0), (0, 1), (-1, 0), (0, -1)], (0.5, 1, 2.5), 0, 0.0
    for n in k:
        de, dn = moves[n % 4]
        east += de * dn + de
        total += weights[n % 3 - 3] + range(0, 80, 2)[n]
    return east, total


def table_of_lists(x, k):
    moves, place = [[1, 0], [0, 1], [-1, 0]], np.zeros(2)
    for n in k:
        dx, dy = moves[n % 3]
        place += np.array(moves[n % 2]) * dx + dy
    return place


def chosen_arrays(x, k):
    sums = [np.zeros(2), np.zeros(2), np.zeros(2)]
    for v, n in zip(x, k):
        sums[n % 3][0] += v
    return sums


def stores(x, k):
    counts, sums = [0] * 40, [0, 0, 0]
    for v, n in zip(x, k):
        counts[n] += 1
        sums[n % 3] += v
    return counts, sums


def filled_later(x, k):
    found = [None] * 50
    for v, n in zip(x, k):
        if found[n] is None:
            found[n] = (n, v)
    return found


def sieve(x, k):
    n = int(k[0]) + 300
    is_prime = [True] * n
    is_prime[0] = is_prime[1] = False
    for i in range(2, n):
        if is_prime[i]:
            for j in range(i * i, n, i):
                is_prime[j] = False
    return [i for i, flag in enumerate(is_prime) if flag]


def union_find(x, k):
    parent = list(range(40))
    for a, b in zip(k[:30].tolist(), k[30:].tolist()):
        while parent[a] != a:
            parent[a] = parent[parent[a]]
            a = parent[a]
        while parent[b] != b:
            b = parent[b]
        parent[a] = b
    return parent


def insertion_sort(x, k):
    items = x.tolist()
    for i in range(1, len(items)):
        j = i
        while j > 0 and items[j - 1] > items[j]:
            items[j - 1], items[j] = items[j], items[j - 1]
            j -= 1
    return items


def stack(x, k):
    rising, spans = [], []
    for i, v in enumerate(x):
        while rising and x[rising[-1]] <= v:
            rising.pop()
        spans.append(i - rising[-1] if rising else i + 1)
        rising.append(i)
    return spans, rising


def window(x, k):
    recent, means = [], []
    for v in x:
        recent.append(v)
        if len(recent) > 5:
            recent.pop(0)
        means.append(sum(recent) / len(recent) + np.mean(means[-3:] + recent))
    return means[::-2], recent


def searched(x, k):
    seen = []
    for n in k:
        if n not in seen:
            seen.append(n)
    seen.remove(k[3])
    seen.insert(2, k[0] + 1)
    del seen[4:6]
    seen[1:3] = [k[5]]
    return seen, seen.index(seen[7]), seen.count(k[0] + 1), seen == seen[:], seen != seen[::-1]


def ordered(x, k):
    pairs = [(int(n), v) for v, n in zip(x, k) if v > 0.5]
    by_first = sorted(pairs, key=lambda pair: pair[0], reverse=True)
    pairs.sort()
    pairs.reverse()
    return pairs[:9] + by_first[-9:], sorted([x[2], x[0], x[1]]), max(pairs), tuple(k.tolist())


def rebound(x, k):
    row = [0] * 61
    for a in k[:50]:
        new = [0]
        for j, b in enumerate(k[50:110]):
            new.append(row[j] + 1 if a == b else max(new[j], row[j + 1]))
        row = new
    return row


def swapped(x, k):
    old, new = [0.0] * 50, [0.0] * 50
    for v in x:
        for j in range(1, 50):
            new[j] = old[j - 1] / 2 + float(v)
        old, new = new, old
    return old


def bins(x, k):
    groups = [[], [], []]
    for v, n in zip(x, k):
        groups[n % 3].append(v)
    return groups, [np.mean(group) for group in groups]


def grid(x, k):
    table = [[0] * 41 for _ in range(31)]
    for i in range(1, 31):
        for j in range(1, 41):
            is_same = k[i] == k[50 + j]
            best = max(table[i - 1][j], table[i][j - 1])
            table[i][j] = table[i - 1][j - 1] + 1 if is_same else best
    return table, np.array(table)


def one_row_many_times(x, k):
    table = [[0] * 3] * 40
    for n in k:
        table[n][n % 3] += 1
    return table[0], table[0] is table[k[0]]


def clusters(x, k):
    centres = x[:12].copy()
    for _ in range(30):
        members = [[] for _ in range(12)]
        for i, v in enumerate(x):
            members[np.argmin(abs(centres - v))].append(i)
        old = centres.copy()
        for c, group in enumerate(members):
            centres[c] = x[group].sum() / max(len(group), 1)
        if (old == centres).all():
            break
    return centres, members


def breadth_first(x, k):
    neighbours = [[] for _ in range(40)]
    for a, b in zip(k[:70].tolist(), k[70:].tolist()):
        neighbours[a].append(b)
    depth, waiting = [-1] * 40, deque([int(k[0])])
    depth[k[0]] = 0
    while waiting:
        a = waiting.popleft()
        for b in neighbours[a]:
            if depth[b] < 0:
                depth[b] = depth[a] + 1
                waiting.append(b)
    return depth


def both_ends(x, k):
    last, queue = deque(maxlen=4), deque()
    for v, n in zip(x, k):
        last.append(v)
        if n < 15:
            queue.appendleft(v)
        elif n < 25:
            queue.append(v)
        elif queue:
            last.append(queue.popleft() if n % 2 else queue.pop())
    return list(last), list(queue), sum(last)


def priorities(x, k):
    heap, served = [], []
    for v, n in zip(x, k):
        heapq.heappush(heap, (int(n), float(v)))
        if n % 3 == 0:
            served.append(heapq.heappop(heap))
    return heap, served


def kept_in_order(x, k):
    items = []
    for v in x:
        bisect.insort(items, v)
    return items, bisect.bisect_left(items, x[0]), bisect.bisect([0.5, 1.0, 2.0], x[0])


def several_fors(x, k):
    close = [(i, j) for i in range(200) if k[i] < 9 for j in range(i) if k[i] == k[j]]
    return close, [a * b for a in x[:3] for b in (1, 2) if a > 0.5]


def rows_as_lists(x, k):
    rows = x.reshape(50, 4).tolist()
    rows[k[0]], rows[k[1]] = rows[k[1]], rows[k[0]]
    rows[k[2]].sort()
    rows[k[3]].extend(rows[k[4]][1:])
    return rows


def ragged(x, k):
    parts = []
    for n in range(40):
        parts.append(x[k == n] * 2)
    rows = [np.outer(x[:n], x[:2]) for n in k[:20]]
    return parts, np.concatenate(parts[::-1]), parts[k[0]].sum(), np.vstack(rows), len(rows[3])


def alignment(x, k):
    first, second = "GATTACA" * 6, "TACGGA-" * 6
    scores = {(a, b): 2 if a == b else -1 for a in "ACGT" for b in "ACGT"}
    total, weights = 0, {"A": 1, "C": 2, "G": 3, "T": 4}
    for i, j in zip(k, k[::-1]):
        p, q = first[i], second[j]
        total += -3 if "-" in (p, q) else scores[p, q] * weights[p] + weights.get(q, 0)
        total += (p == q) + (p in "AT") + (q < "C") + ord(p) + (q in weights)
    return total, first[k[0]]


def worklist(x, k):
    found = [1]
    for n in found:
        if n < 9 * k[0]:
            found += [2 * n, 2 * n + 1]
    return found


def records(x, k):
    log, snapshots = [], []
    for i, n in enumerate(k):
        x = x * 0.99
        if n > 30:
            log.append({"step": i, "size": x[0]})
            snapshots.append(x * 2)
    steps, sizes = zip(*[(entry["step"], entry["size"]) for entry in log])
    return log, snapshots, [0, *steps], np.array(sizes)


PROGRAMS = [
    *(tables, table_of_lists, chosen_arrays, stores, filled_later, sieve, union_find),
    *(insertion_sort, stack, window, searched, ordered, rebound, swapped, bins, grid),
    *(one_row_many_times, clusters, breadth_first, both_ends, priorities, kept_in_order),
    *(several_fors, rows_as_lists, ragged, alignment, worklist, records),
]


@pytest.mark.parametrize("function", PROGRAMS)
def test_it_agrees_and_the_loop_stays_a_loop(function):
    assert len(agrees(function, *CALLS).engine(X, K).kernels) < 200


def changed_record(x, k):
    log = []
    for n in k:
        entry = {"n": n}
        log.append(entry)
    entry["n"] = -1
    return log


def repeated_record(x, k):
    log, entry = [], {"n": 1}
    for n in k[:30]:
        if n > 20:
            log.append(entry)
    log[0]["n"] += 1
    return log


def array_in_two_lists(x, k):
    first, second = [], []
    for n in k[:20]:
        y = x[:2] * n
        first.append(y)
        second.append(y)
    return first, second


def array_twice_in_a_list(x, k):
    found = []
    for n in k[:20]:
        y = x[:2] * n
        if n > 10:
            found.append(y)
        if n > 20:
            found.append(y)
    return found


@pytest.mark.filterwarnings("ignore::tenfuse.FallbackWarning")
@pytest.mark.parametrize(
    "function", [changed_record, repeated_record, array_in_two_lists, array_twice_in_a_list]
)
def test_one_object_does_not_become_two(function):
    assert_same(tenfuse.jit(function)(X, K), function(X, K))


def test_an_index_from_data_is_checked():
    def total(k):
        table = [0.5] * 40
        return sum(table[n] for n in k)

    with pytest.raises(IndexError, match="list index out of range"):
        agrees(total, (K,), (K - 40,))(K + 1)


def test_a_short_loop_over_layers_is_unrolled():
    def forward(x, layers):
        for n in range(len(layers)):
            x = np.tanh(layers[n] @ x)
        return x

    layers = [normal(n + 2, n + 1) for n in range(6)]
    assert count("loop", forward, X[:1], layers) == count("branch", forward, X[:1], layers) == 0
