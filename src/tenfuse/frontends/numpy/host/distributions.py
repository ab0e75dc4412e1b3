"""Calls of the distributions in `scipy.stats`, frozen or not, that need no host call.

Freezing one takes SciPy half a millisecond. So one that the program freezes is only a note of its
parameters. If the program needs the real object, the capture is made again without such notes.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Container
from contextlib import suppress
from functools import partial
from types import MethodType
from typing import Any, NoReturn

import numpy as np

from tenfuse.decompositions.basics import as_array, check, scalar_if_0d
from tenfuse.decompositions.slopes import is_transformed
from tenfuse.decompositions.special.distributions import (
    METHODS,
    PRIVATE_METHODS,
    SUMMARIES,
    stock_of,
)
from tenfuse.errors import FinalRefusal, UnsupportedError
from tenfuse.frontends.numpy.host import (
    multivariate_densities,
    multivariate_normal,
    objects,
    variates,
)
from tenfuse.frontends.numpy.host.library_calls import by_trial, label_of
from tenfuse.frontends.numpy.values.containers import leaves
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.dispatch import call_named

_Meaning = Callable[..., Any]
# The other methods that a frozen distribution hands on, each with the arguments of its own.
_HANDED_ON = {"mean": 0, "median": 0, "var": 0, "std": 0, "entropy": 0, "support": 0}
_HANDED_ON |= {"interval": 1, "moment": 1}
_NORMAL = "multivariate_normal"
_OF_RVS = ("size", "random_state")
# These compile only under a derivative or `vmap`, as do all the multivariate ones but the normal.
_WHEN_TRANSFORMED = (*SUMMARIES, "median", "interval", "nnlf")


def _family_of(value: Any, suffix: str = "_gen") -> str | None:
    """The name of a multivariate distribution that compiles here, from its class."""
    name = type(value).__name__.removesuffix(suffix)
    is_listed = name in multivariate_densities.FAMILIES and is_transformed()
    return name if is_listed or name == _NORMAL else None


def _stock(value: Any) -> Any:
    """`value`, or the real object behind it, if that is one of SciPy's own that compiles."""
    real = value.sample if type(value) is OpaqueObject and value.source else value
    if not type(real).__module__.startswith("scipy.stats."):
        return None
    family = _family_of(real)
    if real is not (getattr(sys.modules["scipy.stats"], family) if family else stock_of(real)):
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
    is_compiled = name in (*METHODS, *PRIVATE_METHODS, "rvs")
    if not (is_compiled or (name in _WHEN_TRANSFORMED and is_transformed())):
        return None
    if distribution := _stock(owner):
        return partial(_call, distribution, name) if hasattr(distribution, name) else None
    is_outer = type(owner) is OpaqueObject and owner.source and hasattr(owner.sample, name)
    kind = type(owner.sample) if is_outer else object
    if kind.__module__.startswith("scipy.stats.") and kind.__name__.endswith("_frozen"):
        return partial(_call_outer, owner, name)
    return None


def _compiled(distribution: Any, name: str, /, *args: Any, **keywords: Any) -> Any:
    if family := _family_of(distribution):
        return _multivariate(family, name, *args, **keywords)
    if name in _WHEN_TRANSFORMED:
        return _summary(distribution, name, *args, **keywords)
    point = next((key for key in ("x", "k", "q") if key in keywords and not args), None)
    if point not in (None, getattr(distribution, name).__code__.co_varnames[1]):
        raise UnsupportedError("the call is not valid")
    args = (keywords.pop(point),) if point else args
    return call_named(f"scipy.stats.{name}", distribution, *args, **keywords)


def _multivariate(family: str, name: str, /, *args: Any, **keywords: Any) -> Any:
    if name not in ("pdf", "logpdf", "pmf", "logpmf"):
        raise UnsupportedError(f"{family}.{name} is not supported")
    if family == _NORMAL:
        return multivariate_normal.density(name, *args, **keywords)
    return multivariate_densities.density(family, name, *args, **keywords)


def _summary(distribution: Any, name: str, /, *args: Any, **keywords: Any) -> Any:
    if not is_transformed() or (name in ("interval", "nnlf") and not args):
        raise UnsupportedError(f"{name} is left to SciPy")
    quantile = partial(_compiled, distribution, "ppf", **keywords)
    if name == "median":
        return quantile(0.5, *args)
    if name == "interval":
        share = as_array(args[0])
        check(~((share < 0) | (share > 1)), ValueError, "alpha must be between 0 and 1 inclusive")
        return quantile((1 - share) / 2, *args[1:]), quantile((1 + share) / 2, *args[1:])
    if name != "nnlf":
        return call_named(f"scipy.stats.{name}", distribution, *args, **keywords)
    if len(args) != 2 or keywords or not hasattr(distribution, "logpdf"):
        raise UnsupportedError("nnlf is not supported with these arguments")
    parameters, x = (multivariate_normal.floats(each) for each in args)
    total = -_compiled(distribution, "logpdf", x, *parameters).sum(0)
    return scalar_if_0d(np.where(np.isnan(total), math.inf, total))


def _call(distribution: Any, name: str, /, *args: Any, **keywords: Any) -> Any:
    method, draw = getattr(distribution, name), None
    with suppress(UnsupportedError):
        if name in (*METHODS, *PRIVATE_METHODS, *_WHEN_TRANSFORMED):
            return _compiled(distribution, name, *args, **keywords)
        if name == "rvs" and stock_of(distribution):
            holder = current_context().guards.fixed(distribution, distribution.name)
            draw = variates.prepared(distribution, holder, *args, **keywords)
        elif name == "rvs" and is_transformed() and _family_of(distribution) == _NORMAL:
            holder = current_context().guards.fixed(distribution, _NORMAL)
            draw = variates.normal_vectors(holder, *args, **keywords)
    return draw() if draw else by_trial(label_of(method) or name, method, args, keywords)


def _call_outer(owner: OpaqueObject, name: str, /, *args: Any, **keywords: Any) -> Any:
    """A method of a frozen distribution from outside, whose parameters are read on each call."""
    context, source, draw = current_context(), owner.source, None
    assert source
    context.guards.same_type(source)
    with suppress(UnsupportedError):
        if distribution := stock_of(getattr(owner.sample, "dist", None)):
            context.guards.same(f"type({source}.dist)", f"the family of {source.path}")
            context.guards.same(f"{source}.dist.name", f"the name of {source.path}")
            given, named = (context.sources.part(source, x) for x in (".args", ".kwds"))
            own, settings = _own_arguments(name, args, keywords)
            if name != "rvs":
                return _compiled(distribution, name, *own, *given, **named)
            draw = variates.prepared(distribution, source, *given, **named, **settings)
        elif len(args) == 1 and not keywords and (family := _family_of(owner.sample, "_frozen")):
            if family == _NORMAL:
                return multivariate_normal.from_outside(source).density(name, *args)
            fields = multivariate_densities.FAMILIES[family][1]
            held = (context.sources.part(source, f".{field}") for field in fields)
            return _multivariate(family, name, *args, *held)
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
        arrays = (x for x in leaves((args, keywords)) if isinstance(x, FakeArray))
        self._contents = [(x.storage, x.storage.value) for x in arrays]
        if stock_of(distribution):
            distribution._parse_args(*args, **keywords)  # It raises for bad arguments.
        elif _family_of(distribution) == _NORMAL:
            self._normal = multivariate_normal.factorised(*args, **keywords)
        elif keywords.keys() & {"seed", "allow_singular"}:
            self.refuse()

    def refuse(self, *operands: Any, **keywords: Any) -> NoReturn:
        raise FinalRefusal(f"{self.description} is needed as an object")

    def before_use(self, storages: Container[Any] = ()) -> None:
        self.refuse()

    before_leaving = before_use

    def method(self, name: str) -> _Meaning:
        def hand_on(*args: Any, **keywords: Any) -> Any:
            # A multivariate distribution keeps a copy of some of its parameters.
            has_changed = any(storage.value is not old for storage, old in self._contents)
            if has_changed and not stock_of(self._distribution):
                self.refuse()
            own, settings = _own_arguments(name, args, keywords)
            return _call(self._distribution, name, *own, *self._args, **self._keywords, **settings)

        if name not in (*METHODS, *_HANDED_ON, "rvs") or not hasattr(self._distribution, name):
            self.refuse()
        if self._normal and not (name == "rvs" and is_transformed()):
            return partial(self._normal.density, name)
        return hand_on
