"""Compares `torch.compile(backend="tenfuse")` with eager PyTorch."""

import itertools

import torch
from torch.utils._pytree import tree_leaves

from tenfuse.frontends.torch import backend
from tenfuse.frontends.torch.tensors.exchange import to_tensor

TOLERANCES = {2: 2e-3, 4: 2e-5, 8: 1e-7}  # By the bytes in a float.


def strictly(function, **settings):
    torch._dynamo.reset()
    return torch.compile(function, backend="tenfuse", options={"strict": True}, **settings)


def leniently(function, **settings):
    torch._dynamo.reset()
    return torch.compile(function, backend="tenfuse", **settings)


def keeping_graphs(function, **settings):
    """The compiled function, and a list that gets each of its compiled graphs."""
    graphs = []

    def keep(module, inputs):
        graphs.append(backend(module, inputs, options={"strict": True}))
        return graphs[-1]

    torch._dynamo.reset()
    return torch.compile(function, backend=keep, fullgraph=True, **settings), graphs


def assert_engine_agrees(engine, program, *args, **named):
    with torch.no_grad():
        expected = tree_leaves(program(*args, **named))
    for got, wanted in zip(tree_leaves(engine(*args, **named)), expected, strict=True):
        assert_close(to_tensor(got) if torch.is_tensor(wanted) else got, wanted)


def assert_close(got, expected):
    tolerance = 0
    if isinstance(expected, torch.Tensor) and (
        expected.is_floating_point() or expected.is_complex()
    ):
        tolerance = TOLERANCES[expected.real.itemsize] * (
            8 if expected.dtype == torch.bfloat16 else 1
        )
    torch.testing.assert_close(got, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


def _observe(function, arguments):
    """The results and the arguments afterwards, with their strides and who shares a storage."""
    leaves = tree_leaves((function(*arguments), arguments))
    tensors = [x for x in leaves if isinstance(x, torch.Tensor) and x.numel()]
    strides = [[s for s, n in zip(x.stride(), x.shape) if n > 1] for x in tensors]
    sharing = [
        (a is b, a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr())
        for a, b in itertools.combinations(tensors, 2)
    ]
    return [x.clone() if isinstance(x, torch.Tensor) else x for x in leaves], strides, sharing


def assert_like_eager(function, make_args, compiled=None):
    """`make_args()` gives equal arguments each time, random ones included."""
    compiled = strictly(function, fullgraph=True) if compiled is None else compiled
    outcomes = []
    for contender in (function, compiled):
        torch.manual_seed(0)
        outcomes.append(_observe(contender, make_args()))
    (expected, *expected_memory), (got, *got_memory) = outcomes
    for g, e in zip(got, expected, strict=True):
        assert_close(g, e)
    assert got_memory == expected_memory


def assert_same_use(function, use, **settings):
    """`use` gives the same for the compiled function as for the eager one."""
    outcomes = []
    for contender in (strictly(function, **settings), function):
        torch.manual_seed(0)
        outcomes.append(tree_leaves(use(contender)))
    for got, expected in zip(*outcomes, strict=True):
        assert_close(got, expected)
