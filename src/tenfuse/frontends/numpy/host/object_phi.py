"""The phi of library objects, such as a factorisation that a loop renews now and then.

Each incoming path leaves its object in a slot of its own, and carries that slot's number.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from tenfuse.decompositions.basics import as_array
from tenfuse.frontends.numpy.host.emit import emit_call
from tenfuse.frontends.numpy.host.operands import Operands
from tenfuse.frontends.numpy.host.python.objects import PythonObject
from tenfuse.frontends.numpy.host.python.phi import PythonPhi
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.guards import MISSING
from tenfuse.frontends.numpy.values.library_objects import (
    LibraryObject,
    is_library_object,
    watch_outer,
)
from tenfuse.frontends.numpy.values.locations import DEAD
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.phi import (
    Leaf,
    MaybeNonePhi,
    MaybeUnboundPhi,
    MergedObjects,
    Phi,
)
from tenfuse.frontends.numpy.values.proxies import MaybeNone, MaybeUnbound
from tenfuse.frontends.numpy.values.undo_log import Savepoint
from tenfuse.ir.dtypes import FLOAT64
from tenfuse.ir.graph import ArrayType
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import FakeNumber

_NO_SLOT = -1.0


@dataclass
class ObjectPhi(Phi):
    """Objects of one class. The leaf is a float, so that it can serve as the object's token."""

    cls: type
    shape_key: Any
    objects: Sequence[OpaqueObject] = field(compare=False)

    def flatten(self, value: Any, merged: MergedObjects) -> list[Leaf]:
        if value is DEAD:
            return [as_array(_NO_SLOT).value]
        operands = Operands(value)
        slot = current_context().slot_of(OpaqueObject(value.sample, None))

        def leave(*_: Any) -> list[float]:
            operands.objects()[slot] = operands.real(())
            return [float(slot)]

        return list(emit_call("an object's phi", leave, operands, [ArrayType(FLOAT64, ())]))

    def build(self, leaves: Iterator[Any], merged: MergedObjects) -> Any:
        token, joined = next(leaves), LibraryObject(self.objects[-1].sample, "a loop or a branch")
        joined.token, joined.shape_key = FakeArray.holding(token), self.shape_key
        # Which of them it is depends on the path, so none of them may change from now on.
        for other in (*self.objects, OpaqueObject(joined.sample, None)):
            joined.relate(other)
        operands, slot = Operands(FakeNumber(token)), current_context().slot_of(joined, False)

        def take(number: Any) -> None:
            if number != _NO_SLOT:
                operands.objects()[slot] = operands.objects()[int(number)]

        emit_call("an object's phi", take, operands, ())
        return joined


def object_phi(values: Sequence[Any], savepoint: Savepoint) -> Phi | None:
    """The phi of a variable that holds library objects, if they differ; else None."""
    values = [x for x in values if x is not DEAD]
    for wrapper, absent, kind in (
        (MaybeUnbound, MISSING, MaybeUnboundPhi),
        (MaybeNone, None, MaybeNonePhi),
    ):
        if any(x is absent or isinstance(x, wrapper) for x in values):
            present = [x.value if isinstance(x, wrapper) else x for x in values if x is not absent]
            return (phi := object_phi(present, savepoint)) and kind(phi)
    if values and all(isinstance(x, PythonObject) for x in values):
        is_same = all(x is values[0] for x in values)
        is_old = values[0].source or id(values[0]) in savepoint.known
        return None if is_same and is_old else PythonPhi.of(values)
    are_objects = all(type(x) in (OpaqueObject, LibraryObject) for x in values)
    if not (values and are_objects) or len({type(x.sample) for x in values}) > 1:
        return None
    is_new = any(not x.source and id(x) not in savepoint.known for x in values)
    differs = is_new or any(x is not values[0] for x in values)
    # No write to an array could be traced to an object that has passed through a phi.
    holds_arrays = any(isinstance(x, LibraryObject) and (x.holds or x.lent) for x in values)
    if holds_arrays or not (differs and is_library_object(values[0].sample)):
        return None
    watch_outer(values)
    keys = {x.shape_key for x in values}
    return ObjectPhi(type(values[0].sample), keys.pop() if len(keys) == 1 else None, values)
