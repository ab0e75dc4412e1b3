"""The settings of primitives as JSON. A value that JSON lacks is an object keyed by its kind.

Sizes are sums of atoms, which stand in a table so that each is written once.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tenfuse.errors import UnsupportedError
from tenfuse.ir import sizes
from tenfuse.ir.graph import ArrayType
from tenfuse.ir.indexing import Axis, IndexMap
from tenfuse.runtime import error_name
from tenfuse.runtime.archive import Blobs, dtype_named
from tenfuse.runtime.container import Bytes
from tenfuse.runtime.host import HostFunction

_INLINE_BYTES = 64
_ATOMS: dict[str, type[sizes.Atom]] = {
    "axis": Axis,
    "symbol": sizes.Symbol,
    "product": sizes.Product,
    "quotient": sizes.Quotient,
    "remainder": sizes.Remainder,
    "minimum": sizes.Minimum,
    "maximum": sizes.Maximum,
}


class Writer:
    def __init__(self, functions: Sequence[HostFunction]) -> None:
        self.atoms: list[Any] = []
        self.blobs = Blobs()
        self._numbers: dict[sizes.Atom, int] = {}
        self._functions = {id(function): number for number, function in enumerate(functions)}

    def write(self, item: Any) -> Any:
        match item:
            case np.generic():
                return self.write(item.item())
            case None | int() | str():
                return item
            case float():
                return item if math.isfinite(item) else {"float": repr(item)}
            case ArrayType():
                return {"array": [item.dtype.name, self.write(item.shape)]}
            case tuple():
                return [*map(self.write, item)]
            case sizes.Expr():
                terms = ([factor, self._atom(atom)] for atom, factor in item.terms.items())
                return {"sum": [item.constant, *terms]}
            case sizes.Symbol():
                return {"symbol": self._atom(item)}
            case IndexMap():
                return {"map": self.write((item.shape, item.index))}
            case np.dtype():
                return {"dtype": item.name}
            case bytes() | memoryview():
                inline = len(item) <= _INLINE_BYTES
                return {"hex": item.hex()} if inline else {"data": self.blobs.number(item)}
            case type() if issubclass(item, Exception):
                return {"error": error_name(item)}
            case _ if id(item) in self._functions:
                return {"host": self._functions[id(item)]}
        raise UnsupportedError(f"a setting of type {type(item).__name__} has no stored form")

    def _atom(self, atom: sizes.Atom) -> int:
        if atom not in self._numbers:
            kind = next(name for name, cls in _ATOMS.items() if isinstance(atom, cls))
            parts: tuple[Any, ...] = atom.operands
            if isinstance(atom, Axis):
                parts = atom.position, atom.extent
            elif isinstance(atom, sizes.Symbol):
                parts = atom.name, atom.low, atom.high
                parts += () if atom.typical is None else (atom.typical,)
            self.atoms.append([kind, *self.write(parts)])
            self._numbers[atom] = len(self.atoms) - 1
        return self._numbers[atom]


class Reader:
    def __init__(
        self,
        atoms: Sequence[Any],
        blobs: Sequence[Bytes],
        functions: Sequence[HostFunction],
        errors: Iterable[type[Exception]],
    ) -> None:
        self._blobs, self._functions = blobs, functions
        self._errors = {error_name(error): error for error in errors}
        self._atoms: list[sizes.Atom] = []
        for kind, *parts in atoms:
            self._atoms.append(_ATOMS[kind](*self.read(parts)))

    def read(self, data: Any) -> Any:
        match data:
            case list():
                return tuple(map(self.read, data))
            case {"sum": [constant, *terms]}:
                return sizes.Expr({self._atoms[atom]: factor for factor, atom in terms}, constant)
            case {"array": [dtype, shape]}:
                return ArrayType(dtype_named(dtype), self.read(shape))
            case {"map": parts}:
                return IndexMap(*self.read(parts))
            case {"symbol": number}:
                return self._atoms[number]
            case {"dtype": name}:
                return dtype_named(name)
            case {"float": text}:
                return float(text)
            case {"hex": text}:
                return bytes.fromhex(text)
            case {"data": number}:
                return self._blobs[number]
            case {"error": name}:
                return self._errors[name]
            case {"host": number}:
                return self._functions[number]
            case dict():
                raise ValueError(f"{list(data)} is no kind of setting")
        return data
