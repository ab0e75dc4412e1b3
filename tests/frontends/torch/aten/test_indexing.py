"""Indices and masks that are out of range fail as in eager PyTorch."""

import pytest
import torch
import torch.nn.functional as F
from support.torch_checks import assert_close, strictly


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x[i],
        lambda x, i: x.index_select(0, i),
        lambda x, i: x.gather(0, i[:, None]),
        lambda x, i: x.scatter(0, i[:, None], 1.0),
        lambda x, i: x.index_put((i,), x[:2]),
        lambda x, i: x.index_copy(0, i, x[:2]),
        lambda x, i: F.embedding(i, x),
        lambda x, i: 7 // (i - 4),
    ],
)
def test_bad_data_raises_what_eager_raises(function):
    compiled, x = strictly(function), torch.randn(4, 3)
    for index in (4, -1, -5):
        try:
            expected = function(x, torch.tensor([0, index]))
        except (IndexError, RuntimeError) as error:
            with pytest.raises(type(error)):
                compiled(x, torch.tensor([0, index]))
        else:
            assert_close(compiled(x, torch.tensor([0, index])), expected)


def test_an_empty_mask_must_fit_its_axis():
    def marked(x, y):
        x = x.clone()
        x[y[y > 2] > 0] = 0
        return x

    compiled, x = strictly(marked), torch.ones(4)
    assert not compiled(x, x * 9).any()
    with pytest.raises(IndexError, match="mask of size 0"):
        compiled(x, x)
