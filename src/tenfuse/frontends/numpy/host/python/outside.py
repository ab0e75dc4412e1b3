"""Judges whether an operation that Python makes may use files or other processes.

Most libraries may. Those listed here do so only through functions with telling names.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from tenfuse.frontends.numpy.autodiff.python_flows import FILES, PRINTED, Channels
from tenfuse.frontends.numpy.host.python.reach import Reach

# These libraries keep no values in their globals.
_STATELESS = {
    *("abc", "argparse", "array", "ast", "base64", "bisect", "builtins", "cmath", "collections"),
    *("contextlib", "copy", "csv", "dataclasses", "datetime", "decimal", "enum", "fractions"),
    *("functools", "hashlib", "heapq", "inspect", "io", "itertools", "json", "math", "numbers"),
    *("operator", "pathlib", "pickle", "posixpath", "genericpath", "pprint", "queue", "random"),
    *("re", "statistics", "string", "struct", "textwrap", "thread", "threading", "time", "types"),
    *("typing", "uuid", "warnings", "weakref", "zlib", "logging", "sys", "tenfuse"),
    *("numpy", "scipy", "ml_dtypes", "pandas", "polars", "xarray", "sklearn", "sympy", "mpmath"),
    *("networkx", "numba", "tqdm", "rich", "yaml"),
}
_KNOWN = _STATELESS | {"os", "posix", "matplotlib", "seaborn"}

_EITHER = r"run|call|system|[pP]open|(posix_)?spawn\w*|memmap|open_memmap|io|environ"
_READS = re.compile(
    rf"{_EITHER}|(open|load|read|scan)(_\w+)?|loadtxt|imread|readlines?|genfromtxt|fromfile"
    r"|fromregex|pread|getenv|input"
)
_WRITES = re.compile(rf"{_EITHER}|\w*write\w*|\w*save\w*|dump|to_\w+|tofile|print|putenv")


def _package(module: str) -> str:
    return module.partition(".")[0].lstrip("_")


def _is_known(module: str) -> bool:
    return _package(module) in _KNOWN and "io" not in module.split(".")[1:]  # As in `scipy.io`.


def libraries_in(reach: Reach) -> set[str]:
    """The channels for the state of the libraries behind an object."""
    called = (x for x in reach.modules if _package(x) not in _STATELESS)
    held = (x for x in reach.classes if not _is_known(x))
    return {f"package {x.partition('.')[0]}" for x in (*called, *held)}


def channels(label: str, reaches: Iterable[Reach], is_call: bool) -> tuple[Channels, Channels]:
    """What an operation may read and write. Taking an item or an attribute is no call."""
    names, has_stream, is_unknown = {label.rpartition(".")[2]}, False, False
    for reach in reaches:
        names |= reach.names
        has_stream |= reach.has_stream
        is_unknown |= is_call and not all(map(_is_known, reach.modules | reach.classes))
    reads = {FILES} if is_unknown or has_stream or any(map(_READS.fullmatch, names)) else set()
    reads |= {FILES, PRINTED} if "getvalue" in names else set()
    writes = {FILES} if is_unknown or any(map(_WRITES.fullmatch, names)) else set()
    return frozenset(reads), frozenset(writes)
