"""Derivatives of the calls to SciPy that otherwise stay on the host.

Rules apply only under a derivative, to calls whose arguments may depend on its parameters. A rule
takes one of three ways:

- A formula in NumPy takes the call's place, if it gives the library's values as quickly.
- The library gives the value, and a formula or a pullback the derivative.
- An object that the library makes gets a *twin* of plain arrays, for the rules of its methods.
"""

from collections.abc import Iterable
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
    results: list[Any] = []
    has_begun = False

    def once() -> Any:
        nonlocal has_begun
        if not has_begun:
            has_begun = True
            results.append(plain())
        return results[0]

    try:
        args, keywords = context.lists.as_operands((args, keywords))
        return rule(once, *args, **keywords)
    except (UnsupportedError, ValueError, TypeError, IndexError):
        if has_begun and not results:
            raise
    return once()  # The library is the judge of bad input.


def _may_be_active(leaf: Any) -> bool:
    leaf = leaf.token if isinstance(leaf, LibraryObject) else leaf
    if isinstance(leaf, Fake):
        return may_be_active(leaf.value)
    return isinstance(leaf, DynamicContainer)
