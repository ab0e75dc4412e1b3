"""Keeps Python and compiled code from sharing anything that one of them changes.

Compiled code reads the world when a call begins, and stores into it when the call ends. Python's
operations come in between. So a list, dict or object that they can reach is left to them alone.
Arrays and variables cannot be, and are checked instead.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import partial
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from tenfuse.errors import FinalRefusal
from tenfuse.frontends.numpy.autodiff.python_flows import Channels
from tenfuse.frontends.numpy.host.python.forms import without_text
from tenfuse.frontends.numpy.host.python.links import links
from tenfuse.frontends.numpy.host.python.objects import Access, PythonObject
from tenfuse.frontends.numpy.host.python.outside import libraries_in
from tenfuse.frontends.numpy.host.python.reach import SHARED, Reach, reach_of
from tenfuse.frontends.numpy.host.python.running import Operation
from tenfuse.frontends.numpy.values import libraries
from tenfuse.frontends.numpy.values.context import TracingContext
from tenfuse.frontends.numpy.values.guards import MISSING, ValueSource
from tenfuse.frontends.numpy.values.inputs import GraphInput, is_written
from tenfuse.frontends.numpy.values.library_objects import is_library_object
from tenfuse.frontends.numpy.values.locations import Location
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.python_notes import PythonNotes
from tenfuse.frontends.numpy.values.user_lines import is_installed
from tenfuse.ir.graph import Value
from tenfuse.tracing.storage import Storage

_KNOWN_PACKAGES = ("numba", "tqdm", "scipy", "sys")  # Their objects may have compiled meanings.


class _Loan(NamedTuple):
    """An array that compiled code has copied, and that Python can still reach by `channels`."""

    key: Hashable
    storage: Storage
    channels: Channels
    description: str


@dataclass
class _Program:
    package: str = ""

    def is_own(self, value: Any) -> bool:
        """Whether a function, a class or a module is the program's, and not a library's.

        An installed package is, if the first function that is asked about belongs to it.
        """
        if isinstance(value, FunctionType):
            if libraries.is_native(value) or value.__globals__.get("REWRITE_AS_USER_CODE"):
                return False
            file = value.__code__.co_filename
            self.package = self.package or libraries.package_of(value)
        elif isinstance(value, type | ModuleType):
            file = getattr(sys.modules.get(libraries.module_of(value)), "__file__", None) or ""
        else:
            return False
        is_near = not is_installed(file) or libraries.package_of(value) == self.package
        return is_near and libraries.is_users(value)


class Ownership:
    def __init__(
        self, context: TracingContext, notes: PythonNotes, new_object: Callable[..., PythonObject]
    ) -> None:
        self._context, self._notes, self._new_object = context, notes, new_object
        self._access: dict[int, tuple[Any, Access]] = {}
        self._channels: dict[int, Reach] = {}  # For each object's id, the first reach with it.
        self._objects: dict[int, PythonObject] = {}
        self.has_claimed = False  # Whether the next capture will leave more objects to Python.
        self.is_own = _Program().is_own
        self._loans: list[_Loan] = []
        self._held: dict[Hashable, dict[Location, Any]] = {}
        # With each operation's loans, how often they had been read by then.
        self._operations: list[tuple[Operation, Access, dict[_Loan, int]]] = []

    def stand_in(self, source: ValueSource, is_opaque: bool) -> PythonObject | None:
        """What a capture holds for a real object, if that is Python's."""
        value = source.value
        is_known = isinstance(value, SHARED) or is_library_object(value)
        is_known = is_known or libraries.package_of(value) in _KNOWN_PACKAGES
        is_owned = source.path in self._notes.owned or id(value) in self._channels
        if not (is_owned or id(value) in self._objects or (is_opaque and not is_known)):
            return None
        known = self._objects.setdefault(id(value), self._new_object(type(value), source, Access()))
        if known.source is source:
            return known
        return self._new_object(type(value), source, Access())

    def access_to(self, real: Any) -> Access:
        """Claims all that `real` leads to. If compiled code has any of it, the capture must end."""
        if id(real) not in self._access:
            reach = reach_of(real, self.is_own)
            channels: set[Hashable] = {self._channels.setdefault(n, reach) for n in reach.objects}
            channels |= {f"namespace {n}" for n in reach.namespaces if reach.stored}
            channels |= self._packages(real) | libraries_in(reach)
            self._access[id(real)] = (
                real,
                Access(frozenset(channels), frozenset(channels), frozenset([reach])),
            )
            lifted = self._context.sources.lifted
            if taken := {
                s.path
                for s, x in lifted
                if id(s.value) in reach.objects and not isinstance(x, PythonObject)
            }:
                self.has_claimed = not taken <= self._notes.owned
                self._notes.owned |= taken
                raise FinalRefusal(f"Python and compiled code both use {min(taken)}")
        return self._access[id(real)][1]

    def lend(self, key: Hashable, storage: Storage, channels: Channels, description: str) -> None:
        self._loans.append(_Loan(key, storage, channels, description))

    def hold(self, channels: Channels, locations: Iterable[Location]) -> None:
        """Notes that these objects may keep what are only copies of the `locations`' contents."""
        contents = {location: location.get() for location in locations}
        for channel in (x for x in channels if not isinstance(x, str)):
            self._held.setdefault(channel, {}).update(contents)

    def require_current(self, operation: Operation) -> None:
        held = (pair for x in operation.step.reads for pair in self._held.get(x, {}).items())
        if any(location.differs(old) for location, old in held):
            raise operation.refusal(
                "uses an object that holds an array or a list which has since been changed: "
                "give that object a copy"
            )

    def watch(self, operation: Operation, access: Access, is_pure: bool) -> None:
        if is_pure:
            self._operations.append((operation, access, {}))
            return
        loops = [x for x in self._context.undo_log.savepoints if not (x.is_call or x.is_branch)]
        # In a loop, the reads that have been captured so far come again.
        loans = {
            loan: -1 if any(x.predates(loan.storage) for x in loops) else loan.storage.reads
            for loan in self._loans
            if not loan.channels.isdisjoint(access.writes)
        }
        operation.watched += dict.fromkeys(loan.key for loan in loans)
        operation.step.exposed = partial(self._exposed, access)
        self._operations.append((operation, access, loans))

    def finish(self) -> None:
        """Checks each operation against all that the capture has read and stored."""
        context = self._context
        for operation, access, loans in self._operations:
            self._keep_taint(operation)
            operation.step.exposed = list
            operation.needed |= {
                x.key: x.description for x, n in loans.items() if x.storage.reads > n
            }
            for entry, source in self._inputs_within(access, is_certain=False):
                if is_written(entry):
                    raise operation.refusal(f"can reach {source.path}, which compiled code writes")
                slot = context.slot_of(OpaqueObject(None, source))
                operation.watched.append(slot)
                operation.needed[slot] = source.path
            for fields in context.sources.namespaces:
                owner, changed = fields.owner.value, dict(fields.changes())
                for name in {*fields.loaded, *changed}:
                    for reach in access.reaches:
                        if reach.may_store(owner, name) or (
                            name in changed and reach.may_read(owner, name)
                        ):
                            raise operation.refusal(
                                f"shares {fields.label(name)} with compiled code, and one of them "
                                "assigns to it: pass it as an argument"
                            )
            operation.step.reads = operation.step.writes = frozenset()
        for made in self._objects.values():
            assert made.source
            context.sources.keep_distinct(made.source)
        self._guard_links()

    def _guard_links(self) -> None:
        sources, guards = self._context.sources, self._context.guards
        given = {id(x.source.value): x.source for x in self._context.slots if x.source}
        roots = [
            given.get(key) or guards.fixed(real, "a function")
            for key, (real, _) in self._access.items()
            if key in given or self.is_own(real)
        ]
        if not roots:
            return
        compiled = [s for s, x in sources.lifted if not isinstance(x, OpaqueObject | tuple)]
        compiled += [fields.owner for fields in sources.namespaces]
        find = partial(links, self.is_own)
        found = find([x.value for x in roots], [x.value for x in compiled])
        lists = (f"[{', '.join(map(str, each))}]" for each in (roots, compiled))
        guards.require(
            f"{guards.constant(find)}({', '.join(lists)}) == {guards.constant(found)}",
            "what Python's objects lead to is unchanged",
        )

    def _keep_taint(self, operation: Operation) -> None:
        """A derivative could not follow text that is built in as a constant."""
        if (expected := operation.expected) and operation.step.is_tainted:
            wider = expected._replace(form=without_text(expected.form))
            if wider != expected:
                self._notes.outcomes.expected[operation.key], self.has_claimed = wider, True
                raise FinalRefusal("Python makes text of a differentiated value")

    def _inputs_within(
        self, access: Access, is_certain: bool
    ) -> list[tuple[GraphInput, ValueSource]]:
        """The real arrays that compiled code takes, and that an operation can reach as well.

        If it `is_certain`, the array must not be just a view of what a library's object holds.
        """
        arrays = [pair for reach in access.reaches for pair in reach.arrays]
        return [
            (entry, source)
            for entry in self._context.inputs.all
            for source, _ in entry.members
            if any(
                array is source.value
                or (not (is_certain and is_hidden) and np.may_share_memory(array, source.value))
                for array, is_hidden in arrays
            )
        ]

    def _exposed(self, access: Access) -> list[Value]:
        return [entry.parameter for entry, _ in self._inputs_within(access, is_certain=True)]

    def claim_packages(self) -> None:
        """Leaves a library to Python, if Python calls it and compiled code uses its state."""
        called = {channel for _, access, _ in self._operations for channel in access.writes}
        for fields in self._context.sources.namespaces:
            owner = fields.owner.value
            name = owner.get("__name__", "").partition(".")[0] if isinstance(owner, dict) else ""
            name = libraries.package_of(owner) if isinstance(owner, type) else name
            is_state = (x is not MISSING and not _is_code(x) for x in fields.current.values())
            if f"package {name}" in called and name not in self._notes.packages and any(is_state):
                self._notes.packages.add(name)
                self.has_claimed = True
                raise FinalRefusal(f"Python and compiled code both use {name}")

    def _packages(self, real: Any) -> set[str]:
        """The channel for the state of the library that a function, class or module belongs to."""
        is_librarys = _is_code(real) and not (self.is_own(real) or libraries.is_stable(real))
        return {f"package {libraries.package_of(real)}"} if is_librarys else set()


def _is_code(value: Any) -> bool:
    return isinstance(value, FunctionType | BuiltinFunctionType | type | ModuleType)
