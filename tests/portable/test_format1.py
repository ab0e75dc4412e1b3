"""Engines of format version 1, which every later tenfuse must open and run.

The files in `format1/` were built from the functions of their names, and must never be built again.
They always recompile. The code of `layer`, `network` and `numerics` is left out, and its interface
is one that no version has. The others are whole, as tenfuse 0.1.0 wrote them.
"""

import json
import pickle
import shutil
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.standalone import exported

import tenfuse
from tenfuse.driver.compiler import compile_graph
from tenfuse.ir.graph import ArrayType, Graph, Node, Value
from tenfuse.ir.indexing import IndexMap
from tenfuse.ir.sizes import Symbol
from tenfuse.ops import Bind, Elementwise, View
from tenfuse.portable import store_graph
from tenfuse.portable.format1 import upgrade_graph
from tenfuse.runtime.file import FORMAT


def waves(*shape):
    return np.sin(np.arange(np.prod(shape)) ** 1.5).reshape(shape)


def numerics(x, at, state):
    if at[0] < 0:
        raise IndexError("the first index is negative")
    grid = state["grid"]
    while grid.max() > 0.25:
        grid[1:-1] = (grid[2:] + grid[:-2]) / 4
        grid *= 0.5
    if x.sum() > 0:
        x = np.tanh(x)
    totals = np.zeros(4)
    np.add.at(totals, at, x[at])
    rows = np.empty((3, 12))
    for k in range(3):
        rows[k] = x * k + np.arange(12)
    return {
        "chosen": np.sort(x[x > 0]).cumsum(),
        "bits": np.frexp(x)[1],
        "others": (
            totals,
            np.fft.rfft(rows),
            np.linalg.solve(np.eye(3) * 99 + rows @ rows.T, rows),
        ),
    }


def weights(*shape):
    return torch.from_numpy(waves(*shape)).float() / 4


FILTERS, DENSE = weights(8, 2, 3, 3), weights(8, 8)


def network(image):
    features = F.max_pool2d(F.conv2d(image, FILTERS, padding=1).relu(), 2)
    tokens = F.layer_norm(features.flatten(2).mT, [8])[:, None]
    return F.gelu(F.scaled_dot_product_attention(tokens, tokens, tokens, is_causal=True) @ DENSE)


WIDE_FILTERS, LAYER_INPUT = weights(24, 24, 3, 3), (1, 24, 24, 24)


def layer(image):
    """Its convolution is stored in Winograd's form, and its loop fills an empty array."""
    features = F.conv2d(image, WIDE_FILTERS, padding=1)
    rows, settings = features[0, :5, :1, :8], (False, 1, 0.0, False, False, False)
    return features, torch.rnn_tanh(rows, torch.zeros(1, 1, 8), [DENSE, DENSE], *settings)[0]


def solver(a, b):
    """The pickle holds the engine of its gradient, which calls `solve` and has a tape."""
    for _ in range(20):
        b = np.sin(a @ b) / 8 + 0.5
    return np.linalg.solve(a, b).sum()


def for_gpu(x):
    """It was built for sm_90."""
    return np.tanh(x).sum(1)


def relax(grid, at):
    """Both of the grid's sizes are `Dim`s with no `max`, which were given 8,192 and 65,536."""
    while grid.max() > 0.25:
        grid[1:-1, 1:] = (grid[2:, 1:] + grid[:-2, :-1]) / 4
        grid *= 0.5
        if grid[0, 0] > 0:
            np.add.at(grid, at, -0.01)
    return grid.sum(axis=0), grid[grid > 0]


def history(x):
    """Its list had 2 GiB of address space."""
    states = []
    while np.abs(x).max() > 1e-3:
        x = x * 0.99
        states.append(x)
    return np.array(states)


def general(x, table):
    """`jit` made it for any length of `x` up to 65, and for a `table` in Fortran order."""
    x += table[1, 0]
    return x[:, None] * table[0]


FOLDER = Path(__file__).with_name("format1")


def opened(name):
    with pytest.warns(tenfuse.RecompileWarning, match="another interface"):
        return tenfuse.load(FOLDER / f"{name}.engine")


def test_loops_branches_writes_checks_and_host_calls():
    engine, at = opened("numerics"), np.array([3, 0, 3, 1])
    for x in (waves(12), -waves(12)):
        ours, theirs = ({"grid": waves(9) * 5} for _ in range(2))
        got, want = engine(x, at, ours), numerics(x, at, theirs)
        for key in ("chosen", "bits"):
            np.testing.assert_allclose(got[key], want[key], 1e-12, strict=True)
        for pair in zip(got["others"], want["others"], strict=True):
            np.testing.assert_allclose(*pair, atol=1e-12, strict=True)
        assert np.array_equal(ours["grid"], theirs["grid"])
    with pytest.raises(IndexError, match="the first index is negative"):
        engine(x, -at, ours)


def test_a_network_with_a_batch_that_varies():
    engine = opened("network")
    for batch in (1, 4):
        image = weights(batch, 2, 12, 12)
        np.testing.assert_allclose(engine(image), network(image), atol=1e-5)


def test_winograds_convolution_and_an_empty_array():
    image = weights(*LAYER_INPUT)
    for pair in zip(opened("layer")(image), layer(image), strict=True):
        np.testing.assert_allclose(*pair, atol=1e-4)


def test_a_pickled_gradient_with_library_calls():
    with pytest.warns(tenfuse.RecompileWarning, match="another interface"):
        engine = pickle.loads((FOLDER / "solver.pickle").read_bytes())
    a, b, step = waves(3, 3) + 4 * np.eye(3), waves(3), waves(3, 3).T
    change = (solver(a + 1e-6 * step, b) - solver(a - 1e-6 * step, b)) / 2e-6
    np.testing.assert_allclose((engine(a, b) * step).sum(), change, rtol=1e-6)


def test_an_engine_for_a_gpu():
    x = waves(4, 8).astype("f4")
    np.testing.assert_allclose(opened("for_gpu")(x), for_gpu(x), atol=1e-6)


def test_an_engine_for_a_gpu_is_compiled_for_tritons_interpreter(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    assert opened("for_gpu").program.target == "interpreter"


def test_arguments_take_their_true_sizes_and_it_saves_in_the_present_format(tmp_path):
    engine, at = opened("relax"), np.array([1, 1, 2])
    engine.save(tmp_path / "again.engine")
    with zipfile.ZipFile(tmp_path / "again.engine") as archive:
        assert json.loads(archive.read("tenfuse.json"))["format"] == FORMAT
    for each in (engine, pickle.loads(pickle.dumps(tenfuse.load(tmp_path / "again.engine")))):
        for shape in [(3, 3), (40, 21)]:
            ours, theirs = waves(*shape) + 1, waves(*shape) + 1
            for pair in zip(each(ours, at), relax(theirs, at), strict=True):
                np.testing.assert_allclose(*pair, 1e-12, strict=True)
            assert np.array_equal(ours, theirs)
            assert each.scratch_bytes < 4096 + 8 * ours.nbytes
    assert [str(n) for n in engine.outputs[0].shape] == ["columns"]
    with pytest.raises(ValueError, match="rows from 3 to"):
        engine(np.zeros((70_000, 3)), at)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_it_exports(tmp_path):
    ours, theirs, at = waves(5, 4) + 1, waves(5, 4) + 1, np.array([1, 1, 2])
    for pair in zip(exported(opened("relax"), tmp_path)(ours, at), relax(theirs, at), strict=True):
        np.testing.assert_allclose(*pair, 1e-12, strict=True)


def test_a_list_takes_only_the_memory_that_it_uses():
    engine = opened("history")
    assert np.array_equal(engine(waves(16)), history(waves(16)))
    assert engine.scratch_bytes < 2**20


def test_a_general_engine_of_jits():
    engine, table = opened("general"), waves(3, 2).T
    assert engine.inputs[1].strides == (1, 2)
    ours, theirs = waves(30), waves(30)
    assert np.array_equal(engine(ours, table), general(theirs, table))
    assert np.array_equal(ours, theirs)


def test_an_image_smaller_than_a_window_is_refused():
    """The file is an ONNX `ConvTranspose` by 3 x 3 ones with pads of 3, and has no check."""
    engine = opened("window")
    assert engine(np.ones((1, 1, 5, 6), "f4")).tolist() == [[[[9, 9]]] * 2]
    with pytest.raises(ValueError, match="too small"):
        engine(np.ones((1, 1, 1, 1), "f4"))


def test_a_parameter_that_is_used_whole_is_made_from_its_argument():
    n, bound = Symbol("n", 1, 9), Value(ArrayType(np.dtype("f8"), (9,)), name="x")
    sizes = Value(ArrayType(np.dtype("i8"), (1,)), name="sizes")
    size, negated = Node(View(IndexMap((), (0,))), [sizes]), Node(Elementwise("negative"), [bound])
    nodes = [size, Node(Bind(n), size.outputs), negated]
    stored = store_graph(Graph([bound, sizes], nodes, [*size.outputs], {bound: negated.outputs[0]}))
    manifest = SimpleNamespace(
        convention={"dims": [{"name": "n", "min": 1, "max": 9}], "axes": [[0, 0, 0]]},
        inputs=[{"shape": [9], "strides": [1]}, {"shape": [1], "strides": [1]}],
    )
    x = np.arange(4.0)
    assert compile_graph(*upgrade_graph(stored, manifest, (), ())).run(x) == [4]
    assert x.tolist() == [0, -1, -2, -3]
