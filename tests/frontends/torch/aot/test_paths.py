"""Python's `if` on run-time values, in a program that writes to its input."""

import numpy as np
import pytest
import torch

import tenfuse


def same_view(x):
    if x.sum() > 0:
        x += 1
    return x[1:]


def other_views(x):
    if x.sum() > 0:
        return x[1:]
    x += 1
    return x[:-1]


def view_or_copy(x):
    if x.sum() > 0:
        x += 1
        return x[1:]
    return x[:-1] * 2


def nested(x):
    if x.sum() > 0:
        if x[0] > 1:
            x *= 3
        return x
    x -= 1
    return x


def views_placed_by_data(x):
    if x.sum() > 0:
        x += 1
        return x.narrow(0, x.argmax().item(), 1)
    return x.narrow(0, x.argmin().item(), 1)


def masked_scalar(x):
    first = x[0]
    first[first > 0] = 7
    return first


PROGRAMS = [same_view, other_views, view_or_copy, nested, views_placed_by_data, masked_scalar]


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_returned_view_sees_the_writes_of_its_own_path(program):
    engine = tenfuse.build(program, torch.ones(3))
    for scale in (1.0, 2.0, -1.0):
        ours, theirs = (torch.tensor([1.0, 3.0, 2.0]) * scale for _ in range(2))
        np.testing.assert_array_equal(engine(ours), program(theirs))
        np.testing.assert_array_equal(ours, theirs)


def test_the_same_view_on_every_path_stays_a_view():
    x = np.ones(3, np.float32)
    assert np.shares_memory(tenfuse.build(same_view, torch.ones(3))(x), x)
