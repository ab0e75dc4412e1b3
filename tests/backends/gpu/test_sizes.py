"""Engines for any size: what a call allocates, copies and launches follows its own sizes."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.gpu_checks import commands_of, decibels, engine_for, whole_numbers
from support.gpu_layers import normal
from support.graphs import Builder

import tenfuse
from tenfuse import ops
from tenfuse.driver.compiler import compile_graph
from tenfuse.ir.indexing import stride_symbol
from tenfuse.ir.sizes import LARGEST_SIZE, Symbol
from tenfuse.runtime.cuda import plan

BATCH, TOKENS = tenfuse.Dim("batch"), tenfuse.Dim("tokens")
ROWS, COLUMNS = tenfuse.Dim("rows", min=0), tenfuse.Dim("columns", min=0)
MATRIX, VECTOR = tenfuse.fake((ROWS, COLUMNS), float), tenfuse.fake((ROWS,), float)


def assert_serves(function, examples, *calls, tolerance=0):
    """Builds once, and compares the results and the arguments afterwards for each call."""
    engine = tenfuse.build(function, *examples)
    for arguments in calls:
        ours, theirs = ([np.copy(each) for each in arguments] for _ in range(2))
        got, expected = engine(*ours), function(*theirs)
        got, expected = (each if type(each) is tuple else (each,) for each in (got, expected))
        for a, b in zip([*got, *ours], [*expected, *theirs], strict=True):
            np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, strict=True)
    return engine


def test_a_linear_layer_allocates_copies_and_launches_for_its_size(meter, monkeypatch):
    monkeypatch.setenv("TENFUSE_OVERRIDE", "matmul0.rows=64 matmul0.columns=128", prepend=" ")
    layer, x = torch.nn.Linear(768, 768), normal(1, 16, 768)
    engine = tenfuse.build(layer, tenfuse.fake((BATCH, TOKENS, 768), "f4"))
    assert decibels(engine(x.numpy()), layer(x).detach()) > 110
    weights = sum(constant.nbytes for constant in engine.program.constants)
    assert weights == 769 * 768 * 4
    assert 0 < sum(meter.allocated) - weights - 2 * x.nbytes < 2048
    assert meter.copied[-2:] == [x.nbytes, x.nbytes] and meter.grids == [768 // 128]
    meter.clear()
    x = normal(5, 13, 768)
    assert decibels(engine(x.numpy()), layer(x).detach()) > 110
    assert meter.copied == [x.nbytes, x.nbytes] and meter.grids == [2 * 768 // 128]


@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_allocates_copies_and_launches_for_its_size(meter, is_causal):
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=is_causal)

    engine = tenfuse.build(attend, *(tenfuse.fake((BATCH, 2, TOKENS, 24), "f4") for _ in "qkv"))
    for batch, tokens, tiles in [(1, 16, 1), (2, 37, 2)]:
        meter.clear()
        operands = [normal(batch, 2, tokens, 24) for _ in "qkv"]
        assert decibels(engine(*(x.numpy() for x in operands)), attend(*operands)) > 110
        nbytes = operands[0].nbytes
        assert meter.copied == [nbytes] * 4 and sum(meter.allocated) < 5 * nbytes
        assert meter.grids == [batch * 2 * tiles]


def test_a_reduction_allocates_copies_and_launches_for_its_size(meter):
    engine = tenfuse.build(lambda x: (x * x).sum(), VECTOR)
    for length, parts in [(100, 1), (20000, 3)]:
        meter.clear()
        x = whole_numbers(length)
        assert engine(x) == (x * x).sum()
        assert meter.copied == [x.nbytes, 8] and sum(meter.allocated) < 1.125 * x.nbytes + 2048
        assert meter.grids == [parts, 1]


def test_memory_is_reused_and_does_not_pile_up(meter):
    engine = tenfuse.build(lambda x: (x - x.max()).cumsum()[::-1] * 2, VECTOR)
    for length in range(100, 1001, 300):
        engine(np.ones(length))
    assert sum(meter.held.values()) <= 1.125 * (2 * 8000 + engine.scratch_bytes)
    meter.clear()
    engine(np.ones(500))
    assert not meter.allocated


def test_maps_reductions_and_scans(meter):
    def program(x, y):
        x[1:] += x[:-1] * y[1:, None]
        return x.T * 2, x.sum(0), x.sum(1), np.cumsum(x, 0), np.cumsum(x, 1), x.ravel()[::3] + 1

    shapes = [(37, 45), (1, 1), (0, 5), (5, 0), (3, 150)]
    calls = [(whole_numbers(shape), whole_numbers(shape[0])) for shape in shapes]
    assert_serves(program, (MATRIX, VECTOR), *calls)


def test_a_long_scan(monkeypatch):
    monkeypatch.setenv("TENFUSE_OVERRIDE", "scans.chunk=256")
    engine = assert_serves(np.cumsum, [VECTOR], *([whole_numbers(n)] for n in (1000, 0, 3)))
    assert len(engine.kernels) >= 3


def test_products(meter):
    calls = ([whole_numbers(shape)] for shape in [(70, 33), (1, 1), (0, 4), (4, 0)])
    assert_serves(lambda x: np.maximum(x @ x.T, 0), [MATRIX], *calls)


def test_a_product_that_is_split_along_its_depth():
    example = tenfuse.fake((tenfuse.Dim("depth", typical=4096), 16), float)
    calls = ([whole_numbers((depth, 16))] for depth in (1100, 5))
    assert len(assert_serves(lambda x: x.T @ x, [example], *calls).kernels) == 2


def test_a_convolution():
    layer = torch.nn.Conv2d(4, 16, 3, stride=2, padding=1)
    sides = tenfuse.Dim("height"), tenfuse.Dim("width")
    engine = tenfuse.build(layer, tenfuse.fake((BATCH, 4, *sides), "f4"))
    for x in (normal(2, 4, 13, 22), normal(1, 4, 1, 1)):
        assert decibels(engine(x.numpy()), layer(x).detach()) > 110


def test_a_sort():
    calls = ([whole_numbers(length)] for length in (300, 0, 1, 2))
    assert_serves(lambda x: np.argsort(x, kind="stable"), [VECTOR], *calls)


def test_scatters():
    def program(a, at, values):
        a[at] = values
        np.add.at(a, at[::-1], values)
        np.maximum.at(a, at // 2, values)
        return a.sum()

    examples = VECTOR, *(tenfuse.fake((COLUMNS,), dtype) for dtype in (int, float))
    at = np.random.default_rng(0).integers(0, 30, 200)
    calls = [(whole_numbers(30), at[:n], whole_numbers(n)) for n in (200, 0)]
    assert_serves(program, examples, *calls)


def test_a_loop_over_a_size_does_not_wait_for_the_gpu(meter):
    def program(x):
        for row in range(len(x) - 1):
            x[row + 1] += x[row, ::-1]
        return x[-1:] * 2

    calls = ([whole_numbers(shape)] for shape in [(4, 9), (1, 3)])
    engine = assert_serves(program, [MATRIX], *calls)
    assert [loop.trips is None for loop in commands_of(engine, plan.LaunchLoop)] == [False]


def test_a_graph_is_replayed_only_for_its_own_sizes(meter):
    def chain(x):
        for _ in range(3):
            x = (x - x.max())[::-1]
        return x

    calls = ([whole_numbers(length)] for length in (700, 700, 700, 20, 20, 700, 20, 900, 700, 700))
    assert commands_of(assert_serves(chain, [VECTOR], *calls), plan.Replay)


def pairs(x):
    x += 1
    chosen = x[x > 5]
    table = chosen[:, None] * chosen
    return table, (table @ table).sum(0)


def test_sizes_from_data(meter):
    x = np.zeros(3000)
    x[::100] = np.arange(5, 35)
    engine = assert_serves(pairs, [VECTOR], [x], [x[:0]], [np.zeros(4)])
    assert commands_of(engine, plan.Reserve) and max(meter.allocated) < 4 * x.nbytes


def test_a_fixed_program_does_not_allocate_for_the_bound_on_a_size_from_data(meter):
    x = np.zeros(3000)
    x[::500] = 7
    table, _ = engine_for(pairs, x)(x)
    assert table.tolist() == [[64] * 6] * 6 and sum(meter.allocated) < len(x) * x.nbytes / 100


@pytest.mark.parametrize("value", [0.0, 9.0], ids=["on entry", "midway"])
def test_a_lack_of_memory_leaves_the_arguments_and_the_engine(meter, value):
    engine, meter.limit = tenfuse.build(pairs, VECTOR), 20_000
    x = np.full(100 if value else 10_000, value)
    with pytest.raises(MemoryError):
        engine(x)
    assert (x == value).all() and not meter.held
    assert engine(x[:2])[0].size == (4 if value else 0) and (x[:2] == value + 1).all()


def test_sizes_that_no_gpu_holds_are_refused_before_anything_is_allocated(meter):
    engine = tenfuse.build(
        lambda x: x[:, None, None, None] * x[:, None, None] * x[:, None] * x, VECTOR
    )
    with pytest.raises(MemoryError):
        engine(np.ones(1 << 16))
    assert not meter.allocated and engine(np.ones(2)).sum() == 16


def test_a_host_call_gets_run_time_strides():
    b, (rows, columns) = Builder(), (Symbol(name, 1, LARGEST_SIZE, 64).expr for name in "mn")
    turned = b.view(b.parameter((rows, columns)), (columns, rows), lambda j, i: [rows - 1 - i, j])
    call = ops.HostCall("sort", lambda a: [np.sort(a, 0)], (turned.type,))
    engine = compile_graph(b.returning(b("negative", *b.emit(call, turned).outputs)))
    for x in map(whole_numbers, [(3, 5), (6, 2)]):
        np.testing.assert_array_equal(engine(x), -np.sort(x[::-1].T, 0))


def test_strides_that_vary():
    b, rows, step = Builder(), Symbol("n", 0, LARGEST_SIZE, 64).expr, stride_symbol("step", 8).expr
    x = b.parameter((rows, 3))
    b.graph.writes[x] = b("add", x, b.view(x, x.shape, lambda i, j: [rows - 1 - i, j]))
    engine = compile_graph(b.graph, [(-step, 1)])
    for shape in [(5, 7), (200, 4), (0, 3)]:
        expected = (whole := whole_numbers(shape)).copy()
        expected[:, :3] += expected[::-1, :3].copy()
        engine.run(whole[::-1, :3])
        np.testing.assert_array_equal(whole, expected)


def test_jit_stops_compiling_for_new_shapes():
    def center(x):
        x -= x.max(0)
        return x.sum(1)

    compiled, engines = tenfuse.jit(center, strict=True), set()
    for rows in range(3, 12):
        ours = whole_numbers((rows, 2 * rows))[::-1, ::2]
        theirs = ours.copy()
        np.testing.assert_array_equal(compiled(ours), center(theirs))
        np.testing.assert_array_equal(ours, theirs)
        engines.add(compiled.engine(ours))
    assert len(engines) <= 4 and {engine.program.device for engine in engines} == {"cuda"}
