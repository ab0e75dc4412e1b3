"""The methods of random generators: NumPy's, and those of Python's `random`."""

from __future__ import annotations

import operator
import random
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy as np

from tenfuse.decompositions.basics import check
from tenfuse.errors import FinalRefusal
from tenfuse.frontends.numpy.host.emit import emit_call
from tenfuse.frontends.numpy.host.library_calls import DeferredMethod, by_trial
from tenfuse.frontends.numpy.host.operands import Operands
from tenfuse.frontends.numpy.host.transactions import TRANSACTION
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.proxies import type_of
from tenfuse.frontends.numpy.values.unions import union_of
from tenfuse.ir.graph import ArrayType
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import FakeNumber

_NUMBERS = {
    **dict.fromkeys(("random", "uniform", "gauss", "normalvariate", "expovariate"), float),
    **dict.fromkeys(("randrange", "randint"), int),
}


def refuse_under_numba(*_: Any, **__: Any) -> NoReturn:
    raise FinalRefusal(
        "a Numba function draws from Numba's own random stream: "
        "pass it a np.random.Generator, or remove its decorator"
    )


def method_of(owner: OpaqueObject, name: str) -> Callable[..., Any]:
    kind = type(owner.sample)
    if not callable(getattr(kind, name, None)) or name in ("getstate", "setstate", "randbytes"):
        owner.refuse()
    if issubclass(kind, random.Random):
        if kind is not random.Random:
            owner.refuse()
        if current_context().dialect:
            refuse_under_numba()
        if name in _BY_POSITION:
            return partial(_BY_POSITION[name], owner)
        if name in _NUMBERS:
            return partial(_number, owner, name)
    label = f"random.{name}" if kind is random.Random else f"numpy.random.{kind.__name__}.{name}"
    return lambda *args, **keywords: by_trial(label, DeferredMethod(owner, name), args, keywords)


def _number(generator: OpaqueObject, name: str, /, *args: Any, **keywords: Any) -> Any:
    """A draw from Python's numbers, whose type is certain. It needs no trial and no contract."""
    kinds = {kind for x in args for kind in union_of(x).types}
    is_small = all(type(x) is not int or abs(x) < 2**63 for x in args)
    if keywords or not (is_small and kinds <= {int, _NUMBERS[name]}):
        return by_trial(f"random.{name}", DeferredMethod(generator, name), args, keywords)
    operands, is_outer = Operands((generator, *args)), generator.source is not None

    def run(*arrays: Any) -> list[Any]:
        real, *args = operands.real(arrays)
        if is_outer and (transaction := TRANSACTION.get()) and run not in transaction.watched:
            transaction.watch(run, [real])
        return [getattr(real, name)(*args)]

    types = [ArrayType(np.dtype(_NUMBERS[name]), ())]
    return FakeNumber(emit_call(f"random.{name}", run, operands, types)[0])


# Python's draws from a sequence depend only on its length. So the host draws positions, and the
# items stay in compiled code.


def _length(items: Any) -> Any:
    return current_context().evaluator.call(len, items)


def _at(items: Any, position: Any) -> Any:
    if isinstance(items, range):
        return items.start + items.step * position
    return current_context().evaluator.call(operator.getitem, items, position)


def _choice(generator: OpaqueObject, seq: Any) -> Any:
    length = _length(seq)
    check(length > 0, IndexError, "Cannot choose from an empty sequence")
    return _at(seq, method_of(generator, "randrange")(length))


def _positions(generator: random.Random, name: str, length: int, *args: Any, **more: Any) -> Any:
    if name == "shuffle":
        generator.shuffle(order := list(range(length)))
        return np.array(order, np.int64)
    return np.array(getattr(generator, name)(range(length), *args, **more), np.int64)


def _drawn(name: str, generator: OpaqueObject, items: Any, *args: Any, **keywords: Any) -> Any:
    given = generator, name, _length(items), *args
    return by_trial(f"random.positions_for_{name}", _positions, given, keywords)


def _items(name: str, generator: OpaqueObject, population: Any, *args: Any, **more: Any) -> Any:
    if name == "sample" and not issubclass(type_of(population), list | tuple | range | str):
        raise TypeError("Population must be a sequence.  For dicts or sets, use sorted(d).")
    positions = _drawn(name, generator, population, *args, **more)
    evaluator = current_context().evaluator
    items = evaluator.call(map, lambda at: _at(population, evaluator.call(int, at)), positions)
    return evaluator.call(list, items)


def _shuffle(generator: OpaqueObject, x: Any) -> None:
    if type(x) is FakeArray and x.ndim != 1:
        raise FinalRefusal("random.shuffle repeats the rows of an array: use np.random.shuffle")
    if type(x) is FakeArray:
        x[...] = x[_drawn("shuffle", generator, x)]
    else:
        x[:] = _items("shuffle", generator, x)


_BY_POSITION: dict[str, Callable[..., Any]] = {
    "choice": _choice,
    "shuffle": _shuffle,
    "sample": partial(_items, "sample"),
    "choices": partial(_items, "choices"),
}
