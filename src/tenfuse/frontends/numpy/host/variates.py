"""The `rvs` of a distribution in `scipy.stats`, as the draws from NumPy that its formula makes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tenfuse.decompositions import float_errors
from tenfuse.decompositions.basics import Array, as_array, cast, check, python_type, scalar_if_0d
from tenfuse.decompositions.special.formulas import Formulas
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.autodiff.custom import stop_gradient
from tenfuse.frontends.numpy.host.multivariate_normal import factorised, floats
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.guards import ValueSource
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.proxies import type_of
from tenfuse.ir.dtypes import INT64
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.dispatch import call

_GENERATORS = (np.random.Generator, np.random.RandomState)


class _Draws:
    """A generator, or the module `np.random`, whose methods are captured."""

    def __init__(self, generator: Any) -> None:
        self._generator = generator

    def __getattr__(self, name: str) -> Callable[..., Array]:
        evaluator = current_context().evaluator
        method = evaluator.get_attribute(self._generator, name)
        return lambda *args, **keywords: as_array(evaluator.call(method, *args, **keywords))


def prepared(
    distribution: Any,
    holder: ValueSource,
    /,
    *args: Any,
    size: Any = None,
    random_state: Any = None,
    **keywords: Any,
) -> Callable[[], Any]:
    """A function that captures the call. What it cannot capture is refused now, before any draw.

    `holder` is the object whose own generator serves if none is given.
    """
    context = current_context()
    try:
        shapes, loc, scale = distribution._parse_args(*args, **keywords)
    except TypeError as error:
        raise UnsupportedError("rvs takes its size by name here") from error
    parameters = [as_array(context.lists.as_operands(x)) for x in (loc, scale, *shapes)]
    is_real = all(x.dtype.kind in "if" for x in parameters)
    is_usual = type(distribution).rvs.__module__.endswith("._distn_infrastructure")
    if not (is_usual and is_real) or float_errors.raised():
        raise UnsupportedError(f"{distribution.name}.rvs is not supported here")
    size, draws = _size(size, parameters), _Draws(_generator(holder, random_state))
    (loc, scale, *shapes), formulas = parameters, Formulas(distribution)
    is_valid = np.logical_and(formulas._argcheck(*shapes), scale >= 0)

    def draw() -> Any:
        check(is_valid, ValueError, "Domain error in arguments.")
        check((scale != 0).any(), UnsupportedError, "rvs with a scale of zero draws nothing")
        values = formulas._rvs(*shapes, size=size, random_state=draws) * scale + loc
        if not hasattr(distribution, "pmf"):
            return scalar_if_0d(values)
        return call(int, values) if size is None else cast(values, INT64)

    try:
        with context.scratch():
            draw()
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        raise UnsupportedError(f"{distribution.name}.rvs is not supported here") from error
    return draw


def normal_vectors(
    holder: ValueSource, /, mean: Any = None, cov: Any = 1, size: Any = 1, random_state: Any = None
) -> Callable[[], Any]:
    """The same for `multivariate_normal`."""
    cov, draws = floats(cov), _Draws(_generator(holder, random_state))
    normal = factorised(mean, stop_gradient(cov), allow_singular=True)
    matrix = cov if cov.ndim == 2 else cov * np.eye(len(normal.mean))
    return lambda: scalar_if_0d(np.squeeze(draws.multivariate_normal(normal.mean, matrix, size)))


def _size(size: Any, parameters: list[FakeArray]) -> Any:
    """The shape of the draw, or None for one number. SciPy drops the parameters' leading ones."""
    size = (size,) if python_type(size) is int else size
    is_shape = type(size) is tuple and size and all(python_type(n) is int for n in size)
    shapes = {x.extents for x in parameters} - {()}
    if not shapes and (size is None or is_shape):
        return size
    if len(shapes) == 1 and all(x.is_fixed for x in parameters):
        (shape,) = shapes
        is_same = is_shape and all(type(n) is int for n in size) and size == shape
        if shape[0] != 1 and (size is None or is_same):
            return shape
    raise UnsupportedError("rvs is not supported with these shapes")


def _generator(holder: ValueSource, given: Any) -> Any:
    if given is None:
        guards = current_context().guards
        is_global = f"({holder}.random_state is {guards.constant(np.random.mtrand._rand)})"
        if guards.same(is_global, f"whether {holder.path} draws from the global generator"):
            return np.random
    elif isinstance(given, OpaqueObject) and type_of(given) in _GENERATORS:
        return given
    raise UnsupportedError("rvs is not supported with this generator")
