"""Captures a NumPy function to be built ahead of time: all but its arguments is constant."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tenfuse.decompositions import Table
from tenfuse.fake.array import FakeArray, FakeScalar
from tenfuse.fake.number import FakeNumber
from tenfuse.frontends.numpy.capturing import Captured, positional_names
from tenfuse.frontends.numpy.containers import taken_apart
from tenfuse.frontends.numpy.inputs import Plan
from tenfuse.frontends.numpy.libraries import Wrapper
from tenfuse.frontends.numpy.session import Session
from tenfuse.signature import ProgramGraph, Signature, flattened, is_array


def capture(
    function: Callable[..., Any],
    args: Sequence[Any],
    named: Mapping[str, Any],
    table: Table,
    signature: Signature,
) -> ProgramGraph:
    """Floats among the arguments are inputs too, unless the function needs their values."""
    while isinstance(function, Wrapper):
        function = function.__wrapped__
    try:
        return _capture(function, args, named, table, signature, floats=True)
    except Exception:
        if all(map(is_array, signature.examples)):
            raise
    afresh = Signature(signature.room, signature.rooms)
    return _capture(function, args, named, table, afresh, floats=False)


def _capture(
    function: Callable[..., Any],
    args: Sequence[Any],
    named: Mapping[str, Any],
    table: Table,
    signature: Signature,
    floats: bool,
) -> ProgramGraph:
    called_with = signature.arguments(function, args, named, floats)
    fakes, keywords = called_with(list(map(_stand_in, signature.inputs, signature.examples)))
    session = Session(table, Plan(floats_vary=False, frozen=True), tuple(fakes), keywords)
    for array in signature.inputs:
        array.storage.region = session.graph
    try:
        with session.active():
            result = session.run(function, positional_names(function))
            return signature.finish(session.graph, flattened(_plain(result)))
    except Exception as error:
        failed = Captured(session, error=error, where=Session.blame(error))
        explained = failed.explained(function)
        if explained is error and failed.where:
            error.args = (f"{failed.where}: {error}",)
        raise explained from None


def _stand_in(array: FakeArray, example: Any) -> Any:
    if is_array(example):
        return array
    value = array.storage.value
    return FakeScalar.holding(value) if isinstance(example, np.generic) else FakeNumber(value)


def _plain(value: Any) -> Any:
    """With real containers for the capture's own."""
    parts = taken_apart(value)
    return parts[0].realise(*map(_plain, parts[1])) if parts else value
