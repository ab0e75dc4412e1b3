"""Objects that a capture cannot look into."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
from typing import Any, NoReturn

from tenfuse.errors import FinalRefusal, UnsupportedError
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.guards import ValueSource
from tenfuse.frontends.numpy.values.special_methods import BINARY_METHODS, OTHER_METHODS
from tenfuse.ir.graph import Value

_LIBRARIES_DEFINE = ("neg", "pos", "abs", "getitem", "setitem")


class OpaqueObject:
    """An object that the program may pass around or give to a host call, and nothing more.

    It is either read from `source`, or made by a host call at run time and like `sample`.
    """

    shape_key: Any = None  # What is known of the object beside its type.
    is_watched = False  # Whether that is guarded, for an object from outside.
    has_stream = False  # Whether native code can draw from it, for a generator that the run makes.
    record: Value | None = None  # Where native code finds a generator, under `build`.

    def __init__(self, sample: Any, source: ValueSource | None, reason: str = "") -> None:
        self.sample, self.source = sample, source
        kind = f"{type(sample).__module__}.{type(sample).__qualname__}".removeprefix("builtins.")
        self.description = f"{source.path if source else 'a value'} ({reason or f'a {kind}'})"

    def before_use(self) -> None:
        """A hook: the object is about to be given to a host call."""

    def before_leaving(self, storages: Container[Any] = ()) -> None:
        """A hook: the object is about to leave compiled code, as arrays in `storages` do."""

    def refuse(self, *operands: Any, **keywords: Any) -> NoReturn:
        # Unrolling a loop brings back an iterator that it has hidden.
        is_hidden = self.source is None and isinstance(self.sample, Iterator)
        error = UnsupportedError if is_hidden else FinalRefusal
        raise error(f"{self.description} is not supported")

    __array__ = refuse
    __array_ufunc__ = None  # This makes NumPy's arrays leave their operators to this class.


def _special(name: str) -> Callable[..., Any]:
    return lambda self, *operands: current_context().evaluator.call_special(self, name, *operands)


for _name in BINARY_METHODS + OTHER_METHODS:
    _may_work = _name in BINARY_METHODS or _name.strip("_") in _LIBRARIES_DEFINE
    setattr(OpaqueObject, _name, _special(_name) if _may_work else OpaqueObject.refuse)
