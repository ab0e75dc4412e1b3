"""The results of a library call, as the program gets them: fakes, and objects in slots."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenfuse.decompositions.basics import laid_out
from tenfuse.decompositions.extents import bind, clamped_size
from tenfuse.frontends.numpy.host.emit import RANDOM, emit_call, number_like, result_type
from tenfuse.frontends.numpy.host.operands import Operands
from tenfuse.frontends.numpy.values.containers import leaves, map_leaves
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.library_objects import (
    LibraryObject,
    arrays_in,
    is_library_object,
    overlap,
)
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.ir.dtypes import FLOAT64, INT64
from tenfuse.ir.graph import ArrayType, Value
from tenfuse.ir.sizes import LARGEST_SIZE, Size, maximum, symbols_in
from tenfuse.runtime import contracts
from tenfuse.runtime.contracts import Contract, Description, Outcome
from tenfuse.runtime.library import LibraryCall
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.layout import stride_order
from tenfuse.tracing.number import FakeNumber

_NUMBERS = (float, int, complex, np.generic)
_PRODUCTS = ("__matmul__", "__rmatmul__", "__mul__", "__rmul__", ".dot")  # They give new arrays.


class _Noted(NamedTuple):
    """Results, with notes as the keys of a dict, so that a contract checks the notes too.

    ("keeps", k)   An object among the results holds the memory of operand k.
    ("shares", k)  One shares memory with the k-th object among the arguments.
    ("is", k)      The result is that very object, and is given as None.
    ("lends", k)   An array among the results lies in that object.
    ("matrix", 0)  The result is a `np.matrix`, and is given as an array.
    """

    results: Any
    notes: dict[tuple[str, int], None]


def is_fresh(holder: list[Any]) -> bool:
    """Whether the list's item is a number, or an array whose memory nothing else can reach."""
    if type(holder[0]) is not np.ndarray:
        return isinstance(holder[0], _NUMBERS)
    # One reference is the holder's, and one the call's. A variable's would vary with the version.
    if sys.getrefcount(holder[0]) != 2:
        return False
    if holder[0].base is None:
        return bool(holder[0].flags.owndata)
    is_alone = type(holder[0].base) is np.ndarray and sys.getrefcount(holder[0].base) == 2
    return is_alone and holder[0].base.flags.owndata


def references_to(arrays: Sequence[Any]) -> list[int]:
    """How often these arrays, and those that they are views of, are referred to."""
    return [*map(sys.getrefcount, [*arrays, *[x.base for x in arrays if x.base is not None]])]


def noted(result: Any, operands: Sequence[Any], owners: Sequence[Any], label: str) -> Any:
    """The real `result` of a call on these arrays and objects, with notes if it needs any."""
    if type(result) is np.ndarray and (not owners or label.endswith(_PRODUCTS)):
        return result
    notes = [("is", k) for k, owner in enumerate(owners) if result is owner][:1]
    if type(result) is np.matrix:
        result, notes = np.asarray(result), [("matrix", 0)]
    elif notes:
        result = None
    items = list(contracts.leaves_of(result))
    arrays = [x for x in items if type(x) is np.ndarray]
    inner = [array for x in items if is_library_object(x) for array in arrays_in(x)]
    if inner:
        notes += [("keeps", k) for k, x in enumerate(operands) if overlap([x], inner)]
    for k, owner in enumerate(owners) if arrays or inner else ():
        held = arrays_in(owner)
        notes += [
            (note, k) for note, x in (("shares", inner), ("lends", arrays)) if overlap(x, held)
        ]
    return _Noted(result, dict.fromkeys(notes)) if notes else result


def has_notes(outcome: Outcome) -> bool:
    return type(outcome.results) is _Noted


class Results:
    """What a call gives under `contract`. Compiled code takes values of these `types` from it."""

    def __init__(
        self,
        contract: Contract,
        outcome: Outcome,
        operands: Operands,
        changed: LibraryObject | None,
    ) -> None:
        self.changed = changed  # The object that the call changes, if any.
        self.contract, self.operands, self.fakes = contract, operands, operands.fakes
        self.owners = [x for x in operands.opaque if is_library_object(x.sample)]
        self.notes: dict[tuple[str, int], None]
        self.samples, self.notes = outcome.results if has_notes(outcome) else (outcome.results, {})
        described = list(zip(contract.leaves, leaves(self.samples)))
        self.made = [self._object(*pair) for pair in described if _is_object(pair[1])]
        self.slots = [current_context().slot_of(x, is_leaving=False) for x in self.made]
        self._taken = [
            (description, type_)
            for description, leaf in described
            if description[0] not in ("operand", "view") and (type_ := result_type(leaf))
        ]
        self.is_open = any(map(contracts.is_open, contract.leaves))
        self.has_token = changed is not None or any(type(x) is LibraryObject for x in self.made)
        self.types = [
            *(each for pair in self._taken for each in self._first_types(*pair)),
            *(operands.values[n].type for n in contract.written),
            *[ArrayType(FLOAT64, ())] * self.has_token,
        ]

    def _object(self, description: Description, sample: Any) -> OpaqueObject:
        if isinstance(sample, RANDOM):
            return OpaqueObject(sample, None)
        made = LibraryObject(sample, self.contract.label)
        if description[0] == "object" and not contracts.varies(description):
            made.shape_key = sample.shape, sample.dtype
        return made

    def _first_types(self, description: Description, type_: ArrayType) -> list[ArrayType]:
        if contracts.is_open(description):
            return [ArrayType(INT64, ())] * description[2].count(None)
        return [self._type(description, type_, iter(()))]

    def _type(self, description: Description, like: ArrayType, open_: Iterator[Value]) -> ArrayType:
        def extent(n: Any) -> Size:
            if n is None:
                return bind(FakeNumber(next(open_)), 0, LARGEST_SIZE)
            if type(n) is int:
                return n
            size = self._sizes()[n[0]]
            return (
                maximum(clamped_size(size, 0, LARGEST_SIZE), 0) if hasattr(size, "value") else size
            )

        is_array = description[0] == "array"
        return ArrayType(like.dtype, tuple(map(extent, description[2]))) if is_array else like

    def _sizes(self) -> list[Any]:
        """The operands' `contracts.sizes_of`: extents, and fake integers."""
        pairs = zip(self.fakes, self.operands.values)
        return [n for fake, x in pairs for n in x.shape or ([fake] if x.dtype.kind in "iu" else [])]

    def _collected(self, outputs: Sequence[Value]) -> list[Value]:
        """`outputs`, with arrays in place of open extents. A second call fetches those arrays."""
        rest, values = iter(outputs), list[Any]()
        for description, like in self._taken:
            is_open = contracts.is_open(description)
            values.append(self._type(description, like, rest) if is_open else next(rest))
        # It takes the operands too, so that no derivative mistakes its results for constants.
        label, types = self.contract.label, [x for x in values if isinstance(x, ArrayType)]
        collect = LibraryCall(label, [], {}, collects=True)
        arrays = iter(emit_call(f"results of {label}", collect, self.operands, types))
        return [*(next(arrays) if isinstance(x, ArrayType) else x for x in values), *rest]

    def fakes_for(self, outputs: Sequence[Value]) -> Any:
        values = iter(self._collected(outputs) if self.is_open else outputs)
        descriptions, made = iter(self.contract.leaves), iter(self.made)

        def fake_for(sample: Any) -> Any:
            match description := next(descriptions):
                case ["operand", position]:
                    return self.fakes[position]
                case ["view", position, writeable]:
                    whole = self.fakes[position]
                    return FakeArray(whole.storage, whole.index_map, writeable, whole.part)
                case ["array", *_]:
                    return self._array(description, next(values))
            if _is_object(sample):
                return next(made)
            return None if sample is None else number_like(sample, next(values))

        results = map_leaves(fake_for, self.samples)
        for position, value in zip(self.contract.written, values):
            self.fakes[position].store(value)
        if self.has_token:
            self._give_token(next(values))
        return self._as_noted(results)

    def _array(self, description: Description, value: Value) -> FakeArray:
        _, _, shape, strides, writeable = description
        array = FakeArray.holding(value)
        if strides == "F":
            array = laid_out(array, range(array.ndim)[::-1])
        elif strides is not None:
            steps = tuple(stride // array.itemsize for stride in strides)
            array = laid_out(array, order := stride_order(tuple(shape), steps))
            # The gaps must be kept, since they make `ravel` a copy.
            if array.steps != steps and 0 not in shape:
                array.storage.seen_strides = tuple(steps[axis] for axis in order)
        # The callee has had an array of run-time size in C order, and may have kept to that.
        given = (x for x in self.fakes if type(x) is FakeArray and symbols_in(*x.extents))
        array.storage.order_is_guessed |= any(x.ndim > 1 and not x.is_packed("C") for x in given)
        array.writeable = writeable
        return array

    def _give_token(self, token: Value) -> None:
        for made in self.made:
            if isinstance(made, LibraryObject):
                made.token = FakeArray.holding(token)
        for relative in self.changed.relatives if self.changed is not None else ():
            assert isinstance(relative, LibraryObject)
            relative.token.store(token)

    def _as_noted(self, results: Any) -> Any:
        context, made = current_context(), [x for x in self.made if isinstance(x, LibraryObject)]
        for note, k in self.notes:
            for each in made:
                if note == "keeps" and type(self.fakes[k]) is FakeArray:
                    each.holds[self.fakes[k].storage] = self.fakes[k].storage.value
                elif note == "shares":
                    each.relate(self.owners[k])
            if note == "lends":
                storages = [x.storage for x in leaves(results) if type(x) is FakeArray]
                if isinstance(owner := self.owners[k], LibraryObject):
                    owner.lend(storages, self.contract.label)
                else:
                    context.borrowed |= dict.fromkeys(storages, self.contract.label)
            elif note == "is":
                return self.owners[k]
        is_matrix = ("matrix", 0) in self.notes
        return context.evaluator.call(np.asmatrix, results) if is_matrix else results


def _is_object(sample: Any) -> bool:
    return isinstance(sample, RANDOM) or is_library_object(sample)
