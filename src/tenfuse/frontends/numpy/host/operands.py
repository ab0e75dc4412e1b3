"""The arguments of a host call: as graph values, and as the real objects that it gets."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import product
from types import FunctionType
from typing import Any

import numpy as np

from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.host.transactions import TRANSACTION
from tenfuse.frontends.numpy.values import libraries
from tenfuse.frontends.numpy.values.aliases import AliasTarget, may_overlap
from tenfuse.frontends.numpy.values.containers import split_container
from tenfuse.frontends.numpy.values.context import RunObjects
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.library_objects import LibraryObject
from tenfuse.frontends.numpy.values.list_outputs import for_host
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.proxies import GrowingList, ObjectProxy, same_view, type_of
from tenfuse.frontends.numpy.values.unions import converted_back, union_of
from tenfuse.ir.graph import Value
from tenfuse.tracing.array import FakeArray, FakeScalar
from tenfuse.tracing.operand import Fake


class Operands:
    """A call's arguments, split into graph values and a way to make the real ones from arrays."""

    def __init__(self, tree: Any) -> None:
        self.fakes: list[Any] = []
        self.opaque: list[OpaqueObject] = []  # The real objects among the arguments.
        self.slots: list[int] = []  # The slot of each.
        self.constants: list[Any] = []  # The literals among the arguments.
        # Further operands that the callee never sees. They show what the objects were made from.
        self.tokens: list[Value] = []
        self._objects: Any = RunObjects(current_context().host_objects)
        self.names: dict[str, Any] = {}  # The globals of `source`.
        self.source = self._expression(tree)
        self.values = [fake.value for fake in self.fakes]

    def position(self, fake: Any) -> int:
        """Where `fake` is among the operands. An array that is passed twice is there once."""
        for position, known in enumerate(self.fakes):
            are_arrays = type(known) is FakeArray and type(fake) is FakeArray
            if known is fake or (are_arrays and same_view(known, fake)):
                return position
        self.fakes.append(fake)
        return len(self.fakes) - 1

    def _expression(self, item: Any) -> str:
        """Python that makes the real `item` from `arrays` and `objects`."""
        if isinstance(item, Fake):
            array, kind = f"arrays[{self.position(item)}]", type(item)
            if len((union := union_of(item)).types) > 1:
                tag = f"{self._expression(union.tag)} % {len(union.types)}"
                return self._call(
                    converted_back, f"{self._name(union.types)}[{tag}]", f"{array}.item()"
                )
            if kind is FakeArray:
                return self._call(np.asarray, array)
            return f"{array}[()]" if kind is FakeScalar else f"{array}.item()"
        if isinstance(item, ObjectProxy) and (source := current_context().sources.source_of(item)):
            if any(item.fields.changes()):  # type: ignore[union-attr]
                raise UnsupportedError(f"{source.path} is changed, and then given to a host call")
            item = OpaqueObject(source.value, source)
        if isinstance(item, OpaqueObject):
            item.before_use()
            slot = current_context().slot_of(item, is_leaving=False)
            self.opaque.append(item)
            self.slots.append(slot)
            self.tokens += [item.token.value] if isinstance(item, LibraryObject) else []
            return f"objects[{self._name(slot)}]"
        if isinstance(item, GrowingList) and item.has_chunks:
            make, columns = for_host(item)
            return self._call(make, *map(self._expression, columns))
        if parts := split_container(item):
            layout, items = parts[0].realisable(), list(map(self._expression, parts[1]))
            if layout.kind in (tuple, list):
                listed = "".join(f"{each}, " for each in items)
                return f"({listed})" if layout.kind is tuple else f"[{listed}]"
            return "{}" if layout.kind is dict and not items else self._call(layout.realise, *items)
        if isinstance(item, Exception) and not runs_python(type(item)):
            return self._call(type(item), f"*{self._expression(item.args)}")
        if not (libraries.is_literal(item) or libraries.is_fixed(item)):
            raise UnsupportedError(f"a {type_of(item).__name__} cannot be given to a host call")
        self.constants.append(item if libraries.is_literal(item) else None)
        return self._name(item)

    def _name(self, value: Any) -> str:
        self.names[name := f"constant{len(self.names)}"] = value
        return name

    def _call(self, function: Callable[..., Any], *arguments: str) -> str:
        return f"{self._name(function)}({', '.join(arguments)})"

    @cached_property
    def build(self) -> Callable[[Sequence[Any], Any], Any]:
        """`real`, for a caller that has the objects at hand."""
        return eval(f"lambda arrays, objects: {self.source}", self.names)  # type: ignore[no-any-return]

    def objects(self) -> dict[int, Any]:
        transaction = TRANSACTION.get()
        return transaction.objects if transaction else self._objects

    def real(self, arrays: Sequence[Any], objects: dict[int, Any] | None = None) -> Any:
        return self.build(arrays, self.objects() if objects is None and self.slots else objects)

    def release(self) -> None:
        """Forgets the fakes and proxies, through which an engine would keep its capture alive."""
        self.fakes, self.opaque = [], []

    def strides(self) -> list[list[int]]:
        """Each operand's eager strides in elements; none where they are not known now."""
        seen = (x if has_unknown_layout(x) else getattr(x, "as_seen", x) for x in self.fakes)
        return [list(x.steps) if type(x) is FakeArray and x.is_fixed else [] for x in seen]  # type: ignore[arg-type]

    def require_known_layouts(self, label: str) -> None:
        """Keeps `jit` specialised if the callee would get in C order what eagerly is not."""
        unknown = filter(has_unknown_layout, self.fakes)
        if current_context().inputs.plan.patterns and not all(x.is_packed("C") for x in unknown):
            raise UnsupportedError(f"{label} may look at strides that are known only at run time")

    def require_apart(self, label: str, written: Iterable[int]) -> None:
        """Refuses a written operand that may overlap another, since the callee gets copies."""
        is_fortran = label.startswith(("scipy.linalg.blas.", "scipy.linalg.lapack."))

        def targets_of(x: Any) -> list[AliasTarget]:
            if type(x) is not FakeArray or (is_fortran and not (x.is_packed("C") or x.is_fortran)):
                return []  # f2py, too, gives its routine a copy of an array with gaps.
            return [target for target, _, _ in current_context().aliases.of(x)]

        targets = list(map(targets_of, self.fakes))
        for position, other in product(written, range(len(targets))):
            pairs = product(targets[position], targets[other])
            if position != other and any(may_overlap(*pair) for pair in pairs):
                raise UnsupportedError(f"{label} writes to an array that overlaps another argument")


def runs_python(cls: type) -> bool:
    """Whether making an exception of this class runs the user's code."""
    return isinstance(cls.__init__, FunctionType)  # type: ignore[misc]


def has_unknown_layout(x: Any) -> bool:
    return type(x) is FakeArray and (x.has_guessed_layout or not x.as_seen.is_fixed)
