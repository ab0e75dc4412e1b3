"""A call that compiled code cannot finish ends as in eager PyTorch, with each effect once."""

import pytest
import torch
from support.torch_checks import assert_close

from tenfuse import FallbackWarning

pytestmark = pytest.mark.filterwarnings("ignore:tenfuse cannot compile")
CALLS = []


@torch.library.custom_op("tenfuse_recovery::positives", mutates_args=("count",))
def positives(x: torch.Tensor, count: torch.Tensor) -> torch.Tensor:
    CALLS.append(torch.rand(()).item())
    count += 1
    if x.isnan().any():
        raise ArithmeticError("it has a NaN")
    return x[x > 0] if x.sum() < 99 else x.double()


positives.register_fake(lambda x, count: torch.empty_like(x))


def outcome(function, arguments):
    torch.manual_seed(0)
    CALLS.clear()
    try:
        result = function(*arguments)
    except Exception as error:
        result = torch.tensor(hash(type(error)))
    return [result, *arguments, torch.tensor(CALLS), torch.rand(2)]


def assert_ends_as_eager(function, make_arguments, **settings):
    torch._dynamo.reset()
    compiled = torch.compile(function, backend="tenfuse", fullgraph=True, **settings)
    for _ in range(2):
        ours, theirs = (outcome(each, make_arguments()) for each in (compiled, function))
        for got, wanted in zip(ours, theirs, strict=True):
            assert_close(got, wanted)


@pytest.mark.parametrize(
    "sized",
    [
        lambda x, n: x.repeat_interleave(n),
        lambda x, n: (n * 20).bincount(),
        lambda x, n: torch.arange(n[0].item()),
    ],
)
@pytest.mark.filterwarnings("error::tenfuse.FallbackWarning")
def test_a_large_size_from_data_needs_no_recovery(sized):
    def step(x, n):
        x += torch.rand(2)
        return sized(x, n)

    assert_ends_as_eager(step, lambda: (torch.ones(2), torch.tensor([70_000, 1])))


@pytest.mark.parametrize("values", [[1.0, -5], [1.0, 99], [1, torch.nan]])
def test_a_custom_operator_that_surprises_runs_once(values):
    def step(x, count):
        x += torch.rand(2)
        y = positives(x, count)
        x *= 2
        return y * 3

    with pytest.warns(FallbackWarning):
        assert_ends_as_eager(step, lambda: (torch.tensor(values), torch.zeros(())))


@pytest.mark.parametrize("needs_gradient", [False, True])
@pytest.mark.parametrize("dynamic", [False, True])
def test_writes_before_an_error_stay_and_later_ones_are_not_made(dynamic, needs_gradient):
    def step(before, after, table, index):
        before += 1
        before[1:] *= torch.rand(2)
        picked = table[index]
        after += 1
        before -= 7
        return picked

    def arguments():
        table = torch.ones(4, requires_grad=needs_gradient)
        return torch.ones(3), torch.ones(3), table, torch.tensor([0, 9])

    assert_ends_as_eager(step, arguments, dynamic=dynamic)
