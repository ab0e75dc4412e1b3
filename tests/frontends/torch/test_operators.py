"""PyTorch's own operator samples: each is refused or agrees with eager, and never differs."""

import random

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from tenfuse.errors import UnsupportedError
from tenfuse.frontends.torch.compiled import CompiledGraph

# These have rules of our own, so they may not be refused.
OURS = """add rsub div remainder fmod pow round sign where masked_fill clamp sum prod mean cumsum
    amax argmin max any var_mean std softmax log_softmax native_layer_norm arange linspace cat
    stack flip repeat slice_scatter select_scatter constant_pad_nd index_put take masked_scatter
    bucketize index_select gather scatter scatter_reduce index_add index_copy index_reduce addmm
    baddbmm addbmm nn.functional.pad nn.functional.gelu nn.functional.conv1d
    nn.functional.conv_transpose2d nn.functional.max_pool2d nn.functional.avg_pool2d unfold
    diagonal as_strided
    """.split()  # noqa: SIM905
# Their results are undefined, or Dynamo never hands them over.
LEFT_OUT = ("empty", "jiterator", "tensor_split", "item")


def samples(op, dtype, count):
    torch.manual_seed(0)
    found = list(op.sample_inputs("cpu", dtype)) if dtype in op.supported_dtypes("cpu") else []
    return random.Random(0).sample(found, min(count, len(found)))


def check(op, sample):
    """Leaves Dynamo out, since it takes far longer than the rest."""
    flat, structure = tree_flatten(((sample.input, *sample.args), sample.kwargs))
    tensors = [x for x in flat if isinstance(x, torch.Tensor)]

    def call(*given):
        given = iter(given)
        leaves = [next(given) if isinstance(x, torch.Tensor) else x for x in flat]
        args, kwargs = tree_unflatten(leaves, structure)
        return tuple(tree_leaves(op(*args, **kwargs)))

    graph = torch.fx.Graph()
    inputs = tuple(graph.placeholder(f"x{n}") for n in range(len(tensors)))
    graph.output(graph.call_function(call, inputs))
    got = CompiledGraph(torch.fx.GraphModule({}, graph), strict=True)(*tensors)
    torch.testing.assert_close(got, call(*tensors), rtol=1e-4, atol=1e-4, equal_nan=True)


def full_name(op):
    return op.full_name


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("op", [op for op in op_db if op.name in OURS], ids=full_name)
def test_our_rules(op):
    for sample in samples(op, torch.float32, 3) + samples(op, torch.int32, 1):
        check(op, sample)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_slice_of_the_rest():
    rest = [op for op in op_db if not any(word in op.name for word in LEFT_OUT)]
    compiled = 0
    for op in random.Random(0).sample(rest, 80):
        for sample in samples(op, torch.float32, 1):
            try:
                check(op, sample)
            except UnsupportedError:
                continue
            except AssertionError as error:
                pytest.fail(f"{op.full_name}: {error}")
            compiled += 1
    assert compiled >= 50
