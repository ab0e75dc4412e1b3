"""All that a call leaves to be seen, and whether two calls leave the same."""

import enum
import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

_NUMBER = re.compile(r"-?\d+\.\d*(?:e[-+]?\d+)?")
_MOST_PAIRED = 100  # Arrays that are tested, each against each, for shared memory.

# A path into the call's results and arguments, and the plain value that is there.
Facts = list[tuple[str, Any]]


def facts(roots: dict[str, Any], ignored: tuple[str, ...] = ()) -> Facts:
    """Flattens objects, but for their `ignored` attributes.

    Types are given by name, since each contender has a copy of the program's classes.
    """
    seen: set[int] = set()

    def walk(path: str, value: Any) -> Iterator[tuple[str, Any]]:
        yield f"the type of {path}", type(value).__qualname__.replace("CPUDispatcher", "function")
        if scipy.sparse.issparse(value):
            yield path, value.toarray()
        elif isinstance(value, np.ndarray | np.generic | int | float | complex | str | set):
            yield path, value
        elif isinstance(value, enum.Enum):
            yield path, value.name
        elif isinstance(value, np.random.Generator | np.random.RandomState):
            yield f"the next draw of {path}", value.random()
        elif isinstance(value, tuple | list):
            for index, item in enumerate(value):
                yield from walk(f"{path}[{index}]", item)
        elif isinstance(value, dict):
            for key, item in value.items():
                yield from walk(f"{path}[{key!r}]", item)
        elif hasattr(value, "__dict__") and not callable(value) and id(value) not in seen:
            seen.add(id(value))
            for name in sorted(vars(value).keys() - ignored):
                yield from walk(f"{path}.{name}", vars(value)[name])

    found = [fact for path, value in roots.items() for fact in walk(path, value)]
    arrays = [(path, x) for path, x in found if isinstance(x, np.ndarray)][:_MOST_PAIRED]
    for (first, a), (second, b) in itertools.combinations(arrays, 2):
        found.append((f"whether {first} shares memory with {second}", np.shares_memory(a, b)))
    return [(path, x.copy() if isinstance(x, np.ndarray) else x) for path, x in found]


def words_and_numbers(text: str) -> tuple[str, np.ndarray]:
    """Printed text, with its floats apart, since they may be rounded differently."""
    return _NUMBER.sub("#", text), np.array(_NUMBER.findall(text), float)


def difference(got: Facts, expected: Facts) -> str | None:
    """The first difference, in words."""
    for (path, ours), (wanted_path, theirs) in itertools.zip_longest(
        got, expected, fillvalue=("nothing", None)
    ):
        if path != wanted_path:
            return f"found {path} in place of {wanted_path}"
        if not _close(ours, theirs):
            return " ".join(f"{path} is {ours!r:.60}, not {theirs!r:.60}".split())
    return None


def _close(got: Any, expected: Any) -> bool:
    if not isinstance(expected, np.ndarray | np.generic | float | complex):
        return got == expected
    got, expected = np.asarray(got), np.asarray(expected)
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return False
    if expected.dtype.kind not in "fc":
        return np.array_equal(got, expected)
    tolerance = 1e-7 if np.finfo(expected.dtype).bits == 64 else 1e-4
    largest = np.abs(expected).max(initial=0, where=np.isfinite(expected))
    return np.allclose(got, expected, tolerance, tolerance * largest / 100, equal_nan=True)
