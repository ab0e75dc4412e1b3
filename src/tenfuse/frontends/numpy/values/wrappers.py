"""Where structured arrays, matrices and polynomials come from: real objects, and NumPy's calls."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tenfuse.frontends.numpy.values import records
from tenfuse.frontends.numpy.values.guards import ValueSource
from tenfuse.frontends.numpy.values.matrices import Matrix, as_matrix, make_matrix
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.placeholders import make_placeholder
from tenfuse.frontends.numpy.values.polynomials import Poly1d, make_poly1d
from tenfuse.frontends.numpy.values.record_makers import make_records
from tenfuse.frontends.numpy.values.records import Records, RecordType
from tenfuse.pytree import SEQUENCES
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.wrapper import ArrayWrapper

if TYPE_CHECKING:
    from tenfuse.frontends.numpy.values.sources import Sources

_CONSTRUCTORS: dict[int, Callable[..., ArrayWrapper]] = {
    id(np.matrix): make_matrix,
    id(np.asmatrix): as_matrix,
    id(np.poly1d): make_poly1d,
}


def is_wrapped(value: Any) -> bool:
    """Whether an `ArrayWrapper` can stand for this real object."""
    if type(value) in records.RECORD_CLASSES:
        return records.is_structured(value.dtype)
    return type(value) in (np.matrix, np.poly1d)


def lifted(sources: Sources, source: ValueSource) -> ArrayWrapper | OpaqueObject:
    """The wrapper for a real object whose type is guarded."""
    value, guards, path = source.value, sources.guards, source.path
    wrap: Callable[[FakeArray], ArrayWrapper]
    if type(value) is np.poly1d:
        wrap = partial(Poly1d, guards.same(f"{source}.variable", f"the variable of {path}"))
        code = f"{source}.coeffs"
    elif type(value) is np.matrix:
        wrap, code = partial(Matrix, None), f"{guards.constant(np.asarray)}({source})"
    else:
        dtype = guards.same(f"{source}.dtype", f"the dtype of {path}")
        guards.same(f"{source}.dtype.type", f"the type of a record of {path}")
        wrap = partial(Records, RecordType(dtype, type(value)))
        word = guards.constant(records.word_dtype(dtype))
        code = f"{guards.constant(records.words_of)}({source}, {word})"
    array = sources.lift(guards.read(code, path, source.is_argument))
    return wrap(array) if isinstance(array, FakeArray) else OpaqueObject(value, source)


def meaning(function: Any, args: Any, keywords: Any) -> Callable[[], Any] | None:
    """If a call of NumPy's makes or takes a wrapper, a function that gives its result."""
    if constructor := _CONSTRUCTORS.get(id(function)):
        return partial(constructor, *args, **keywords)
    if (made := make_records(function, args, keywords)) is not None:
        return lambda: made
    if (placeholder := make_placeholder(function, args, keywords)) is not None:
        return lambda: placeholder
    for operand in SEQUENCES.leaves([args, [*keywords.values()]]):
        if isinstance(operand, ArrayWrapper):
            return partial(operand.given_to, function, *args, **keywords)
    return None
