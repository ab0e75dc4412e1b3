"""What the support library works out for each call: shapes, and whether to keep the GIL."""

import numpy as np
import pytest
from support.native_programs import F64, I64, fixed_output, program

import tenfuse
from tenfuse.runtime import Engine, OutputSpec, ParameterSpec, Variable
from tenfuse.runtime.formulas import evaluate

SHIFTED = ["+", "n", -7]


def of_shape(*shape):
    return Engine(
        program(
            "ret i32 0",
            variables=(Variable("n", 0, 0, False, 4),),
            inputs=(ParameterSpec("x", F64, ("n",), (1,)),),
            outputs=(OutputSpec("result", F64, shape, shape),),
        )
    )


def test_formulas_have_python_s_meaning():
    shape = [["+", [name, SHIFTED, 3], 8] for name in ("//", "%", "min", "max")]
    shape += [["//", 9, SHIFTED], ["*", SHIFTED, 2], "n"]
    engine = of_shape(*shape)
    for n in range(11):
        (result,) = engine.run(np.empty(n))
        assert result.shape == tuple(max(evaluate(each, {"n": n}), 0) for each in shape)
        assert engine.sizes == (n,)


def test_a_formula_that_overflows_on_the_way_gives_no_shape():
    with pytest.raises(MemoryError, match="64 bits"):
        of_shape(["//", ["*", "n", 2**62], 2**61]).run(np.empty(4))


@pytest.mark.parametrize("lengthy", [0, 1])
def test_only_a_lengthy_run_releases_the_gil(lengthy):
    body = "%held = call i32 @PyGILState_Check()\n%wide = zext i32 %held to i64\n"
    body += "store i64 %wide, ptr %s0\nret i32 0"
    described = {"outputs": (fixed_output((), I64),), "lengthy": lengthy}
    assert Engine(program(body, "declare i32 @PyGILState_Check()", **described))() == 1 - lengthy


def test_an_engine_checks_each_call_that_differs_from_the_last():
    def scaled(x, factor):
        x *= factor

    engine, x = tenfuse.build(scaled, np.ones(4), np.float64(2)), np.ones(4)
    for factor in (2.0, 2.0, np.float64(3), np.float64(0.5), 2, 2, np.array(0.5)):
        engine(x, factor)
    engine(x[::-1], 2.0)
    assert x.tolist() == [24] * 4
    x.flags.writeable = False
    for wrong in (x, np.ones(5), np.ones(4, "f4"), np.ones((4, 1))):
        with pytest.raises(ValueError, match="input 'x'"):
            engine(wrong, 2.0)
