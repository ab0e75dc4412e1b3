import inspect
import math

import ml_dtypes
import numpy as np
import pytest
from fuzz.random_graphs import random_program
from support.graphs import Builder, interpret

from tenfuse import ops
from tenfuse.backends.python import EntryPoint, to_function, to_source
from tenfuse.ir.dtypes import kind
from tenfuse.ir.indexing import IndexMap


def body(graph):
    text = to_source(graph)
    return [line[4:] for line in text[text.rindex("\ndef ") :].strip().splitlines()[1:]]


def check(graph, *arguments):
    expected = interpret(graph, *arguments)
    arguments = [np.array(argument) for argument in arguments]
    found = [*to_function(graph)(*arguments), *arguments]
    for got, want in zip(found, expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-12, strict=True)
    arrays = [array for array in found if array.ndim]
    assert not any(np.shares_memory(a, b) for k, a in enumerate(arrays) for b in arrays[:k])


@pytest.mark.parametrize("seed", range(120))
def test_random_programs_mean_what_their_graphs_do(seed):
    graph, arguments = random_program(seed)
    check(graph, *arguments)


DTYPES = [
    *map(np.dtype, ["?", "i1", "u8", "i8", "f2", "f4", "f8", "c8"]),
    np.dtype(ml_dtypes.bfloat16),
]


@pytest.mark.parametrize("function", ops.ELEMENTWISE)
@pytest.mark.parametrize("shape", [(), (2,)])
def test_functions_keep_their_dtypes_beside_constants(function, shape):
    signature = ops.ELEMENTWISE[function]
    for dtype in DTYPES:
        if kind(dtype) in signature.kinds and (function != "complex" or dtype.itemsize > 2):
            b = Builder()
            x, three = b.parameter(shape, dtype), b.constant(3, dtype)
            condition = [b.constant(True)] * (function == "where")
            arity = signature.arity - len(condition)
            pairs = [(x, three, three), (three, x, three), (three, b.full(shape, 3, dtype), three)]
            graph = b.returning(*(b(function, *condition, *pair[:arity]) for pair in pairs))
            argument = np.full(shape, 2, dtype)
            for got, want in zip(to_function(graph)(argument), interpret(graph, argument)):
                assert (got.dtype, got.shape) == (want.dtype, want.shape)
                np.testing.assert_allclose(got.astype(complex), want.astype(complex), rtol=1e-6)


@pytest.mark.parametrize(
    ("shape", "index", "text"),
    [
        ((2, 6), lambda i, j: [i + 1, j], "a[1:3]"),
        ((3,), lambda i: [2, 2 * i], "a[2, ::2]"),
        ((4, 6), lambda i, j: [3 - i, j], "a[::-1]"),
        ((6, 4), lambda i, j: [j, i], "a.T"),
        ((4, 1, 6), lambda i, _, j: [i, j], "a[:, None]"),
        ((24,), lambda i: [i // 6, i % 6], "a.ravel()"),
        ((4, 2, 3), lambda i, j, k: [i, 3 * j + k], "a.reshape(4, 2, 3)"),
        ((4, 2, 2), lambda i, j, k: [i, 3 * j + k], "a.reshape(4, 2, 3)[:, :, :2]"),
        ((4, 5), lambda i, j: [i, 0], "np.broadcast_to(a[:, 0, None], (4, 5))"),
        ((4,), lambda i: [i, i], "a[np.arange(4), np.arange(4)]"),
    ],
)
def test_views_are_printed_as_a_person_would_write_them(shape, index, text):
    b = Builder()
    graph = b.returning(b("sin", b.view(b.parameter((4, 6), name="a"), shape, index)))
    assert body(graph) == [f"return (np.sin({text}),)"]
    check(graph, np.arange(24.0).reshape(4, 6))


def test_a_loop_updates_an_argument_where_it_is():
    b = Builder()
    a = b.parameter((4, 5), name="a")

    def step(i, a):
        def row():
            return b.view(a, (5,), lambda j: [i, j])

        def changed():
            return [b.update(a, lambda j: [i, j], b("add", row(), 2.0))]

        return b.branch(b("less", b.sum(row()), 20.0), changed, lambda: [a])

    b.graph.writes[a] = b.loop(4, [a], step)[0]
    assert body(b.graph) == [
        "for i in range(4):",
        "    if np.sum(a[i]) < 20.0:",
        "        a[i] += 2.0",
        "return ()",
    ]


def test_a_view_that_outlives_a_store_is_copied_and_its_base_is_not():
    b = Builder()
    a = b.parameter((4, 5), name="a")
    row = b.view(a, (5,), lambda j: [0, j])
    b.graph.writes[a] = b.update(a, lambda j: [0, j], b.full((5,), 1.0))
    graph = b.returning(b("sin", row))
    assert body(graph)[:2] == ["t1 = a[0].copy()", "a[0] = 1.0"]
    check(graph, np.arange(20.0).reshape(4, 5))


def test_arguments_can_trade_contents():
    b = Builder()
    x, y = b.parameter((3,)), b.parameter((3,))
    b.graph.writes = {x: y, y: x}
    check(b.returning(x), np.arange(3.0), np.ones(3))


@pytest.mark.parametrize("length", [0, 1, 5])
def test_a_reversed_slice_may_turn_out_empty(length):
    b = Builder()
    a, n = b.parameter((5,)), b.bind(b.parameter(dtype=np.int64), 0, 5)
    check(b.returning(b.view(a, (n,), lambda i: [n - 1 - i])), np.arange(5.0), length)


def test_an_empty_slice_may_start_outside_its_array():
    b = Builder()
    a, start = b.parameter((5,)), b.bind(b.parameter(dtype=np.int64), -9, 4)
    n = b.bind(b.parameter(dtype=np.int64), 0, 3)
    graph = b.returning(b.view(a, (n,), lambda i: [start - 2 * i]))
    for start, n in [(-2, 0), (-1, 0), (4, 3), (3, 1)]:
        check(graph, np.arange(5.0), start, n)


@pytest.mark.parametrize("size", [1, 100])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.complex64])
def test_constants_survive_exactly(size, dtype):
    contents = np.array([0.1, -0.0, np.inf, -np.inf, np.nan, 1e-7] * size, dtype)
    b = Builder()
    (found,) = to_function(b.returning(b.constant(contents)))()
    assert found.tobytes() == contents.tobytes()


@pytest.mark.parametrize(
    "name", ["np", "range", "for", "a.b['c']", "1st", "x\nraise", "ValueError"]
)
def test_names_and_messages_stay_text(name):
    b = Builder()
    x = b.parameter(name=name)
    message = '\'); raise KeyError(\'{} """\n'
    b.loop(1, [], lambda _: b(ops.Check(ValueError, message), b("less", x, 0.0), x) or [])
    with pytest.raises(ValueError) as raised:
        to_function(b.graph, EntryPoint(name))(np.array(1.5))
    assert str(raised.value) == message.format(1.5)


def test_host_calls_and_errors_reach_the_real_objects():
    class Diverged(ArithmeticError):
        pass

    b = Builder()
    x = b.parameter((2,))
    y = b(ops.HostCall("gamma", lambda x: [[*map(math.gamma, x)]], (x.type,)), x)
    b(ops.Check(Diverged, "too large"), b("less", b.sum(y), 100.0))
    function = to_function(b.returning(y))
    assert function(np.array([3.0, 4.0]))[0].tolist() == [2, 6]
    with pytest.raises(Diverged):
        function(np.array([3.0, 9.0]))


def test_the_source_stands_alone_and_tools_can_open_it():
    b = Builder()
    x = b(ops.View(IndexMap.broadcast((2,), (3, 2))), b.parameter((2,)))
    graph, entry = b.returning(b("erf", x)), EntryPoint("bell", lambda results: results[0])
    namespace = {}
    exec(to_source(graph, entry), namespace)
    assert namespace["bell"](np.ones(2)).tolist() == [[math.erf(1)] * 2] * 3
    assert inspect.getsource(to_function(graph, entry)) in to_source(graph, entry)


def test_a_long_chain_needs_no_deep_recursion():
    b = Builder()
    x = b.parameter()
    for _ in range(1500):
        x = b("add", x, 1.0)
    assert to_function(b.returning(x))(0.0) == (1500,)


@pytest.mark.parametrize("dtype", [np.float64, ml_dtypes.bfloat16])
def test_sorting_is_stable_and_puts_nan_last(dtype):
    b = Builder()
    function = to_function(b.returning(b(ops.ArgSort(), b.parameter((4,), dtype))))
    assert function(np.array([np.nan, 1, -2, 1], dtype))[0].tolist() == [2, 1, 3, 0]
