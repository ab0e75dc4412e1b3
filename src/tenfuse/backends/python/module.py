"""The names and top-level definitions of the module that is being written."""

import keyword
import re
from collections.abc import Container
from itertools import chain, count

from tenfuse.ir.indexing import axes_of
from tenfuse.ir.sizes import Shape, Size, Symbol, substitute, symbols_in

_IMPORTS = {
    "base64": "import base64",
    "math": "import math",
    "ml_dtypes": "import ml_dtypes",
    "np": "import numpy as np",
}
_BUILTINS_IN_USE = (
    "complex enumerate float int isinstance len max min next range reversed slice type"
)


class SourceModule:
    def __init__(self, entry: str) -> None:
        self.meanings: dict[str, object] = {}  # Objects with no source, such as host functions.
        self.text = ""
        self._reserved = {*_IMPORTS, *_BUILTINS_IN_USE.split(), *keyword.kwlist, "__debug__"}
        self._variables: set[str] = set()
        self._definitions: dict[tuple[str, int], str] = {}
        self._symbols: dict[Symbol, str] = {}
        self._counting_down: dict[Symbol, Size] = {}
        self.entry = self._reserve(entry)

    def variable(self, hint: str | None, live: Container[str]) -> str:
        """A name like `hint` for a local variable, other than those in `live`."""
        name = _unused(hint, self._reserved, live)
        self._variables.add(name)
        return name

    def name_symbol(self, symbol: Symbol, name: str) -> None:
        self._symbols[symbol] = name
        self._counting_down.pop(symbol, None)

    def count_down(self, counter: Symbol, trips: Size) -> None:
        """Makes the counter's name stand for the number of trips that remain."""
        self._counting_down[counter] = trips - 1 - counter.expr

    def size(self, size: Size, over: Shape = ()) -> str:
        # Innermost first, as a loop's trips may depend on the counters around it.
        for counter, remaining in reversed(self._counting_down.items()):
            size = substitute(size, {counter: remaining})
        symbols = symbols_in(size)
        axes = [axis for axis in axes_of(over) if axis in symbols]
        names = {symbol: self._symbols[symbol] for symbol in symbols.difference(axes)}
        for axis in axes:
            items = [":" if other == axis else "None" for other in axes_of(over)]
            subscript = f"[{', '.join(items)}]" if len(over) > 1 else ""
            names[axis] = f"np.arange({self.size(axis.extent)}){subscript}"
        stand_ins = {
            symbol: Symbol(f"<{k}>")
            for k, symbol in enumerate(sorted(names, key=names.__getitem__))
        }
        text = repr(substitute(size, {symbol: new.expr for symbol, new in stand_ins.items()}))
        if axes:
            text = text.replace("min(", "np.minimum(").replace("max(", "np.maximum(")
        for symbol, stand_in in stand_ins.items():
            text = text.replace(stand_in.name, names[symbol])
        return text

    def define(self, hint: str, definition: str, meaning: object = None) -> str:
        key = definition, id(meaning)
        if key not in self._definitions:
            self._definitions[key] = self._reserve(hint)
            if meaning is not None:
                self.meanings[self._definitions[key]] = meaning
        return self._definitions[key]

    def finish(self, function: str) -> None:
        parts = [text.replace("$", name, 1) for (text, _), name in self._definitions.items()]
        body = "\n\n\n".join([*parts, function])
        imports = [line for name, line in _IMPORTS.items() if f"{name}." in body]
        self.text = "\n".join(imports) + f"\n\n\n{body}\n"

    def _reserve(self, hint: str) -> str:
        name = _unused(hint, self._reserved, self._variables)
        self._reserved.add(name)
        return name


def _unused(hint: str | None, *taken: Container[str]) -> str:
    stem = re.sub(r"[^A-Za-z0-9_]+", "_", hint or "t")
    # A name that ends like an exception's could hide one that a check raises.
    stem = f"v{stem}" if stem[0].isdigit() else re.sub("(Error|Exception)$", r"\1_", stem)
    numbered = (f"{stem}_{n}" if hint else f"t{n}" for n in count(1))
    candidates = chain([stem] if hint else [], numbered)
    return next(name for name in candidates if not any(name in names for names in taken))
