"""The meaning of the functions that make iterators: builtins, `itertools` and NumPy's."""

import contextlib
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tenfuse.frontends.numpy.interpret import sequences
from tenfuse.frontends.numpy.interpret.current import current_interpreter
from tenfuse.frontends.numpy.interpret.handlers import Suppress


def _with_callback(function: Any, callback: Any, /, *args: Any) -> Any:
    return function(callback and current_interpreter().calls.callee(callback), *args)


_AS_THEY_ARE: tuple[Any, ...] = (
    *(iter, next),
    *(itertools.chain, itertools.repeat, itertools.islice, itertools.pairwise, itertools.count),
    *(itertools.combinations, itertools.permutations, itertools.zip_longest, itertools.cycle),
)
ITERATORS: dict[Any, Callable[..., Any]] = {
    **{function: function for function in _AS_THEY_ARE},
    **{function: partial(_with_callback, function) for function in (filter, itertools.starmap)},
    contextlib.suppress: lambda *classes: Suppress(classes),
    range: sequences.range_,
    enumerate: sequences.enumerate_,
    zip: sequences.zip_,
    reversed: sequences.reversed_,
    map: sequences.map_,
    itertools.product: sequences.product,
    np.ndindex: sequences.ndindex,
    np.ndenumerate: sequences.ndenumerate,
}
