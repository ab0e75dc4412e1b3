import pytest
import torch
import torch.nn.functional as F

from tenfuse.frontends.torch import backend

# Input and weight shapes, and settings.
PLAIN = [
    ((2, 5, 17), (7, 5, 3), {"stride": 2, "padding": 3, "dilation": 2}),
    ((2, 6, 9, 11), (4, 3, 3, 2), {"stride": (1, 2), "padding": (1, 0), "groups": 2}),
    ((1, 20, 8, 8), (20, 1, 3, 3), {"padding": 1, "groups": 20}),
    ((1, 3, 5, 6, 7), (18, 3, 2, 3, 1), {"stride": 2, "padding": 1}),
]
TRANSPOSED = [
    ((2, 5, 9), (5, 3, 8), {"stride": 4, "padding": 2}),
    ((2, 4, 5, 6), (4, 3, 4, 2), {"stride": 2, "padding": (1, 0), "groups": 2}),
    ((1, 4, 5, 6), (4, 3, 3, 2), {"stride": (2, 3), "output_padding": 1}),
    ((1, 4, 5, 4), (4, 1, 3, 5), {"stride": (4, 2), "dilation": (2, 3), "padding": 2, "groups": 4}),
]


@pytest.mark.parametrize("case", [*PLAIN, *TRANSPOSED], ids=str)
def test_values_and_gradients_agree_with_eager(case):
    shape, _, settings = case
    convolve = getattr(F, f"conv{'' if case in PLAIN else '_transpose'}{len(shape) - 2}d")
    torch.compiler.reset()
    x, weight = (torch.randn(s, dtype=torch.float64, requires_grad=True) for s in case[:2])

    def program(x, weight):
        return convolve(x, weight, **settings).sin()

    def outcome(function):
        result = function(x, weight)
        return result, *torch.autograd.grad(result.sum(), (x, weight))

    compiled = torch.compile(program, backend=backend, options={"strict": True})
    torch.testing.assert_close(outcome(compiled), outcome(program))
