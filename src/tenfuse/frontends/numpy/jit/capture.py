"""From a function and its arguments to a graph, with the code that goes before and after it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from tenfuse.capturing.signature import positional_names
from tenfuse.capturing.specialisation import Generalisation
from tenfuse.decompositions import core_decompositions
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.host.transactions import TRANSACTION, Transaction
from tenfuse.frontends.numpy.interpret.epilogue import Epilogue
from tenfuse.frontends.numpy.interpret.interpreter import Interpreter
from tenfuse.frontends.numpy.jit.attempts import Attempt, unrolling_if_needed
from tenfuse.frontends.numpy.jit.native_guards import native_entry
from tenfuse.frontends.numpy.values import libraries
from tenfuse.frontends.numpy.values.containers import leaves, refuse_chunks
from tenfuse.frontends.numpy.values.guards import Guards
from tenfuse.frontends.numpy.values.inputs import GraphInput, is_written
from tenfuse.frontends.numpy.values.memory import repeats_elements
from tenfuse.frontends.numpy.values.plan import CapturePlan
from tenfuse.frontends.numpy.values.sources import ERROR_STATE
from tenfuse.ops import HostCall, Loop, Update
from tenfuse.runtime import OverlapError
from tenfuse.runtime.native import Support
from tenfuse.tracing.layout import strides_through
from tenfuse.tracing.operand import Fake

MISS: Any = object()  # What an entry returns, having done nothing, when a guard fails.
Entry = Callable[[tuple[Any, ...], dict[str, Any]], Any]


@dataclass
class CaptureAttempt(Attempt):
    """An attempt on real arguments, which later calls are guarded to resemble."""

    epilogue: Epilogue | None = None
    inputs: tuple[GraphInput, ...] = ()
    generalisation: Generalisation | None = None

    @property
    def strides(self) -> list[Any]:
        return [x.strides or (x.storage.strides if x.storage else None) for x in self.inputs]

    @property
    def has_side_effects(self) -> bool:
        return bool(self.graph.writes or (self.epilogue and self.epilogue.changed))

    @property
    def needs_transaction(self) -> bool:
        calls = (node.op for node in self.graph.walk() if isinstance(node.op, HostCall))
        return bool(self.context.slots) or not all(call.is_pure for call in calls)

    def matcher(self) -> Entry:
        """A function that gives `MISS` unless the guards hold."""
        return _guarded(self.context.guards, lambda *_: None)

    def entry(
        self, run: Callable[..., Any], recover: Callable[..., Any], support: Support | None
    ) -> Entry:
        """The whole call as one function: guards, `run`, and the epilogue.

        If `run` raises, `recover` gets the error and the function's variables. With the `support`
        library, the guards are native, and `run` takes numbers as they are.
        """
        guards, body = self.context.guards, self._body(run, recover, takes_numbers=bool(support))
        return (support and native_entry(support, guards, body, MISS)) or _guarded(guards, body)

    def _body(
        self, run: Callable[..., Any], recover: Callable[..., Any], takes_numbers: bool
    ) -> Callable[..., Any]:
        """What follows the guards, as a function of their variables."""
        assert self.epilogue
        kinds = {type(node.op) for node in self.graph.walk()}
        results = "".join(f"r{n}, " for n in range(len(self.epilogue.results)))
        finish = [*self.epilogue.lines, f"return {self.epilogue.returned}"]
        codes = (x.source.name if takes_numbers and x.is_scalar else x.code for x in self.inputs)
        body = [
            *(["started = clock()"] if Loop in kinds and self.has_side_effects else []),
            "try:",
            f"    [{results}] = run({', '.join(codes)})",
            "except OverlapError:",
            "    return MISS",
            "except Exception as error:",
            "    failure = error",
            "else:",
            *(f"    {line}" for line in finish),
        ]
        if self.needs_transaction:
            given = (f"{n}: {x.source}" for n, x in enumerate(self.context.slots) if x.source)
            start = f"transaction = Transaction({{{', '.join(given)}}})"
            body = [start, "token = TRANSACTION.set(transaction)", *body]
            body += ["finally:", "    TRANSACTION.reset(token)"]
        body.append("return recover(failure, locals())")
        if body[0].startswith("transaction ="):  # It closes progress bars if the call raises.
            body = [body[0], "with transaction:", *(f"    {line}" for line in body[1:])]
        names = {"run": run, "recover": recover, "OverlapError": OverlapError}
        names |= {"clock": perf_counter, "Transaction": Transaction}
        guards = self.context.guards
        return _generated(guards, guards.names, body, {**names, "TRANSACTION": TRANSACTION})


def _guarded(guards: Guards, body: Callable[..., Any]) -> Entry:
    steps = (
        f"{target} = {code}" if target else f"if not {code}: return MISS"
        for target, code, _ in guards.steps
    )
    lines = [
        "try:",
        *(f"    {step}" for step in steps),
        "except Exception:",
        "    return MISS",
        f"return body({', '.join(guards.names)})",
    ]
    return _generated(guards, ["args", "kwargs"], lines, {"body": body})


def _generated(
    guards: Guards, parameters: list[str], lines: list[str], names: dict[str, Any]
) -> Callable[..., Any]:
    namespace = {**guards.constants, **names, "MISS": MISS}
    source = "\n    ".join([f"def entry({', '.join(parameters)}):", *lines])
    exec(compile(source, "<tenfuse>", "exec"), namespace)
    return namespace["entry"]  # type: ignore[no-any-return]


def capture_call(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], plan: CapturePlan
) -> CaptureAttempt:
    return unrolling_if_needed(partial(_sharing_if_needed, function, args, kwargs), plan)


def _sharing_if_needed(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], plan: CapturePlan
) -> CaptureAttempt:
    """If the call's arrays prove to overlap, captures it again on shared memory."""
    while True:
        captured = CaptureAttempt(Interpreter(core_decompositions(), plan, args, kwargs))
        with captured.running():
            _run(captured, function)
            blocks = () if plan.frozen else captured.context.inputs.overlaps(captured.inputs)
            if not blocks:
                _refuse_repeated_writes(captured)
            elif plan.patterns:
                raise UnsupportedError("arrays of run-time size overlap")
        if captured.error or not blocks:
            return captured
        plan = replace(plan, blocks=blocks)


def _run(captured: CaptureAttempt, function: Any) -> None:
    context, graph, guards = captured.context, captured.graph, captured.context.guards
    state, modes = guards.constant(ERROR_STATE.get), f"{guards.constant(np.geterr)}()"
    fast = f"{state}() is {guards.constant(ERROR_STATE.get())}"
    guards.require(
        f"({fast} or {modes} == {guards.constant(np.geterr())})", "np.errstate is unchanged"
    )
    rules = guards.constant(libraries.FAKE_RULES)
    guards.same(f"len({rules})", "the number of functions given to register_fake")
    captured.result = context.run(function, positional_names(function))
    context.sources.texts.refuse_handlers(context.calls.followed)
    if context.python:
        context.python.ownership.claim_packages()
    if context.inputs.plan.frozen:
        refuse_chunks(captured.result)
        graph.results = [leaf.value for leaf in leaves(captured.result) if isinstance(leaf, Fake)]
    else:
        captured.epilogue = Epilogue(context, captured.result)
        graph.results = captured.epilogue.results
    written = (entry for entry in context.inputs.all if is_written(entry))
    graph.writes = {entry.parameter: entry.storage.value for entry in written if entry.storage}
    if context.python:
        context.python.ownership.finish()
    context.inputs.drop_unread_strides()
    used = {*graph.captures(), *graph.writes, *graph.writes.values()}
    captured.inputs = tuple(
        entry
        for entry in context.inputs.all
        if entry.source.is_argument
        or entry.parameter in used
        or entry.source.path in context.inputs.plan.patterns  # Its sizes may be all that is read.
    )
    graph.parameters = [entry.parameter for entry in captured.inputs]


def _refuse_repeated_writes(captured: CaptureAttempt) -> None:
    """Refuses a write to a view that holds an element twice, which NumPy leaves undefined."""
    members = (x for entry in captured.inputs if is_written(entry) for _, x in entry.members)
    if not any(repeats_elements(x.extents, x.steps) for x in members):
        return
    index_maps = (
        node.op.index_map for node in captured.graph.walk() if isinstance(node.op, Update)
    )
    if any(
        len(w.index) == 1 and repeats_elements(w.shape, strides_through(w, (1,)))
        for w in index_maps
    ):
        raise UnsupportedError("a write to an array whose elements overlap in memory")
