"""What a sampler draws its bits from."""

import ctypes
import random
from enum import Enum, IntEnum
from typing import Any

import numpy as np

from tenfuse.ir.dtypes import BOOL, DType
from tenfuse.ops.sampling.ziggurat import tables

CACHE_WORDS = 32  # More than NumPy's `binomial_t` takes.


class Api(Enum):
    """The class of a generator. Each has algorithms of its own."""

    GENERATOR = np.random.Generator
    LEGACY = np.random.RandomState
    PYTHON = random.Random


class Bits(Enum):
    """A bit generator. Code steps the first two itself, and calls NumPy for any other."""

    MT19937 = "mt19937"
    PCG64 = "pcg64"
    OTHER = "other"


class Field(IntEnum):
    """The addresses in the record through which native code finds a generator's state."""

    GENERATOR = 0  # The Python object.
    BITGEN = 1  # NumPy's `bitgen_t`.
    STATE = 2  # MT19937's 624 words, or PCG64's state and increment.
    CURSOR = 3  # MT19937's position; or whether PCG64 has half a draw left, and that half.
    SPARE = 4  # Whether a normal draw is left from a pair, and eight bytes on that draw.
    ZIGGURAT = 5


def piece_width(dtype: DType) -> int:
    """How many bits NumPy takes at a time for a small integer of this type."""
    return 1 if dtype == BOOL else min(8 * dtype.itemsize, 32)


class Source:
    """The bits for one call of a method whose result has `dtype`, taken from a real generator.

    Native code has a class with the same attributes.
    """

    def __init__(self, generator: Any, dtype: DType) -> None:
        self.api, self.width = Api(type(generator)), piece_width(dtype)
        self.has_spare, self.spare = [0], [0.0]
        self.cache = (ctypes.c_int64 * CACHE_WORDS)()  # Zeros, for the sampler's own use.
        self._generator = generator
        self._bits: Any = getattr(generator, "_bit_generator", None)
        self.can_peek = type(self._bits) is np.random.PCG64

    @property
    def ziggurat(self) -> Any:
        return tables()

    def double(self) -> float:
        """A number in [0, 1)."""
        return float(self._generator.random())

    def fill(self, out: Any, start: int, stop: int) -> None:
        """Stores a `double` in each of these elements."""
        out[start:stop] = self._generator.random(stop - start)

    def word(self) -> int:
        """32 bits."""
        if self.api is Api.PYTHON:
            return int(self._generator.getrandbits(32))
        return int(self._bits.ctypes.next_uint32(self._bits.ctypes.state))

    def peek(self) -> int:
        """The next 64 bits, which stay the next until `skip` is called."""
        state, bits = self._bits.state, self._bits.random_raw()
        self._bits.state = state
        return int(bits)

    def skip(self) -> None:
        self._bits.random_raw()

    def library(self, name: str, result: type, *arguments: Any) -> Any:
        """Calls `random_NAME` of NumPy's C API, which returns a `result`."""
        function = ctypes.CDLL(np.random._generator.__file__)[f"random_{name}"]
        function.restype = np.ctypeslib.as_ctypes_type(np.dtype(result))
        return function(self._bits.ctypes.bit_generator, *map(_for_c, arguments))


def _for_c(x: Any) -> Any:
    if isinstance(x, int | np.integer):
        return ctypes.c_int64(int(x))
    return ctypes.c_double(x) if isinstance(x, float) else getattr(x, "ctypes", x)
