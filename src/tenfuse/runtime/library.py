"""Host calls that an engine file can name: NumPy's linear algebra and SciPy, on plain arguments.

Pickled engines name `LibraryCall`, so it must stay in this module.
"""

import importlib
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cache, lru_cache
from typing import Any

from tenfuse.errors import EngineError
from tenfuse.runtime.contracts import Call, Contract, held_arrays, leaves_of
from tenfuse.runtime.host import HostFunction
from tenfuse.runtime.program import Array, HostCallInfo
from tenfuse.runtime.quick_contracts import quick

LIBRARIES = ("numpy.linalg.", "scipy.", "tenfuse.runtime.linalg.")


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
        call = _written_out(self.function, json.dumps([self.arguments, self.keywords]))
        if self.contract:
            return self.contract.fulfil(call, operands)[0]
        return [leaf for leaf in leaves_of(call([*operands])) if leaf is not None]

    def specialised(self, call: HostCallInfo) -> HostFunction:
        if not self.contract:
            return (lambda *operands: held_arrays()) if self.collects else self
        written_out = _written_out(self.function, json.dumps([self.arguments, self.keywords]))
        return quick(self.contract, written_out, call.operands) or self


@lru_cache(1024)
def _written_out(function: str, arguments: str) -> Call:
    """The call as one Python expression. What a file has given appears in it only as numbers."""
    constants: list[Any] = []

    def constant(value: Any) -> str:
        constants.append(value)
        return f"constants[{len(constants) - 1}]"

    def real(kind: str, contents: Any) -> str:
        if kind in ("tuple", "list"):
            items = "".join(f"{real(*item)}, " for item in contents)
            return f"[{items}]" if kind == "list" else f"({items})"
        if kind == "value":
            return constant(contents)
        return f"operands[{contents:d}]" + {"array": "", "scalar": "[()]"}.get(kind, ".item()")

    positional, named = json.loads(arguments)
    given = [real(*item) for item in positional]
    if named:
        pairs = (f"{constant(name)}: {real(*item)}" for name, item in named.items())
        given.append(f"**{{{', '.join(pairs)}}}")
    names = {"function": library_function(function), "constants": constants}
    call: Call = eval(f"lambda operands: function({', '.join(given)})", names)
    return call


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
