"""Branches, loops, and the sequences and optional values that they pass around.

A sequence is a Python list, so its length must be known when compiling, and a loop that changes it
is unrolled. So is a short loop whose state changes its shape.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tenfuse.decompositions.basics import Array, as_array, cast, full
from tenfuse.decompositions.extents import clamped_size, conform
from tenfuse.decompositions.regions import ChangingTypeError, Step, branch, growing_loop, loop
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.onnx.data_propagation import (
    UnknownValueError,
    elements,
    integers,
    numbers,
    sizes,
)
from tenfuse.frontends.onnx.nodes import VALUES
from tenfuse.frontends.onnx.operators.conventions import axis_of, onnx
from tenfuse.frontends.onnx.operators.movement import pieces
from tenfuse.ir.dtypes import BOOL
from tenfuse.ir.sizes import Size, interval, maximum

Body: TypeAlias = Callable[..., list[Any]]

_FEW_TRIPS, _MOST_UNROLLED = 32, 1024
_ENDLESS = 2**62


def _truth(condition: Any) -> Any:
    """A bool, if it is known now; else a 0-d array."""
    known = elements(as_array(condition))
    return bool(*known) if known else cast(condition, BOOL).reshape(())


@onnx("If")
def if_(condition: Array, /, then_branch: Body, else_branch: Body) -> tuple[Any, ...]:
    holds = _truth(condition)
    if isinstance(holds, bool):
        return tuple((then_branch if holds else else_branch)())
    treedefs = []

    def arm(body: Body) -> list[Array]:
        arrays, treedef = VALUES.flatten(body())
        treedefs.append(treedef)
        if treedef != treedefs[0]:
            raise ChangingTypeError("the branches give sequences of different lengths")
        return arrays

    try:
        joined = branch(holds, lambda: arm(then_branch), lambda: arm(else_branch))
    except ChangingTypeError as error:
        raise UnknownValueError(f"{error}, so the condition", condition.value) from None
    return tuple(VALUES.unflatten(treedefs[0], joined))


def _repeated(step: Step, state: list[Any], trips: Size | None, proceed: Any = True) -> Any:
    """As `loop`, for state that may hold sequences or change its shape."""
    initial, treedef = VALUES.flatten(state)

    def flat_step(counter: Any, *arrays: Array) -> Any:
        again, after, rows = step(counter, *VALUES.unflatten(treedef, arrays))
        carried, carried_treedef = VALUES.flatten(after)
        if carried_treedef != treedef:
            raise ChangingTypeError("a sequence in a loop changes its length from trip to trip")
        return again, carried, rows

    def rolled(form: Callable[..., Any]) -> Any:
        # With no trips there is no counter, but the body still tells what would be collected.
        limits = (1, False) if trips == 0 else (trips, proceed)
        last, stacks = form(flat_step, list(initial), *limits)
        return VALUES.unflatten(treedef, last), stacks

    try:
        return rolled(loop)
    except (ChangingTypeError, UnknownValueError):
        most = _MOST_UNROLLED if any(isinstance(x, list) for x in state) else _FEW_TRIPS
        if isinstance(trips, int) and 0 < trips <= most:
            found = _unrolled(step, state, trips, proceed)
            if found:
                return found
    return rolled(growing_loop)


def _unrolled(step: Step, state: Sequence[Any], trips: int, proceed: Any) -> Any:
    """None if data may end the loop, or if it makes no trip."""
    collected = []
    for counter in range(trips):
        if not isinstance(proceed, bool):
            return None
        if not proceed:
            break
        proceed, state, rows = step(counter, *state)
        collected.append(rows)
    return (state, [np.stack(rows) for rows in zip(*collected)]) if collected else None


@onnx("Loop")
def loop_(limit: Array = None, condition: Array = None, /, *state: Any, body: Body) -> Any:
    def step(counter: Any, *state: Any) -> Any:
        again, *results = body(counter, True, *state)
        return condition is None or _truth(again), results[: len(state)], results[len(state) :]

    trips = None if limit is None else clamped_size(integers(limit)[0], 0, _ENDLESS)
    if trips is not None:
        trips = None if interval(trips)[0] >= _ENDLESS else maximum(trips, 0)
    if trips is None and condition is None:
        raise ValueError("the loop has neither a trip count nor a condition, and never ends")
    try:
        last, stacks = _repeated(step, list(state), trips, condition is None or _truth(condition))
    except ChangingTypeError as error:
        if limit is None or isinstance(trips, int):
            raise
        raise UnknownValueError(f"{error}, so the trip count", limit.value) from None
    return (*last, *stacks)


@onnx("Scan")
def scan(
    *inputs: Any,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Any, ...]:
    def each(arrays: Sequence[Array], axes: Sequence[int], directions: Sequence[int]) -> Any:
        zeros = [0] * len(arrays)
        return zip(arrays, axes or zeros, directions or zeros, strict=True)

    state, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    lines = [
        np.moveaxis(x, axis, 0)[:: -1 if backwards else 1]
        for x, axis, backwards in each(scanned, scan_input_axes, scan_input_directions)
    ]
    trips, message = lines[0].extents[0], "the scanned inputs differ in length"
    lines = [conform(x, (trips, *x.extents[1:]), message) for x in lines]
    if trips == 0:
        lines = [full((1, *x.extents[1:]), cast(0, x.dtype)) for x in lines]

    def step(counter: Any, *state: Any) -> Any:
        results = body(*state, *(x[counter] for x in lines))
        return True, results[: len(state)], results[len(state) :]

    last, stacks = _repeated(step, list(state), trips)
    return *last, *(
        np.moveaxis(x[:: -1 if backwards else 1], 0, axis)
        for x, axis, backwards in each(stacks, scan_output_axes, scan_output_directions)
    )


def _position(sequence: list[Array], position: Array, default: int, end: int) -> int:
    place: int = default if position is None else numbers(position, "a position in a sequence")[0]
    if not -len(sequence) <= place < end:
        raise IndexError(f"position {place} is outside a sequence of {len(sequence)}")
    return place + len(sequence) if place < 0 else place


onnx("SequenceEmpty")(lambda dtype=1: ([],))
onnx("SequenceConstruct")(lambda *arrays: list(arrays))
onnx("SequenceLength")(lambda sequence, /: len(sequence))


@onnx("SequenceAt")
def sequence_at(sequence: list[Array], position: Array, /) -> Array:
    if elements(position) is None and len({x.value.type for x in sequence}) == 1:
        return np.stack(sequence)[position.reshape(())]
    return sequence[_position(sequence, position, 0, len(sequence))]


@onnx("SequenceInsert")
def sequence_insert(sequence: list[Array], x: Array, position: Array = None, /) -> list[Array]:
    place = _position(sequence, position, len(sequence), len(sequence) + 1)
    return [*sequence[:place], x, *sequence[place:]]


@onnx("SequenceErase")
def sequence_erase(sequence: list[Array], position: Array = None, /) -> list[Array]:
    place = _position(sequence, position, -1, len(sequence))
    return sequence[:place] + sequence[place + 1 :]


@onnx("SequenceMap")
def sequence_map(*inputs: Any, body: Body, node: Any) -> tuple[list[Array], ...]:
    columns = (x if isinstance(x, list) else [x] * len(inputs[0]) for x in inputs)
    rows = [body(*row) for row in zip(*columns, strict=True)]
    return tuple([row[k] for row in rows] for k in range(node.outputs))


@onnx("ConcatFromSequence")
def concatenate(sequence: list[Array], /, axis: int, new_axis: int = 0) -> Array:
    return np.stack(sequence, axis) if new_axis else np.concatenate(sequence, axis)


@onnx("SplitToSequence")
def split(x: Array, split: Array = None, /, axis: int = 0, keepdims: int = 1) -> list[Array]:
    axis = axis_of(x, axis)
    if split is not None and split.ndim:
        return pieces(x, axis, sizes(split, "`split`"))
    length, each = x.extents[axis], 1 if split is None else numbers(split, "`split`")[0]
    if not isinstance(length, int):
        raise UnsupportedError("a sequence whose length is known only at run time")
    parts = pieces(x, axis, [min(each, length - start) for start in range(0, length, each)])
    return parts if keepdims or split is not None else [part.squeeze(axis) for part in parts]


onnx("Optional")(lambda x=None, /, type=None: (x,))
onnx("OptionalHasElement")(lambda x=None, /: x is not None)


@onnx("OptionalGetElement")
def optional_element(x: Any, /) -> Any:
    if x is None:
        raise ValueError("the optional value is empty")
    return x
