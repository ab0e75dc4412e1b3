"""One run of a function on fake values: the trace, and everything that the hooks share."""

from __future__ import annotations

import sys
import sysconfig
import traceback
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from types import CodeType, FrameType
from typing import Any

import numpy as np

from tenfuse.decompositions import Table
from tenfuse.decompositions.basics import as_array
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.host.trials import Site
from tenfuse.frontends.numpy.interpret import prelude
from tenfuse.frontends.numpy.interpret.attributes import Objects
from tenfuse.frontends.numpy.interpret.branches import Flow, Jump
from tenfuse.frontends.numpy.interpret.calls import Calls
from tenfuse.frontends.numpy.interpret.unwinding import emit_unwinding
from tenfuse.frontends.numpy.syntax.rewrite import HOOKS
from tenfuse.frontends.numpy.values.aliases import Aliases
from tenfuse.frontends.numpy.values.guards import Guards
from tenfuse.frontends.numpy.values.identities import Identities
from tenfuse.frontends.numpy.values.inputs import Inputs, Plan
from tenfuse.frontends.numpy.values.lists import Lists
from tenfuse.frontends.numpy.values.phi import Conflict
from tenfuse.frontends.numpy.values.proxies import Foreign
from tenfuse.frontends.numpy.values.sources import Outside
from tenfuse.frontends.numpy.values.undo_log import Journal, Ledger, TooLargeError
from tenfuse.frontends.numpy.values.unions import Tracking
from tenfuse.ir.graph import Graph, Node, Primitive, SourceLine, Value
from tenfuse.ops import Check
from tenfuse.runtime.contracts import Contract, Outcome
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.dispatch import call_named
from tenfuse.tracing.storage import Storage
from tenfuse.tracing.trace import Trace

# Beyond these, unrolled code would take longer to compile than it could ever save.
_MOST_TRIPS = 20_000
_MOST_NODES = 20_000
_MOST_STEPS = 100_000  # Operators, and calls of the user's functions, in any program.
_LONG_LINE_TABLE = 4096  # Bytes.
_lines: dict[int, list[int | None]] = {}  # Of each instruction, by the `id` of its long code.
_INSTALLED = sysconfig.get_path("purelib")
_NOT_USERS = prelude.__file__, np.__file__.removesuffix("__init__.py")


class Session(Trace):
    def __init__(
        self, table: Table, plan: Plan, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        super().__init__(Tracking(table), _running_line)
        self.guards = Guards(args, kwargs)
        self.inputs = Inputs(self, self.guards, plan)
        self.outside = Outside(self.guards, self.inputs)
        self.ledger = Ledger(self.graph)
        self.aliases = Aliases(self, self.ledger, self.inputs)
        self.identities = Identities(self.ledger)
        self.lists: Lists = Lists()
        self.flow: Flow = Flow()
        self.objects: Objects = Objects(self)
        self.calls: Calls = Calls(self)
        self.before_write = self._note_write
        self.host_objects: dict[int, Any] = {}
        self.slots: list[Foreign] = []
        self.opaque: set[str] = set()  # The labels of the calls that `register_fake` allows.
        self.guesses: dict[Contract, tuple[Site, Outcome]] = {}
        self.written_by: dict[CodeType, list[Storage]] = {}
        self.emitted = self.effects = self.writes = self._trips = self._steps = 0
        self.has_varieties = False  # Whether some number's type depends on the path.
        self.copies = 1  # How many times short loops repeat the code that is running now.

    def run(self, function: Any, names: Sequence[str]) -> Any:
        """Calls `function` on the arguments' stand-ins. `names` has the positional parameters."""
        guards, lift = self.guards, self.outside.lift
        count = guards.same("len(args)", "the number of positional arguments")
        keys = guards.same("[*kwargs]", "the list of keywords")
        paths = [*names[:count], *(f"args[{n}]" for n in range(count - len(names)))]
        args = [lift(guards.read(f"args[{n}]", path, True)) for n, path in enumerate(paths)]
        keywords = {
            key: lift(guards.read(f"kwargs[{guards.constant(key)}]", key, True)) for key in keys
        }
        function = lift(guards.fixed(function, getattr(function, "__name__", "the function")))
        try:
            result = self.calls.call(function, *args, **keywords)
        except Jump:  # Every path raises.
            result = None
        self.ledger.check_frozen()
        return result

    def emit(self, op: Primitive, *inputs: Value, regions: Sequence[Graph] = ()) -> Node:
        self.count_step()
        self.emitted += 1
        self.effects += op.has_effect
        plan = self.inputs.plan
        is_limit = isinstance(op, Check) and issubclass(op.error, UnsupportedError)
        if is_limit and self.locate() in plan.limited:  # So that Python does the arithmetic.
            raise UnsupportedError("a limit of compiled code is passed here")
        if op.has_effect and plan.unwinds is not None:
            return emit_unwinding(self, op, inputs)
        return super().emit(op, *inputs, regions=regions)

    @contextmanager
    def scratch(self) -> Iterator[Journal]:
        """A place to try code out: what it records and writes is thrown away."""
        aliases, counts = self.aliases, (self.emitted, self.effects, self.writes)
        links, written = aliases.links, aliases.written
        aliases.links, aliases.written = list(links), {}
        journal = self.ledger.open([])
        try:
            with self.inside(self.ledger.region()):
                yield journal
        finally:
            journal.roll_back()
            self.ledger.journals.remove(journal)
            aliases.links, aliases.written = links, written
            self.emitted, self.effects, self.writes = counts

    def _note_write(self, storage: Storage) -> None:
        self.writes += 1
        self.ledger.before_write(storage)
        self.aliases.written[storage] = None

    def may_share(self, copy: FakeArray, view: FakeArray, flag: Any) -> None:
        # What a decomposition makes for its own use is gone before anything is written.
        if flag is not None or _nested_operators() == 1:
            self.aliases.link(copy.storage, view, flag)

    def may_be(self, array: FakeArray, other: FakeArray, flag: Any) -> None:
        self.aliases.identities.append((array, other, flag))

    def faked(self, value: Any) -> Any:
        """`value`, or a fake for it if it is a real array, which a program must never hold."""
        if type(value) is not np.ndarray:
            return value
        constant = as_array(value)
        return FakeArray(
            Storage.holding(constant.storage.value), constant.index_map, constant.writeable
        )

    def has_room(self, nodes: int) -> bool:
        return self.emitted + nodes <= _MOST_NODES

    def count_step(self) -> None:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise TooLargeError(f"the program has more than {_MOST_STEPS:,} operators and calls")

    def count_trip(self) -> None:
        self._trips += 1
        if self._trips > _MOST_TRIPS or not self.has_room(0):
            raise UnsupportedError("a loop that Python must unroll is too long")

    def slot_of(self, foreign: Foreign) -> int:
        """Where host calls find a real object."""
        slot = next((n for n, known in enumerate(self.slots) if known is foreign), len(self.slots))
        self.slots[slot : slot + 1], self.host_objects[slot] = [foreign], foreign.sample
        return slot

    @staticmethod
    def blame(error: BaseException) -> SourceLine | None:
        """The user's line at which `error` was raised."""
        if isinstance(error, Conflict) and error.source:
            return error.source
        steps = traceback.walk_tb(error.__traceback__)
        lines = [SourceLine(f.f_code.co_filename, line) for f, line in steps if _is_users(f)]
        own = [line for line in lines if not line.file.startswith(_INSTALLED)]
        return (own or lines)[-1] if lines else None


def _is_users(frame: FrameType) -> bool:
    return HOOKS in frame.f_globals and not frame.f_code.co_filename.startswith(_NOT_USERS)


def _nested_operators() -> int:
    """How many decompositions are running for the user's current line."""
    frames = takewhile(lambda step: not _is_users(step[0]), traceback.walk_stack(None))
    return sum(frame.f_code is call_named.__code__ for frame, _ in frames)


def _running_line() -> SourceLine | None:
    frame: FrameType | None = sys._getframe(2)
    while frame and not _is_users(frame):
        frame = frame.f_back
    return frame and SourceLine(frame.f_code.co_filename, _line_of(frame))


def _line_of(frame: FrameType) -> int:
    """`f_lineno`, which would take time in proportion to the length of the function."""
    code = frame.f_code
    if len(code.co_linetable) < _LONG_LINE_TABLE:
        return frame.f_lineno
    if id(code) not in _lines:
        _lines[id(code)] = [line for line, *_ in code.co_positions()]
        weakref.finalize(code, _lines.pop, id(code))
    return _lines[id(code)][frame.f_lasti // 2] or frame.f_lineno
