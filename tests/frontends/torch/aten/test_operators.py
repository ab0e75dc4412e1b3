"""A seeded slice of PyTorch's own operator samples. `tools/coverage.py` runs them all."""

import random

import pytest
import torch
from support import op_db
from torch._decomp import core_aten_decompositions

from tenfuse import UnsupportedError, core_decompositions
from tenfuse.frontends.torch.tensors.schemas import is_composite, is_view

# One or two from each file of rules. These may not be refused.
OURS = """div.floor_rounding pow cumsum var_mean native_layer_norm linspace roll constant_pad_nd
    index_put scatter_reduce.amax baddbmm nn.functional.conv_transpose1d nn.functional.avg_pool2d
    as_strided topk searchsorted linalg.cholesky digamma cdist nn.functional.embedding_bag
    nn.functional.interpolate.bilinear cauchy exponential""".split()  # noqa: SIM905
ON_INTEGERS = ["div.trunc_rounding", "remainder", "pow", "sum", "scatter_reduce.mean"]
WITH_GRADIENTS = """nn.functional.max_pool2d nn.functional.adaptive_avg_pool2d
    nn.functional.group_norm nn.functional.pad.reflect nn.functional.interpolate.nearest
    nn.functional.pdist""".split()  # noqa: SIM905


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in OURS),
        *((name, {"dtype": torch.int32}) for name in ON_INTEGERS),
        *((name, {"gradients": True}) for name in WITH_GRADIENTS),
    ],
    ids=str,
)
def test_our_rules(name, settings):
    assert op_db.outcome(name, 2, **settings)[:2] == ("pass", "")


@pytest.mark.parametrize("name", ["unique", "unique_consecutive", "masked_select"])
def test_sizes_that_depend_on_data_are_built(name):
    assert op_db.outcome(name, 5, route=op_db.by_build)[:2] == ("pass", "")


def test_runs_along_the_last_dimension():
    x = torch.tensor([[1, 1, 2, 2], [3, 3, 3, 4]])
    op_db.check(torch.unique_consecutive, [((x,), {"dim": -1})], op_db.by_build)


def test_an_embeddings_gradient_compiles_unless_it_is_sparse():
    op = op_db.with_gradients(torch.nn.functional.embedding)
    args = torch.tensor([2, 0, 2, 1]), torch.randn(3, 5)
    op_db.check(op, [(args, {"padding_idx": 1})])
    with pytest.raises(UnsupportedError, match="sparse"):
        op_db.check(op, [(args, {"sparse": True})])


def test_a_slice_of_all():
    chosen = random.Random(0).sample(sorted(op_db.OPERATORS), 50)
    outcomes = {name: op_db.outcome(name, 1) for name in chosen}
    assert not {name: each for name, each in outcomes.items() if each.status == "wrong"}
    assert sum(each.status == "pass" for each in outcomes.values()) >= 40


def test_a_composite_that_reads_data_is_refused():
    assert op_db.outcome("tensor_split").status == "refused"


def test_all_of_core_aten_has_rules_and_so_has_what_pytorch_decomposes_into_it():
    def overload(name):
        packet, _, form = name.removeprefix("aten::").partition(".")
        return getattr(getattr(torch.ops.aten, packet), form or "default")

    names = {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")}
    core = [op for op in map(overload, names) if torch.Tag.core in op.tags]
    removed = [op for op in core_aten_decompositions() if op.name() in names]
    table = core_decompositions()
    lacking = {
        str(op)
        for op in (*core, *(op for op in removed if not op._schema.is_mutable))
        if not (is_view(op) or is_composite(op) or {str(op), str(op.overloadpacket)} & table.keys())
    }
    assert len(core) > 150 and len(removed) > 300
    assert lacking == {"aten._local_scalar_dense.default"}  # `item()`, which capture does itself.
