"""Where each generator keeps its state, found by searching an object for its public state.

A class in which the search fails is left to host calls.
"""

import ctypes
import random
import struct
from functools import cache
from typing import Any, NamedTuple

import numpy as np

_MARK = 0x1234ABCD


class Layout(NamedTuple):
    """Offsets from the object's address, and sizes, in bytes."""

    state: int
    state_bytes: int
    cursor: int
    cursor_bytes: int


def _offset(owner: Any, contents: bytes) -> int | None:
    memory = ctypes.string_at(id(owner), type(owner).__basicsize__)
    return memory.find(contents) if memory.count(contents) == 1 else None


@cache
def layout_of(cls: type) -> Layout | None:
    """For Python's generator, and for the bit generators that native code steps itself."""
    if cls is random.Random:
        (python := random.Random(0)).getrandbits(32 * 77)
        *words, position = python.getstate()[1]
        at = _offset(python, struct.pack("i624I", position, *words))
        return None if at is None else Layout(at + 4, 4 * 624, at, 4)
    if cls is np.random.MT19937:
        (mt := np.random.MT19937(0)).random_raw(77)
        at = _offset(mt, struct.pack("624Ii", *mt.state["state"]["key"], mt.state["state"]["pos"]))
        return None if at is None else Layout(at, 4 * 624, at + 4 * 624, 4)
    if cls is np.random.PCG64:
        pcg = np.random.PCG64(0)
        pcg.state = {**pcg.state, "has_uint32": 1, "uinteger": _MARK}
        wide = pcg.state["state"]
        at = _offset(pcg, (wide["inc"] << 128 | wide["state"]).to_bytes(32, "little"))
        half = _offset(pcg, struct.pack("iI", 1, _MARK))
        return None if at is None or half is None else Layout(at, 32, half, 8)
    return None


@cache
def bitgen_offset() -> int:
    """That of `bitgen_t` in a `BitGenerator`."""
    bits = np.random.PCG64(0)
    return int(bits.ctypes.bit_generator.value) - id(bits)


@cache
def spare_offset() -> int | None:
    """That of the flag in a `RandomState` which says that a normal draw is left."""
    (legacy := np.random.RandomState(0)).standard_normal()
    spare = legacy.get_state(legacy=False)["gauss"]
    return _offset(legacy, struct.pack("id", 1, spare))
