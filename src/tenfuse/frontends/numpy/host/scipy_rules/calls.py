"""Calls of SciPy from inside a pullback."""

import importlib
from typing import Any

from tenfuse.frontends.numpy.values.current import current_context


def scipy_call(name: str, /, *args: Any, **keywords: Any) -> Any:
    """The result of a function of `scipy.linalg`, with its own derivative."""
    function = getattr(importlib.import_module("scipy.linalg"), name)
    return current_context().evaluator.call(function, *args, **keywords)
