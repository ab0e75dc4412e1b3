"""`build` for exported programs and their files."""

import pytest
import torch
from support.torch_checks import assert_engine_agrees
from torch import nn

import tenfuse
from tenfuse import Dim, fake


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.GELU()).eval()
    sizes = [{0: torch.export.Dim("rows", max=20)}]
    path = tmp_path_factory.mktemp("exported") / "model.pt2"
    torch.export.save(torch.export.export(model, (torch.randn(5, 4),), dynamic_shapes=sizes), path)
    return model, path


def test_a_file_brings_its_own_ranges(saved, tmp_path):
    model, path = saved
    tenfuse.build(path).save(tmp_path / "model.engine")
    engine = tenfuse.load(tmp_path / "model.engine")
    for rows in (1, 7, 20):
        assert_engine_agrees(engine, model, torch.randn(rows, 4))
    with pytest.raises(ValueError, match=r"from 1 to 20, but is float32 of shape \(21, 4\)"):
        engine(torch.randn(21, 4))


def test_sizes_that_were_exported_as_multiples_must_be():
    class Halves(nn.Module):
        def forward(self, a, b):
            return a + b[: a.shape[0]]

    n, given = torch.export.Dim("n", min=2, max=8), (torch.ones(3), torch.ones(6))
    exported = torch.export.export(Halves(), given, dynamic_shapes=({0: n}, {0: 2 * n}))
    engine = tenfuse.build(exported)
    assert_engine_agrees(engine, Halves(), torch.randn(4), torch.randn(8))
    for wrong in (7, 8):
        with pytest.raises(ValueError, match=f"its size cannot be {wrong}"):
            engine(torch.ones(3), torch.ones(wrong))


def test_examples_may_narrow_a_file_but_not_contradict_it(saved):
    rows = Dim("rows", max=8)
    assert tenfuse.infer(saved[1], fake((rows, 4), torch.float32)).shape == (rows, 3)
    with pytest.raises(ValueError, match=r"was exported as .* but has a size of 5"):
        tenfuse.build(saved[1], torch.randn(2, 5))


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda good, path: path.write_bytes(good[: len(good) // 2]), "truncated"),
        (lambda good, path: path.write_bytes(b""), "it is empty"),
        (lambda good, path: path.write_text("weights"), "not a zip archive"),
        (lambda good, path: torch.save({}, path), "written by torch.save"),
    ],
)
def test_a_bad_file_gets_its_cause(saved, tmp_path, write, cause):
    write(saved[1].read_bytes(), tmp_path / "bad.pt2")
    with pytest.raises(ValueError, match=cause):
        tenfuse.build(tmp_path / "bad.pt2")
