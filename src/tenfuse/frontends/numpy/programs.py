"""Captures a NumPy function to be built ahead of time: all but its arguments is constant."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tenfuse.decompositions import Table
from tenfuse.fake.array import FakeArray, FakeScalar
from tenfuse.fake.number import FakeNumber
from tenfuse.frontends.numpy.capturing import Captured
from tenfuse.frontends.numpy.containers import Layout, leaves, taken_apart
from tenfuse.frontends.numpy.guards import MISSING, Source
from tenfuse.frontends.numpy.inputs import Plan
from tenfuse.frontends.numpy.libraries import Wrapper
from tenfuse.frontends.numpy.outside import Fields, Outside
from tenfuse.frontends.numpy.session import Session
from tenfuse.frontends.numpy.standins import Instance
from tenfuse.signature import (
    ProgramGraph,
    Signature,
    flattened,
    is_array,
    positional_names,
    warn_of_losses,
)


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
            result = _plain(session.run(function, positional_names(function)))
            _warn_of_state(session, result)
            return signature.finish(session.graph, flattened(result))
    except Exception as error:
        failed = Captured(session, error=error, where=Session.blame(error))
        explained = failed.explained(function)
        if explained is error and failed.where:
            error.args = (f"{failed.where}: {error}",)
        raise explained from None


def _warn_of_state(session: Session, result: Any) -> None:
    """An engine keeps nothing between calls, and changes only the arrays among its arguments."""
    stores = list(_stores(session.outside))
    frozen = [path for path, storage, first in session.inputs.frozen if storage.value is not first]
    frozen += [path for owner, path, old, _ in stores if not owner.is_argument and old is not None]
    if frozen:
        warnings.warn(
            f"the program changes {frozen[0]}, but each call of the engine starts from its "
            "present value; pass the state as an argument",
            stacklevel=1,
        )
    given = ((path, x) for owner, path, _, new in stores if owner.is_argument for x in leaves(new))
    warn_of_losses(((path, x) for path, x in given if is_array(x)), result)


def _stores(outside: Outside) -> Iterator[tuple[Source, str, Any, Any]]:
    """Each store into what was there before: its owner, its path, what it replaces, and what."""
    for fields in outside.namespaces:
        for name, new in fields.changes():
            old = fields.loaded.get(name)
            yield fields.owner, fields.label(name), None if old is MISSING else old, new
    containers: list[Any] = [(now, now.items(), before) for now, before in outside.dicts]
    for items in outside.lists:
        now = list.copy(items.appended) if items.original is None else list(items)
        containers.append((items, enumerate(now), dict(enumerate(items.original or ()))))
    for container, contents, before in containers:
        owner = outside.origin(container)
        for key, new in contents:
            if owner and new is not before.get(key):
                yield owner, f"{owner.path}[{key!r}]", before.get(key), new


def _stand_in(array: FakeArray, example: Any) -> Any:
    if is_array(example):
        return array
    value = array.storage.value
    return FakeScalar.holding(value) if isinstance(example, np.generic) else FakeNumber(value)


def _plain(value: Any) -> Any:
    """With real containers for the capture's own."""
    parts = taken_apart(value)
    if isinstance(value, Instance) and isinstance(fields := value.fields, Fields):
        names = {**getattr(fields.owner.value, "__dict__", {}), **fields.current}
        items = {name: item for name in names if (item := fields.get(name)) is not MISSING}
        parts = Layout(value.cls, len(items), tuple(items)), list(items.values())
    return parts[0].realise(*map(_plain, parts[1])) if parts else value
