"""What a suite supplies: programs, their inputs, and each contender's way to run them."""

import copy
import dataclasses
import importlib.util
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

import tenfuse

OURS = "tenfuse"

# What one call returns, and each argument as the call leaves it.
Outcome = tuple[list[np.ndarray], list[list[np.ndarray]]]


def load_module(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(path.stem, path)
    # Numba's own cache finds a function's module again by name.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def leaves(value: Any) -> list[np.ndarray]:
    """The arrays and numbers inside `value`. Those of NumPy and PyTorch are not copied."""
    if dataclasses.is_dataclass(value):
        value = list(vars(value).values())
    if isinstance(value, tuple | list):
        return [leaf for item in value for leaf in leaves(item)]
    return [] if value is None else [np.asarray(value)]


class Contender:
    """A function with its own copy of the inputs, which it may overwrite."""

    build_seconds: float | None = None  # If it was compiled ahead of time.

    def __init__(self, function: Callable[..., Any], inputs: list[Any]) -> None:
        self.function, self.inputs = function, inputs
        self.arguments = copy.deepcopy(inputs)

    def run(self) -> tuple[float, Any]:
        """The seconds that one call takes on restored inputs, and its results."""
        self.restore()
        start = time.perf_counter()
        results = self.function(*self.arguments)
        return time.perf_counter() - start, results

    def restore(self) -> None:
        for argument, original in zip(leaves(self.arguments), leaves(self.inputs)):
            np.copyto(argument, original)

    def outcome(self) -> Outcome:
        _, results = self.run()
        return copy.deepcopy((leaves(results), [leaves(x) for x in self.arguments]))

    def engines(self) -> list[Any]:
        return []


class Jitted(Contender):
    def __init__(self, function: Callable[..., Any], inputs: list[Any]) -> None:
        super().__init__(tenfuse.jit(function, strict=True), inputs)

    def engines(self) -> list[Any]:
        return [self.function.engine(*self.arguments)]


class Jax(Contender):
    """Runs in 64 bits on all cores, from arrays already on the device, until the results exist."""

    def __init__(self, load: Callable[[], Callable[..., Any]], inputs: list[Any]) -> None:
        import jax

        jax.config.update("jax_enable_x64", True)  # Before the program makes any constant.
        function = load()
        self.function = lambda *arguments: jax.block_until_ready(function(*arguments))
        self.arguments = jax.block_until_ready(
            [jax.numpy.array(x) if isinstance(x, np.ndarray) else x for x in inputs]
        )

    def restore(self) -> None:
        """JAX's arrays never change."""


class Workload:
    """One program. It holds no data, so that a fresh process can be given it."""

    name: str
    reference = "NumPy"

    @property
    def title(self) -> str:
        return self.name

    def inputs(self) -> list[Any]:
        raise NotImplementedError

    def contenders(self) -> dict[str, Callable[[list[Any]], Contender]]:
        """How to set each one up, given the inputs. Variants are named as in "Numba parallel"."""
        raise NotImplementedError

    def written(self) -> list[int]:
        """The positions of the arguments that a peer must compute, besides the results."""
        return []

    def smallest(self) -> "Workload":
        return self

    def remarks(self, ours: Contender, got: list[Any], expected: list[Any]) -> list[str]:
        """More for the report, given our results and the reference's."""
        return []

    def close(self, got: np.ndarray, expected: np.ndarray) -> bool:
        return np.allclose(got, expected, rtol=1e-7, atol=1e-9, equal_nan=True)
