"""A run that fails leaves its arguments as they were, and saves little more than it overwrites."""

import numpy as np
import pytest
from support.eager import agrees, normal

import tenfuse
from tenfuse.driver import compiler, pipeline
from tenfuse.runtime import heap

SIZE = 400


def two_cells(x, i, j):
    x[i, 0] = 7
    x[j, 1] = 8


def column(x, i, j):
    x[:, i] = 7
    x[j] = 8


def scattered(x, i, j):
    x[np.array([1, 5, 5]) * i, 3] += 7
    x[j] = 8


def walk(x, i, j):
    i = int(i)
    while i < 300:
        x[i, i] += 1
        x[i, 0] = x[i + j // 2, 1]
        i = i * 2 + 1


def stencil(x, i, j):
    for _ in range(7):
        x[1:-1] = x[2:] + x[:-2]
    x[j] = i


def repeated(x, i, j):
    k = 0
    while k < 30_000:
        x[k * 7 % SIZE, k * i % 13] += 1
        k += 1
    x[j] = 8


@pytest.fixture
def checks_stay(monkeypatch):
    monkeypatch.setattr(pipeline, "hoist_asserts", lambda program, arguments: None)
    monkeypatch.setattr(compiler, "cached", lambda key, make: make())


def entries_and_copy(engine):
    (log,), memory = engine.program.undo_logs, heap.idle[-1]
    (workspace,) = engine._executor.workspaces.values()
    arena = memory.blocks[workspace.arena]
    return tuple(np.ndarray(2, np.int64, arena, log.state))


@pytest.mark.parametrize(
    "lay_out",
    [np.copy, np.asfortranarray, lambda x: np.tile(x, 2)[::-1, ::2], lambda x: x * 1j + 1],
)
@pytest.mark.parametrize("program", [two_cells, column, scattered, walk, stencil, repeated])
def test_a_failed_run_changes_nothing(checks_stay, program, lay_out):
    x, i = lay_out(normal(SIZE, SIZE)), np.array(2)
    engine = tenfuse.jit(program, strict=True).engine(x, i, np.array(3))
    before = x.copy()
    with pytest.raises(IndexError):
        engine(x, i, np.array(SIZE + 200))
    np.testing.assert_array_equal(x, before)


@pytest.mark.parametrize(
    ("program", "saved"),
    [(two_cells, (1, 0)), (column, (SIZE, 0)), (scattered, (3, 0)), (stencil, (0, 1))],
)
def test_only_what_is_overwritten_is_saved(checks_stay, program, saved):
    compiled, arguments = tenfuse.jit(program), (normal(SIZE, SIZE), np.array(2), np.array(3))
    compiled(*arguments)
    assert entries_and_copy(compiled.engine(*arguments)) == saved


def counted(x, i, j):
    for k in range(SIZE):
        x[k * i % 13, k * j // 300] += 1


@pytest.mark.parametrize("program", [two_cells, column, scattered, stencil, counted])
def test_checks_that_no_write_affects_come_first(program):
    x, i = normal(SIZE, SIZE), np.array(2)
    engine = agrees(program, (x, i, np.array(3))).engine(x, i, np.array(3))
    assert not engine.program.undo_logs
    with pytest.raises(IndexError):
        engine(x, i, np.array(SIZE + 200))
    np.testing.assert_array_equal(x, normal(SIZE, SIZE))


def test_a_check_of_what_was_written_stays():
    def chase(x, i):
        for _ in range(9):
            x[i] += 1
            i = x[x[i] % 7]
        x[x[0]] = 1

    arguments = np.arange(9000) % 50, np.int64(2)
    assert agrees(chase, arguments).engine(*arguments).program.undo_logs


def test_writes_after_the_last_check_are_not_saved():
    def program(x, i):
        x[1:] += x[i]

    assert not tenfuse.jit(program).engine(normal(SIZE), np.array(1)).program.undo_logs
