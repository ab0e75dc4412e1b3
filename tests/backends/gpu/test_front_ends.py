"""`jit`, `grad` and `torch.compile` on the GPU."""

from pathlib import Path
from runpy import run_path

import numpy as np
import pytest
import torch
from support import numpy_cases, torch_cases
from support.eager import assert_same
from support.gpu_checks import HAS_GPU, thinned, thorough
from support.torch_checks import assert_like_eager, strictly

import tenfuse
from tenfuse.examples import isoneutral

TESTS = Path(__file__).parents[2]
GRADIENTS = run_path(str(TESTS / "transforms/autodiff/test_gradients.py"))
ISONEUTRAL_GRAPH = TESTS.parents[1] / "shared/sources/isoneutral.py"


def cases(namespace):
    found = [case for name, case in namespace.items() if name.startswith("case_")]
    found.sort(key=lambda case: "long" in case.__name__)  # The interpreter is slow on those.
    return pytest.mark.parametrize("case", thinned(found, 7), ids=lambda case: case.__name__)


@cases(vars(numpy_cases))
def test_numpy_case(case):
    (eager, make_theirs), (function, make_ours) = case(), case()
    compiled = tenfuse.jit(function, strict=True, device="cuda")
    for _ in range(3):
        ours, theirs = make_ours(), make_theirs()
        assert_same((compiled(*ours), ours), (eager(*theirs), theirs))


@cases(vars(torch_cases))
def test_torch_case(case):
    function, make_args = case()
    compiled = strictly(function)
    for _ in range(3):
        assert_like_eager(function, make_args, compiled)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("function", thinned(GRADIENTS["PROGRAMS"], 6))
def test_gradient(function):
    x = GRADIENTS["X"]
    GRADIENTS["close"](tenfuse.grad(function)(x), GRADIENTS["differences"](function, x))


def test_isoneutral_mixing():
    grid = (40, 30, 26) if HAS_GPU else (7, 8, 9)
    ours, theirs = isoneutral.make_inputs(grid), isoneutral.make_inputs(grid)
    compiled = tenfuse.jit(isoneutral.isoneutral_mixing, strict=True, device="cuda")
    compiled(*ours)
    isoneutral.isoneutral_mixing(*theirs)
    assert {kernel.kind for kernel in compiled.engine(*ours).kernels} == {"cuda"}
    for name, expected in vars(theirs[1]).items():
        np.testing.assert_allclose(getattr(ours[1], name), expected, rtol=1e-9, atol=1e-11)


@thorough
@pytest.mark.skipif(not ISONEUTRAL_GRAPH.exists(), reason="needs ../shared")
def test_the_captured_isoneutral_graph():
    module = run_path(str(ISONEUTRAL_GRAPH))
    device = "cuda" if HAS_GPU and torch.cuda.is_available() else "cpu"

    def make_args():
        return [tensor.to(device) for tensor in module["make_inputs"]((7, 8, 26))]

    assert_like_eager(module["load_forward"](device), make_args)
