"""Which container a name holds may depend on data. `is` and changes must act as in Python."""

import copy
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from support.eager import agrees, normal

import tenfuse


def test_a_list_chosen_at_run_time_can_change():
    def grow(x):
        low, high = [x[0]], [x[1]]
        chosen = high if x[2] > 0 else low
        chosen[0] = x[3]
        return low, high

    agrees(grow, (normal(8),), (-normal(8),))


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
