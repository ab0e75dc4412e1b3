"""Random programs, with thresholds lowered so that small arrays take the paths of large ones.

FUZZ_SEEDS=5000 runs more of them.
"""

import os

import numpy as np
import pytest
from fuzz.random_graphs import random_program
from fuzz.random_stencils import random_stencil
from support.graphs import interpret

import tenfuse
from tenfuse.driver.compiler import compile_graph
from tenfuse.runtime import get_num_threads, set_num_threads

SEEDS = range(int(os.environ.get("FUZZ_SEEDS", 60)))


@pytest.fixture(autouse=True)
def eager_scheduler(monkeypatch):
    lowered = "lowering.min_swapped_bytes=1 threads.min_trips=1 threads.min_work=0"
    monkeypatch.setenv("TENFUSE_OVERRIDE", lowered)
    threads = get_num_threads()
    set_num_threads(3)
    yield
    set_num_threads(threads)


@pytest.mark.parametrize("seed", SEEDS)
def test_graphs_with_loops_and_branches(seed):
    graph, arguments = random_program(seed)
    expected = interpret(graph, *arguments)
    arrays = [np.array(argument) for argument in arguments]
    for got, want in zip([*compile_graph(graph).run(*arrays), *arrays], expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("seed", SEEDS)
def test_stencils(seed, monkeypatch, tmp_path):
    monkeypatch.setenv("TENFUSE_OVERRIDE", f"tiling.tile_bytes={[32768, 1024][seed % 2]}", " ")
    if seed % 3 == 0 and os.uname().machine == "x86_64":
        monkeypatch.setenv("TENFUSE_TARGET", "x86-64-v3")
    source, make_arguments = random_stencil(seed)
    path, namespace = tmp_path / "stencil.py", {"np": np}
    path.write_text(source)
    exec(compile(source, path, "exec"), namespace)
    eager, compiled = make_arguments(), make_arguments()
    expected = [*namespace["f"](*eager), *eager]
    results = [*tenfuse.jit(namespace["f"], strict=True)(*compiled), *compiled]
    tolerance = {4: 1e-3, 8: 1e-10}[eager[0].itemsize]
    for got, want in zip(results, expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, err_msg=source)
