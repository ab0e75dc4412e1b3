"""A few random PyTorch programs on each route. `fuzz.random_tensors` is the long mode."""

import pytest
import torch
from fuzz.random_tensors import ROUTES, Program, random_program


@pytest.mark.parametrize("seed", range(len(ROUTES)), ids=ROUTES.__getitem__)
def test_compiled_programs_agree_with_eager(seed):
    program = random_program(seed)
    if error := program.failure():
        raise AssertionError(str(program)) from error


@pytest.mark.parametrize(
    "spoil", [torch.neg, torch.Tensor.double, torch.Tensor.contiguous, torch.clone]
)
def test_a_wrong_value_dtype_stride_or_alias_is_noticed(spoil):
    def backend(module, inputs):
        return lambda *given: [spoil(x) for x in module(*given)]

    program = Program("static", ["data([n, m], torch.float32)"], [(2, 3)], ["x1 = x0.t()"])
    assert isinstance(program.failure(backend), AssertionError)
