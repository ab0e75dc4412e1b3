import json
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import tenfuse
from benchmarks.codegen.names import anonymous
from benchmarks.measure import Failure, race
from benchmarks.npbench_gradients import Loss
from benchmarks.public.agreement import difference, facts
from benchmarks.public.loss_trials import TOLERANCE, disagreement
from benchmarks.public.projects import Program, Project
from benchmarks.public.trials import trial
from benchmarks.public.unplotted import without_plotting
from benchmarks.roofline import floor_seconds
from benchmarks.suites import Npbench
from benchmarks.workload import OURS, Contender, Workload, load_module

ROOT = Path(__file__).parents[1]
PROGRAMS = {
    "doubling": "def kernel(x):\n    x *= 2\n",
    "opaque": "import zlib\ndef kernel(x):\n    return zlib.crc32(x.tobytes())\n",
    "crashing": "import os\ndef kernel(x):\n    os._exit(7)\n",
}
INITIALISE = "import numpy\ndef initialize(N):\n    return numpy.arange(float(N))\n"


def benchmarks(*arguments):
    command = [sys.executable, "-m", "benchmarks", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def make_suite(root):
    """A checkout in npbench's form."""
    folder = root / "npbench/benchmarks/small"
    folder.mkdir(parents=True)
    (root / "bench_info").mkdir()
    for name, source in PROGRAMS.items():
        (folder / f"{name}.py").write_text(INITIALISE)
        (folder / f"{name}_numpy.py").write_text(source)
        info = {
            "relative_path": "small",
            "module_name": name,
            "func_name": "kernel",
            "parameters": {"S": {"N": 8}},
            "init": {"func_name": "initialize", "input_args": ["N"], "output_args": ["x"]},
            "input_args": ["x"],
            "output_args": ["x"],
        }
        (root / f"bench_info/{name}.json").write_text(json.dumps({"benchmark": info}))
    return folder


def test_the_check_counts_only_programs_that_compile_and_agree(tmp_path):
    make_suite(tmp_path)
    crashing, doubling, opaque, total = benchmarks(
        "npbench", tmp_path, "--check"
    ).stdout.splitlines()
    assert "crashed with exit code 7" in crashing
    assert "agrees" in doubling
    assert "UnsupportedError" in opaque
    assert total.startswith("1 of 3")


def test_a_gradient_counts_written_arguments_and_must_match_finite_differences(tmp_path):
    make_suite(tmp_path)
    loss = Loss(Npbench(tmp_path / "bench_info/doubling.json", "S"))
    (gradient,) = loss.contenders()[1].run()[1]
    np.testing.assert_array_equal(gradient, 8 * np.arange(8.0))
    loss.check([gradient])
    with pytest.raises(Failure, match="WRONG ANSWER"):
        loss.check([gradient * 1.001])


class Logistic(Workload):
    """A map that doubles any error at each step, with a contender that starts `error` away."""

    def __init__(self, steps, error):
        self.steps, self.error = steps, error

    def inputs(self):
        return [np.array([0.3])]

    def contenders(self):
        def iterate(x):
            for _ in range(self.steps):
                x = 4 * x * (1 - x)
            return x

        return {
            "NumPy": partial(Contender, iterate),
            OURS: partial(Contender, lambda x: iterate(x + self.error)),
        }

    def smallest(self):
        return self if self.steps == 2 else Logistic(2, self.error)


def test_chaos_excuses_rounding_but_not_a_wrong_answer():
    assert "chaotic" in race(Logistic(200, 1e-15), 1).notes[OURS]
    for steps in (200, 3):
        with pytest.raises(Failure, match="WRONG ANSWER"):
            race(Logistic(steps, 1e-3), 1)


def test_a_peer_with_another_answer_is_marked(tmp_path):
    (make_suite(tmp_path) / "doubling_numba_n.py").write_text("def kernel(x):\n    x *= 3\n")
    done = benchmarks("npbench", tmp_path, "--only", "doubling", "--first-call")
    assert done.returncode == 0, done.stdout + done.stderr
    (peer,) = (line for line in done.stdout.splitlines() if line.startswith("  Numba"))
    assert peer.endswith("disagrees with NumPy")
    assert "kernels: 1;" in done.stdout
    assert "first call: tenfuse, cached" in done.stdout


@pytest.mark.parametrize("target", ["aarch64", "sm_90"])
def test_the_code_diff_marks_only_what_an_edit_changes(tmp_path, target):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    for folder in ("src", "benchmarks"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("*.pyc"))
    run("git", "init")
    run("git", "add", "src")
    run("git", "-c", "user.name=test", "-c", "user.email=test", "commit", "-m", "Start")
    example = tmp_path / "src/tenfuse/examples/tiles.py"
    example.write_text(example.read_text().replace("u[1:-1, 2:] + ", "u[1:-1, 2:] - "))

    options = "--target", target, "--cache", tmp_path / "cache", "--only", "halving"
    codegen = partial(run, sys.executable, "-m", "benchmarks.codegen", "HEAD", *options)
    done = codegen("--only", "tiles", "--diff")
    assert done.returncode == 1, done.stderr
    lines = [line.split() for line in done.stdout.splitlines()]
    assert ["examples/tiles", "DIFFERENT"] in lines
    assert ["gradients/halving", "same"] in lines
    assert any(line[:1] == ["@@"] for line in lines)
    again = codegen()
    assert again.returncode == 0
    assert "Compiling" not in again.stderr


LLVM_IR = """define void @task(ptr %a, ptr %b) {
start:
  %x = load float, ptr %a
  %y = call float @llvm.floor.f32(float %x)
  store float %y, ptr %b
  br label %start
}"""
TRITON = """@jit
def add_0(p0, p1):
    v0 = tl.load(p0, other=0)
    tl.store(p1, libdevice.floor(v0))

plan = {"Launch": {"name": "add_0", "blocks": 4}}"""


@pytest.mark.parametrize(
    ("code", "renamings", "changes"),
    [
        (LLVM_IR, {"task": "f", "start": "top", "%x": "%z"}, {"float %y": "float %x"}),
        (TRITON, {"add_0": "f", "v0": "x", "Launch": "Go"}, {"(p1": "(p0", ": 4": ": 8"}),
    ],
)
def test_the_code_diff_overlooks_names_and_nothing_else(code, renamings, changes):
    for old, new in renamings.items():
        assert anonymous(code.replace(old, new)) == anonymous(code)
    for old, new in {**changes, "floor": "ceil"}.items():
        assert anonymous(code.replace(old, new)) != anonymous(code)


SIMULATION = """
import matplotlib.pyplot as plt
import numpy as np

def main():
    u = np.eye(16)
    ax = plt.figure(figsize=(1, 1)).gca()
    for step in range(40):
        u = (u + np.roll(u, 1, 0)) / 2
        if step % 20 == 0:
            ax.imshow(u.T)
            plt.pause(3600)
    plt.savefig("last.png")
    return 0
"""
SCRIPT = """
import zlib
import numpy as np

def getEnergy(position, velocity, mass, strength):
    return (mass * velocity**2).sum()

def checksum(x):
    for _ in range(1000):
        x = np.sqrt(x + 1)
    return zlib.crc32(x.astype(int).tobytes())
"""


def check_out(root, repository, file, source):
    (root / repository).mkdir(parents=True)
    (root / repository / file).write_text(source)


def test_a_public_function_is_checked_and_timed(tmp_path):
    check_out(tmp_path, "pmocz/nbody-python", "nbody.py", SCRIPT)
    done = benchmarks("programs", tmp_path, "getEnergy", "--repeats", 1)
    _, row, extents, agreeing, against_numpy, *_ = done.stdout.splitlines()
    assert row.split()[:4] == ["nbody.getEnergy", "whole", "agrees", "agrees"]
    assert "1 whole, 0 in part" in extents
    assert agreeing.startswith("1 (100%)")
    assert against_numpy.startswith("Against NumPy")


def test_a_public_loss_is_checked_and_timed(tmp_path):
    root, residuals = "GeoStat-Framework/PyKrige/src/pykrige", "model(p, x) - y"
    check_out(
        tmp_path, root, "core.py", f"_variogram_residuals = lambda p, x, y, model, _: {residuals}"
    )
    model = "spherical_variogram_model = lambda p, x: p[0] * x / p[1] + p[2]"
    (tmp_path / root / "variogram_models.py").write_text(model)
    _, row, agreeing, cost = benchmarks("losses", tmp_path, "variogram").stdout.splitlines()
    assert row.split()[:2] == ["variogram", "agrees"]
    assert agreeing.startswith("1 of 1") and "compiled forward runs" in cost


def test_a_gradient_that_is_slightly_wrong_disagrees():
    x = np.array([0.5, 2.0, 30.0])
    assert disagreement(np.prod, x, 30.0, 30 / x) < TOLERANCE
    for wrong in 30 / x * [1, 1.0001, 1], np.zeros(3), np.full(3, np.nan):
        assert not disagreement(np.prod, x, 30.0, wrong) < TOLERANCE


def test_a_missing_checkout_is_named(tmp_path):
    done = benchmarks("programs", tmp_path, "getEnergy")
    assert done.returncode == 2
    assert "pmocz/nbody-python" in done.stderr


def test_a_function_that_python_finishes_compiles_in_part(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    check_out(tmp_path, "some/one", "checksums.py", SCRIPT)
    project = Project("some/one", "")
    program = Program(project, "checksums", "checksum", lambda _, rng: (rng.random(100),))
    strict, plain = (trial(program, tmp_path, strict, 0) for strict in (True, False))
    assert "checksums.py:11" in strict.refusal
    assert (plain.difference, plain.falls_back, plain.has_compiled_lines) == (None, True, True)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: setattr(x, "count", np.int64(1)),
        lambda x: setattr(x, "row", x.row.copy()),
        lambda x: setattr(x, "extra", None),
        lambda x: x.history.append(0.0),
        lambda x: x.grid.__imul__(1.00001),
    ],
    ids=["type", "sharing", "attribute", "length", "value"],
)
def test_any_change_of_an_object_is_a_difference(change):
    def state():
        return SimpleNamespace(grid=(grid := np.ones((2, 2))), row=grid[0], count=1, history=[])

    expected, changed = facts({"state": state()}), state()
    assert difference(facts({"state": changed}), expected) is None
    change(changed)
    assert difference(facts({"state": changed}), expected)


def test_a_simulation_without_its_plotting_returns_what_it_plotted(tmp_path):
    plt = pytest.importorskip("matplotlib.pyplot")
    (file := tmp_path / "spreading.py").write_text(SIMULATION)
    figures = plt.get_fignums()
    main, attributes = without_plotting(load_module(file).main)
    assert main().shape == (16, 16)
    assert plt.get_fignums() == figures
    assert {"imshow", "pause", "savefig"} <= attributes


def test_the_pictures_of_a_simulation_are_compared(tmp_path):
    pytest.importorskip("matplotlib")
    check_out(tmp_path, "pmocz/finitevolume-python", "finitevolume.py", SIMULATION)
    done = benchmarks("plotting", tmp_path, "finitevolume")
    assert done.stdout.splitlines()[1].split()[:4] == ["finitevolume", "3", "3", "3"]
    assert done.returncode == 0


def test_an_engine_has_a_roofline():
    engine = tenfuse.jit(lambda x: (x + 1, x.sum())).engine(np.ones(1000))
    assert floor_seconds([engine]) > 0
