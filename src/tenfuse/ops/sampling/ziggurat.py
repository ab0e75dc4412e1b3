"""The layers of NumPy's ziggurats, measured by feeding its generator chosen bits.

Nearly every normal or exponential draw is a mantissa times the width of a layer, which is taken if
the mantissa is below that layer's limit. Native code does just that, and leaves the rest to NumPy.
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np

LAYERS = 256
# Where the parts of the table start. The normal widths are followed by their negatives.
NORMAL_WIDTHS, NORMAL_LIMITS, EXPONENTIAL_WIDTHS, EXPONENTIAL_LIMITS = (
    k * LAYERS for k in (0, 2, 3, 4)
)
TABLES = (ctypes.c_double * (5 * LAYERS))()  # With limits of zero, NumPy makes every draw.


@cache
def tables() -> Any:
    """Fills `TABLES`, and returns it."""
    widths, limits = _measured("standard_normal", 0, 9, 52)
    TABLES[NORMAL_WIDTHS:EXPONENTIAL_WIDTHS] = [*widths, *(-x for x in widths), *limits]
    widths, limits = _measured("standard_exponential", 3, 11, 53)
    TABLES[EXPONENTIAL_WIDTHS:] = [*widths, *limits]
    return TABLES


def _measured(
    method: str, layer_shift: int, mantissa_shift: int, mantissa_bits: int
) -> tuple[list[float], list[int]]:
    bits = np.random.SFC64(0)  # Its output is the sum of its first two words and its counter.
    draw, state = getattr(np.random.Generator(bits), method), bits.state

    def drawn(layer: int, mantissa: int) -> float:
        state["state"]["state"][:] = layer << layer_shift | mantissa << mantissa_shift, 0, 0, 0
        bits.state = state
        return float(draw())

    def limit(layer: int) -> int:
        """A little less than where the layer above ends, if NumPy takes that at once."""
        most = int(min(widths[layer - 1] / widths[layer], 1) * (1 - 1e-9) * 2**mantissa_bits)
        is_taken = drawn(layer, most) == most * widths[layer]
        return most if is_taken and bits.state["state"]["state"][3] == 1 else 0

    widths = [drawn(layer, 1) for layer in range(LAYERS)]
    return widths, [limit(layer) for layer in range(LAYERS)]
