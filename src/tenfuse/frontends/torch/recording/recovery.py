"""Finishes in PyTorch a call that compiled code could not finish, with each effect once.

A run that fails leaves its inputs as they were. So PyTorch can run the graph from its start, and
give the result, or else its own error after the writes that come before it. Only what an operator
of the user's has done in the meantime cannot be taken back, so such calls are not made again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import torch

from tenfuse.frontends.torch.tensors.schemas import OpCall, OpCallMode
from tenfuse.pytree import SEQUENCES
from tenfuse.runtime import OverlapError

T = TypeVar("T")


class _RecordedCall(NamedTuple):
    """A call that has been made on copies, and the state in which it left the generator."""

    call: OpCall
    returned: Any
    error: Exception | None
    generator: torch.Tensor


@dataclass
class _History:
    generator: torch.Tensor | None = None  # The generator's state before the first call.
    calls: list[_RecordedCall] = field(default_factory=list)


_HISTORY: ContextVar[_History] = ContextVar("history")


class Unfinished(Exception):
    """Compiled code has raised `error`, and has changed no input."""

    def __init__(self, error: Exception, history: _History) -> None:
        self.error, self.history = error, history

    def finish(self, eager: Callable[[], T]) -> T:
        if self.history.generator is not None:
            torch.set_rng_state(self.history.generator)
        with _Replay(self.history.calls) if self.history.calls else nullcontext():
            return eager()


def attempt(run: Callable[..., T], *arrays: Any) -> T:
    token = _HISTORY.set(history := _History())
    try:
        return run(*arrays)
    except OverlapError:
        raise
    except Exception as error:
        raise Unfinished(error, history) from None
    finally:
        _HISTORY.reset(token)


def run_once(call: OpCall) -> Any:
    """Runs an operator for compiled code, and records a user's own, so as never to repeat it."""
    history = _HISTORY.get(_History())
    if history.generator is None:
        history.generator = torch.get_rng_state()
    if call.op.namespace == "aten":
        return call.run()
    try:
        returned = call.run()
    except Exception as error:
        history.calls.append(_RecordedCall(call, None, error, torch.get_rng_state()))
        raise
    history.calls.append(_RecordedCall(call, returned, None, torch.get_rng_state()))
    return returned


class _Replay(OpCallMode):
    supports_higher_order_operators = True

    def __init__(self, calls: Sequence[_RecordedCall]) -> None:
        super().__init__()
        self._calls = list(calls)

    def dispatch(self, call: OpCall) -> Any:
        if not (self._calls and self._calls[0].call.op is call.op):
            return call.run()
        made = self._calls.pop(0)
        targets = {id(x): target.copy_(x) for x, target in zip(made.call.written(), call.written())}
        torch.set_rng_state(made.generator)
        if made.error:
            raise made.error
        return SEQUENCES.map(lambda x: targets.get(id(x), x), made.returned)
