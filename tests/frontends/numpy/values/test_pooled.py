"""Arrays that are written while a list that has grown holds them."""

import numpy as np
import pytest
from support.eager import agrees, falls_back

RNG = np.random.default_rng(0)
CALLS = [(RNG.integers(1, 6, 40), RNG.integers(0, 40, 90)) for _ in range(2)]


def blank(lengths):
    cells = []
    for length in lengths:
        cells.append(np.zeros((length, 2)))
    return cells


def accumulated(lengths, picks):
    cells = blank(lengths)
    for k in picks:
        cells[k][:, 0] = cells[k][:, 0] + k
        cells[k] += 1
    return cells


def seen_by_an_earlier_read(lengths, picks):
    cells, total = blank(lengths), 0.0
    for k in range(1, len(picks)):
        before = cells[picks[k] % 3]
        cells[picks[k - 1] % 3][0] += k
        total += before.sum()
    return total


def seen_by_a_second_list(lengths, picks):
    cells = blank(lengths)
    backwards = cells[::-1]
    for k in picks:
        cells[k][-1] += 1
    return backwards[picks[0]].sum(), cells[picks[1]].copy()


def replaced_and_looped_over(lengths, picks):
    cells = blank(lengths)
    for k in picks:
        cells[k][0, 0] += 1
        if k % 7 == 0:
            cells[k] = np.ones((k + 1, 2))
    for cell in cells:
        cell *= 2
    return [cell.sum() for cell in cells]


@pytest.mark.parametrize(
    "function",
    [accumulated, seen_by_an_earlier_read, seen_by_a_second_list, replaced_and_looped_over],
)
def test_a_write_reaches_the_list(function):
    agrees(function, *CALLS)


def appended_on_each_trip(lengths, picks):
    same, cells = np.zeros(3), []
    for _ in range(lengths.sum()):
        cells.append(same)
    cells[picks[0]][0] = 1
    return cells[picks[1]].sum()


def used_by_its_old_name(lengths, picks):
    cells, total = [], 0.0
    for k in range(lengths.sum()):
        cells.append(cell := np.zeros(3))
        cells[picks[k % 90] % (k + 1)][0] = 1
        total += cell[0]
    return total


@pytest.mark.parametrize("function", [appended_on_each_trip, used_by_its_old_name])
def test_an_array_with_another_name_is_refused(function):
    falls_back(function, *CALLS[0], match="list")


def test_whether_two_items_are_one_array_is_not_guessed():
    def f(lengths, picks):
        cells = blank(lengths)
        return cells[picks[0]] is cells[picks[0] + 0]

    falls_back(f, *CALLS[0], match="`is`")
