"""Captures `try` and `with`: the body, and then a block for each way in which it can end."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from typing import Any, NamedTuple

from tenfuse.errors import FinalRefusal, UnsupportedError
from tenfuse.frontends.numpy.interpret.branches import (
    FALLTHROUGH,
    Block,
    Escape,
    Exit,
    Jump,
    renamed,
    simplified,
)
from tenfuse.frontends.numpy.interpret.current import current_interpreter
from tenfuse.frontends.numpy.interpret.exceptions import Catcher, Clause
from tenfuse.frontends.numpy.interpret.generators import (
    Generator,
    GeneratorManager,
    spoil_iterators,
)
from tenfuse.frontends.numpy.interpret.scalars import truth
from tenfuse.frontends.numpy.values.locations import temporary
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.proxies import type_of
from tenfuse.ir.graph import Graph, Node
from tenfuse.ops import HostCall, Loop

_EVERYTHING = [Clause((BaseException,), needs_error=True)]


class Dead(NamedTuple):
    """The variables that nothing reads after the body raises, after it ends, and after all."""

    on_error: Sequence[str]
    after_body: Sequence[str]
    after: Sequence[str]


class Suppress(NamedTuple):
    """Stands for `contextlib.suppress`."""

    classes: Any


def guarded(body: Block, clauses: Sequence[Clause], dead: Dead) -> tuple[Exit, Catcher]:
    """Runs `body`. Each exception that the `clauses` catch is one of the ways out."""
    interpreter = current_interpreter()
    flow, region = interpreter.flow, interpreter.region
    catcher = Catcher(flow.frames[-1], flow.barriers, dead.on_error, clauses)
    start = len(region.nodes)

    def run() -> None:
        body()
        flow.frames[-1].forget(dead.after_body)

    with flow.outside([*flow.landings, catcher]):
        try:
            exit_ = flow.run(run)
        except Exception as error:
            if catcher.position(type(error)) is None:
                raise
            try:
                interpreter.exceptions.route(error, is_conditional=False)
            except Jump as jump:
                exit_ = jump.exit
            else:
                raise
    if len(exit_) > 1 and catcher.caught:
        spoil_iterators()
    interpreter.exceptions.require_caught(catcher, region.nodes[start:])
    return exit_, catcher


def try_except(
    body: Block, handlers: Sequence[tuple[Block, bool, Any]], otherwise: Block, dead: Dead
) -> None:
    """A handler is the expression for its classes, whether it needs the error, and its block."""
    clauses = [Clause(_classes(classes()), needs_error) for classes, needs_error, _ in handlers]
    region = current_interpreter().region
    start = len(region.nodes)
    exit_, catcher = guarded(body, clauses, dead)
    if any(cls in (KeyboardInterrupt, BaseException) for x in clauses for cls in x.classes):
        _refuse_loops(region.nodes[start:])
    cases = _for_each_error(catcher, lambda position, error: handlers[position][2](error))
    current_interpreter().flow.switch(exit_, {**cases, FALLTHROUGH: otherwise}, dead.after)


def catching(block: Block, cls: type[Exception]) -> Any:
    """Runs `block`. Returns the flag that says whether it has raised `cls`."""
    flow = current_interpreter().flow
    exit_, catcher = guarded(block, [Clause((cls,), needs_error=False)], Dead((), (), ()))
    escape = Escape(catcher, 0)
    flow.resume(renamed(exit_, escape, FALLTHROUGH))
    return exit_.get(escape, False)


def try_finally(body: Block, final: Block, dead: Dead, is_users: bool = True) -> None:
    """Unless it `is_users`, `final` closes a library's object, as the host does if a run raises."""
    interpreter = current_interpreter()
    clauses = _EVERYTHING if is_users or interpreter.exceptions.catchers else []
    region, start = interpreter.region, len(interpreter.region.nodes)
    exit_, catcher = guarded(body, clauses, dead)
    _refuse_passing(exit_, catcher)
    end = len(region.nodes)
    _handling(None, final)
    calls = (x.op for x in Graph(nodes=region.nodes[end:]).walk() if isinstance(x.op, HostCall))
    if is_users and any(call.label not in ("print", "raise", "except") for call in calls):
        _refuse_loops(region.nodes[start:end])
    cases = _for_each_error(catcher, lambda _, error: interpreter.exceptions.raise_again(error))
    interpreter.flow.switch(exit_, cases, dead.after)


def with_statement(manager: Any, body: Callable[[Any], None], dead: Dead) -> None:
    interpreter = current_interpreter()
    if isinstance(manager, Suppress):
        handler = (lambda: manager.classes, False, lambda error: None)
        return try_except(lambda: body(None), [handler], lambda: None, dead)
    if isinstance(manager, GeneratorManager):
        return _with_generator(manager.generator, body, dead)
    enter, leave = (
        interpreter.attributes.special(manager, name)
        or interpreter.calls.callee(interpreter.attributes.get(manager, name))
        for name in ("__enter__", "__exit__")
    )
    with interpreter.flow.holding(manager):
        entered = enter()
        if isinstance(manager, OpaqueObject):  # A library's manager swallows nothing.
            return try_finally(lambda: body(entered), lambda: leave(None, None, None), dead, False)
        exit_, catcher = guarded(lambda: body(entered), _EVERYTHING, dead)
        _refuse_passing(exit_, catcher)

        def on_error(_: int, error: Any) -> None:
            trace = OpaqueObject(object(), None, "a traceback")
            interpreter.flow.branch(
                truth(leave(type_of(error), error, trace)),
                lambda: None,
                lambda: interpreter.exceptions.raise_again(error),
            )

        cases = _for_each_error(catcher, on_error)
        interpreter.flow.switch(exit_, cases, dead.after, lambda: leave(None, None, None))


def _with_generator(generator: Any, body: Callable[[Any], None], dead: Dead) -> None:
    """The body runs at the generator's `yield`, which raises its errors. Its jumps wait."""
    if not isinstance(generator, Generator):
        raise UnsupportedError("a with statement on this generator is not supported")
    interpreter, flow = current_interpreter(), current_interpreter().flow
    frame, landings, yields = flow.frames[-1], flow.landings, temporary("yields", 0)
    jumps = {kind: temporary(kind, False) for kind in ("break", "continue", "return")}

    def consume(item: Any) -> None:
        yields.set(yields.get() + 1)
        with flow.back_in(frame, landings):
            exit_, catcher = guarded(lambda: body(item), _EVERYTHING, dead)
        _refuse_passing(exit_, catcher)
        for kind, flag in jumps.items():
            flag.set(exit_.get(kind, False))
            exit_ = renamed(exit_, kind, FALLTHROUGH)
        cases = _for_each_error(catcher, lambda _, error: interpreter.exceptions.raise_again(error))
        flow.switch(exit_, cases, ())

    with flow.holding(yields, *jumps.values()):
        generator.inline(consume)
    if (yields.get() == 1) is not True:
        raise UnsupportedError("a context manager that may not yield exactly once")
    taken = {kind: flag.get() for kind, flag in jumps.items()}
    flow.resume(simplified({**taken, FALLTHROUGH: reduce(operator.or_, taken.values()) ^ True}))


def _refuse_loops(nodes: list[Node]) -> None:
    """Ctrl-C ends a compiled loop with the whole run, and no handler would save its work."""
    in_generator = current_interpreter().flow.frames[-1].consume
    if not in_generator and any(isinstance(node.op, Loop) for node in Graph(nodes=nodes).walk()):
        raise FinalRefusal(
            "a try statement that must see Ctrl-C in a loop: put it around the compiled function"
        )


def _classes(named: Any) -> tuple[type, ...]:
    classes = named if isinstance(named, tuple) else (named,)
    if not all(isinstance(cls, type) and issubclass(cls, BaseException) for cls in classes):
        raise UnsupportedError("an except clause that does not name classes of exceptions")
    return classes


def _for_each_error(catcher: Catcher, handle: Callable[[int, Any], Any]) -> dict[Hashable, Block]:
    def block(position: int, error: Any) -> Block:
        return lambda: _handling(error, lambda: handle(position, error))

    return {escape: block(*caught) for escape, caught in catcher.caught.items()}


def _handling(error: Any, block: Block) -> None:
    handled = current_interpreter().exceptions.handled
    handled.append(error)
    try:
        block()
    finally:
        handled.pop()


def _refuse_passing(exit_: Exit, catcher: Catcher) -> None:
    """An escape to further out has forgotten the variables that a clean-up may read."""
    if any(isinstance(kind, Escape) and kind.landing is not catcher for kind in exit_):
        raise UnsupportedError("this way out of a `finally` or `with` block is not supported")
