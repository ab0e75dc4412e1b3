"""Calls of the distributions in `scipy.stats`, frozen or not, that need no host call.

Freezing one takes SciPy half a millisecond. So one that the program freezes is only a note of its
parameters. If the program needs the real object, the capture is made again without such notes.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Container
from contextlib import suppress
from functools import partial
from types import MethodType
from typing import Any, NoReturn

from tenfuse.decompositions.special.distributions import METHODS, stock_of
from tenfuse.errors import FinalRefusal, UnsupportedError
from tenfuse.frontends.numpy.host import multivariate_normal, objects, variates
from tenfuse.frontends.numpy.host.library_calls import by_trial, label_of
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.tracing.dispatch import call_named

_Meaning = Callable[..., Any]
# The other methods that a frozen distribution hands on, each with the arguments of its own.
_HANDED_ON = {"mean": 0, "median": 0, "var": 0, "std": 0, "entropy": 0, "support": 0}
_HANDED_ON |= {"interval": 1, "moment": 1}
_OF_RVS = ("size", "random_state")


def _stock(value: Any) -> Any:
    """`value`, or the real object behind it, if that is one of SciPy's own that compiles."""
    real = value.sample if type(value) is OpaqueObject and value.source else value
    if not type(real).__module__.startswith("scipy.stats."):
        return None
    if real is not stock_of(real) and real is not sys.modules["scipy.stats"].multivariate_normal:
        return None
    return real if real is value else current_context().guards.same_object(value.source)


def meaning_of(function: Any) -> _Meaning | None:
    """The meaning of a call of a distribution, or of one of its methods; else None."""
    if isinstance(function, MethodType):
        return method_of(function.__self__, function.__name__)
    context = current_context()
    if context.inputs.plan.defers_objects and (distribution := _stock(function)):
        return partial(Frozen, distribution)
    return None


def method_of(owner: Any, name: str) -> _Meaning | None:
    if isinstance(owner, Frozen):
        return owner.method(name)
    if name not in (*METHODS, "rvs"):
        return None
    if distribution := _stock(owner):
        return partial(_call, distribution, name) if hasattr(distribution, name) else None
    is_outer = type(owner) is OpaqueObject and owner.source and hasattr(owner.sample, name)
    kind = type(owner.sample) if is_outer else object
    if kind.__module__.startswith("scipy.stats.") and kind.__name__.endswith("_frozen"):
        return partial(_call_outer, owner, name)
    return None


def _compiled(distribution: Any, name: str, /, *args: Any, **keywords: Any) -> Any:
    if not stock_of(distribution):
        return multivariate_normal.density(name, *args, **keywords)
    point = next((key for key in ("x", "k", "q") if key in keywords and not args), None)
    if point not in (None, getattr(distribution, name).__code__.co_varnames[1]):
        raise UnsupportedError("the call is not valid")
    args = (keywords.pop(point),) if point else args
    return call_named(f"scipy.stats.{name}", distribution, *args, **keywords)


def _call(distribution: Any, name: str, /, *args: Any, **keywords: Any) -> Any:
    method, draw = getattr(distribution, name), None
    with suppress(UnsupportedError):
        if name in METHODS:
            return _compiled(distribution, name, *args, **keywords)
        if name == "rvs" and stock_of(distribution):
            holder = current_context().guards.fixed(distribution, distribution.name)
            draw = variates.prepared(distribution, holder, *args, **keywords)
    return draw() if draw else by_trial(label_of(method) or name, method, args, keywords)


def _call_outer(owner: OpaqueObject, name: str, /, *args: Any, **keywords: Any) -> Any:
    """A method of a frozen distribution from outside, whose parameters are read on each call."""
    context, source, draw = current_context(), owner.source, None
    assert source
    context.guards.same_type(source)
    with suppress(UnsupportedError):
        if distribution := stock_of(getattr(owner.sample, "dist", None)):
            context.guards.same(f"type({source}.dist)", f"the family of {source.path}")
            given, named = (context.sources.part(source, x) for x in (".args", ".kwds"))
            own, settings = _own_arguments(name, args, keywords)
            if name != "rvs":
                return _compiled(distribution, name, *own, *given, **named)
            draw = variates.prepared(distribution, source, *given, **named, **settings)
        elif len(args) == 1 and not keywords:
            return multivariate_normal.from_outside(source).density(name, *args)
    return draw() if draw else objects.attribute(owner, name)(*args, **keywords)


def _own_arguments(name: str, args: Any, keywords: Any) -> tuple[Any, Any]:
    """What a frozen distribution's method hands on, before and beside the parameters."""
    if name == "rvs" and len(args) <= 2 and keywords.keys() <= set(_OF_RVS[len(args) :]):
        return (), dict(zip(_OF_RVS, args), **keywords)
    if keywords or len(args) != (1 if name in METHODS else _HANDED_ON.get(name)):
        raise UnsupportedError(f"{name} is not supported with these arguments")
    return args, {}


class Frozen(OpaqueObject):
    """A distribution with its parameters, which no run makes."""

    def __init__(self, distribution: Any, /, *args: Any, **keywords: Any) -> None:
        current_context().has_deferred_objects = True
        super().__init__(object(), None, "a frozen distribution")
        self._distribution, self._args, self._keywords = distribution, args, keywords
        self._normal = None
        if stock_of(distribution):
            distribution._parse_args(*args, **keywords)  # It raises for bad arguments.
        else:
            self._normal = multivariate_normal.factorised(*args, **keywords)

    def refuse(self, *operands: Any, **keywords: Any) -> NoReturn:
        raise FinalRefusal(f"{self.description} is needed as an object")

    def before_use(self, storages: Container[Any] = ()) -> None:
        self.refuse()

    before_leaving = before_use

    def method(self, name: str) -> _Meaning:
        def hand_on(*args: Any, **keywords: Any) -> Any:
            own, settings = _own_arguments(name, args, keywords)
            return _call(self._distribution, name, *own, *self._args, **self._keywords, **settings)

        if name not in (*METHODS, *_HANDED_ON, "rvs") or not hasattr(self._distribution, name):
            self.refuse()
        return partial(self._normal.density, name) if self._normal else hand_on
