"""The registry as users see it: with the rules of each front end that is installed.

A front end registers its rules when it is imported, so these functions import it first.
"""

import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any

from tenfuse.decompositions import registry
from tenfuse.decompositions.registry import Function, Table, names_of


def _load(names: Iterable[str]) -> None:
    """Imports the front ends that have rules for these operators or namespaces."""
    libraries = {name.partition(".")[0] for name in names}
    if "aten" in libraries:
        with suppress(ImportError):
            import tenfuse.frontends.torch
    if "onnx" in libraries:
        with suppress(ImportError):
            import tenfuse.frontends.onnx.capture  # noqa: F401


def _require_function(name: str) -> None:
    try:
        resolve_name(name)
    except AttributeError:
        raise ValueError(f"NumPy has no function {name}") from None


def register_decomposition(op: Any, table: Table | None = None) -> Callable[[Function], Function]:
    """Decorates a function, written with NumPy calls, that does the work of `op`.

    `op` is a name, an operator or a list of them. With no `table` it joins the core table.
    An operator from `torch.library` gets from it the fake rule and the gradient that it lacks.
    """
    names = names_of(op)
    _load(names)
    for name in names:
        if name.startswith("numpy."):
            _require_function(name)
    own = [name for name in names if not name.startswith(("numpy.", "onnx."))]
    operators = []
    if own and sys.modules.get("torch"):
        from tenfuse.frontends.torch import custom_ops

        operators = custom_ops.operators_named(own)

    def register(function: Function) -> Function:
        registry.register_decomposition(names, table)(function)
        if operators:
            custom_ops.register_missing_rules(operators, with_gradients=table is None)
        return function

    return register


def core_decompositions() -> Table:
    """A fresh table, to edit and pass to `build`. It imports torch and onnx, if installed."""
    _load(["aten", "onnx"])
    return registry.core_decompositions()


def get_decompositions(ops: Any) -> Table:
    """A new table with the core decompositions of `ops`. One that has none is left out."""
    _load(names_of(ops))
    return registry.get_decompositions(ops)
