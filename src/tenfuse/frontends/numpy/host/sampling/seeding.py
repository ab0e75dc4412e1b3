"""The host calls that make or seed a generator, and hand it to native code."""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import Any

import numpy as np

from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.host.emit import emit_call
from tenfuse.frontends.numpy.host.operands import Operands
from tenfuse.frontends.numpy.host.sampling.drawing import (
    LABEL,
    has_deoptimised,
    is_built,
    own_streams,
    run_streams,
)
from tenfuse.frontends.numpy.host.sampling.streams import bits_of, stream_of
from tenfuse.frontends.numpy.host.transactions import TRANSACTION, generators_released
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.unions import is_number, union_of

MAKERS = (np.random.default_rng, np.random.RandomState, random.Random)


def is_one_seed(args: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
    """Whether a call is given just an integer. Its result is then certain, and needs no trial."""
    given = (*args, *keywords.values())
    if len(given) != 1 or not is_number(given[0]):
        return False
    return all(issubclass(kind, int | np.integer) for kind in union_of(given[0]).types)


def made_from_seed(label: str, maker: Any, args: Any, keywords: Any) -> OpaqueObject:
    made, operands = OpaqueObject(maker(0), None), Operands((args, keywords))
    slot, hand_over = current_context().slot_of(made, is_leaving=False), _handing_over(made)

    def run(*arrays: Any) -> None:
        given, named = operands.real(arrays)
        operands.objects()[slot] = generator = maker(*given, **named)
        if hand_over:
            hand_over(generator)

    emit_call(label, run, operands, ())
    return made


def open_stream(made: OpaqueObject) -> None:
    """Lets native code draw from a generator that a host call has just made."""
    if not has_deoptimised() and (hand_over := _handing_over(made)):
        operands = Operands(made)
        emit_call(LABEL, lambda: hand_over(operands.real(())), operands, ())


def _handing_over(made: OpaqueObject) -> Callable[[Any], None] | None:
    context, bits = current_context(), bits_of(made.sample)
    if not bits:
        return None
    own = context.host_objects if is_built() else None
    slot, made.has_stream = context.slot_of(made, is_leaving=False), True

    def hand_over(generator: Any) -> None:
        if bits_of(generator) is not bits:
            raise UnsupportedError("the generator has another kind of bit generator than before")
        streams, stream = run_streams() if own is None else own_streams(own), stream_of(generator)
        if own is None:
            streams.open(slot, stream)
        streams.point(slot, stream)

    return hand_over


def seed_pythons(owner: OpaqueObject, args: Any, keywords: Any) -> None:
    operands, is_outer = Operands((owner, args, keywords)), owner.source is not None

    def run(*arrays: Any) -> None:
        generator, given, named = operands.real(arrays)
        if is_outer and (transaction := TRANSACTION.get()) and run not in transaction.watched:
            transaction.watch(run, [generator])
        with generators_released():
            generator.seed(*given, **named)

    emit_call("random.seed", run, operands, ())


def synchronise() -> None:
    """Emits a host call after which Python's generators and native code agree on `gauss_next`."""

    def run() -> None:
        with generators_released():
            pass

    if not is_built():
        emit_call(LABEL, run, Operands(()), ())
