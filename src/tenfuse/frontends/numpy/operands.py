"""The arguments of a host call: as graph values, and as the real objects that it gets."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenfuse.errors import UnsupportedError
from tenfuse.fake.array import FakeArray, FakeScalar
from tenfuse.fake.operand import Fake
from tenfuse.frontends.numpy import libraries
from tenfuse.frontends.numpy.containers import taken_apart
from tenfuse.frontends.numpy.forms import converted_back, variety_of
from tenfuse.frontends.numpy.standins import Foreign, Instance, session, type_of

# The objects that this call's host calls use, such as generators, by their slots.
OBJECTS: ContextVar[dict[int, Any]] = ContextVar("objects")


@dataclass
class _Transposed:
    """An array that the callee gets in Fortran's order."""

    array: FakeArray


class Operands:
    """A call's arguments, split into graph values and a way to make the real ones from arrays."""

    def __init__(self, tree: Any, keeps_types: bool = False) -> None:
        self.fakes: list[Fake] = []
        self.turned: dict[int, FakeArray] = {}  # The arrays whose transposes are among the fakes.
        self._keeps_types = keeps_types
        self._objects = session().host_objects
        self._build = self._builder(tree)
        self.values = [fake.value for fake in self.fakes]

    def _builder(self, item: Any) -> Callable[[Sequence[Any], dict[int, Any]], Any]:
        if isinstance(item, Fake):
            position, kind = len(self.fakes), type(item)
            self.fakes.append(item)
            if self._keeps_types and len((variety := variety_of(item)).types) > 1:
                types, which = variety.types, self._builder(variety.which)
                return lambda arrays, objects: converted_back(
                    types[which(arrays, objects)], arrays[position].item()
                )
            if kind is FakeArray:
                return lambda arrays, objects: np.asarray(arrays[position])
            if kind is FakeScalar:
                return lambda arrays, objects: arrays[position][()]
            return lambda arrays, objects: arrays[position].item()
        if isinstance(item, _Transposed):
            self.turned[len(self.fakes)] = item.array
            rows = self._builder(item.array.T)
            return lambda *given: rows(*given).T
        if isinstance(item, Instance) and (source := session().outside.origin(item)):
            if any(item.fields.changes()):  # type: ignore[union-attr]
                raise UnsupportedError(f"{source.path} is changed, and then given to a host call")
            item = Foreign(source.value, source)
        if isinstance(item, Foreign):
            slot = session().slot_of(item)
            return lambda arrays, objects: objects[slot]
        if parts := taken_apart(item):
            layout, builders = parts[0], list(map(self._builder, parts[1]))
            return lambda *given: layout.realise(*(build(*given) for build in builders))
        if not (libraries.is_literal(item) or libraries.is_fixed(item)):
            raise UnsupportedError(f"a {type_of(item).__name__} cannot be given to a host call")
        return lambda arrays, objects: item

    def objects(self) -> dict[int, Any]:
        return OBJECTS.get(self._objects)

    def real(self, arrays: Sequence[Any], objects: dict[int, Any] | None = None) -> Any:
        return self._build(arrays, self.objects() if objects is None else objects)


def has_unknown_layout(x: Any) -> bool:
    return type(x) is FakeArray and (x.has_guessed_layout or x.as_seen is not x)


def as_lapack_sees(x: Any) -> Any:
    """LAPACK works in place on a matrix in Fortran's order, and never on an array with gaps."""
    if has_unknown_layout(x):
        return _Transposed(x)
    if type(x) is not FakeArray or x.is_packed("C"):
        return x
    return _Transposed(x) if x.is_fortran else x.copy()
