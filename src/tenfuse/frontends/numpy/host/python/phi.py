"""The phi of Python's objects. Each path leaves its object in a slot, and carries its number."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import Any

from tenfuse.decompositions.basics import as_array
from tenfuse.frontends.numpy.autodiff.python_flows import Step, StepFunction
from tenfuse.frontends.numpy.host.operands import Operands
from tenfuse.frontends.numpy.host.python.objects import Access, PythonObject
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.locations import DEAD
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.phi import Leaf, MergedObjects, Phi
from tenfuse.frontends.numpy.values.python_notes import Reason
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.graph import ArrayType
from tenfuse.ops import HostCall

_LABEL, _NO_SLOT = "an object's phi", -1
_JOINED = frozenset([object()])  # The one channel of all objects that have passed through a phi.


@dataclass
class PythonPhi(Phi):
    kind: type | None
    objects: Sequence[PythonObject] = field(compare=False)

    @staticmethod
    def of(objects: Sequence[PythonObject]) -> PythonPhi:
        kind, *others = {x.kind for x in objects}
        return PythonPhi(None if others else kind, objects)

    def flatten(self, value: Any, merged: MergedObjects) -> list[Leaf]:
        if value is DEAD:
            return [as_array(_NO_SLOT).value]
        context, objects, access = current_context(), Operands(()).objects, _access_of(value)
        own, slot = context.slot_of(value), context.slot_of(OpaqueObject(None, None))

        def leave() -> list[Any]:
            objects()[slot] = objects()[own]
            return [slot]

        reason = Reason(value.calls.line, f"it passes on {value.description}")
        step = Step(reason, access.reads, access.writes | _JOINED)
        op = HostCall(_LABEL, StepFunction(step, leave), (ArrayType(INT64, ()),))
        return list(context.emit(op).outputs)

    def build(self, leaves: Iterator[Any], merged: MergedObjects) -> Any:
        context, objects = current_context(), Operands(()).objects
        access = reduce(or_, map(_access_of, self.objects), Access(_JOINED, _JOINED))
        joined = PythonObject(self.objects[0].calls, self.kind, None, access)
        slot = context.slot_of(joined)

        def take(number: Any) -> list[Any]:
            if number != _NO_SLOT:
                objects()[slot] = objects()[int(number)]
            return []

        context.emit(HostCall(_LABEL, take, ()), next(leaves))
        return joined


def _access_of(value: PythonObject) -> Access:
    return value.calls.ownership.access_to(value.source.value) if value.source else value.access
