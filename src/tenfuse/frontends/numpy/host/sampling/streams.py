"""Lends a generator's state to native code, which changes it in place.

So host calls and native draws may alternate, and generators may share a bit generator. A run holds
the generator's lock from start to end, since it draws without the GIL.
"""

from __future__ import annotations

import ctypes
import random
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from tenfuse.frontends.numpy.host.sampling.layouts import bitgen_offset, layout_of, spare_offset
from tenfuse.ops.sampling.source import Bits, Field
from tenfuse.ops.sampling.ziggurat import TABLES
from tenfuse.runtime.program import Array

GLOBAL: np.random.RandomState = np.random.mtrand._rand  # Behind the functions of `np.random`.

_MOST_KEPT = 16
_Record = ctypes.c_int64 * len(Field)
_RLock = type(threading.RLock())
_STEPPED: dict[type, Bits] = {np.random.MT19937: Bits.MT19937, np.random.PCG64: Bits.PCG64}
_streams: dict[int, Stream] = {}  # Recent ones, by their generator's `id`.
# For Python's generators, which have no lock; and for NumPy's locks that are not reentrant.
_locks: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
_spares: WeakKeyDictionary[random.Random, _Spare] = WeakKeyDictionary()


class _Spare(ctypes.Structure):
    """`Random.gauss_next` while a run has the generator, laid out as `RandomState`'s is."""

    _fields_ = (("is_set", ctypes.c_int), ("value", ctypes.c_double))


def bits_of(generator: Any) -> Bits | None:
    """None if native code cannot draw from `generator`."""
    cls: type = type(generator)
    if cls is random.Random:
        return Bits.MT19937 if layout_of(cls) else None
    if cls is np.random.Generator or (cls is np.random.RandomState and spare_offset()):
        bits = generator._bit_generator
        kind: type = type(bits)
        if kind in _STEPPED and layout_of(kind):
            return _STEPPED[kind]
        return Bits.OTHER if isinstance(bits, np.random.BitGenerator) else None
    return None


def stream_of(generator: Any) -> Stream:
    stream = _streams.get(id(generator))
    if stream is None or stream.bits is not getattr(generator, "_bit_generator", generator):
        if len(_streams) >= _MOST_KEPT:
            _streams.clear()
        stream = _streams[id(generator)] = Stream(generator)
    return stream


class Stream:
    """A generator that has `bits_of`, with the record through which native code finds its state."""

    def __init__(self, generator: Any) -> None:
        self.generator = generator
        self.bits = bits = getattr(generator, "_bit_generator", generator)
        self.record = record = _Record(id(generator))
        self.address = np.array(ctypes.addressof(record))
        self._spare: _Spare | None = None
        self._lent: float | None = None  # What `gauss_next` was when the run took the generator.
        # The memory of the bit generator's state, and of `RandomState`'s spare draw.
        self._state = self._cached = _bytes_at(id(generator), 0)
        cls: type = type(bits)
        if layout := layout_of(cls):
            record[Field.STATE] = state = id(bits) + layout.state
            record[Field.CURSOR] = cursor = id(bits) + layout.cursor
            end = max(state + layout.state_bytes, cursor + layout.cursor_bytes)
            self._state = _bytes_at(min(state, cursor), end - min(state, cursor))
        if bits is generator:
            self._spare = _spares.setdefault(generator, _Spare())
            record[Field.SPARE] = ctypes.addressof(self._spare)
        else:
            record[Field.BITGEN] = id(bits) + bitgen_offset()
            record[Field.ZIGGURAT] = ctypes.addressof(TABLES)
        if type(generator) is np.random.RandomState:
            record[Field.SPARE] = spare = id(generator) + (spare_offset() or 0)
            self._cached = _bytes_at(spare, ctypes.sizeof(_Spare))
        lock = getattr(bits, "lock", bits)
        self.lock = lock if type(lock) is _RLock else _locks.setdefault(lock, threading.RLock())

    def acquire(self) -> None:
        self.lock.acquire()
        if spare := self._spare:
            self._lent = lent = self.generator.gauss_next
            spare.is_set, spare.value = lent is not None, 0.0 if lent is None else lent

    def release(self) -> None:
        if (spare := self._spare) and (left := spare.value if spare.is_set else None) != self._lent:
            self.generator.gauss_next = left
        self.lock.release()

    def restorer(self) -> Callable[[], None]:
        """A function that gives the generator its present state back."""
        spare = self.generator.gauss_next if self._spare else self._cached.raw
        return partial(self._restore, self._state.raw or self.bits.state, spare)

    def _restore(self, state: Any, spare: Any) -> None:
        if isinstance(state, bytes):
            self._state.raw = state
        else:
            self.bits.state = state
        if self._spare:
            self.generator.gauss_next = spare
        else:
            self._cached.raw = spare


def _bytes_at(address: int, size: int) -> ctypes.Array[ctypes.c_char]:
    return (ctypes.c_char * size).from_address(address)


class OpenStreams:
    """The streams of one run."""

    def __init__(self) -> None:
        self.held: list[Stream] = []
        self._streams: dict[Hashable, Stream] = {}
        self._records: dict[int, Any] = {}

    def open(self, key: Hashable, stream: Stream) -> None:
        """Holds `stream`, in the place of any earlier one for `key`."""
        is_first, self._streams[key] = not self._streams, stream
        if is_first:
            stream.acquire()
            self.held.append(stream)
        else:
            self.release()
            self.acquire()

    def record(self, slot: int) -> Array:
        """The address of the record for whichever generator the run makes in `slot`."""
        return np.array(ctypes.addressof(self._records.setdefault(slot, _Record())))

    def point(self, slot: int, stream: Stream) -> None:
        """Makes the record for `slot`, if the code has one, that of `stream`."""
        if slot in self._records:
            self._records[slot][:] = stream.record[:]

    def acquire(self) -> None:
        """All threads take locks in one order, so that none waits for another that waits for it."""
        for stream in sorted(self._streams.values(), key=lambda x: id(x.lock)):
            stream.acquire()
            self.held.append(stream)

    def release(self) -> None:
        while self.held:
            self.held.pop().release()

    @contextmanager
    def released(self) -> Iterator[None]:
        self.release()
        try:
            yield
        finally:
            self.acquire()

    def close(self) -> None:
        self.release()
        self._streams.clear()
