"""Recovers from a run that stops half-way, at an exception or at a deoptimisation.

A run deoptimises when it meets a value that its code was not compiled for, such as an int past 64
bits. Either way the run is rolled back and the call is made again: by code that is compiled with
what the failure has shown, or else eagerly.
"""

from __future__ import annotations

import math
import traceback
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from dataclasses import replace
from time import perf_counter
from typing import Any

from tenfuse.errors import CaughtError, UnsupportedError
from tenfuse.frontends.numpy.host import trials
from tenfuse.frontends.numpy.host.replay import skipping_recorded_calls
from tenfuse.frontends.numpy.host.transactions import (
    BYTES_PER_RECORD,
    MOST_RECORDED_BYTES,
    Transaction,
)
from tenfuse.frontends.numpy.jit.capture import CaptureAttempt
from tenfuse.frontends.numpy.values import libraries
from tenfuse.frontends.numpy.values.inputs import is_written
from tenfuse.frontends.numpy.values.plan import CapturePlan
from tenfuse.ir.graph import Graph, SourceLine
from tenfuse.ir.sizes import interval, product
from tenfuse.ops import HostCall, Loop
from tenfuse.runtime.contracts import ContractError

# Once runs that raised have taken this many seconds, compiling unwinding code is likely to be
# cheaper than repeating them eagerly.
_LONGEST_REPLAYED = 0.005


class Recovery:
    """What a variant keeps of its capture, to recover from its failed runs."""

    def __init__(self, captured: CaptureAttempt, always_replays: bool = False) -> None:
        """If it `always_replays`, every exception comes from an eager run, with its frames."""
        context, self._always_replays = captured.context, always_replays
        self.plan = context.inputs.plan
        self.has_side_effects = captured.has_side_effects or always_replays
        self.has_loops = any(isinstance(node.op, Loop) for node in captured.graph.walk())
        self._written = frozenset(e.source.path for e in captured.inputs if is_written(e))
        self._guesses, self._constants = context.guesses, context.guards.constants
        followed = filter(libraries.is_users, context.calls.followed)
        origins = (context.sources.source_of(f) or context.guards.fixed(f, "") for f in followed)
        self._functions = [origin.name for origin in origins]
        self._wasted = 0.0

    def unwinding_plan(self) -> CapturePlan:
        return replace(self.plan, unwinds=self._written)

    def may_be_spurious(self, error: Exception) -> bool:
        """Whether `error` may come of a size formula past 64 bits, which a fixed engine has not."""
        return isinstance(error, MemoryError) and bool(self.plan.patterns)

    def better_plan(self, error: Exception, variables: dict[str, Any]) -> CapturePlan | None:
        """How to compile the call so that it gets past `error`, or raises it as eagerly."""
        plan = replace(self.plan, patterns={})
        if self.may_be_spurious(error):
            return plan
        if isinstance(error, ContractError) and error.contract in self._guesses:
            (site, guess), found = self._guesses[error.contract], error.outcome
            outcome = trials.merged(guess, found) or found
            return replace(plan, outcomes={**plan.outcomes, site: outcome})
        if isinstance(error, CaughtError):
            line = line_of(error)
            caught = plan.caught | {(line, type(error.__cause__))} if line else plan.caught
            return None if caught == plan.caught else replace(plan, caught=caught)
        if isinstance(error, UnsupportedError):
            line = line_of(error)
            is_new = line and line not in plan.limited
            return replace(plan, limited=plan.limited | {line}) if line and is_new else None
        self._wasted += perf_counter() - variables["started"] if "started" in variables else 0
        is_slow = self._wasted >= _LONGEST_REPLAYED and plan.unwinds is None
        is_slow &= not self._always_replays
        return replace(plan, unwinds=self._written) if is_slow else None

    def scope(self, variables: dict[str, Any]) -> dict[str, Any]:
        """All that the code of a call can name, given its entry's `variables`."""
        return self._constants | variables

    def replay(
        self, call: Callable[[], Any], transaction: Transaction, variables: dict[str, Any]
    ) -> Any:
        """Makes the eager `call`, skipping the effects that have already happened."""
        functions = map(self.scope(variables).__getitem__, self._functions)
        with skipping_recorded_calls(functions) if transaction.history.made else nullcontext():
            return call()


def refinement_key(plan: CapturePlan) -> Hashable:
    """A key that differs for plans that different failures have refined."""
    outcomes = ((site, repr(x.descriptions), x.written) for site, x in plan.outcomes.items())
    return plan.limited, plan.caught, plan.unwinds, frozenset(outcomes)


def line_of(error: BaseException) -> SourceLine | None:
    """The user's line at which compiled code raised."""
    steps = traceback.walk_tb(error.__traceback__)
    lines = (
        SourceLine(f.f_code.co_filename, n) for f, n in steps if f.f_code.co_name == "<compiled>"
    )
    return next(lines, None)


def may_outgrow_its_history(captured: CaptureAttempt) -> bool:
    """Whether the opaque calls may return more than is kept, so that no replay could skip them."""

    def recorded(graph: Graph) -> float:
        total = 0.0
        for node in graph.nodes:
            if isinstance(node.op, HostCall) and node.op.label in captured.context.opaque:
                sizes = (interval(product(x.shape))[1] * x.dtype.itemsize for x in node.outputs)
                total += BYTES_PER_RECORD + sum(sizes)
            elif inside := sum(map(recorded, node.regions)):
                trips = node.op.trips if isinstance(node.op, Loop) else 1
                total += inside * (math.inf if trips is None else interval(trips)[1])
        return total

    return recorded(captured.graph) > MOST_RECORDED_BYTES
