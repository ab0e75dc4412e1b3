"""Derivatives of the calls to SciPy that otherwise stay on the host.

Rules apply only under a derivative, to calls whose arguments may depend on its parameters. A rule
takes one of three ways:

- A formula in NumPy takes the call's place, if it gives the library's values as quickly.
- The library gives the value, and a formula or a pullback the derivative.
- An object that the library makes gets a *twin* of plain arrays, for the rules of its methods.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.host.differentiable import (  # noqa: F401
    assembly,
    fourier,
    geometry,
    images,
    interpolants,
    minima,
    odes,
    quadrature,
    resampling,
    result_fields,
    roots,
    sampled_integrals,
    series,
    signals,
    sparse_matrices,
    sparse_solves,
    spectra,
    statistics,
)
from tenfuse.frontends.numpy.host.differentiable.rules import (
    RULES,
    UNCONDITIONAL,
    Plain,
    may_be_active,
)
from tenfuse.frontends.numpy.values.containers import leaves
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.library_objects import LibraryObject
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.proxies import DynamicContainer
from tenfuse.tracing.operand import Fake


def call(label: str, args: Any, keywords: Any, plain: Plain) -> Any:
    """What `plain` gives for a call of the function `label`, with a derivative if one is known."""
    path = label.split(".")  # The modules within a package vary with SciPy's version.
    return _by_first_rule([".".join([*path[:2], path[-1]])], args, keywords, plain)


def member(owner: OpaqueObject, name: str, args: Any, keywords: Any, plain: Plain) -> Any:
    """The same for a method, an operator or an attribute."""
    labels = (f"{cls.__name__}.{name}" for cls in type(owner.sample).__mro__)
    return _by_first_rule(labels, (owner, *args), keywords, plain)


def _by_first_rule(labels: Iterable[str], args: Any, keywords: Any, plain: Plain) -> Any:
    context = current_context()
    rule = next(filter(None, map(RULES.get, labels)), None) if context.transformations else None
    if not (rule and (rule in UNCONDITIONAL or any(map(_may_be_active, leaves((args, keywords)))))):
        return plain()
    once = _Once(plain)
    with suppress(UnsupportedError, ValueError, TypeError, LookupError, AttributeError):
        args, keywords = context.lists.as_operands((args, keywords))
        return rule(once, *args, **keywords)
    return once()  # The library is the judge of bad input.


class _Once:
    """Makes a call at most once, and gives or raises the same each time."""

    def __init__(self, plain: Plain) -> None:
        self._plain: Plain | None = plain
        self._result: Any = None
        self._error: Exception | None = None

    def __call__(self) -> Any:
        plain, self._plain = self._plain, None
        try:
            self._result = plain() if plain else self._result
        except Exception as error:
            self._error = error
        if self._error:
            raise self._error
        return self._result


def _may_be_active(leaf: Any) -> bool:
    leaf = leaf.token if isinstance(leaf, LibraryObject) else leaf
    if isinstance(leaf, Fake):
        return may_be_active(leaf.value)
    return isinstance(leaf, DynamicContainer)
