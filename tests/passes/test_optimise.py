import numpy as np
import pytest
from fuzz.random_graphs import random_program
from support.graphs import Builder, interpret, names

from tenfuse import ops
from tenfuse.driver.pipeline import optimise
from tenfuse.ir.verify import verify

SPECIAL = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 5e-324, 0.1, -3.0])
F32, F64, I64 = map(np.dtype, ("f4", "f8", "i8"))


def optimised(graph, *arguments):
    """Also checks that it is well formed, means the same and leaves the original alone."""
    listing, result = str(graph), optimise(graph)
    verify(result)
    assert str(graph) == listing
    for got, want in zip(interpret(result, *arguments), interpret(graph, *arguments), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-15, strict=True)
        assert np.all((np.signbit(got) == np.signbit(want)) | np.isnan(want))
    return result


def inside(graph):
    """The operations in the body of the one loop."""
    (loop,) = [node for node in graph.nodes if node.regions]
    return names(loop.regions[0])


@pytest.mark.parametrize("seed", range(1000, 1150))
def test_random_programs_keep_their_meaning(seed):
    graph, arguments = random_program(seed)
    optimised(graph, *arguments)


@pytest.mark.parametrize(
    ("expression", "left"),
    [
        (lambda b, x: b("multiply", 1.0, x), []),
        (lambda b, x: b("subtract", x, 0.0), []),
        (lambda b, x: b("add", x, -0.0), []),
        (lambda b, x: b("negative", b("negative", x)), []),
        (lambda b, x: b("where", b.constant(False), b("sin", x), x), []),
        (lambda b, x: b("real", b("complex", x, b("sin", x))), []),
        (lambda b, x: b("divide", x, 8.0), ["multiply"]),
        (lambda b, x: b("power", x, 2.0), ["multiply"]),
        (lambda b, x: b("add", x, b("negative", x)), ["subtract"]),
        (lambda b, x: b("add", b("sin", x), b("sin", x)), ["sin", "add"]),
        (lambda b, x: b("add", x, b("exp", b.full((8,), 2.0))), ["add"]),
        (lambda b, x: b("add", x, b.constant(np.full(8, 3.0))), ["add"]),
        # These would change a zero's sign, a NaN or the rounding.
        (lambda b, x: b("add", x, 0.0), ["add"]),
        (lambda b, x: b("multiply", x, 0.0), ["multiply"]),
        (lambda b, x: b("subtract", x, x), ["subtract"]),
        (lambda b, x: b("divide", x, 3.0), ["divide"]),
        (lambda b, x: b("divide", x, 2.0**-1074), ["divide"]),
        (lambda b, x: b("add", b("add", x, 0.1), 0.2), ["add", "add"]),
        (lambda b, x: b(ops.Cast(F64), b(ops.Cast(F32), x)), ["cast", "cast"]),
    ],
)
def test_only_exact_identities_apply(expression, left):
    b = Builder()
    assert names(optimised(b.returning(expression(b, b.parameter((8,)))), SPECIAL)) == left


def test_views_compose():
    b = Builder()
    turned = b.view(b.parameter((3, 4)), (4, 3), lambda i, j: [j, i])
    graph = b.returning(b.view(turned, (3, 4), lambda i, j: [j, i]))
    assert names(optimised(graph, np.arange(12.0).reshape(3, 4))) == []


def test_a_function_of_a_broadcast_is_computed_first():
    b = Builder()
    rows = b.view(b.parameter((3,)), (5, 3), lambda i, j: [j])
    graph = optimised(b.returning(b("exp", rows)), np.arange(3.0))
    assert names(graph) == ["exp", "view"]
    assert graph.nodes[0].outputs[0].shape == (3,)


@pytest.mark.parametrize("is_written", [False, True])
def test_a_stored_part_is_read_directly_unless_it_is_in_an_argument(is_written):
    b = Builder()
    a, part = b.parameter((8,)), b.parameter((3,))
    both = b.update(b.update(a, lambda i: [i], part), lambda i: [i + 4], b("sin", part))
    if is_written:
        b.graph.writes[a] = both
    graph = b.returning(b.view(both, (2,), lambda i: [i + 1]))
    graph = optimised(graph, np.zeros(8), np.arange(3.0))
    assert graph.results[0].node.inputs[0] is graph.writes.get(a, part)


def test_a_view_never_reads_an_older_version():
    b = Builder()
    changed = b.update(b.parameter((8,)), lambda i: [i], b.full((3,), 1.0))
    graph = optimised(b.returning(changed, b.view(changed, (2,), lambda i: [i + 5])), SPECIAL)
    assert graph.results[1].node.inputs[0] is graph.results[0]


@pytest.mark.parametrize(("is_written", "left"), [(False, ["sin"]), (True, ["sin", "update"])])
def test_a_whole_update_stays_only_to_name_the_memory_to_reuse(is_written, left):
    b = Builder()
    a = b.parameter((8,))
    new = b.update(a, lambda i: [i], b("sin", a))
    if is_written:
        b.graph.writes[a] = new
    assert names(optimised(b.returning(new), SPECIAL)) == left


def test_index_arithmetic_settles_checks_and_becomes_a_view():
    b = Builder()
    a = b.parameter((8,))

    def step(i, total):
        index = b("add", b("multiply", b(ops.Iota((), i)), 2), 1)
        b(ops.Check(IndexError, "{}"), b("less", index, 8), index)
        n = b.bind(index, 0, 7)
        return [b("add", total, b.view(a, (), lambda: [n]))]

    graph = optimised(b.returning(*b.loop(4, [b.constant(0.0)], step)), np.arange(8.0))
    assert inside(graph) == ["view", "add"]


def test_a_symbol_stays_where_its_range_says_more():
    b = Builder()
    a, n = b.parameter((8,)), b.bind(b.parameter(dtype=I64), -100, 100)
    count = b.bind(b(ops.Iota((), n + 1)), 0, 8)
    graph = optimised(b.returning(b.view(a, (count,), lambda i: [i])), SPECIAL, 3)
    assert names(graph) == ["bind", "iota", "bind", "view"]


def test_effects_are_neither_merged_nor_dropped():
    b = Builder()
    x = b.parameter()
    draw = ops.HostCall("draw", lambda x: [x], (x.type,))
    b(draw, x)
    b.loop(2, [], lambda _: [b(draw, x)][1:])
    b(draw, x)
    assert names(optimised(b.graph, 1.0)) == ["hostcall", "loop", "hostcall", "hostcall"]


@pytest.mark.parametrize(("trips", "left"), [(0, []), (1, ["sin"]), (2, ["loop", "sin"])])
def test_known_control_flow_is_resolved(trips, left):
    b = Builder()

    def step(_, x):
        return b.branch(b.constant(False), lambda: [b("cos", x)], lambda: [b("sin", x)])

    assert names(optimised(b.returning(*b.loop(trips, [b.parameter()], step)), 1.0)) == left


def test_unused_and_unchanged_state_goes_and_invariants_leave():
    b = Builder()
    x = b.parameter((8,))

    def step(_, total, same, unused):
        total, same = b.loop(2, [total, same], lambda _, t, s: [b("add", t, b("exp", s)), s])
        return [total, same, b("cos", unused)]

    total, same, _ = b.loop(3, [x, x, x], step)
    graph = optimised(b.returning(total, same), SPECIAL)
    assert names(graph) == ["exp", "loop", "loop", "add"]
    assert len(graph.nodes[-1].outputs) == 1


@pytest.mark.parametrize("guard", ["check", "trips"])
def test_a_read_stays_behind_what_guards_it(guard):
    b = Builder()
    a, index = b.parameter((8,)), b.parameter(dtype=I64)

    def step(_, total):
        if guard == "check":
            b(ops.Check(IndexError, ""), b("less", index, 8))
        return [b("add", total, b(ops.Gather(), a, index))]

    trips = 3 if guard == "check" else b.bind(b.parameter(dtype=I64), 0, 3)
    graph = optimised(b.returning(*b.loop(trips, [b.constant(0.0)], step)), SPECIAL, 6, 2)
    assert inside(graph)[-2:] == ["gather", "add"]


def test_a_long_chain_needs_no_deep_recursion():
    b = Builder()
    x = b.parameter((4,))
    for k in range(1500):
        x = b.update(x, lambda k=k: [k % 4], b("sin", b.view(x, (), lambda: [0])))
    optimised(b.returning(x), np.ones(4))
