"""The methods of random generators, NumPy's and Python's: in native code, or else as host calls."""

from __future__ import annotations

import inspect
import operator
import random
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy as np

from tenfuse.decompositions.basics import check
from tenfuse.errors import FinalRefusal
from tenfuse.frontends.numpy.host.library_calls import DeferredMethod, by_trial
from tenfuse.frontends.numpy.host.sampling import choices, distributions, multivariate, seeding
from tenfuse.frontends.numpy.host.sampling.drawing import Declined, drawer_for
from tenfuse.frontends.numpy.host.sampling.standard_library import NUMBERS, POSITIONS
from tenfuse.frontends.numpy.values.containers import leaves
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.proxies import type_of
from tenfuse.tracing.array import FakeArray

_Method = Callable[..., Any]

_SHARED: dict[str, _Method] = {
    **{name: partial(distributions.distribution, name) for name in distributions.NAMES},
    "dirichlet": multivariate.dirichlet,
    "multinomial": multivariate.multinomial,
    "multivariate_normal": multivariate.multivariate_normal,
}
_NATIVE: dict[type, dict[str, _Method]] = {
    np.random.Generator: {
        **_SHARED,
        "integers": distributions.integers,
        "choice": choices.choice,
        "permutation": choices.permutation,
        "shuffle": choices.shuffle,
    },
    np.random.RandomState: {
        **_SHARED,
        **dict.fromkeys(("random_sample", "sample", "ranf"), _SHARED["random"]),
        "rand": distributions.rand,
        "randn": distributions.randn,
        "randint": distributions.randint,
        "choice": choices.legacy_choice,
        "permutation": choices.legacy_permutation,
        "shuffle": choices.legacy_shuffle,
    },
    random.Random: NUMBERS,
}


def _refuse_under_numba() -> NoReturn:
    raise FinalRefusal(
        "a Numba function draws from Numba's own random stream: "
        "pass it a np.random.Generator, or remove its decorator"
    )


def call_function(label: str, function: Any, /, *args: Any, **keywords: Any) -> Any:
    """A call of a function or a class of `np.random`, or of `random.Random`."""
    name = label.rpartition(".")[2]
    if current_context().dialect and label.startswith("numpy.random."):
        _refuse_under_numba()
    if name == "set_bit_generator":  # Code is compiled for the bit generator that it starts with.
        raise FinalRefusal(f"{label} cannot be compiled: call it outside the compiled function")
    if function in seeding.MAKERS and seeding.is_one_seed(args, keywords):
        return seeding.made_from_seed(label, function, args, keywords)
    host = partial(_on_host, label, function)
    return _numpys(np.random.RandomState, name, None, host, *args, **keywords)


def method_of(owner: OpaqueObject, name: str) -> Callable[..., Any]:
    kind = type(owner.sample)
    is_refused = name in ("getstate", "setstate", "randbytes", "__init__")
    if is_refused or not callable(getattr(kind, name, None)):
        owner.refuse()
    if not issubclass(kind, random.Random):
        host = partial(
            _on_host, f"numpy.random.{kind.__name__}.{name}", DeferredMethod(owner, name)
        )
        return partial(_numpys, kind, name, owner, host)
    if kind is not random.Random:
        owner.refuse()
    if current_context().dialect:
        _refuse_under_numba()
    if name in _BY_POSITION:
        return partial(_BY_POSITION[name], owner)
    return partial(_drawn, NUMBERS.get(name), owner, partial(_pythons_on_host, owner, name))


def _drawn(
    native: _Method | None, owner: OpaqueObject | None, host: _Method, /, *args: Any, **named: Any
) -> Any:
    if native and _accepts(native, owner, *args, **named):
        try:
            return native(drawer_for(owner), *args, **named)
        except Declined:
            pass
    return host(*args, **named)


def _accepts(function: _Method, /, *args: Any, **keywords: Any) -> bool:
    try:
        inspect.signature(function).bind(*args, **keywords)
    except TypeError:
        return False
    return True


def _numpys(
    kind: type, name: str, owner: OpaqueObject | None, host: _Method, /, *args: Any, **named: Any
) -> Any:
    native = _NATIVE.get(kind, {}).get(name)
    if native and name == "shuffle" and len(args) == 1 and not named and type_of(args[0]) is list:
        permute = method_of(owner, "permutation") if owner is not None else np.random.permutation
        args[0][:] = _all_at(args[0], current_context().evaluator.call(permute, _length(args[0])))
        return None
    is_single = len(args) == 1 and named.keys() <= {"p"}
    if native and name == "choice" and is_single and _are_words(words := args[0]):
        at = _drawn(native, owner, host, len(words), **named)
        return _at([np.str_(word) for word in words], at)
    return _drawn(native, owner, host, *args, **named)


def _are_words(items: Any) -> bool:
    """Whether these are known strings, which an array of NumPy's would hold as they are."""
    is_known = type_of(items) in (list, tuple) and type(_length(items)) is int and len(items) > 0
    return is_known and all(type(x) is str and not x.endswith("\0") for x in items)


def _on_host(label: str, function: Any, /, *args: Any, **keywords: Any) -> Any:
    result = by_trial(label, function, args, keywords)
    for made in leaves(result):
        if type(made) is OpaqueObject:
            seeding.open_stream(made)
    return result


def _pythons_on_host(owner: OpaqueObject, name: str, /, *args: Any, **keywords: Any) -> Any:
    """Only `gauss` and `seed` use the spare draw, of which native code has its own copy."""
    if name == "seed" and seeding.is_one_seed(args, keywords) and "version" not in keywords:
        return seeding.seed_pythons(owner, args, keywords)
    if name not in ("gauss", "seed"):
        return by_trial(f"random.{name}", DeferredMethod(owner, name), args, keywords)
    seeding.synchronise()
    result = by_trial(f"random.{name}", DeferredMethod(owner, name), args, keywords)
    seeding.synchronise()
    return result


# Python's draws from a sequence depend only on its length. So positions are drawn, and the items
# stay in the graph.


def _length(items: Any) -> Any:
    return current_context().evaluator.call(len, items)


def _at(items: Any, position: Any) -> Any:
    if isinstance(items, range):
        return items.start + items.step * position
    return current_context().evaluator.call(operator.getitem, items, position)


def _all_at(items: Any, positions: Any) -> Any:
    evaluator = current_context().evaluator
    picked = evaluator.call(map, lambda at: _at(items, evaluator.call(int, at)), positions)
    return evaluator.call(list, picked)


def _choice(generator: OpaqueObject, seq: Any) -> Any:
    length = _length(seq)
    check(length > 0, IndexError, "Cannot choose from an empty sequence")
    return _at(seq, method_of(generator, "randrange")(length))


def _real_positions(
    generator: random.Random, name: str, length: int, *args: Any, **more: Any
) -> Any:
    if name == "shuffle":
        generator.shuffle(order := list(range(length)))
        return np.array(order, np.int64)
    return np.array(getattr(generator, name)(range(length), *args, **more), np.int64)


def _positions(name: str, generator: OpaqueObject, items: Any, *args: Any, **keywords: Any) -> Any:
    host = partial(_on_host, f"random.positions_for_{name}", _real_positions, generator, name)
    return _drawn(POSITIONS[name], generator, host, _length(items), *args, **keywords)


def _items(name: str, generator: OpaqueObject, population: Any, *args: Any, **more: Any) -> Any:
    if name == "sample" and not issubclass(type_of(population), list | tuple | range | str):
        raise TypeError("Population must be a sequence.  For dicts or sets, use sorted(d).")
    return _all_at(population, _positions(name, generator, population, *args, **more))


def _shuffle(generator: OpaqueObject, x: Any) -> None:
    if type(x) is FakeArray and x.ndim != 1:
        raise FinalRefusal("random.shuffle repeats the rows of an array: use np.random.shuffle")
    if type(x) is FakeArray:
        x[...] = x[_positions("shuffle", generator, x)]
    else:
        x[:] = _items("shuffle", generator, x)


_BY_POSITION: dict[str, Callable[..., Any]] = {
    "choice": _choice,
    "shuffle": _shuffle,
    "sample": partial(_items, "sample"),
    "choices": partial(_items, "choices"),
}
