"""What all host calls share: the node, the types of its results, and making an effect just once."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import as_dtype
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.host.operands import Operands
from tenfuse.frontends.numpy.host.transactions import TRANSACTION
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.library_objects import is_library_object
from tenfuse.frontends.numpy.values.proxies import type_of
from tenfuse.ir.graph import ArrayType, Value
from tenfuse.ops import HostCall
from tenfuse.runtime import contracts
from tenfuse.tracing.array import FakeArray, FakeScalar
from tenfuse.tracing.number import FakeNumber

RANDOM = (
    random.Random,
    np.random.Generator,
    np.random.RandomState,
    np.random.BitGenerator,
    np.random.SeedSequence,
)


def once(function: Any, args: Any, keywords: Any, written: Sequence[Any] = ()) -> Any:
    """Makes a call with effects, which is skipped if the compiled call is run again."""
    transaction = TRANSACTION.get()
    if transaction is None:
        return function(*args, **keywords)
    return transaction.once(function, args, keywords, written)


def effect_once(function: Any, args: Any, keywords: Any, through: Any = None, **how: Any) -> Any:
    """`once`, for a call that changes no array and no generator."""
    transaction = TRANSACTION.get()
    if transaction is None:
        return (through or function)(*args, **keywords)
    return transaction.effect(function, args, keywords, through, **how)


def emit_call(label: str, run: Any, operands: Operands, types: Any, **traits: bool) -> Any:
    operands.release()
    return (
        current_context()
        .emit(HostCall(label, run, tuple(types), **traits), *operands.values, *operands.tokens)
        .outputs
    )


def result_type(output: Any) -> ArrayType | None:
    """The type of one result of a host call; None if it is not carried in the graph."""
    if isinstance(output, FakeArray):
        return ArrayType(output.dtype, output.extents)
    if isinstance(output, FakeNumber):
        return ArrayType(np.dtype(output.python_type), ())
    if output is None or isinstance(output, RANDOM) or is_library_object(output):
        return None
    if type(output) is not np.ndarray and not contracts.is_number(output):
        raise UnsupportedError(
            f"a host call that returns a {type(output).__name__} is not supported"
        )
    return ArrayType(as_dtype(np.asarray(output).dtype), np.shape(output))


def number_like(output: Any, value: Value) -> Any:
    return (FakeScalar.holding if issubclass(type_of(output), np.generic) else FakeNumber)(value)
