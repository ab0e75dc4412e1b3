"""A case is one call, at one dtype and size."""

import ast
import linecache
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.sweep.calls import calls_of, resolve
from benchmarks.sweep.operands import TYPED, UNTYPED, operand

_COVERAGE = Path(__file__).resolve().parents[2] / "docs" / "coverage.md"


@dataclass(frozen=True)
class Case:
    name: str
    call: str
    dtype: str
    size: str

    def __str__(self) -> str:
        return f"{self.call} {self.dtype} {self.size}"

    def function(self) -> Callable[..., Any]:
        source = f"def call({', '.join(_operand_names(self.call))}):\n    return {self.call}\n"
        file = f"<sweep {self.call}>"
        linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
        scope = {"np": np, "__name__": __name__}
        exec(compile(source, file, "exec"), scope)
        return scope["call"]

    def arguments(self) -> list[Any]:
        """New copies, since some calls write to theirs."""
        values = (operand(name, self.dtype, self.size) for name in _operand_names(self.call))
        return [value.copy() if isinstance(value, np.ndarray) else value for value in values]


def _operand_names(call: str) -> list[str]:
    names = {node.id for node in ast.walk(ast.parse(call)) if isinstance(node, ast.Name)}
    return sorted(names & (TYPED.keys() | UNTYPED.keys()))


def covered() -> list[str]:
    """The functions that the coverage page lists."""
    rows = re.findall(r"(?m)^\|.*", _COVERAGE.read_text().partition("## NumPy")[2])
    return sorted(re.findall(r"`([\w.]+)`", " ".join(rows)))


def cases(names: Sequence[str], dtypes: Sequence[str], sizes: Sequence[str]) -> Iterator[Case]:
    """Two names for one function, such as `abs` and `absolute`, share their cases."""
    distinct = {resolve(name): name for name in names}.values()
    for size in sizes:
        for dtype in dtypes:
            for name in distinct:
                for call in calls_of(name):
                    if dtype == dtypes[0] or TYPED.keys() & _operand_names(call):
                        yield Case(name, call, dtype, size)
