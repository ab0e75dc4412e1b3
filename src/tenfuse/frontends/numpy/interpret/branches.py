"""Branches on run-time values, and the jumps that may leave them.

A block ends in an `Exit`: a flag for each way out that it may have taken (falling through, `break`,
`continue`, `return`, or an `Escape` to a block of any enclosing function).
When only some paths jump, the code after them is captured inside the arm that goes on. Such a
`Fork` stays open until the enclosing block ends.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn, TypeAlias

from tenfuse.decompositions.basics import check
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.host import effects
from tenfuse.frontends.numpy.interpret.current import current_interpreter
from tenfuse.frontends.numpy.interpret.known_sizes import follows_from
from tenfuse.frontends.numpy.values.aliases import AliasLink
from tenfuse.frontends.numpy.values.joins import Join, equal_sizes_of, with_flags
from tenfuse.frontends.numpy.values.locations import (
    DEAD,
    Location,
    Variable,
    temporary,
    variables_of,
)
from tenfuse.frontends.numpy.values.phi import Leaf, MergeConflict, as_value, flag_from, flag_leaf
from tenfuse.frontends.numpy.values.variants import UnlikelyPath
from tenfuse.ir.graph import Graph
from tenfuse.ops import Branch

Block: TypeAlias = Callable[[], Any]
Exit: TypeAlias = dict[Any, Any]  # Exactly one flag holds. With none, the block always raises.
FALLTHROUGH = "fallthrough"


def simplified(exit_: Exit) -> Exit:
    """Drops the ways out that are never taken. If one is left, its flag becomes True."""
    exit_ = {kind: flag for kind, flag in exit_.items() if flag is not False}
    return exit_ if len(exit_) > 1 else dict.fromkeys(exit_, True)


def renamed(exit_: Exit, old: Hashable, new: Hashable) -> Exit:
    if old not in exit_:
        return exit_
    rest = {kind: flag for kind, flag in exit_.items() if kind != old}
    rest[new] = rest.get(new, False) | exit_[old]
    return simplified(rest)


class Jump(BaseException):
    def __init__(self, exit_: Exit) -> None:
        self.exit = exit_


class ConditionalError(UnsupportedError):
    """An exception on a path that may never run. Only an eager call can tell whether it does."""


@dataclass(eq=False)
class CallFrame:
    variables: dict[str | None, Variable]
    result: Variable
    mortal: Sequence[str] = ()  # The variables that nothing can read once the call has ended.
    held: list[Location] = field(default_factory=list)  # What else its code can reach and change.
    consume: Callable[[Any], None] | None = None  # What `yield` does, in an inlined generator.

    @property
    def locations(self) -> list[Location]:
        return [*self.variables.values(), self.result, *self.held]

    def forget(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self.variables:
                self.variables[name].set(DEAD)


@dataclass(eq=False)
class Landing:
    """The end of a block in `frame`, to which code can jump from inside any loops and calls."""

    frame: CallFrame
    barriers: int  # How many regions that no jump can leave are around the block.
    dead: Sequence[str]  # The frame's variables that nothing reads after such a jump.


class Escape(NamedTuple):
    """A way out that ends at `landing`. The `label` tells apart those that do."""

    landing: Landing
    label: Hashable = None


class ControlFlow:
    """The stack of the user's calls, and the forks that are open in them."""

    def __init__(self) -> None:
        self.frames: list[CallFrame] = []
        self.forks: list[Fork] = []  # The forks that stay open until their block ends.
        self.landings: list[Landing] = []  # Those of the running blocks, innermost last.
        self.barriers = 0
        self.allows_variants = True  # False while peeling a loop's trips may yet settle its types.
        # In a staged loop, the errors that may come of a variable that a later pass will widen.
        self.doubts: list[ConditionalError] | None = None
        self.raised: BaseException | None = None  # The exception of the user's latest `raise`.
        # Gives the exception that a conditional path raises in place of a refusal, if any.
        self.refusal_as_exit: Callable[[UnsupportedError], Exception | None] = lambda _: None
        # May record a check that fails in place of an error, and then says so.
        self.ends_path: Callable[[Exception], bool] = lambda _: False
        # Whether an error has left a branch that fixing the program's numbers would decide.
        self.left_test_of_numbers = False

    @property
    def roots(self) -> list[Location]:
        return [location for frame in self.frames[-1:] for location in frame.locations]

    @contextmanager
    def holding(self, *values: Any) -> Iterator[None]:
        """Makes roots of values that the running function can change, but has in no variable."""
        held = self.frames[-1].held if self.frames else []
        held.append(temporary("held", values))
        try:
            yield
        finally:
            held.pop()

    @contextmanager
    def outside(self, landings: list[Landing]) -> Iterator[None]:
        """Runs code that has just these landings around it."""
        outer, self.landings = self.landings, landings
        try:
            yield
        finally:
            self.landings = outer

    @contextmanager
    def back_in(self, frame: CallFrame, landings: list[Landing]) -> Iterator[None]:
        """Runs code of the function that a generator yields to."""
        self.frames.append(frame)
        try:
            with self.outside(landings):
                yield
        finally:
            self.frames.pop()

    @contextmanager
    def barrier(self) -> Iterator[None]:
        """Surrounds a region that is no loop's or fork's, so that no escape can leave it."""
        doubts, self.doubts = self.doubts, None
        self.barriers += 1
        try:
            yield
        finally:
            self.barriers -= 1
            self.doubts = doubts

    def reaches(self, landing: Landing) -> bool:
        return landing.barriers == self.barriers

    def escape(self, way: Escape) -> Jump:
        self._forget_for([way])
        return Jump({way: True})

    def _forget_for(self, kinds: Iterable[Hashable]) -> None:
        """Forgets the running function's variables that are dead after each of these jumps."""
        frame = self.frames[-1]
        dead = set(frame.mortal)
        for kind in kinds:
            if not isinstance(kind, Escape):
                return
            dead &= set(kind.landing.dead) if kind.landing.frame is frame else dead
        frame.forget(dead)

    def function(
        self, body: Block, dead: Sequence[str], consume: Callable[[Any], None] | None = None
    ) -> Any:
        current_interpreter().count_step()
        frame = CallFrame({v.name: v for v in variables_of(body)}, temporary("result"), dead)
        if consume:
            frame.consume = consume
            frame.held += dict.fromkeys(x for outer in self.frames for x in outer.locations)

        def run() -> None:
            body()
            frame.result.set(None)
            frame.forget(dead)

        self.frames.append(frame)
        try:
            exit_ = self.run(run)
        finally:
            self.frames.pop()
        self.resume(renamed(exit_, "return", FALLTHROUGH))
        return frame.result.get()

    def jump(self, kind: str, dead: Sequence[str], value: Any) -> Jump:
        self.frames[-1].forget(dead)
        if kind == "return":
            self.frames[-1].result.set(value)
        return Jump({kind: True})

    def run(self, block: Block, conditional: bool = False) -> Exit:
        """Runs a block, and closes the forks that it leaves open."""
        depth = len(self.forks)
        try:
            exit_ = self._attempt(block, lambda: conditional or len(self.forks) > depth)
            while len(self.forks) > depth:
                self.forks[-1].leave(exit_)
                exit_ = self.forks[-1].join()
                self.forks.pop()
            return exit_
        finally:
            while len(self.forks) > depth:
                self.forks.pop().abandon()

    def run_after(self, exit_: Exit, block: Block, conditional: bool = False) -> Exit:
        """Runs a block on those paths of `exit_` that have not jumped."""

        def resumed() -> None:
            self.resume(exit_)
            block()

        return self.run(resumed, conditional)

    def _attempt(self, block: Block, is_conditional: Callable[[], bool]) -> Exit:
        try:
            block()
        except Jump as jump:
            return jump.exit
        except Exception as error:
            if self.ends_path(error):
                return {}
            if not is_conditional():
                raise
            if isinstance(error, UnlikelyPath):
                return _deoptimising(error)
            if isinstance(error, UnsupportedError):
                if not (instead := self.refusal_as_exit(error)):
                    raise
                error = self.raised = instead.with_traceback(error.__traceback__)
            try:
                current_interpreter().exceptions.route(error, is_conditional=True)
            except Jump as jump:
                return jump.exit
            if error is not self.raised:
                failure = ConditionalError(f"{type(error).__name__}: {error}")
                failure.__traceback__, failure.__cause__ = error.__traceback__, error
                if self.doubts is None:
                    raise failure from error
                self.doubts.append(failure)
                return _deoptimising(failure)
            effects.raise_later(error)
            return {}
        return {FALLTHROUGH: True}

    def resume(self, exit_: Exit) -> None:
        """Goes on with the current block, on the paths that have not jumped."""
        jumps = simplified({kind: flag for kind, flag in exit_.items() if kind != FALLTHROUGH})

        def jump() -> NoReturn:
            if jumps:
                self._forget_for(jumps)
            raise Jump(jumps)

        escapes = any(isinstance(kind, Escape) for kind in jumps)
        self.jump_unless(exit_.get(FALLTHROUGH, False), jump, escapes)

    def jump_unless(self, test: Any, jump: Block, escapes: bool = True) -> None:
        """Goes on with the current block where `test` holds. Elsewhere `jump` raises a `Jump`.

        One that `escapes` can come in mid-expression, where operands belong to any open call.
        """
        if isinstance(test, bool):
            if not test:
                jump()
            return
        frames = self.frames if escapes else self.frames[-1:]
        fork = Fork(test, [location for frame in frames for location in frame.locations])
        self.forks.append(fork)
        fork.enter(False)
        try:
            jump()
        except Jump as jumped:
            fork.leave(jumped.exit)
        fork.enter(True)

    def switch(
        self,
        exit_: Exit,
        cases: Mapping[Hashable, Block],
        dead: Sequence[str],
        default: Block = lambda: None,
    ) -> None:
        """Runs the case for the way out that was taken. Any other way goes on after `default`."""
        kind = next((kind for kind in cases if kind in exit_), None)
        if kind is None:
            if exit_:
                default()
            return self.resume(exit_)
        rest = simplified({other: flag for other, flag in exit_.items() if other != kind})
        taken = exit_[kind] if rest else True
        self.branch(taken, cases[kind], lambda: self.switch(rest, cases, dead, default), dead)

    def branch(self, test: Any, then: Block, otherwise: Block, dead: Sequence[str] = ()) -> None:
        if isinstance(test, bool):
            (then if test else otherwise)()
            return

        def arm(block: Block) -> None:
            block()
            if dead:
                self.frames[-1].forget(dead)

        fork = Fork(test, self.roots + variables_of(then, otherwise))
        exits = fork.run(lambda: arm(then), lambda: arm(otherwise))
        going = [side for side in (True, False) if FALLTHROUGH in exits[side]]
        if len(going) == 1 and len(exits[going[0]]) == 1 and exits[not going[0]]:
            fork.enter(going[0])
            self.forks.append(fork)
        else:
            self.resume(fork.join())

    def choose(self, test: Any, then: Block, otherwise: Block) -> Any:
        """The conditional expression."""
        if isinstance(test, bool):
            return then() if test else otherwise()
        result = temporary("choice")
        fork = Fork(test, [*self.roots, *variables_of(then, otherwise), result])
        with self.holding(result):  # An arm that may escape sets it inside a fork of its own.
            fork.run(lambda: result.set(then()), lambda: result.set(otherwise()))
        self.resume(fork.join())
        return result.get()


def _deoptimising(error: UnsupportedError) -> Exit:
    """Ends the current path with a check that fails."""
    check(False, UnsupportedError, str(error).replace("{", "{{").replace("}", "}}"))
    return {}


class _Arm(NamedTuple):
    region: Graph
    exit: Exit
    changes: dict[Location, Any]
    links: list[AliasLink]


class Fork:
    """A branch under construction. Between its arms, all state is as it was before it."""

    def __init__(self, test: Any, roots: Iterable[Location]) -> None:
        self.test, self.interpreter = test, current_interpreter()
        self.condition, self.source = test.value, self.interpreter.locate()
        self.interpreter.aliases.propagate_writes()
        self.outer, self.links = self.interpreter.region, self.interpreter.aliases.links
        self.savepoint = self.interpreter.undo_log.open(roots)
        self.savepoint.is_branch = True
        self.savepoint.hide_iterators()
        self.arms: dict[bool, _Arm] = {}
        self.side = True

    def run(self, then: Block, otherwise: Block) -> dict[bool, Exit]:
        try:
            for side, block in ((True, then), (False, otherwise)):
                self.enter(side)
                self.leave(self.interpreter.flow.run(block, conditional=True))
        except BaseException:
            self.abandon()
            raise
        return {side: arm.exit for side, arm in self.arms.items()}

    def enter(self, side: bool) -> None:
        """Starts an arm, or goes on where it ended."""
        arm = self.arms.get(side) or _Arm(self.interpreter.undo_log.region(), {}, {}, self.links)
        self.side, self.interpreter.region = side, arm.region
        self.interpreter.aliases.links = list(arm.links)
        for location, value in arm.changes.items():
            location.set(value)

    def leave(self, exit_: Exit) -> None:
        aliases = self.interpreter.aliases
        aliases.propagate_writes()
        self.arms[self.side] = _Arm(
            self.interpreter.region, exit_, self.savepoint.roll_back(), aliases.links
        )
        self.interpreter.region, aliases.links = self.outer, self.links

    def abandon(self) -> None:
        inputs = self.interpreter.inputs
        numbers = {x.parameter for x in inputs.all if x.source.path in inputs.varying}
        self.interpreter.flow.left_test_of_numbers |= follows_from(self.condition, numbers)
        self.savepoint.roll_back()
        self.interpreter.region, self.interpreter.aliases.links = self.outer, self.links
        self.savepoint.release()

    def _emit(self, then: Graph, otherwise: Graph) -> Any:
        types = tuple(value.type for value in then.results)
        node = self.interpreter.emit(Branch(types), self.condition, regions=[then, otherwise])
        node.source = self.source
        return node.outputs

    def join(self) -> Exit:
        """Emits the branch, and gives each location the value of whichever arm ran."""
        try:
            going = [side for side, arm in self.arms.items() if arm.exit]
            return self._merge() if len(going) == 2 else self._survivor(all(going))
        except MergeConflict as conflict:
            conflict.source = conflict.source or self.source
            raise
        finally:
            self.savepoint.release()

    def _survivor(self, side: bool) -> Exit:
        """Inlines the arm on `side`, which needs no condition since the other always raises."""
        failing, arm = self.arms[not side].region, self.arms[side]
        with self.interpreter.flow.outside([]):  # Every handler has passed over this error.
            is_check = effects.as_check(failing, self.test if side else self.test ^ True)
        if not is_check:
            self._emit(*((Graph(), failing) if side else (failing, Graph())))
        self.enter(side)
        self.outer.nodes += arm.region.nodes
        self.interpreter.region = self.outer
        return arm.exit

    def _merge(self) -> Exit:
        arms, before = [self.arms[True], self.arms[False]], self.savepoint.before
        locations = [*arms[0].changes, *arms[1].changes]
        states = [{p: arm.changes.get(p, before[p]) for p in locations} for arm in arms]
        values = {location: [state[location] for state in states] for location in locations}
        join = Join.of(self.savepoint, [arm.region for arm in arms], values)
        incomings = []
        for side, state in zip((True, False), states):
            self.enter(side)
            incomings.append(join.flatten(state))
            self.leave(self.arms[side].exit)
        relations = list(incomings[0].flags | incomings[1].flags)
        kinds = list(arms[0].exit | arms[1].exit)
        carried = [
            with_flags(incoming, relations)
            + [flag_leaf(arm.exit.get(kind, False)) for kind in kinds]
            for incoming, arm in zip(incomings, arms)
        ]
        leaves = self._select(
            carried[0], carried[1], [a or b for a, b in zip(*(f.names for f in incomings))]
        )
        join.build(leaves[: -len(kinds)], relations, equal_sizes_of(incomings))
        flags = map(flag_from, leaves[-len(kinds) :])
        return simplified(dict(zip(kinds, flags)))

    def _select(self, first: list[Leaf], second: list[Leaf], names: list[Any]) -> list[Leaf]:
        """The leaves of the arm that ran. Known flags need no result of the branch."""
        regions = [self.arms[True].region, self.arms[False].region]
        open_ = [n for n, pair in enumerate(zip(first, second)) if {*map(type, pair)} != {bool}]
        for region, leaves in zip(regions, (first, second)):
            with self.interpreter.inside(region):
                region.results = [as_value(leaves[position]) for position in open_]
        outputs = dict(
            zip(open_, self._emit(*regions) if open_ or any(r.nodes for r in regions) else ())
        )
        for position, name in enumerate(names):
            if position in outputs:
                outputs[position].name = name
        return [
            outputs.get(position)
            or (a if a == b else flag_leaf(self.test if a else self.test ^ True))
            for position, (a, b) in enumerate(zip(first, second))
        ]
