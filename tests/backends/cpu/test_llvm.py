"""The IR builder: reuse of pure values, control flow and moving lanes."""

import ctypes

import numpy as np
import pytest
from support.vector_kernels import HOST, load, run

from tenfuse.backends.cpu.llvm import Module, Vec, concatenate
from tenfuse.ir.dtypes import INT64


def build(body):
    """A module whose function `f` returns `body(function, n)`, of one int64."""
    module = Module(HOST)
    function = module.function("f", ["i64"], "i64")
    function.do(f"ret {body(function, Vec(function, function.arguments[0], INT64)).typed}")
    return module


def native(module, **options):
    return load(module, **options)("f", ctypes.c_int64, ctypes.c_int64)


def test_a_pure_value_is_reused_only_where_it_dominates():
    def body(function, n):
        before = n * 3
        with function.branch(n > 0) as branch:
            branch.give(n * 3 + n * 5)
            branch.otherwise()
            branch.give(n * 5)
        assert (n * 3).text == before.text
        return branch.results[0] + n * 5

    module = build(body)
    assert (str(module).count("mul i64 %a0, 3"), str(module).count("mul i64 %a0, 5")) == (1, 3)
    assert [native(module)(n) for n in (1, -1)] == [13, -10]


@pytest.mark.parametrize("scalar_passes", [False, True])
def test_nested_loops_carry_values_and_may_not_run(scalar_passes):
    def body(function, n):
        with function.loop(0, n, 2, [n.like(7)]) as outer:
            with function.loop(1, outer.index, 1, outer.values) as inner:
                inner.values = [inner.values[0] + inner.index]
            outer.values = inner.results
        return outer.results[0]

    code = native(build(body), scalar_passes=scalar_passes)
    for n in (-1, 0, 1, 10, 11):
        assert code(n) == 7 + sum(j for i in range(0, n, 2) for j in range(1, i))


def test_repeat_swaps_values_and_leaves_midway():
    def greatest_common_divisor(function, n):
        with function.repeat([n, n.like(84)]) as loop:
            a, b = loop.values
            loop.leave_if(b.eq(0), a)
            loop.values = [b, a.binary("urem", b)]
        return loop.results[0]

    code = native(build(greatest_common_divisor))
    assert [code(n) for n in (0, 35, 120)] == [84, 7, 12]


def test_stack_slots_and_constant_tables():
    def body(function, n):
        table = function.module.constant(np.array([10, 20, 30]))
        assert function.module.constant(np.array([10, 20, 30])) == table
        slot = function.alloca("i64")
        function.store(slot, n.like(-1))
        with function.branch(n < 3):
            function.store(slot, function.load(function.address(table, n, INT64), INT64))
        return function.load(slot, INT64)

    code = native(build(body))
    assert [code(n) for n in (0, 2, 3)] == [10, 30, -1]


def test_lanes_move_and_scalars_splat():
    def body(x):
        rotated = concatenate([x.shuffle([3, 4]), x.lane(0), x.shuffle([1, 2])])
        return [rotated, x - x.lane(4), x.shuffle([0, 5, 1, 6, 2], -x), (x > 3).any()]

    results = run(body, [np.arange(5.0)], 5)
    expected = [[3, 4, 0, 1, 2], [-4, -3, -2, -1, 0], [0, 0, 1, -1, 2], [True] * 5]
    assert [result.tolist() for result in results] == expected
