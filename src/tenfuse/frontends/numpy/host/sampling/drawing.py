"""What all native draws share: reaching the generator, converting arguments, and the node."""

from __future__ import annotations

import random
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, as_array, cast, check, routine
from tenfuse.decompositions.extents import as_sequence, as_shape, is_integer
from tenfuse.errors import FinalRefusal, UnsupportedError
from tenfuse.frontends.numpy.host.sampling.agreement import agrees
from tenfuse.frontends.numpy.host.sampling.slopes import differentiable
from tenfuse.frontends.numpy.host.sampling.streams import GLOBAL, OpenStreams, bits_of, stream_of
from tenfuse.frontends.numpy.host.transactions import TRANSACTION
from tenfuse.frontends.numpy.values.context import HostObjects
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.guards import ValueSource
from tenfuse.frontends.numpy.values.inputs import GraphInput
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.proxies import type_of
from tenfuse.ir.dtypes import FLOAT64, INT64, DType, kind
from tenfuse.ir.graph import ArrayType, Node, Value
from tenfuse.ir.sizes import Shape
from tenfuse.ops import HostCall
from tenfuse.ops.sampling.draws import Draw
from tenfuse.ops.sampling.source import Api, Bits
from tenfuse.runtime.program import Array as RealArray
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import number
from tenfuse.tracing.operand import Fake

LABEL = "a generator's state"


class Declined(Exception):
    """The call is left to the library. Nothing has been drawn for it."""


@dataclass
class Drawer:
    """A generator that native code can draw from. `owner` is None for NumPy's global one."""

    owner: OpaqueObject | None
    api: Api
    bits: Bits

    def has(self, method: str, dtype: DType) -> bool:
        return agrees(self.api, self.bits, method, dtype)

    def draw(
        self,
        method: str,
        dtype: DType,
        shape: Shape,
        *parameters: Any,
        scratch: Sequence[ArrayType] = (),
    ) -> Array:
        # Only a transaction can keep `gauss_next` in step.
        if not self.has(method, dtype) or (method == "gauss" and is_built()):
            raise Declined
        op = Draw(self.api, self.bits, method, ArrayType(dtype, shape), tuple(scratch))
        operands = map(as_array, (*map(number, shape), *parameters))
        record = self._own_record() if is_built() else self._record()
        (drawn,) = routine(op, FakeArray.holding(record), *operands)
        return differentiable(op.label, self.api, drawn, parameters)

    def _record(self) -> Value:
        """The parameter with the address of the generator's record. Making it opens the stream."""
        context, owner = current_context(), self.owner
        guards, inputs = context.guards, context.inputs.all
        source = owner.source if owner is not None else guards.fixed(GLOBAL, "np.random")
        slot = None if owner is None else context.slot_of(owner, is_leaving=False)
        opener, given = (_open_outer, source) if source else (_inner_record, slot)
        code = f"{guards.constant(opener)}({given})"
        if known := next((entry for entry in inputs if entry.code == code), None):
            return known.parameter
        if owner is None:  # A call that has a slot has a transaction.
            context.slot_of(OpaqueObject(np.random, guards.fixed(np.random, "np.random")))
        if source and self.api is not Api.PYTHON:
            cls = type(source.value._bit_generator)
            claim = f"{source.path} takes its bits from a {cls.__name__}"
            guards.require(f"type({source}._bit_generator) is {guards.constant(cls)}", claim)
        path = f"{source.path if source else f'generator{slot}'}.state"
        parameter = Value(ArrayType(INT64, ()), name=path)
        inputs.append(GraphInput(parameter, ValueSource(code, path, None), code))
        return parameter

    def _own_record(self) -> Value:
        """The same address under `build`, where each thread has generators of its own."""
        assert self.owner is not None
        context, is_outer = current_context(), self.owner.source is not None
        slot, objects = context.slot_of(self.owner, is_leaving=False), context.host_objects

        def run() -> list[RealArray]:
            streams = own_streams(objects)
            address = streams.record(slot)
            if is_outer:
                streams.point(slot, stream_of(objects[slot]))
            return [address]

        def first() -> Value:
            node = Node(HostCall(LABEL, run, (ArrayType(INT64, ()),)), (), context.locate())
            context.graph.nodes.insert(0, node)
            return node.outputs[0]

        self.owner.record = self.owner.record or first()
        return self.owner.record


def is_built() -> bool:
    """Whether the code is for `build`, and so runs with no transaction."""
    return current_context().inputs.plan.frozen


def drawer_for(owner: OpaqueObject | None) -> Drawer:
    sample, source = (GLOBAL, None) if owner is None else (owner.sample, owner.source)
    if owner is not None and owner.has_stream:
        is_reachable = True
    elif is_built():  # Nothing would lock a generator that the engine does not copy.
        is_reachable = bool(source and not source.is_argument and type(sample) is not random.Random)
    else:
        is_reachable = owner is None or source is not None
    if not (is_reachable and (bits := bits_of(sample))):
        raise Declined
    return Drawer(owner, Api(type(sample)), bits)


def own_streams(objects: HostObjects) -> OpenStreams:
    streams: OpenStreams = objects.setdefault((threading.get_ident(), LABEL), OpenStreams())
    return streams


def run_streams() -> OpenStreams:
    transaction = TRANSACTION.get()
    assert transaction
    transaction.streams = transaction.streams or OpenStreams()
    return transaction.streams


def _open_outer(generator: Any) -> RealArray:
    transaction = TRANSACTION.get()
    assert transaction
    return transaction.open_outer(generator)


def _inner_record(slot: int) -> RealArray:
    return run_streams().record(slot)


def has_deoptimised() -> bool:
    context = current_context()
    return context.locate() in context.inputs.plan.limited


def may_overflow() -> None:
    """Declines a draw that computes with Python's ints, if one here has outgrown 64 bits."""
    if has_deoptimised():
        raise Declined


def may_deoptimise() -> None:
    """Declines a draw that makes an assumption, if one here has failed, or no run can recover."""
    if has_deoptimised() or is_built():
        raise Declined


def assume(holds: Any, what: str) -> None:
    """A run that breaks this is made again, with a host call for the draw."""
    may_deoptimise()
    if not isinstance(holds, Fake) and not holds:
        raise Declined
    ensure(holds, UnsupportedError, f"native draws need {what}")


def ensure(holds: Any, error: type[Exception], message: str) -> None:
    check(holds if isinstance(holds, Fake) else bool(holds), error, message)


def numeric(x: Any, kinds: str) -> Any:
    """`x` as a fake array, or a known number as NumPy's scalar, if it has one of these kinds."""
    if issubclass(type_of(x), list | tuple | range):
        try:
            x = current_context().evaluator.call(np.asarray, x)
        except FinalRefusal:
            raise
        except UnsupportedError:
            raise Declined from None
    if isinstance(x, Fake):
        x = as_array(x)
    elif isinstance(x, bool | int | float | np.generic):
        x = np.array(x)[()]
    if not isinstance(x, FakeArray | np.generic) or kind(x.dtype) not in kinds:
        raise Declined
    return x


def real(x: Any) -> Any:
    x = numeric(x, "biuf")
    return cast(x, FLOAT64) if isinstance(x, Fake) else np.float64(x)


def whole(x: Any) -> Any:
    if not np.can_cast((x := numeric(x, "iu")).dtype, INT64):
        raise Declined
    return cast(x, INT64) if isinstance(x, Fake) else np.int64(x)


def shape_of(size: Any) -> Shape:
    if size is None:
        return ()
    is_open = type(size) is FakeArray and size.ndim and not isinstance(size.extents[0], int)
    if is_open or not all(map(is_integer, extents := as_sequence(size))):
        raise Declined
    if any(not isinstance(n, Fake) and not 0 <= n < 2**48 for n in extents):
        raise Declined
    return as_shape(extents)
