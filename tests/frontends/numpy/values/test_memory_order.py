"""An array keeps NumPy's memory order and strides through loops and branches."""

import numpy as np
import pytest
from support.eager import agrees, falls_back, normal

ONES, NINES = np.ones(4), np.full(4, 9.0)


def indices_that_ravel_copies(x, y):
    rows, columns = np.nonzero(np.outer(x, y))
    return rows, columns, columns.ravel()


def a_product_of_transposed_batches(x, y):
    cube = (np.arange(24.0).reshape(2, 3, 4, 1) * x).transpose(1, 0, 2, 3)
    result = cube @ cube
    return result, result.reshape(-1), result.strides


def a_ravel_that_is_a_view_of_one_row(x, y):
    rows = np.outer(x, y)[: 1 if x[0] > 2 else 3]
    line = rows[:, :2].ravel()
    rows += 1
    line[0] = -1
    return rows, line


def a_reshape_that_keeps_gaps_in_one_column(x, y):
    columns = np.outer(x, y)[:, : 1 if x[0] > 2 else 3]
    line = columns.reshape(-1)
    return columns, line, np.ascontiguousarray(line), np.asfortranarray(columns)


def fortran_order_through_a_loop(x, y):
    grid = np.outer(x + np.arange(4), y).T
    for _ in range(int(x[0])):
        grid = grid * 2
    grid.ravel()[0] = 0
    return grid.ravel("K"), grid.strides


def gaps_on_one_path(x, y):
    chosen = x[::2] if x[0] > 2 else y[:2]
    np.ascontiguousarray(chosen)[0] = 5
    return chosen.strides


def one_fortran_array_under_two_names(x, y):
    first, second = np.outer(x, y).T, np.outer(y, x).T
    if x[0] > 2:
        first = second
    return first, second


@pytest.mark.parametrize(
    "function",
    [
        one_fortran_array_under_two_names,
        a_ravel_that_is_a_view_of_one_row,
        a_reshape_that_keeps_gaps_in_one_column,
        fortran_order_through_a_loop,
        gaps_on_one_path,
        a_product_of_transposed_batches,
        indices_that_ravel_copies,
    ],
)
def test_views_and_strides_are_those_of_the_path(function):
    agrees(function, (ONES, NINES), (NINES, ONES))


def test_fortran_arguments_that_are_swapped_come_back_as_themselves():
    def swapped(a, b):
        for _ in range(int(a[0, 0])):
            a, b = b, a
        return a, b

    agrees(swapped, lambda: (np.full((2, 3), 5.0).T, np.ones((2, 3)).T))


def test_a_write_that_depends_on_an_unknown_order_is_refused():
    def marked(a):
        doubled = (a.T if a[0, 0] > 0 else a) * 2
        doubled.ravel()[0] = 5
        return doubled

    def summed(a):
        doubled = (a.T if a[0, 0] > 0 else a) * 2
        doubled[0] = doubled.argmax() + np.roll(doubled, 1).sum()
        return doubled.ravel()

    falls_back(marked, np.ones((3, 3)), match="which view")
    agrees(summed, (np.arange(1.0, 10).reshape(3, 3),))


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


def test_only_a_view_that_the_program_can_hold_forbids_later_writes():
    def turned(a):
        return (a.T if a[0, 0] > 0 else a) * 2

    def in_an_operator(a):
        doubled = turned(a)
        rolled = np.roll(doubled, 1)  # It ravels its operand, and drops that view again.
        doubled[0] = 5
        return doubled, rolled

    def in_a_callback(a):
        doubled, lines = turned(a), []
        np.fromfunction(lambda i: lines.append(doubled.ravel()) or i, (2,))
        doubled[0] = 5
        return lines[0].sum()

    agrees(in_an_operator, (np.arange(1.0, 10).reshape(3, 3),))
    falls_back(in_a_callback, -np.ones((3, 3)), match="which view")
