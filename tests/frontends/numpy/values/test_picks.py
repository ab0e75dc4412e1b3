"""Items of real containers that the guards read, by a key that follows from the call."""

from collections import Counter, defaultdict, namedtuple

import numpy as np
import pytest
from support.eager import agrees, normal

import tenfuse

Pair = namedtuple("Pair", "low high")
VALUES = normal(100).tolist()


def item(items, i):
    return items[i]


def passed(compiled, *args):
    """How many elements a call hands to its engine."""
    return sum(np.prod(each.shape, dtype=int) for each in compiled.engine(*args).inputs)


@pytest.mark.parametrize(
    "items",
    [
        VALUES,
        tuple(range(0, 2**40, 2**33)),
        [n % 3 == 0 for n in range(100)],
        list(normal(100).astype("f4")),
        [Pair(n, n / 2) for n in range(100)],
        list(normal(100, 2)),
        dict(enumerate(VALUES)),
    ],
    ids=["floats", "ints", "bools", "scalars", "tuples", "arrays", "dict"],
)
def test_one_item_is_all_that_a_call_passes(items):
    compiled = agrees(item, *((items, i) for i in (3, 7, 0, 99, 50)))
    assert len(compiled._variants) == 2
    assert passed(compiled, items, 20) <= 3


def test_keys_may_be_computed_or_be_tuples_or_numpy_s():
    def near(grid, table, i, j):
        return grid[i - 1][(j + 1) % 40] + table[i, "x"] + VALUES[j]

    grid, table = normal(40, 40).tolist(), {(n, "x"): n / 7 for n in range(40)}
    compiled = agrees(near, *((grid, table, i, j) for i, j in [(1, 2), (5, 39), (0, -3)]))
    assert passed(compiled, grid, table, 9, 9) == 5
    compiled = agrees(item, *((VALUES, np.int32(i)) for i in (1, -2, 3)))
    assert passed(compiled, VALUES, np.int32(5)) == 2


@pytest.mark.parametrize(("kind", "error"), [(list, IndexError), (dict, KeyError)])
def test_an_absent_key_raises_and_later_calls_stay_cheap(kind, error):
    items = VALUES if kind is list else dict(enumerate(VALUES))
    compiled = agrees(item, (items, 1), (items, 2))
    with pytest.raises(error):
        compiled(items, 100)
    assert compiled(items, 5) == VALUES[5] and passed(compiled, items, 5) == 2


def test_defaults_and_membership():
    def look(table, seen, counts, made, k):
        return table.get(k, -1.0), k in seen, k + 1 in table, counts[k], made[k]

    def call(k):
        table = dict(enumerate(VALUES))
        return table, set(range(0, 200, 3)), Counter(table), defaultdict(float, table), k

    agrees(look, *map(call, (1, 3, 99, 150, 151, 4)))


def test_an_item_is_read_after_the_stores_before_it():
    def shifted(items, table, i, n):
        total = 0.0
        for _ in range(n):
            total += items[i] + table[i]
            items[3] += 1.0
            table[3] = total
        items.append(total)
        return total + items[i]

    table = dict(enumerate(VALUES))
    agrees(shifted, *((VALUES, table, i, n) for i, n in [(1, 50), (3, 60), (3, 70)]))

    def last(items, i, n):
        for _ in range(n):
            items.append(items[i] + 1)

    agrees(last, *((VALUES, i, n) for i, n in [(2, 50), (-1, 60), (-2, 70)]))


def test_picked_rows_may_be_written_and_be_the_same_row():
    def move(rows, i, j):
        rows[i][0] += 1
        return rows[j][0] + rows[0][0]

    for make in (np.ndarray.tolist, list):
        rows = make(normal(50, 3))
        agrees(move, *((rows, i, j) for i, j in [(1, 2), (3, 4), (5, 5), (0, 6), (7, 8)]))


def test_a_list_that_is_also_read_whole_compiles_no_more_often():
    def share(rows, i):
        return rows[i] / sum(rows)

    rows = list(normal(6, 3))
    assert len(agrees(share, *((rows, i) for i in range(6)))._variants) == 2


def test_an_item_of_another_type_compiles_again():
    compiled = tenfuse.jit(item, strict=True)
    for items, i in [(VALUES, 1), (VALUES, 2), ([*VALUES, 7], 100), ([*VALUES, 7], 3)]:
        result = compiled(items, i)
        assert (result, type(result)) == (items[i], type(items[i]))


NAMED = {str(n): x for n, x in enumerate(VALUES)}


@pytest.mark.parametrize("table", [NAMED, {key: normal(2) * x for key, x in NAMED.items()}])
def test_one_variant_serves_every_string_that_is_only_a_key(table):
    def look(table, key):
        return table[key] * 2, key, key in NAMED

    assert len(agrees(look, *((table, str(n)) for n in range(40)))._variants) == 2


def parsed(key):
    try:
        return len("".join([key]))
    except TypeError:
        return -1


@pytest.mark.parametrize(
    "use",
    [
        lambda key: key == "12",
        lambda key: key in ("3", "12"),
        lambda key: key in "123",
        lambda key: (len(key), int(key), float(key), bool(key)),
        lambda key: (f"{key}", f"{key!r}", "%s" % key, str([key]), key + "x"),  # noqa: UP031
        lambda key: key.startswith("1"),
        lambda key: {"12": 1}.get(key, 0),
        lambda key: (isinstance(key, str), type(key), np.isscalar(key), np.ndim(key)),
        lambda key: (hasattr(key, "upper"), hasattr(key, "__float__"), hasattr(key, "function")),
        lambda key: NAMED.get(key + "0", 0.0),
        lambda key: "none" if VALUES[0] > 9 else key,
        parsed,
    ],
)
def test_a_string_that_is_more_than_a_key_stays_fixed(use):
    agrees(lambda key: (NAMED[key], use(key)), ("3",), ("4",), ("12",))


def test_a_string_that_is_absent_raises():
    compiled = agrees(item, (NAMED, "1"), (NAMED, "2"))
    with pytest.raises(KeyError, match="nowhere"):
        compiled(NAMED, "nowhere")
    assert compiled(NAMED, "7") == NAMED["7"]
