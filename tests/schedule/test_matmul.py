"""Matrix products. The operands are small whole numbers, so that every sum is exact.

FUZZ_SEEDS=2000 runs more of the random ones.
"""

import os
import platform
import random

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support.fakes import leaves, traced

import tenfuse
from tenfuse.backends.cpu.target import NAMED_TARGETS
from tenfuse.backends.description import Request
from tenfuse.driver.compiler import compile_graph
from tenfuse.driver.pipeline import optimise, pipeline_for
from tenfuse.loopir.buffers import Space
from tenfuse.loopir.statements import Nest, ParallelFor, buffers_of, walk
from tenfuse.runtime import get_num_threads, set_num_threads

TARGETS = ["host", "x86-64-v3"] if platform.machine() == "x86_64" else ["host"]
LAYOUTS = {
    "C": lambda a: a,
    "transposed": lambda a: a.mT.copy().mT,
    "reversed": lambda a: np.flip(np.flip(a).copy()),
    "gapped": lambda a: np.stack([a, a], axis=-1)[..., 1],
}


@pytest.fixture(autouse=True)
def three_threads():
    threads = get_num_threads()
    set_num_threads(3)
    yield
    set_num_threads(threads)


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes small matrices take the paths of large ones."""
    monkeypatch.setenv(
        "TENFUSE_OVERRIDE",
        "matmul.max_depth=16 matmul.max_packed_depth=8 matmul.max_block_rows=40 "
        "matmul.tile_row_bytes=2048 matmul.packed_tiles=3 matmul.max_step_bytes=16 "
        "threads.min_matmul_cost=100",
    )


def whole_numbers(*shapes, dtype=np.float64):
    rng = np.random.default_rng(0)
    return [rng.integers(-3, 4, shape).astype(dtype) for shape in shapes]


def strides_of(arrays):
    return [tuple(stride // array.itemsize for stride in array.strides) for array in arrays]


def check(function, *arguments, target="host"):
    arrays = [np.asarray(argument) for argument in arguments]
    eager = [a.copy() if isinstance(a, np.ndarray) else a for a in arguments]
    expected = [*leaves(function(*eager)), *eager]
    engine = compile_graph(traced(function, *arguments)[0], strides_of(arrays), target=target)
    for got, want in zip([*engine.run(*arrays), *arrays], expected, strict=True):
        np.testing.assert_array_equal(got, np.asarray(want), strict=True)


def steps_of(function, *arrays, target="x86-64-v4"):
    graph = optimise(traced(function, *arrays)[0])
    return pipeline_for("cpu", target).schedule(Request(graph, strides_of(arrays)), graph).body


def kernels_in(steps):
    return [step for step in walk(steps) if isinstance(step, Nest) and step.blocked]


def buffers_in(steps, space):
    return {buffer for step in walk(steps) for buffer in buffers_of(step) if buffer.space is space}


def matmul(a, b):
    return a @ b


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [(96, 64, 128), (1031, 523, 67), (131, 600, 1100), (2, 2100, 333), (501, 77, 3), (999, 3, 3)],
)
def test_shapes(rows, depth, columns, target):
    check(matmul, *whole_numbers((rows, depth), (depth, columns), dtype=np.float32), target=target)


@pytest.mark.parametrize("left", LAYOUTS)
@pytest.mark.parametrize("right", LAYOUTS)
def test_layouts(left, right):
    a, b = whole_numbers((83, 270), (270, 101))
    check(matmul, LAYOUTS[left](a), LAYOUTS[right](b))


@pytest.mark.parametrize("dtype", ["f2", "i1", "u2", "i4", "i8", "c8", "?"])
def test_dtypes(dtype):
    check(matmul, *whole_numbers((37, 45), (45, 71), dtype=dtype))


@pytest.mark.parametrize("seed", range(int(os.environ.get("FUZZ_SEEDS", 30))))
def test_random_products(seed, small_blocks):
    pick = random.Random(seed).choice
    rows, depth, columns = (pick([pick(range(2, 14)), pick(range(14, 200)), 96]) for _ in range(3))
    batches = pick([((), ())] * 3 + [((3,), (3,)), ((2, 1), (3,)), ((), (4,)), ((4,), ())])
    shapes = (*batches[0], rows, depth), (*batches[1], depth, columns), (rows, columns)
    arrays = whole_numbers(*shapes, dtype=pick(["f4", "f8", "i4"]))
    function = pick([lambda a, b, c: a @ b, lambda a, b, c: np.maximum(a @ b + c, 0)])
    check(function, *(LAYOUTS[pick(list(LAYOUTS))](a) for a in arrays), target=pick(TARGETS))


@pytest.mark.parametrize("shapes", [((203, 700), (700, 150)), ((5, 9000), (9000, 40))])
def test_rounding_is_the_same_on_any_number_of_threads(shapes):
    a, b = (np.random.default_rng(0).normal(size=shape).astype(np.float32) for shape in shapes)
    engine = compile_graph(traced(matmul, a, b)[0])
    results = set()
    for threads in (1, 2, 5, 16):
        set_num_threads(threads)
        (result,) = engine.run(a, b)
        results.add(result.tobytes())
    assert len(results) == 1
    np.testing.assert_allclose(result, np.float64(a) @ b, atol=5e-4)


def test_a_nan_stays_in_its_own_row_and_column():
    a, b = whole_numbers((43, 600), (600, 37))
    a[-1, -1] = b[0, -1] = np.nan
    check(matmul, a, b)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "function",
    [
        lambda a, b, n: a[:n] @ b,
        lambda a, b, n: a @ b[:, n:] + 1,
        lambda a, b, n: a[:, :n] @ b[:n] - b,
        lambda a, b, n: a[n:, :n] @ b[:n, n:] * 2,
        lambda a, b, n: a.reshape(10, 9, 90)[:n, :, :20] @ b.reshape(10, 45, 18)[:n, :20],
    ],
)
def test_sizes_known_only_at_run_time(function, target, small_blocks):
    for length in (0, 1, 7, 16, 49, 90):
        check(function, *whole_numbers((90, 90), (90, 90)), length, target=target)


def scaled_in_place(a, b, c):
    c[:] = 2 * (a @ b) + 3 * c
    return ()


def updated_in_place(a, b, c):
    t = a @ b
    t += c
    return t


def into_a_window(a, b, c):
    c[1:, :-2] += a[1:] @ b[:, 2:]
    return ()


def over_an_operand(a, b, c):
    a[:] = a @ b + 1
    return ()


def operand_changed_before_the_reader(a, b, c):
    t = a @ b
    a[::2] = 1
    return t + a.sum(0)


def repeated(a, b, c):
    for _ in range(3):
        c = np.sign(c @ b + a)
    return c


FUSED = [
    lambda a, b, c: np.maximum(a @ b + c[0], 0),
    lambda a, b, c: (a @ b).reshape(6, 12, 72) * c[:12],
    lambda a, b, c: (a @ b).reshape(6, 12, 72).transpose(1, 0, 2).copy() + 1,
    lambda a, b, c: (t := a @ b, t > c),
    lambda a, b, c: (a @ b).astype(np.float32),
    scaled_in_place,
    updated_in_place,
    into_a_window,
]
OTHERS = [
    lambda a, b, c: (t := a @ b) + t.T,
    lambda a, b, c: (t := a @ b)[1:] - t[:-1],
    lambda a, b, c: (a @ b)[:, :70] + 1,
    lambda a, b, c: (a @ b)[::-1] + c,
    lambda a, b, c: (a @ b).reshape(72, 8, 9).transpose(1, 0, 2).copy() + 1,
    lambda a, b, c: (a @ b)[None] + c[:3, None],
    lambda a, b, c: ((t := a @ b) + c, t.sum(0)),
    lambda a, b, c: a @ b + c.sum(1),
    lambda a, b, c: a @ b + c @ a,
    lambda a, b, c: a[:2, :9] @ b[:9] + c[:2] @ a,
    lambda a, b, c: (a @ b, a @ c, (a[:, None] + b.T).max(-1)),
    lambda a, b, c: (a @ b + c) @ (b @ c),
    lambda a, b, c: a[np.abs(c[0]).astype("i8")] @ b[:, np.abs(c[1]).astype("i8")],
    lambda a, b, c: 2 * a @ -b + 3 * c,
    over_an_operand,
    operand_changed_before_the_reader,
    repeated,
]


@pytest.mark.parametrize("function", FUSED + OTHERS)
def test_readers(function, small_blocks):
    check(function, *whole_numbers(*[(72, 72)] * 3))


@pytest.mark.parametrize("function", FUSED)
def test_an_elementwise_reader_becomes_the_epilogue(function):
    steps = steps_of(function, *whole_numbers(*[(72, 72)] * 3))
    assert [type(step) for step in steps] == [ParallelFor]
    assert not buffers_in(steps, Space.SHARED)


CONTRACTIONS = [
    lambda a, b: (a[0, :, None] * b[1]).sum(-1),
    lambda a, b: (a[:, :, None] * b[:, None]).sum((0, 3)),
    lambda a, b: np.einsum("bik,bjk->bji", a, b),
    lambda a, b: np.tensordot(a, b, ([2, 0], [2, 0])),
    lambda a, b: (a[:, None, :, None, :] * b[None, :, None, :5, :]).sum(-1),
    lambda a, b: (
        sliding_window_view(a, (3, 3), (1, 2))[None] * b[:, :9, :9].reshape(9, 4, 1, 1, 3, 3)
    ).sum((1, 4, 5)),
]


@pytest.mark.parametrize("function", CONTRACTIONS)
def test_a_product_is_recognised_however_it_is_spelled(function):
    arrays = whole_numbers((4, 21, 90), (4, 35, 90))
    assert len(kernels_in(steps_of(function, *arrays))) == 1
    check(function, *arrays)


@pytest.mark.parametrize("name", NAMED_TARGETS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tiles_suit_the_target(name, dtype):
    target, arrays = NAMED_TARGETS[name], [np.empty((960, 960), dtype)] * 2
    steps = steps_of(matmul, *arrays, target=name)
    (kernel,) = kernels_in(steps)
    assert kernel.extents[1] * arrays[0].itemsize == target.vector_bytes
    assert (
        0.7 * target.processor.vector_registers
        <= len(kernel.stores)
        < target.processor.vector_registers
    )
    (packed,) = buffers_in([kernel], Space.PRIVATE) - {kernel.stores[0].buffer}
    assert target.processor.l2_bytes / 4 < packed.nbytes <= target.processor.l2_bytes / 2
    graph = traced(matmul, *arrays)[0]
    assert pipeline_for("cpu", name).generate(Request(graph, None), optimise(graph)).code


def test_a_small_product_stays_on_one_thread():
    (sweep,) = steps_of(matmul, *whole_numbers((16, 16), (16, 16)))
    assert sweep.count == 1


@pytest.mark.parametrize("shapes", [((100, 3, 3), (100, 3, 3)), ((5000, 3), (3, 3))])
def test_tiny_sums_are_not_tiled(shapes):
    assert not kernels_in(steps_of(matmul, *whole_numbers(*shapes)))


def test_threads_share_the_depth_of_a_small_result():
    sweep, _ = steps_of(matmul, *whole_numbers((4, 100_000), (100_000, 8)))
    assert sweep.count >= 8


@pytest.mark.parametrize("shape", [(430, 500), (2, 499, 300), (700, 300)])
@pytest.mark.parametrize("layout", ["C", "transposed"])
def test_a_matrix_times_its_transpose_computes_fewer_sums(shape, layout):
    def gram(a):
        return a @ a.mT + 1

    a = LAYOUTS[layout](*whole_numbers(shape))
    sweep, *_ = steps_of(gram, a)
    (kernel,) = kernels_in([sweep])
    sums = sweep.count * len(kernel.stores) * kernel.extents[1]
    assert sums < 0.8 * gram(a).size
    check(gram, a)


def test_a_product_that_is_only_nearly_symmetric():
    (a,) = whole_numbers((500, 300))
    check(lambda a: (a[1:] @ a[:-1].T, a @ np.abs(a).T, a @ a[::-1].T), a)


def test_sums_that_wait_between_layers_take_little_memory():
    """The depth usually fits one layer, but a run may have more."""
    rows, depth = tenfuse.Dim("rows", typical=1 << 24), tenfuse.Dim("depth", typical=20)
    engine = tenfuse.build(
        lambda a, b: a @ b, *(tenfuse.fake(s, "f8") for s in ((rows, depth), (depth, 40)))
    )
    assert engine.program.scratch_bytes(threads=1) < 1 << 20
    a, b = np.arange(7000.0).reshape(100, 70), np.arange(2800.0).reshape(70, 40)
    np.testing.assert_array_equal(engine(a, b), a @ b)


def gram(a):
    return a.mT @ a


@pytest.mark.parametrize(
    ("shape", "layout"),
    [((700, 101), "C"), ((70, 301), "C"), ((300, 77), "transposed"), ((3, 40, 45), "gapped")],
)
def test_symmetric_products_store_each_sum_twice(shape, layout, request):
    a = LAYOUTS[layout](*whole_numbers(shape))
    if shape[0] < 700:
        request.getfixturevalue("small_blocks")
    check(gram, a)
    nests = (step for step in walk(steps_of(gram, a)) if isinstance(step, Nest))
    assert any(store.repeated for nest in nests for store in nest.stores)


def both_ways(a, x, y):
    return a @ x, y @ a


@pytest.mark.parametrize("shape", [(203, 150), (1001, 5), (9, 4500)])
@pytest.mark.parametrize("dtype", ["f4", "c16"])
def test_products_with_vectors(shape, dtype):
    arrays = whole_numbers(shape, shape[1:], shape[:1], dtype=dtype)
    check(both_ways, *(x + 1j * np.roll(x, 1) if dtype == "c16" else x for x in arrays))


def test_a_product_with_a_vector_takes_several_rows_at_once():
    steps = steps_of(both_ways, *whole_numbers((64, 200), (200,), (64,)))
    nests = [step for step in walk(steps) if isinstance(step, Nest)]
    assert any(len(nest.stores) == 4 and nest.along for nest in nests)
    assert any(len(nest.accesses) > 16 and not nest.along for nest in nests)


SWEEPS = {
    "side by side": (lambda a, x, y: (y @ a, a @ x), 1),
    "row by row": (lambda a, x, y: (2 * (a @ x) + y) @ a, 1),
    "scaled": (lambda a, x, y: ((2 * a) @ x) @ (3 * a), 1),
    "other rows": (lambda a, x, y: (a @ x)[::-1] @ a, 2),
    "all rows": (lambda a, x, y: (y * (a @ x).max()) @ a, 2),
    "columns first": (lambda a, x, y: a @ (y @ a), 2),
}


@pytest.mark.parametrize("name", SWEEPS)
def test_products_share_a_pass_over_a_matrix_if_they_keep_to_its_rows(name, monkeypatch):
    monkeypatch.setenv("TENFUSE_OVERRIDE", "matmul.min_shared_matrix_bytes=0")
    (function, passes), arrays = SWEEPS[name], whole_numbers((261, 261), (261,), (261,))
    check(function, *arrays)
    loads = [{*buffers_of(x)} | buffers_in([x], Space.INPUT) for x in steps_of(function, *arrays)]
    assert sum(any(b.shape == (261, 261) for b in each) for each in loads) == passes


def test_one_engine_serves_vector_and_symmetric_products_of_any_size():
    def products(a, x, y):
        return *both_ways(a, x, y), gram(a)

    m, n = tenfuse.Dim("m", 0), tenfuse.Dim("n", 0)
    engine = tenfuse.build(products, *(tenfuse.fake(s, np.float64) for s in ((m, n), (n,), (m,))))
    for shape in ((0, 3), (3, 0), (1, 1), (7, 2101), (1203, 67), (130, 300)):
        arrays = whole_numbers(shape, shape[1:], shape[:1])
        for got, want in zip(engine(*arrays), products(*arrays), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("rows", [1, 9, 50])
@pytest.mark.parametrize("columns", [1, 7])
def test_conjugates_are_not_copied(rows, columns):
    def products(a, b):
        return a.conj() @ b, a @ b.conj(), a.conj() @ b.conj(), b.T.conj() @ a.T

    a, b = whole_numbers((2, rows, 11), (2, 11, columns))
    check(products, a[0] + 1j * a[1], b[0] + 1j * b[1])


@pytest.mark.parametrize(
    "shapes", [((50, 3, 3), (50, 3, 3)), ((5, 3), (3, 2)), ((9, 2, 5), (9, 5, 1))]
)
def test_tiny_products_are_straight_line_code(shapes):
    check(matmul, *(arrays := whole_numbers(*shapes)))
    assert not any(isinstance(s, Nest) and s.along for s in walk(steps_of(matmul, *arrays)))
