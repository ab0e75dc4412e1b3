"""An engine gives eager's answer for the layout that it is passed, or says that it cannot."""

import pickle

import numpy as np
import pytest
import torch

import tenfuse
from tenfuse import Dim, fake


def layouts():
    base = np.arange(12.0).reshape(3, 4) / 7
    gaps = np.repeat(base, 2, axis=1)[:, :4]
    return {"C": base.copy(), "F": np.asfortranarray(base), "gaps": gaps}


def through_fortran_ravel(x):
    k = np.exp(x)
    k.ravel(order="F")[::5] *= 3
    return k


def through_reshape(x):
    x.reshape(-1)[::5] = 0
    return x.sum()


def through_packing(x):
    y = np.ascontiguousarray(x)
    y += 1
    return x * y


def after_a_loop(x):
    for _ in range(100):
        x = np.sin(x)
    flat = x.ravel()
    x += 1
    return flat


def only_one_side(x):
    y = (x * 2).reshape(-1)
    y += 1
    return y


def in_a_copy(x):
    y = x.copy()
    y.ravel()[::5] = 0
    return y


def in_zeros(x):
    y = np.zeros((3, 4))
    y.reshape(-1)[::5] = 1
    return x * y


def packed_if_need_be(x):
    if not x.flags.c_contiguous:
        x = np.ascontiguousarray(x)
    return x + 1


def torch_reshape(x):
    k = x.exp()
    k.reshape(-1)[::5] *= 3
    return k


def torch_packing(x):
    x.contiguous().add_(1)
    return x * 2


def torch_flatten(x):
    flat = x.t().flatten()
    x += 1
    return flat


def torch_only_one_side(x):
    return (x * 2).contiguous().relu_().reshape(-1).add_(1)


def torch_packed_if_need_be(x):
    return (x if x.is_contiguous() else x.contiguous()).view(-1) * 2


DEPENDENT = [
    *(through_fortran_ravel, through_reshape, through_packing, after_a_loop),
    lambda x: x.ravel(order="K") * 1,
    lambda x: (x + 1).flatten("A"),
    lambda x: x * x.flags.f_contiguous,
    lambda x: x * x.strides[0],
    *(torch_reshape, torch_packing, torch_flatten),
    lambda x: torch.mul(x, x.is_contiguous()),
    lambda x: torch.mul(x, x.stride(0)),
    lambda x: torch.as_strided(x + 1, (2, 2), (1, 2)),
]
INDEPENDENT = [
    *(only_one_side, in_a_copy, in_zeros, packed_if_need_be, torch_only_one_side),
    torch_packed_if_need_be,
    lambda x: x.reshape(2, 6).sum(0) + x.ravel()[0],
    lambda x: torch.flatten(x).cumsum(0),
]


def arguments(program):
    is_torch = "torch" in (program.__name__[:5], *program.__code__.co_names)
    return {name: torch.from_numpy(x) if is_torch else x for name, x in layouts().items()}


def assert_agrees(engine, program, layout):
    ours, theirs = arguments(program)[layout], arguments(program)[layout]
    np.testing.assert_allclose(engine(ours), program(theirs))
    np.testing.assert_allclose(ours, theirs)


@pytest.mark.parametrize("built", layouts())
@pytest.mark.parametrize("program", DEPENDENT)
def test_an_answer_that_depends_on_the_layout_is_for_the_examples(program, built):
    engine = pickle.loads(pickle.dumps(tenfuse.build(program, arguments(program)[built])))
    assert_agrees(engine, program, built)
    for other in layouts().keys() - {built}:
        with pytest.raises(ValueError, match="depends on the layout of input 'x'"):
            engine(arguments(program)[other])


@pytest.mark.parametrize("program", INDEPENDENT)
def test_any_other_program_takes_every_layout(program):
    engine = tenfuse.build(program, arguments(program)["F"])
    for layout in layouts():
        assert_agrees(engine, program, layout)


def test_a_view_that_only_the_examples_layout_allows_builds():
    x = torch.randn(3, 4).t()
    np.testing.assert_array_equal(
        tenfuse.build(lambda x: x.t().view(-1) * 2, x)(x), x.t().view(-1) * 2
    )


@pytest.mark.parametrize("program", [through_reshape, torch_reshape])
def test_run_time_sizes_are_in_c_order(program):
    dtype = arguments(program)["C"].dtype
    engine = tenfuse.build(program, fake((3, Dim("n", max=9)), dtype))
    assert_agrees(engine, program, "C")
    with pytest.raises(ValueError, match="depends on the layout"):
        engine(arguments(program)["F"])


def test_only_the_input_that_decides_is_held_to_its_layout():
    def program(out, x):
        out.ravel()[:] = (x * 2).sum()

    engine, out = tenfuse.build(program, *[layouts()["C"]] * 2), layouts()["C"]
    engine(out, layouts()["F"])
    np.testing.assert_allclose(out, 2 * layouts()["F"].sum())


def test_inferred_strides_follow_the_example():
    assert tenfuse.infer(np.exp, layouts()["F"]).strides == (8, 24)


@pytest.mark.parametrize("rows", [3, Dim("rows", max=9)])
def test_written_memory_may_not_be_shared(rows):
    def program(x, y):
        x += y

    engine, x = tenfuse.build(program, *[fake((rows, 4), np.float64)] * 2), layouts()["C"]
    with pytest.raises(ValueError, match="shares memory with input 'y'"):
        engine(x, x[::-1])
    with pytest.raises(ValueError, match="its elements share memory"):
        engine(torch.zeros(4, dtype=torch.float64).expand(3, 4), x)
