"""The parameters in which an engine's state lies.

A leaf whose shape varies lies in a corner of its parameter, whose extents are *capacities*: symbols
that stand in until all captures are done, and it is known what a call needs.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tenfuse.capturing.signature import ProgramSignature
from tenfuse.capturing.state.later_calls import StateError
from tenfuse.capturing.state.phases import Form, Leaf
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.graph import ArrayType, Node, Value
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.sizes import LARGEST_SIZE, Shape, Size, Symbol
from tenfuse.ops import Update, View
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.storage import Storage
from tenfuse.tracing.trace import emit


class HiddenParameters:
    def __init__(self) -> None:
        self.phase = Value(ArrayType(INT64, ()), name="phase")
        self.arrays: dict[Hashable, Value] = {}
        self.counters: dict[Size, Value] = {}  # Each holds a size's value for the next call.
        self.capacities: dict[Size, Symbol] = {}
        self.initial: dict[Value, NDArray[Any]] = {}  # Any other starts empty, or as zeros.
        self.overwritten: set[str] = set()  # Leaves that are copies of memory which calls write.
        self.paths: dict[Value, str] = {}  # Of the parameters that hold leaves.
        self.stores: set[Node] = set()

    def counter(self, size: Size) -> Value:
        return self.counters.setdefault(size, Value(self.phase.type, name=f"next_{size}"))

    def for_memory(self, memory: Hashable, path: str, contents: NDArray[Any]) -> Value:
        if memory not in self.arrays:
            parameter = Value(ArrayType(contents.dtype, contents.shape), name=path)
            self.arrays[memory], self.initial[parameter] = parameter, np.array(contents, order="C")
        return self.arrays[memory]

    def _for_leaf(self, path: str, form: Form) -> Value:
        shape = tuple(self._capacity(form.shape[axis]) for axis in _order(form))
        parameter = Value(ArrayType(form.dtype, shape), name=path)
        parameter = self.arrays.setdefault((path, parameter.type, form.outermost), parameter)
        self.paths[parameter] = path
        return parameter

    def _capacity(self, size: Size) -> Size:
        if isinstance(size, int):
            return size
        symbol = Symbol(f"capacity{len(self.capacities)}", 0, LARGEST_SIZE)
        return self.capacities.setdefault(size, symbol).expr

    def start_with(self, leaf: Leaf, form: Form) -> None:
        """Sets the contents of the parameters for a leaf of the first state."""
        if form.identity is not None:
            return
        for symbol, size in zip(form.sizes, leaf.form.sizes):
            if not isinstance(symbol, int):
                self.initial[self.counter(symbol)] = np.array(size, INT64)
        if form.is_stored:
            try:
                contents = np.array(leaf.contents, form.dtype).transpose(_order(form))
            except OverflowError:
                raise StateError([leaf.path], "it does not fit in 64 bits") from None
            self.initial[self._for_leaf(leaf.path, form)] = contents.copy()

    def load(self, path: str, form: Form) -> Value:
        parameter, corner = self._for_leaf(path, form), _corner(form, form.shape)
        return parameter if corner.is_identity(parameter.shape) else emit(View(corner), parameter)

    def store(self, signature: ProgramSignature, path: str, form: Form, array: FakeArray) -> None:
        parameter = self._for_leaf(path, form)
        self._update(signature, parameter, _corner(form, array.extents), array.value)

    def write(self, signature: ProgramSignature, parameter: Value, contents: Value) -> None:
        """Replaces all of a parameter."""
        self._update(signature, parameter, IndexMap.identity(parameter.shape), contents)

    def _update(
        self, signature: ProgramSignature, parameter: Value, corner: IndexMap, contents: Value
    ) -> None:
        final = emit(Update(corner), parameter, contents)
        assert final.node
        self.stores.add(final.node)
        signature.hidden.setdefault(parameter, Storage.holding(parameter)).value = final


def _order(form: Form) -> list[int]:
    """The leaf's axes as they lie in memory. With the growing one first, strides are constant."""
    return sorted(range(len(form.shape)), key=lambda axis: axis != form.outermost)


def _corner(form: Form, shape: Shape) -> IndexMap:
    index = index_of(shape)
    return IndexMap(shape, tuple(index[axis] for axis in _order(form)))
