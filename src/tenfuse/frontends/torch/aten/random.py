"""Random numbers, made from the generator's words as PyTorch's portable CPU kernels make them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from tenfuse.decompositions.basics import Array, memory_order, primitive, reshaped, widened
from tenfuse.decompositions.creation import counting
from tenfuse.decompositions.extents import as_shape, require
from tenfuse.decompositions.regions import loop
from tenfuse.decompositions.slicing import span
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.torch.aten.conventions import aten, converted, default_float
from tenfuse.frontends.torch.aten.generator import random_words
from tenfuse.ir.dtypes import FLOAT32, FLOAT64, DType
from tenfuse.ir.graph import ArrayType
from tenfuse.ir.sizes import Size, minimum, product
from tenfuse.ops import Empty
from tenfuse.tracing.layout import inverse
from tenfuse.tracing.number import number

NORMAL_BLOCK = 16  # Box-Muller pairs each number in a block's first half with one in its second.
TOO_FEW_NORMALS = f"fewer than {NORMAL_BLOCK} normal numbers"
_NARROW_RANGE = 1 << 28  # A wider range of integers takes two words for each number.


def _require_default(generator: Any) -> None:
    if generator is not None:
        raise UnsupportedError("it draws from a generator other than the default one")


def _like(x: Array, draw: Callable[[tuple[int, ...]], Array]) -> Array:
    """Numbers go to the elements in the order in which those lie in memory."""
    order = memory_order(x)
    return draw(tuple(x.shape[axis] for axis in order)).transpose(inverse(order))


def _fractions(shape: tuple[int, ...], dtype: DType) -> Array:
    """Uniform numbers in [0, 1), with as many random bits as the dtype has digits."""
    if dtype == FLOAT32:
        return (random_words(shape, 1)[0] & 0xFFFFFF).astype(np.int32).astype(dtype) * 2.0**-24
    if dtype != FLOAT64:
        raise UnsupportedError(f"random numbers of the dtype {dtype}")
    high, low = random_words(shape, 2)
    return (high & 0x1FFFFF) * 2.0**-21 + low * 2.0**-53


def _bernoulli(chance: Any, shape: tuple[int, ...]) -> Array:
    """Whether a float64 fraction is below `chance`, found in narrow integers if that is known."""
    if not isinstance(chance, int | float):
        return _fractions(shape, FLOAT64) < chance
    if not 0 <= chance <= 1:
        raise RuntimeError(f"a probability must lie from 0 to 1, but it is {chance}")
    (high, low), (most, rest) = random_words(shape, 2), divmod(math.ceil(chance * 2**53), 2**32)
    return (high & 0x1FFFFF) < (low < rest) + np.uint32(most)


def _normals(shape: tuple[int, ...], dtype: DType) -> Array:
    def blocks(count: Size) -> Array:
        pairs = _fractions((number(count // NORMAL_BLOCK), 2, NORMAL_BLOCK // 2), dtype)
        radius, angle = np.sqrt(-2 * np.log(1 - pairs[:, 0])), 2 * math.pi * pairs[:, 1]
        both: Array = np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1)
        return reshaped(both, (product(both.extents),))

    extents = as_shape(shape)
    count = product(extents)
    require(number(count) >= NORMAL_BLOCK, UnsupportedError, TOO_FEW_NORMALS)
    whole, rest = blocks(count), count % NORMAL_BLOCK
    if rest != 0:  # PyTorch draws the rest, and then a whole last block in place of the end.
        _fractions((number(rest),), dtype)
        length = NORMAL_BLOCK * minimum(rest, 1)
        filled = primitive(Empty(ArrayType(dtype, (count,))))
        span(filled, 0, 0, whole.extents[0])[...] = whole
        span(filled, 0, count - length, length)[...] = blocks(length)
        whole = filled
    return reshaped(whole, extents)


@aten("bernoulli.p")
def bernoulli(x: Array, p: Any = 0.5, *, generator: Any = None) -> Array:
    _require_default(generator)
    return _bernoulli(p, x.shape)


@aten("bernoulli_.float")
def bernoulli_in_place(x: Array, p: Any = 0.5, *, generator: Any = None) -> Array:
    _require_default(generator)
    return _like(x, partial(_bernoulli, p))


@aten("native_dropout")
def dropout(x: Array, p: Any, train: bool | None) -> tuple[Array, Array]:
    """The result, and which elements were kept."""
    if train is False:
        return x, True
    if not isinstance(p, int | float):
        raise UnsupportedError("its probability is known only at run time")
    kept, x = _like(x, partial(_bernoulli, 1 - p)), widened(x)
    return x * np.where(kept, converted(1 / (1 - p) if p < 1 else 0.0, x.dtype), 0), kept


@aten("native_dropout_backward")
def dropout_backward(gradient: Array, kept: Array, scale: Any) -> Array:
    gradient = widened(gradient)
    return gradient * np.where(kept, converted(scale, gradient.dtype), 0)


@aten("uniform.default uniform_.default")
def uniform(x: Array, low: Any = 0.0, high: Any = 1.0, *, generator: Any = None) -> Array:
    _require_default(generator)
    low, high = converted(low, x.dtype), converted(high, x.dtype)
    return _like(x, partial(_fractions, dtype=x.dtype)) * (high - low) + low


@aten("rand.default")
def rand(shape: list[int], *, dtype: DType | None = None, **placement: Any) -> Array:
    return _fractions(tuple(shape), dtype or default_float())


@aten("randn.default")
def randn(shape: list[int], *, dtype: DType | None = None, **placement: Any) -> Array:
    return _normals(tuple(shape), dtype or default_float())


@aten("rand_like.default")
def rand_like(x: Array, *, dtype: Any = None, memory_format: Any = None, **placement: Any) -> Array:
    draw = partial(_fractions, dtype=dtype or x.dtype)
    return _like(x, draw) if _keeps_layout(memory_format) else draw(x.shape)


@aten("randn_like.default")
def randn_like(
    x: Array, *, dtype: Any = None, memory_format: Any = None, **placement: Any
) -> Array:
    if _keeps_layout(memory_format) and not x.is_packed("C"):
        raise UnsupportedError("normal numbers for a tensor that is not contiguous")
    return _normals(x.shape, dtype or x.dtype)


@aten("normal_functional normal_.default")
def normal(x: Array, mean: Any = 0.0, std: Any = 1.0, *, generator: Any = None) -> Array:
    _require_default(generator)
    return randn_like(x) * converted(std, x.dtype) + converted(mean, x.dtype)


def _transformed(
    quantile: Callable[..., Array], x: Array, *args: Any, generator: Any = None
) -> Array:
    _require_default(generator)
    return quantile(_like(x, partial(_fractions, dtype=FLOAT64)), *args)


_QUANTILES: dict[str, Callable[..., Array]] = {
    "exponential": lambda u, rate=1.0: np.log1p(-u) / -rate,
    "cauchy": lambda u, median=0.0, width=1.0: median + width * np.tan(math.pi * (u - 0.5)),
    "geometric": lambda u, chance: np.ceil(np.log(u) / np.log1p(-chance)),
}
for _name, _quantile in _QUANTILES.items():
    aten(f"{_name}.default {_name}_.default")(partial(_transformed, _quantile))


@aten("randint")
def randint(*args: Any, generator: Any = None, **like: Any) -> Array:
    _require_default(generator)
    *bounds, shape = args
    low, high = (0, *bounds)[-2:]
    if not (isinstance(high - low, int) and 0 < high - low < _NARROW_RANGE):
        raise UnsupportedError(f"it is compiled for fixed ranges of less than {_NARROW_RANGE}")
    return random_words(tuple(shape), 1)[0].astype(np.int64) % (high - low) + low


@aten("randperm")
def randperm(n: int, *, generator: Any = None, **like: Any) -> Array:
    """Fisher and Yates's shuffle."""
    _require_default(generator)
    if not isinstance(n, int) or n >= 2**32 // 20:
        raise UnsupportedError("its length is too large, or is known only at run time")
    if n == 1:
        return 0
    words = random_words((n - 1,), 1)[0].astype(np.int64)

    def step(k: Any, order: Array) -> tuple[bool, list[Array], list[Array]]:
        other = k + words[k] % (n - k)
        order[k], order[other] = order[other], order[k]
        return True, [order], []

    return loop(step, [counting(n)], n - 1)[0][0]


def _keeps_layout(memory_format: Any) -> bool:
    if memory_format not in (None, torch.preserve_format, torch.contiguous_format):
        raise UnsupportedError(f"random numbers in the layout {memory_format}")
    return memory_format is not torch.contiguous_format
