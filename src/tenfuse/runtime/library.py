"""Host calls that an engine file can name: NumPy's linear algebra and SciPy, on plain arguments.

Pickled engines name `LibraryCall`, so it must stay in this module.
"""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from typing import Any

from tenfuse.errors import EngineError
from tenfuse.runtime.contracts import Contract, held_arrays, leaves_of
from tenfuse.runtime.program import Array

LIBRARIES = ("numpy.linalg.", "scipy.")


@dataclass(frozen=True, eq=False)
class LibraryCall:
    """Calls the function of this full name, and returns its results as a flat list.

    Each argument is `["value", constant]`, or `["tuple" or "list", arguments]`, or
    `["array", "scalar" or "number", position among the operands]`. A file may give no `contract`.
    """

    function: str
    arguments: list[Any]
    keywords: dict[str, Any]
    contract: Contract | None = None
    collects: bool = False  # Whether it only takes that call's results of open length.

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_json(fields: dict[str, Any]) -> "LibraryCall":
        contract = Contract(**fields["contract"]) if fields.get("contract") else None
        return replace(LibraryCall(**fields), contract=contract)

    def __call__(self, *operands: Array) -> list[Any]:
        if self.collects:
            return held_arrays()
        if self.contract:
            return self.contract.fulfil(self._call, operands)[0]
        return [leaf for leaf in leaves_of(self._call(operands)) if leaf is not None]

    def _call(self, operands: Sequence[Array]) -> Any:
        def real(kind: str, contents: Any) -> Any:
            if kind in ("tuple", "list"):
                items = [real(*item) for item in contents]
                return items if kind == "list" else tuple(items)
            if kind == "value":
                return contents
            array = operands[contents]
            return array if kind == "array" else array[()] if kind == "scalar" else array.item()

        keywords = {name: real(*argument) for name, argument in self.keywords.items()}
        return library_function(self.function)(*real("list", self.arguments), **keywords)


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
