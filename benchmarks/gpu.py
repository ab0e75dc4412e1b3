"""Runs the GPU tests, then times programs on the GPU beside eager PyTorch, Inductor and JAX.

usage: python -m benchmarks.gpu [--no-tests] [--isoneutral FILE CHECKOUT]
"""

import argparse
import copy
import os
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch

import tenfuse
from benchmarks.models import demucs
from benchmarks.workload import OURS, load_module

ROUNDS = 9
ROUND_SECONDS = 0.05
LEAST_DECIBELS = 40


class OnTorch:
    """A function with its own copies of the inputs on the GPU, which it may overwrite."""

    def __init__(self, function, inputs):
        self.function, self.arguments = function, [tensor.cuda() for tensor in inputs]

    def call(self):
        self.result = self.function(*self.arguments)

    def wait(self):
        torch.cuda.synchronize()

    def outcome(self):
        tensors = [self.result] if torch.is_tensor(self.result) else self.arguments
        return [tensor.cpu().numpy() for tensor in tensors]


class OnJax:
    """A function that returns the new values of its last `written` arguments."""

    def __init__(self, path, inputs, written, donates):
        import jax

        jax.config.update("jax_enable_x64", True)
        self.kept = len(inputs) - written
        donated = range(self.kept, len(inputs)) if donates else ()
        function = load_module(path).isoneutral_diffusion_pre
        self.function = jax.jit(function, donate_argnums=tuple(donated))
        self.arguments = [jax.numpy.array(tensor.numpy()) for tensor in inputs]

    def call(self):
        self.arguments[self.kept :] = self.function(*self.arguments)

    def wait(self):
        for array in self.arguments[self.kept :]:
            array.block_until_ready()

    def outcome(self):
        return [np.array(array) for array in self.arguments]


def first_outcome(contender):
    contender.call()
    return contender.outcome()


class Isoneutral:
    """PyTorch runs the captured graph, JAX its own rewrite, and we the NumPy source too."""

    name = "isoneutral mixing, float64"

    def __init__(self, graph, checkout):
        module, self.folder = load_module(graph), checkout / "benchmarks/isoneutral_mixing"
        self.load, self.inputs = partial(module.load_forward, "cuda"), module.make_inputs()
        self.expected = first_outcome(OnTorch(self.load(), self.inputs))

    def peers(self):
        yield "eager", OnTorch(self.load(), self.inputs)
        yield "Inductor", OnTorch(torch.compile(self.load(), fullgraph=True), self.inputs)
        graphed = torch.compile(self.load(), fullgraph=True, mode="reduce-overhead")
        contender = OnTorch(graphed, self.inputs)
        for tensor in contender.arguments:  # Or it would not record a function that writes to them.
            torch._dynamo.mark_static_address(tensor)
        yield "Inductor, CUDA graphs", contender
        for name, donates in (("JAX", False), ("JAX, donating", True)):
            yield name, OnJax(self.folder / "isoneutral_jax.py", self.inputs, 7, donates)

    def ours(self):
        settings = {"backend": "tenfuse", "fullgraph": True, "options": {"strict": True}}
        yield OURS, OnTorch(torch.compile(self.load(), **settings), self.inputs)
        program = load_module(self.folder / "isoneutral_numpy.py").isoneutral_diffusion_pre
        engine = tenfuse.build(program, *(x.numpy() for x in self.inputs), device="cuda")
        yield f"{OURS}, NumPy source", OnTorch(engine.run, self.inputs)

    def judge(self, outcome):
        close = partial(np.allclose, rtol=1e-7, atol=1e-9, equal_nan=True)
        agrees = all(map(close, outcome, self.expected))
        return agrees, "agrees" if agrees else "disagrees"


class Demucs:
    """Each result is compared with that of eager PyTorch in float32 on the CPU."""

    name = "Demucs, fp16"

    def __init__(self):
        torch.manual_seed(0)
        self.model, self.inputs = demucs()
        self.expected = self.model(*self.inputs).double().numpy()

    def peers(self):
        torch.backends.cudnn.benchmark = True
        model, in_halves = copy.deepcopy(self.model).cuda(), torch.autocast("cuda", torch.float16)
        yield "eager, autocast", OnTorch(in_halves(model), self.inputs)
        yield "Inductor, autocast", OnTorch(in_halves(torch.compile(model)), self.inputs)

    def ours(self):
        engine = tenfuse.build(self.model, *self.inputs, device="cuda", precision="fp16")
        yield OURS, OnTorch(engine, self.inputs)

    def judge(self, outcome):
        noise = np.square(outcome[0] - self.expected).sum()
        decibels = 10 * np.log10(np.square(self.expected).sum() / noise)
        return decibels >= LEAST_DECIBELS, f"{decibels:.1f} dB"


def seconds_a_call(contender, calls):
    contender.wait()
    start = time.perf_counter()
    for _ in range(calls):
        contender.call()
    contender.wait()
    return (time.perf_counter() - start) / calls


def entered(workload, contenders):
    """Each contender, compiled and warm, with a verdict. Our answers must be right."""
    entries = {}
    for who, contender in contenders:
        is_right, verdict = workload.judge(first_outcome(contender))
        if who.startswith(OURS) and not is_right:
            sys.exit(f"WRONG ANSWER from {who} in {workload.name}: {verdict}")
        seconds_a_call(contender, 5)
        entries[who] = contender, verdict
    return entries


def race(entries):
    """Rows of the table. Taking turns spreads any drift of the clock speed evenly."""
    contenders = [contender for contender, _ in entries.values()]
    counts = [max(int(ROUND_SECONDS / seconds_a_call(each, 5)), 5) for each in contenders]
    rounds = [list(map(seconds_a_call, contenders, counts)) for _ in range(ROUNDS)]
    times = dict(zip(entries, zip(*rounds)))
    for who, (_, verdict) in entries.items():
        median, spread = statistics.median(times[who]), max(times[who]) - min(times[who])
        ratio = median / statistics.median(times[OURS])
        yield f"  {who:<26}{1e3 * median:>10.3f}{spread / median:>8.0%}{ratio:>11.2f}  {verdict}"


def parsed_options():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--no-tests", action="store_true")
    parser.add_argument(
        "--isoneutral",
        nargs=2,
        type=Path,
        metavar=("FILE", "CHECKOUT"),
        help="a module with load_forward(device) and make_inputs(), and pyhpc-benchmarks",
    )
    return parser.parse_args()


@torch.no_grad()
def main():
    options = parsed_options()
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU")
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    folder = Path(__file__).parents[1] / "tests/backends/gpu"
    command = [sys.executable, "-m", "pytest", "-q", "-n", "auto", str(folder)]
    environment = os.environ | {"TENFUSE_DEVICE": "cuda", "OMP_NUM_THREADS": "1"}
    tests = None if options.no_tests else subprocess.Popen(command, env=environment)
    workloads = [Isoneutral(*options.isoneutral)] if options.isoneutral else []
    status = tests.wait() if tests else 0  # Every compiler times its choices, so needs the GPU.
    rows = []
    for workload in (*workloads, Demucs()):
        entries = entered(workload, workload.peers()) | entered(workload, workload.ours())
        rows += [workload.name, *race(entries)]
    heading = f"{torch.cuda.get_device_name():<28}{'ms a call':>10}{'spread':>8}{'/ tenfuse':>11}"
    print(heading, *rows, sep="\n")
    sys.exit(status)


if __name__ == "__main__":
    main()
