"""The table of samples that checks the rules. Each file in `tests/transforms/samples` has a part.

A sample is a NumPy function and its operands. An operand is a shape, for standard normal numbers;
a `Uniform`; or an array. All operands are batched, and the floats among them are differentiated.
"""

import runpy
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Uniform:
    low: float
    high: float
    shape: tuple[int, ...] = (3,)


@dataclass(frozen=True)
class Sample:
    function: Callable
    operands: tuple
    order: int  # Of the highest derivative that is checked: 0, 1 or 2.
    tolerance: float  # Relative, against finite differences.
    is_eager: bool  # If not, it runs only on fakes, and the NumPy back end is its reference.
    is_batched: bool = True

    def arguments(self, seed=0):
        generator = np.random.default_rng(seed)

        def drawn(operand):
            if isinstance(operand, Uniform):
                return generator.uniform(operand.low, operand.high, operand.shape)
            if type(operand) is tuple:
                return generator.normal(size=operand)
            given = np.array(operand)  # Each item of a batch gets a slightly different one.
            return np.asarray(
                given * (1 - seed / 64) if given.dtype.kind in "fc" else np.roll(given, seed)
            )

        return [*map(drawn, self.operands)]


def sample(function, *operands, order=2, tolerance=1e-5, is_eager=True):
    return Sample(function, operands, order, tolerance, is_eager)


def composite(function, *operands):
    """A formula over rules that have their own samples. Only its first derivatives are checked."""
    return replace(sample(function, *operands, order=1), is_batched=False)


def all_samples():
    paths = sorted((Path(__file__).parents[1] / "transforms/samples").glob("*.py"))
    tables = {path.stem: runpy.run_path(str(path))["SAMPLES"] for path in paths}
    return {f"{family}-{name}": each for family in tables for name, each in tables[family].items()}
