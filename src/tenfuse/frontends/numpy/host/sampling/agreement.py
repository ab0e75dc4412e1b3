"""Tests a sampler against the installed library, before code is compiled from it.

A release may change an algorithm, and a C compiler may have fused a product with a sum.
"""

import random
from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from tenfuse.ir.dtypes import DType
from tenfuse.ir.graph import ArrayType
from tenfuse.ops.sampling.draws import Draw
from tenfuse.ops.sampling.source import Api, Bits, Source
from tenfuse.runtime import externs

_REPEATS = 12
_ANY, _POSITIVE, _CHANCE = (0.3,), (0.4, 1.0, 3.7), (0.05, 0.4, 0.9)
_P = ((0.25, 0.0, 0.125, 0.0625, 0.5625),)
# The values to try for each parameter, where they are not `_POSITIVE`.
_TRIED: dict[str, tuple[tuple[Any, ...], ...]] = {
    "uniform": (_ANY, (2.9,)),
    "triangular": ((-0.7,), (2.9,), (1.1,)),
    "integers": ((0,), (1, 100, 2**31 + 5, 2**40 + 5)),
    "many_integers": ((0,), (1, 100, 2**31 + 5, 2**40 + 5)),
    "randrange": ((1, 6, 2**31 + 5, 2**40 + 5),),
    "getrandbits": ((3, 32, 45),),
    "poisson": ((0.0, 3.7, 45.0),),
    "binomial": ((0, 7, 400), _CHANCE),
    "negative_binomial": (_POSITIVE, _CHANCE),
    "geometric": (_CHANCE,),
    "zipf": ((1.5, 3.7),),
    "weighted": (_P,),
    "weighted_distinct": (_P,),
    "distinct": ((7, 100, 10001), (False, True)),
    "sample": ((7, 100, 10001),),
    "choices": ((7,),),
    "weighted_choices": (((1.0, 1.0, 3.5, 4.0),),),
    "dirichlet": (((0.4, 1.0, 3.7),),),
    "multinomial": ((7, 400), _P),
    "exported_multinomial": ((7, 400), _P),
}
# The results' shapes, for samplers that fill arrays.
_SHAPES: dict[str, Sequence[tuple[int, ...]]] = {
    "weighted_distinct": [(4,)],
    "dirichlet": [(4, 3)],
    "standard_normals": [(7,), (30,), (9,)],
    **dict.fromkeys(("distinct", "sample"), ((3,), (7,), (30,), (300,), (600,))),
    **dict.fromkeys(("multinomial", "exported_multinomial"), ((4, 5),)),
}


@cache
def agrees(api: Api, bits: Bits, method: str, dtype: DType) -> bool:
    op = Draw(api, bits, method, ArrayType(dtype, ()))
    if not all(map(externs.exists, op.externs)):
        return False
    if op.is_exported:
        return True
    names = list(op.sampler.__annotations__)[1 + op.fills : -1]
    tried = _TRIED.get(method) or (_POSITIVE,) * len(names)
    shapes = _SHAPES.get(method, [(_REPEATS,)]) if op.fills else [()]
    ours, theirs = _generator(api, bits), _generator(api, bits)
    source = Source(ours, dtype)
    for shape, given in product(shapes, product(*tried)):
        if "integers" in method and given[1] > (1 if dtype.kind == "b" else np.iinfo(dtype).max):
            continue
        if method in ("distinct", "sample") and shape[0] > given[0]:
            continue
        for _ in range(1 if op.fills else _REPEATS):
            source.cache[:] = [0] * len(source.cache)
            expected = op.by_library(theirs, shape, *map(np.array, given))
            if op.fills:
                drawn = np.zeros(expected.size, dtype)
                size = max([4 * expected.size + 2, *(x for x in given if type(x) is int)])
                scratch = (
                    [0] * (len(given[0]) if "weighted" in method else size)
                    for _ in names[len(given) :]
                )
                op.sampler(source, drawn, *given, *scratch)
            else:
                drawn = op.sampler(source, *given)
            if np.array(drawn, dtype).tobytes() != expected.tobytes():
                return False
    return bool(ours.random() == theirs.random())


def _generator(api: Api, bits: Bits) -> Any:
    if api is Api.PYTHON:
        return random.Random(0)
    return api.value(np.random.PCG64(0) if bits is Bits.PCG64 else np.random.MT19937(0))
