"""Runs the GPU tests, then times isoneutral mixing on the GPU beside its peers.

usage: python -m benchmarks.gpu [--no-tests] [--torch FILE] [--pyhpc CHECKOUT]
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch

from benchmarks.workload import OURS, load_module
from tenfuse.frontends.torch import backend

CALLS, ROUNDS = 50, 9
PYHPC_SIZE = 2**20


class OnTorch:
    """A function that updates its own copies of the inputs on the GPU."""

    def __init__(self, function, inputs):
        self.function = function
        self.arguments = [torch.as_tensor(array).cuda() for array in inputs]

    def call(self):
        self.function(*self.arguments)

    def wait(self):
        torch.cuda.synchronize()

    def outcome(self):
        return [tensor.cpu().numpy() for tensor in self.arguments]


class OnJax:
    """A function that returns what the others write into their last arguments."""

    def __init__(self, path, inputs):
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        import jax

        jax.config.update("jax_enable_x64", True)
        self.function = load_module(path).isoneutral_diffusion_pre
        self.arguments = [jax.numpy.array(array) for array in inputs]

    def call(self):
        self.results = self.function(*self.arguments)

    def wait(self):
        for result in self.results:
            result.block_until_ready()

    def outcome(self):
        return [np.asarray(result) for result in self.results]


def torch_graph(path):
    """A module with `load_forward(device)` and `make_inputs()`."""
    module = load_module(path)
    inputs = module.make_inputs()

    def compiled(**settings):
        return OnTorch(
            torch.compile(module.load_forward("cuda"), fullgraph=True, **settings), inputs
        )

    eager = OnTorch(module.load_forward("cuda"), inputs)
    eager.call()
    return eager.outcome(), {
        "eager": lambda: OnTorch(eager.function, inputs),
        "Inductor": compiled,
        OURS: lambda: compiled(backend=backend, options={"strict": True}),
    }


def pyhpc(checkout):
    """We compile the NumPy source; JAX and PyTorch run the repository's rewrites."""
    import tenfuse

    folder = checkout / "benchmarks/isoneutral_mixing"
    inputs = load_module(folder / "__init__.py").generate_inputs(PYHPC_SIZE)
    program = load_module(folder / "isoneutral_numpy.py").isoneutral_diffusion_pre
    expected = [array.copy() for array in inputs]
    program(*expected)

    def ours():
        engine = tenfuse.jit(program, strict=True, device="cuda").engine(*inputs)
        return OnTorch(engine.run, inputs)

    return expected, {"JAX": lambda: OnJax(folder / "isoneutral_jax.py", inputs), OURS: ours}


def seconds_a_call(contender, calls):
    start = time.perf_counter()
    for _ in range(calls):
        contender.call()
    contender.wait()
    return (time.perf_counter() - start) / calls


def race(name, expected, makers):
    """Rows of the table. Our results must be right; a peer's that are not are only marked."""
    contenders, firsts, agrees = {}, {}, {}
    for who, make in makers.items():
        start = time.perf_counter()
        contenders[who] = make()
        seconds_a_call(contenders[who], 1)
        firsts[who] = time.perf_counter() - start
        pairs = zip(contenders[who].outcome()[::-1], expected[::-1])
        agrees[who] = all(np.allclose(g, e, rtol=1e-7, atol=1e-9, equal_nan=True) for g, e in pairs)
    if not agrees[OURS]:
        sys.exit(f"WRONG ANSWER in {name}")
    # Taking turns spreads any drift of the clock speed evenly.
    rounds = [[seconds_a_call(each, CALLS) for each in contenders.values()] for _ in range(ROUNDS)]
    medians = dict(zip(contenders, map(statistics.median, zip(*rounds))))
    return [
        f"{name:<14}{who:<10}{1e3 * median:>9.3f}{median / medians[OURS]:>11.2f}"
        f"{firsts[who]:>15.1f}{'' if agrees[who] else '  (disagrees)'}"
        for who, median in medians.items()
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--no-tests", action="store_true")
    parser.add_argument("--torch", type=Path, help=torch_graph.__doc__)
    parser.add_argument("--pyhpc", type=Path, help="a checkout of dionhaefner/pyhpc-benchmarks")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU")
    status = 0
    if not options.no_tests:
        tests = Path(__file__).parents[1] / "tests/backends/gpu"
        command = [sys.executable, "-m", "pytest", "-q", "-n", "auto", str(tests)]
        status = subprocess.call(command, env=os.environ | {"TENFUSE_DEVICE": "cuda"})
    rows = race("torch graph", *torch_graph(options.torch)) if options.torch else []
    rows += race("pyhpc", *pyhpc(options.pyhpc)) if options.pyhpc else []
    print(f"{torch.cuda.get_device_name()}, float64, arrays on the GPU")
    print(f"{'':<24}{'ms a call':>9}{'/ tenfuse':>11}{'first call, s':>15}", *rows, sep="\n")
    sys.exit(status)


if __name__ == "__main__":
    main()
