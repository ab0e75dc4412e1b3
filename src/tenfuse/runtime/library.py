"""Host calls that an engine file can name: NumPy's linear algebra and SciPy, on plain arguments."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from tenfuse.errors import EngineError
from tenfuse.runtime.program import Array

LIBRARIES = ("numpy.linalg.", "scipy.")


@dataclass(frozen=True, eq=False)
class LibraryCall:
    """Calls the function of this full name, and returns its results as a flat list.

    Each argument is `["value", constant]`, or `["tuple" or "list", arguments]`, or
    `["array", "scalar" or "number", position among the operands]`.
    """

    function: str
    arguments: list[Any]
    keywords: dict[str, Any]

    def __call__(self, *operands: Array) -> list[Any]:
        def real(kind: str, contents: Any) -> Any:
            if kind in ("tuple", "list"):
                items = [real(*item) for item in contents]
                return items if kind == "list" else tuple(items)
            if kind == "value":
                return contents
            array = operands[contents]
            return array if kind == "array" else array[()] if kind == "scalar" else array.item()

        keywords = {name: real(*argument) for name, argument in self.keywords.items()}
        return _flat(library_function(self.function)(*real("list", self.arguments), **keywords))


@cache
def library_function(name: str) -> Callable[..., Any]:
    module, _, attribute = name.rpartition(".")
    if not name.startswith(LIBRARIES):
        raise EngineError(f"an engine may not call {name}")
    try:
        function: Callable[..., Any] = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError) as error:
        raise EngineError(f"the engine calls {name}, which is not installed") from error
    return function


def _flat(result: Any) -> list[Any]:
    if isinstance(result, tuple | list):
        return [leaf for item in result for leaf in _flat(item)]
    return [] if result is None else [result]
