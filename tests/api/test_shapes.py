"""`fake`, `Dim` and `infer`, and engines for sizes that vary, in all three front ends."""

import numpy as np
import pytest
import torch
from support.onnx_checks import normal, parsed
from support.torch_checks import assert_engine_agrees

import tenfuse
from tenfuse import Dim, fake, infer

ROWS = Dim("rows", max=300)


def in_numpy(x, y):
    return np.concatenate([x, x[1:]]) @ y


def in_torch(x, y):
    return torch.cat([x, x[1:]]) @ y


IN_ONNX = parsed("""
    product (float[m, k] x, float[j, n] y) => (float[?, ?] z) {
        one = Constant <value_ints = [1]> ()
        end = Constant <value_ints = [9223372036854775807]> ()
        rest = Slice (x, one, end)
        both = Concat <axis = 0> (x, rest)
        z = MatMul (both, y)
    }""")


each_front_end = pytest.mark.parametrize(
    "program", [in_numpy, in_torch, IN_ONNX], ids=["numpy", "torch", "onnx"]
)


@each_front_end
def test_terabytes_are_inferred_with_no_data(program):
    result = infer(program, fake((10**9, 1000), "f4"), fake((1000, 7), "f4"))
    assert (result.shape, result.dtype, result.strides) == ((2 * 10**9 - 1, 7), "f4", (28, 4))
    assert all(isinstance(size, int) for size in result.shape)
    assert (result.device, result.base) == ("cpu", None)


@each_front_end
def test_sizes_are_formulas_in_the_dims(program):
    width = Dim("width")
    rows, columns = infer(program, fake((ROWS, 5), "f4"), fake((5, width), "f4")).shape
    assert (rows.interval, columns) == ((1, 599), width)
    assert eval(str(rows), {"rows": 10}) == 19


@each_front_end
def test_a_mismatch_names_both_sizes_and_the_place(program):
    place = "MatMul" if program is IN_ONNX else f"py:{program.__code__.co_firstlineno + 1}"
    with pytest.raises((ValueError, RuntimeError), match=rf"(?s)(?=.*15)(?=.*17)(?=.*{place})"):
        infer(program, fake((ROWS, 15), "f4"), fake((17, 2), "f4"))


@each_front_end
def test_one_engine_serves_its_whole_range_and_no_more(program):
    inner = Dim("inner", max=40)
    engine = tenfuse.build(program, fake((ROWS, inner), "f4"), fake((inner, 19), "f4"))
    for m, k in ((1, 1), (300, 40), (2, 17), (97, 3)):
        x, y = normal(m, k), normal(k, 19)
        np.testing.assert_allclose(engine(x, y), in_numpy(x, y), atol=1e-5, strict=True)
    with pytest.raises(ValueError, match=r"'x' must be .* rows from 1 to 300.*\(301, 3\)"):
        engine(normal(301, 3), normal(3, 19))
    with pytest.raises(ValueError, match="inner is 3 in input 'x', but 4 in input 'y'"):
        engine(normal(2, 3), normal(4, 19))


@pytest.mark.parametrize("dtype", [np.float32, torch.float32])
def test_a_reshape_is_a_view_exactly_when_it_can_be(dtype):
    x = fake((Dim("rows", min=2), 6), dtype)
    view, copy, turned = infer(lambda x: (x.reshape(-1), x[:, :4].reshape(-1), x.T), x)
    assert (view.base is x, copy.base is None, turned.base is x) == (True, True, True)
    assert turned.strides == (4, 24)


def test_promotion_follows_the_library():
    assert infer(lambda n: n / 2, fake(ROWS, np.int32)).dtype == np.float64
    assert infer(lambda n: n / 2, fake(ROWS, torch.int32)).dtype == np.float32


@pytest.mark.parametrize("dtype", [np.float32, torch.float32])
def test_slices_are_clamped_and_masks_get_a_range(dtype):
    head, tail, kept = infer(lambda x: (x[:10], x[-1000:], x[x > 0]), fake(ROWS, dtype))
    assert (head.shape[0].interval, kept.shape[0].interval) == ((1, 10), (0, 300))
    assert tail.shape == (ROWS,)


def test_bad_dims_are_refused():
    with pytest.raises(ValueError, match="n cannot range from 5 to 2"):
        Dim("n", min=5, max=2)
    with pytest.raises(ValueError, match="two Dims are called n"):
        infer(np.add, fake(Dim("n", max=3)), fake(Dim("n", max=4)))


def selections(x):
    chosen, count = x[x[:, 1] > 0], int((x[:, 0] > 0).sum())
    if len(chosen) > 2 and x.max().item() > 1:
        chosen = chosen[[0, -1]] + 1
    return chosen, x.masked_select(x > 99), x[:count].sum(0), (x < 0).nonzero()


def tallies(x):
    labels = (x[:, 0].abs() * 3).long()
    values, inverse, counts = labels.unique(return_inverse=True, return_counts=True)
    runs = labels.unique_consecutive()
    return inverse, values.repeat_interleave(counts), runs, labels.bincount()


def ranges(x):
    n = (x[0, 0].abs() * 5).long().item()
    return torch.arange(n), torch.full((n + 1, 2), 0.5), x[0].repeat(n)


@pytest.mark.parametrize("program", [selections, tallies, ranges])
def test_sizes_that_depend_on_data_stay_in_one_engine(program):
    engine = tenfuse.build(program, fake((ROWS, 2), torch.float32))
    assert {kernel.kind for kernel in engine.kernels} == {"cpu"}
    torch.manual_seed(0)
    for x in (torch.randn(1, 2), torch.randn(300, 2), -torch.rand(9, 2), torch.rand(9, 2)):
        assert_engine_agrees(engine, program, x)


def test_what_cannot_be_proved_is_checked():
    def program(x):
        return x[x > 0] + x[x < 0]

    engine = tenfuse.build(program, fake(5, torch.float32))
    assert_engine_agrees(engine, program, torch.tensor([1.0, -3, 0, 2, -7]))
    with pytest.raises(RuntimeError, match=r"3.*2|2.*3"):
        engine(torch.tensor([1.0, -3, 4, 2, -7]))


def test_a_branch_whose_sizes_differ_moves_only_what_is_used(capfd, monkeypatch):
    def program(x):
        return x[1:] if x[0] > 0 else x * 2

    monkeypatch.setenv("TENFUSE_PASSES", "dump=plan_memory")
    engine = tenfuse.build(program, fake(Dim("n", max=9999), torch.float32))
    nests = [
        line for line in capfd.readouterr().err.splitlines() if line.strip().startswith("map ")
    ]
    assert nests and not any("999" in line for line in nests)
    for x in (torch.rand(7), -torch.rand(9999)):
        assert_engine_agrees(engine, program, x)


def test_a_dim_is_not_confused_with_one_of_an_earlier_program():
    for dim in (Dim("side", max=5, typical=5), Dim("side", max=5)):
        matrix, vector = fake((dim, 3), "f4"), fake((dim,), "f4")
        assert infer(lambda x, y: x.T[1:] * y, matrix, vector).shape == (2, dim)
