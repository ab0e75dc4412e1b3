"""The smallest form of each fault that the generator of programs has found."""

import numpy as np
import pytest
from support.eager import agrees, falls_back

import tenfuse

ONES, NINES = np.ones(4), np.full(4, 9.0)


def swapped_in_turn(x, y):
    for limit in range(3, 7):
        if limit > x.sum():
            x, y = y, x
    return x, y


def arithmetic_on_a_number_of_either_type(x, y):
    scale, count = 1.0, 0
    if x[0] > 2:
        scale, count = y[0], 0.5
    return scale % 16, -count + 1, abs(count * scale)


def ufuncs_of_a_number_of_either_type(x, y):
    level, angle = 1, np.float32(x[1]) / 7
    if x[0] > 2:
        level, angle = 0.5, y[0]
    return np.maximum(level, 0), np.sin(angle), np.exp(-level * x)


def scatter_into_halves(x, y):
    halves = x.astype(np.float16)
    np.add.at(halves, np.array([0, 3, 0]), 1)
    return halves


def complex_numbers_in_order(x, y):
    z = np.array([2 + 1j, complex(0, np.nan), 2 - 1j, complex(np.nan, 0)]) + x
    return np.argsort(z, kind="stable"), np.sort(z[::2]), np.unique(y + 1j)


def members_of_a_long_table(x, y):
    table = np.append(np.arange(300.0)[::-3].repeat(3), np.nan) + x[0]
    return np.isin(np.append(y + np.array([0, 2, 900, -50]), np.nan), table), np.isin(
        9, np.arange(300) * int(x[0])
    )


def two_stores_to_what_may_be_one_array(x, y):
    if x[0] > 2:
        x = y
    x[0], y[1] = y[3] + 1, x[2] + 2
    x[2] = y[3] = 7
    return x + y


def indices_that_ravel_copies(x, y):
    rows, columns = np.nonzero(np.outer(x, y))
    return rows, columns, columns.ravel()


def a_write_through_an_older_alias(x, y):
    if x[0] > 2:
        x = y
    for i in range(6):
        x[i % 4] += 1
        if y[1] > 1:
            y = y * 2
    return x, y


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


def reversed_an_even_number_of_times(x, y):
    for _ in range(int(y[0]) // 4):
        x = x[::-1]
    return x


def one_fortran_array_under_two_names(x, y):
    first, second = np.outer(x, y).T, np.outer(y, x).T
    if x[0] > 2:
        first = second
    return first, second


FOUND = [
    reversed_an_even_number_of_times,
    one_fortran_array_under_two_names,
    a_ravel_that_is_a_view_of_one_row,
    a_reshape_that_keeps_gaps_in_one_column,
    fortran_order_through_a_loop,
    gaps_on_one_path,
    a_product_of_transposed_batches,
    a_write_through_an_older_alias,
    indices_that_ravel_copies,
    two_stores_to_what_may_be_one_array,
    members_of_a_long_table,
    swapped_in_turn,
    arithmetic_on_a_number_of_either_type,
    ufuncs_of_a_number_of_either_type,
    scatter_into_halves,
    complex_numbers_in_order,
]


@pytest.mark.parametrize("function", FOUND)
def test_agrees(function):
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


def test_an_empty_mask_fits_an_axis_of_any_length():
    def picked(x, y):
        grid, mask = np.outer(x, y), y[y > 2] > 0
        grid[mask] *= 2
        grid[y[:0] > 0] = 5
        return grid, grid[:, mask], grid[grid[:0] > 0], x[x > 0][mask]

    agrees(picked, (ONES, NINES), (NINES, ONES))
    with pytest.raises(IndexError, match="boolean axis is 2"):
        tenfuse.jit(picked)(ONES, np.arange(1.0, 5))


def test_zip_makes_one_more_item_of_a_longer_generator():
    def marked(x, y):
        def mark(i):
            y[i] -= 1
            return i

        before = sum(i * v for i, v in zip((mark(i) for i in range(4)), x[:2]))
        after = sum(i * v for v, i in zip(x[:2], map(mark, range(4))))
        return before, after, [v for _, v in zip(enumerate(map(mark, range(4))), x[:1])]

    agrees(marked, (ONES, NINES))


def test_the_sign_of_an_infinite_complex_number():
    def signs(z):
        return np.sign(z).real.copy(), np.sign(z).imag.copy()

    parts = [0, -2, np.inf, -np.inf, np.nan]
    agrees(signs, (np.array([complex(x, y) for x in parts for y in parts], np.complex64),))


def test_a_write_to_known_values_is_not_lost():
    def marked(x):
        marks = np.zeros(3, bool)
        np.add.at(marks, np.array([0, 0]), 1)
        return marks

    falls_back(marked, ONES, match="add.at")


def test_a_dtype_that_depends_on_the_path_is_refused():
    def scaled(x, y):
        scale = y[0] if y[0] > 2 else 0.1
        return x * scale

    falls_back(scaled, ONES.astype(np.float32), ONES, match="dtype depends")
