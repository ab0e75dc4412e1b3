"""PyTorch's CPU generator, a Mersenne Twister, as part of the graph.

The generator's state is an argument that the engine advances. So `torch.manual_seed` seeds compiled
code, and eager code goes on from where that stopped.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tenfuse.decompositions.basics import Array, as_array, primitive
from tenfuse.decompositions.extents import any_size, bind
from tenfuse.decompositions.regions import loop
from tenfuse.decompositions.slicing import span
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.torch.tensors.exchange import shared_array
from tenfuse.ir.graph import ArrayType, Value
from tenfuse.ir.sizes import Size, product
from tenfuse.ops import Empty
from tenfuse.tracing.array import FakeArray

_WORD = np.dtype(np.uint32)
_LENGTH, _MIDDLE = 624, 397  # Word `k + 624` comes from words `k`, `k + 1` and `k + 397`.
_BATCH = 224  # New words in each trip: whole vectors, with no word that needs another.
# Where `torch.get_rng_state()` keeps its fields, in words. Each of the 624 takes up two.
_LEFT, _NEXT, _WINDOW, _END = 2, 4, 6, 6 + 2 * _LENGTH
STATE = ArrayType(_WORD, (_END,))

_ACTIVE: ContextVar[MersenneTwister | None] = ContextVar("generator", default=None)


class MersenneTwister:
    """`parameter` is the state before the graph runs, and `state` holds it after the last draw.

    If it is `given`, that array is the state, and `parameter` is not used.
    """

    def __init__(self, given: Array = None) -> None:
        self.parameter, self._given = Value(STATE, name="generator"), given
        self.state: Array = None

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _ACTIVE.set(self)
        try:
            yield
        finally:
            _ACTIVE.reset(token)

    def draw(self, count: Size) -> Array:
        if self.state is None:
            self.state = FakeArray.holding(self.parameter) if self._given is None else self._given
            start = bind(np.clip(_LENGTH + 1 - self.state[_LEFT], 1, _LENGTH), 1, _LENGTH)
            self.state[_LEFT], self.state[_NEXT] = _LENGTH, 1
        else:
            start = 1
        # Any 624 words in a row are a state. The one that is left begins at the last word drawn.
        trips = (count + (start if isinstance(start, int) else _LENGTH) + _BATCH - 2) // _BATCH
        words = primitive(Empty(ArrayType(_WORD, (_LENGTH + trips * _BATCH,))))
        words[:_LENGTH] = self.state[_WINDOW::2]
        (words,), _ = loop(_extended, [words], trips)
        self.state[_WINDOW::2] = span(words, 0, start + count - 1, _LENGTH)
        return span(words, 0, start, count)


def _extended(trip: Any, words: Array) -> tuple[Array, list[Array], list[Array]]:
    at = any_size(trip) * _BATCH
    this, following, middle, new = (
        span(words, 0, at + ahead, _BATCH) for ahead in (0, 1, _MIDDLE, _LENGTH)
    )
    joined = this & 0x80000000 | following & 0x7FFFFFFF
    new[...] = middle ^ joined >> 1 ^ -(joined & 1) & 0x9908B0DF
    return as_array(True), [words], []


def random_words(shape: tuple[int, ...], each: int) -> list[Array]:
    """`each` arrays of uniform 32-bit words, drawn in turn for one element after another."""
    twister = _ACTIVE.get()
    if twister is None:
        raise UnsupportedError("random numbers need torch.compile, a CPU, and no missing operator")
    words = twister.draw(each * product(tuple(map(any_size, shape)))).reshape(*shape, each)
    return [_tempered(words[..., k]) for k in range(each)]


def _tempered(word: Array) -> Array:
    word = word ^ word >> 11
    word = word ^ word << 7 & 0x9D2C5680
    word = word ^ word << 15 & 0xEFC60000
    return word ^ word >> 18


@contextmanager
def default_generator_state() -> Iterator[NDArray[Any]]:
    """The default generator's state, as an argument for an engine to change."""
    state = torch.get_rng_state()
    yield shared_array(state).view(_WORD)[:_END]
    torch.set_rng_state(state)
