"""`torch.compile` keeps the eager meaning of each program in `support.torch_cases`."""

import pytest
from support import torch_cases
from support.torch_checks import assert_like_eager, strictly


@pytest.mark.parametrize("name", [name for name in vars(torch_cases) if name.startswith("case_")])
def test_case(name):
    function, make_args = getattr(torch_cases, name)()
    compiled = strictly(function)
    for _ in range(3):
        assert_like_eager(function, make_args, compiled)
