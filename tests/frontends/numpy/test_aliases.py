"""Which array a name holds may depend on data. Writes and results must still share as in NumPy."""

import copy
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from support.eager import agrees, falls_back, normal

import tenfuse
from tenfuse.driver.pipeline import optimise


def swap(a, b, limit):
    cur, nxt = a, b
    for _ in range(9):
        nxt[1:-1] = 0.6 * (cur[:-2] + cur[2:]) + 1
        cur, nxt = nxt, cur
        if cur.sum() > limit:
            break
    return cur


def swap_and_read_by_old_name(a, b, limit):
    cur, nxt = a, b
    while cur.sum() < limit:
        nxt[:] = cur + 1 + 0.1 * abs(a[0])
        cur, nxt = nxt, cur
    a[1] = 7
    return cur, nxt


def swap_sometimes(a, b, limit):
    for i in range(7):
        a[i] += 3
        if a.sum() > limit / 4:
            a, b = b, a
    return a


def swap_rows(a, b, limit):
    both = np.stack([a, b])
    cur, nxt = both[0], both[1]
    while cur.sum() < limit:
        nxt[:] = cur + 1
        cur, nxt = nxt, cur
    return both, cur


def write_through_choice(a, b, limit):
    target = a if limit > 10 else b
    target[::2] += 1
    b *= 2
    return target[1:], a.sum()


def write_then_replace(a, b, limit):
    for _ in range(6):
        a[0] += 1
        if a[0] > limit / 10:
            a = a * 0.5
    return a


def previous_is_current(a, b, limit):
    previous = b
    for _ in range(6):
        a = a + previous
        if a.sum() > limit:
            previous = a
        a *= 0.9
    return a, previous


def best_row(a, b, limit):
    rows = a.reshape(4, 2)
    best = rows[0]
    for row in rows:
        if row.sum() * (limit - 10) > best.sum():
            best = row
    best += 1
    return best


def copy_unless_large(a, b, limit):
    if limit < 10:
        a = a.copy()
    for i in range(8):
        a[i] += b[i]
    return a


@pytest.mark.parametrize(
    "function",
    [
        *(swap, swap_and_read_by_old_name, swap_sometimes, swap_rows, write_through_choice),
        *(write_then_replace, previous_is_current, best_row, copy_unless_large),
    ],
)
def test_agrees_whichever_array_it_is(function):
    agrees(function, *((normal(8), normal(8, seed=1), x) for x in (-50.0, 3.0, 12.0, 20.0, 99.0)))


def test_swapped_buffers_are_written_back_after_the_loop():
    graph = optimise(tenfuse.capture(swap, normal(8), normal(8), 1.0))
    (loop,) = (node for node in graph.nodes if node.op.name == "loop")
    assert sum(node.op.name == "update" for node in loop.regions[0].walk()) == 1


def test_an_argument_that_is_surely_replaced_is_not_written():
    def smooth(x):
        for _ in range(9):
            x = x * 0.5
        x += 1
        return x

    assert not tenfuse.capture(smooth, normal(8)).writes


def test_a_read_only_argument_objects_only_when_it_is_the_one_written():
    a, b = normal(8), normal(8)
    a.flags.writeable = False
    compiled = tenfuse.jit(copy_unless_large, strict=True)
    np.testing.assert_array_equal(compiled(a, b, 0.0), a + b)
    with pytest.raises(ValueError, match="read-only"):
        compiled(a, b, 99.0)


def test_a_list_chosen_at_run_time_cannot_change():
    def grow(x):
        low, high = [x[0]], [x[1]]
        chosen = high if x[2] > 0 else low
        chosen[0] = x[3]
        return low, high

    falls_back(grow, normal(8), match="chosen at run time")


def shifted(destination, source):
    destination += source
    return source.sum(), destination, source[1:]


def windows(*slices):
    def make():
        base = normal(20)
        return tuple(base[part] for part in slices)

    return make


def test_overlap_is_noticed_whenever_it_comes():
    def apart():
        return normal(8), normal(8, seed=1)

    def same():
        return (normal(8),) * 2

    overlapping = [windows(np.s_[k : k + 8], np.s_[4:12]) for k in (2, 5, 4, 12)]
    agrees(shifted, apart, *overlapping, same, windows(np.s_[:16:2], np.s_[15::-2]), apart)


def test_elements_of_an_array_that_overlaps_itself():
    def bump(rows):
        for i in range(5):
            for j in range(3):
                rows[i, j] += 1
        return rows.sum()

    agrees(bump, lambda: (np.lib.stride_tricks.as_strided(np.zeros(7), (5, 3), (8, 8)),))


def test_an_array_takes_the_memory_order_that_a_loop_gives_it():
    def relax(a):
        u = np.zeros(a.shape)
        for _ in range(9):
            u = np.sin(a) + u[0, 0]
        (doubled := 2 * u).ravel(order="F")[0] = 7.0
        return u, doubled

    a = np.asfortranarray(normal(3, 4))
    assert all(x.flags.f_contiguous for x in agrees(relax, (a,))(a))


@pytest.mark.parametrize("sign", [-1, 1])
def test_a_result_has_the_memory_order_of_its_path(sign):
    def turn(a):
        return a.T + 1 if a[0, 0] > 0 else a - 1

    a = sign * abs(normal(4, 4))
    assert agrees(turn, (a,))(a).strides == turn(a).strides


def one_list_under_two_names(x):
    if x[0] > 0:
        a = b = [1]
    else:
        a = b = [2]
    a.append(3)
    return len(b)


def one_dict_under_two_names(x):
    for item in x:
        a = b = {"last": item}
    a["last"] = 7
    return b["last"]


def deep_copy_of(make):
    def function(x):
        first = make([1.0])
        copies = copy.deepcopy([first, first if x[0] > 0 else make([2.0])])
        copies[0][0] = 5.0
        return copies[1][0]

    return function


@pytest.mark.parametrize(
    "function",
    [one_list_under_two_names, one_dict_under_two_names, *map(deep_copy_of, [list, np.array])],
)
def test_a_change_to_a_container_shows_under_its_other_names(function):
    with warnings.catch_warnings(action="ignore", category=tenfuse.FallbackWarning):
        assert tenfuse.jit(function)(np.ones(30)) == function(np.ones(30))


@pytest.mark.parametrize("first", [-1.0, 0.5, 9.0])
@pytest.mark.parametrize("second", [-1.0, 1.0])
def test_containers_keep_their_identity_where_paths_meet(first, second):
    def choose(x, given, owner):
        chosen = given if x[0] > 0 else [x[1]]
        owner.items = chosen if x[1] > 0 else [x[0]]
        a = b = {"total": 0.0}
        for _ in range(int(x[0])):
            a = {"total": a["total"] + x[1]}
            b = a if x[1] > 0 else {"total": x[0]}
        return (chosen, a, b), (chosen is given, owner.items is chosen, a is b)

    def observed(function):
        given, owner = [np.float64(3)], SimpleNamespace(items=None)
        objects, answers = function(np.array([first, second]), given, owner)
        objects = [given, owner.items, *objects]
        return objects, answers, [a is b for a in objects for b in objects]

    assert observed(tenfuse.jit(choose, strict=True)) == observed(choose)
