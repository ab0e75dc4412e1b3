"""If, Loop and Scan, with conditions and trip counts that are known only at run time."""

import numpy as np
import pytest
from support.onnx_checks import assert_agrees, normal, parsed

import tenfuse
from tenfuse import UnsupportedError


def test_branches_read_outer_values_and_may_differ_in_size():
    model = parsed("""g (float[n] x, bool c) => (float[m] y) {
        doubled = Add(x, x)
        y = If(c) <
            then_branch = t () => (float[k] u) { u = Concat<axis = 0>(x, doubled) },
            else_branch = e () => (float[l] v) { v = Neg(doubled) }>
    }""")
    calls = [(normal(n), c) for n in (1, 19) for c in (True, False)]
    assert_agrees(tenfuse.build(model), model, *calls)


def test_a_branch_that_is_not_taken_does_not_fail():
    model = parsed("""g (float[4] x, int64 at, bool c) => (float y) {
        y = If(c) <
            then_branch = t () => (float u) { u = Gather(x, at) },
            else_branch = e () => (float v) { v = ReduceSum<keepdims = 0>(x) }>
    }""")
    engine = tenfuse.build(model)
    assert_agrees(engine, model, (normal(4), 9, False), (normal(4), -1, True))
    with pytest.raises(IndexError, match="9"):
        engine(normal(4), np.array(9), np.array(True))


def test_a_loop_ends_by_its_count_or_its_condition_and_collects_rows():
    model = parsed("""g (int64 limit, bool go, float[3] x) => (float[3] y, float[n] sums) {
        y, sums = Loop(limit, go, x) <
            body = b (int64 i, bool c, float[3] s) => (bool again, float[3] t, float sum) {
                step = Cast<to = 1>(i)
                t = Add(s, step)
                sum = ReduceSum<keepdims = 0>(t)
                most = Constant<value_float = 40.0>()
                again = Less(sum, most)
            }>
    }""")
    calls = [(limit, go, normal(3)) for limit, go in [(3, True), (99, True), (0, True), (5, False)]]
    assert_agrees(tenfuse.build(model), model, *calls)


def test_a_loop_with_only_a_count_collects_that_many_rows():
    model = parsed("""g (int64 limit) => (int64[n] squares) {
        go = Constant<value = bool {1}>()
        squares = Loop(limit, go) <body = b (int64 i, bool c) => (bool again, int64 square) {
            again = Identity(c)
            square = Mul(i, i)
        }>
    }""")
    assert_agrees(tenfuse.build(model), model, (0,), (1,), (70,))


def test_a_loops_state_may_grow():
    model = parsed("""g (int64 limit, float[2] x) => (float[n] y) {
        go = Constant<value = bool {1}>()
        y = Loop(limit, go, x) <
            body = b (int64 i, bool c, float[k] s) => (bool again, float[l] t) {
                again = Identity(c)
                sum = ReduceSum(s)
                t = Concat<axis = 0>(s, sum)
            }>
    }""")
    assert_agrees(tenfuse.build(model), model, *((limit, normal(2)) for limit in (0, 1, 9)))


def test_a_loop_has_no_limit_on_what_it_collects_or_grows():
    model = parsed(
        """g (int64 end, float[1, w] x, float[w, 1] z) =>
        (float[r, w] tall, float[w, c] wide, int64[n] trips) {
        go = Constant<value = bool {1}>()
        tall, wide, trips = Loop("", go, x, z) <
            body = b (int64 i, bool k, float[p, w] s, float[w, q] u) =>
                (bool again, float[l, w] t, float[w, m] v, int64 trip) {
                again = Less(i, end)
                trip = Identity(i)
                count = Cast<to = 1>(i)
                row = Add(x, count)
                t = Concat<axis = 0>(s, row)
                few = Constant<value_int = 5000>()
                early = Less(i, few)
                v = If(early) <
                    then_branch = g () => (float[w, a] more) { more = Concat<axis = 1>(u, z) },
                    else_branch = h () => (float[w, 1] less) { less = ReduceSum(u, last) }>
            }>
    }""",
        last=np.array([1]),
    )
    engine = tenfuse.build(model)
    for end, width in ((4500, 3), (0, 1), (70_000, 2)):
        x, z, trips = np.zeros((1, width), "f4"), np.ones((width, 1), "f4"), np.arange(end + 1)
        wide = np.tile(z, end + 2) if end < 5000 else z * 5001
        expected = np.vstack([x, x + trips[:, None].astype("f4")]), wide, trips
        for got, want in zip(engine(np.array(end), x, z), expected, strict=True):
            np.testing.assert_array_equal(got, want, strict=True)


def test_a_loop_collects_rows_whose_size_only_a_run_can_tell():
    model = parsed("""g (int64 limit, float[3, 4] x) => (int64[n, 1, k] places) {
        go = Constant<value = bool {1}>()
        places = Loop(limit, go) <body = b (int64 i, bool c) => (bool again, int64[1, k] found) {
            again = Identity(c)
            row = Gather(x, i)
            found = NonZero(row)
        }>
    }""")
    engine, x = tenfuse.build(model), np.array([[1, 0, 2, 0], [0, 3, 4, 0], [5, 0, 0, 0]], "f4")
    assert_agrees(engine, model, (2, x))
    with pytest.raises(ValueError, match="collects arrays of different shapes"):
        engine(np.array(3), x)


def test_a_branch_in_a_loop_in_a_loop():
    model = parsed("""g (int64 limit, float[5] x) => (float[5] y) {
        go = Constant<value = bool {1}>()
        y = Loop(limit, go, x) <body = outer (int64 i, bool c, float[5] s) => (bool d, float[5] t) {
            d = Identity(c)
            t = Loop(i, go, s) <body = inner (int64 j, bool e, float[5] u) => (bool f, float[5] v) {
                f = Identity(e)
                a = Gather(u, j)
                b = Gather(x, i)
                less = Less(a, b)
                v = If(less) <
                    then_branch = p () => (float[5] up) { up = Add(u, x) },
                    else_branch = q () => (float[5] down) { down = Sub(u, a) }>
            }>
        }>
    }""")
    assert_agrees(tenfuse.build(model), model, (5, normal(5)), (1, normal(5)))


def test_a_scan_runs_along_any_axis_in_either_direction():
    model = parsed(
        """g (float[3] h, float[3, n] x, float[n, 3] z) => (float[3] last, float[3, n] all) {
            last, all = Scan(h, x, z) <
                num_scan_inputs = 2, scan_input_axes = [1, 0], scan_input_directions = [1, 0],
                scan_output_axes = [1], scan_output_directions = [1],
                body = b (float[3] s, float[3] a, float[3] c) => (float[3] t, float[3] row) {
                    mixed = MatMul(s, w)
                    sum = Add(mixed, a)
                    t = Tanh(sum)
                    row = Mul(t, c)
                }>
        }""",
        w=normal(3, 3),
    )
    calls = [(normal(3), normal(3, n), normal(n, 3)) for n in (1, 7)]
    assert_agrees(tenfuse.build(model), model, *calls)


def test_a_sequence_whose_length_depends_on_data_is_refused():
    model = parsed("""g (int64 limit, float[2] x) => (float[n] y) {
        go = Constant<value = bool {1}>()
        none = SequenceEmpty()
        all = Loop(limit, go, none) <
            body = b (int64 i, bool c, seq(float) s) => (bool again, seq(float) t) {
                again = Identity(c)
                t = SequenceInsert(s, x)
            }>
        y = ConcatFromSequence<axis = 0>(all)
    }""")
    with pytest.raises(UnsupportedError, match="depends on the contents of the input 'limit'"):
        tenfuse.build(model)
    assert_agrees(tenfuse.build(model, np.array(3)), model, (3, normal(2)))
