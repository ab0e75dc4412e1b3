"""Operators that become loops: recurrent layers, and products with a matrix for each group of rows.

PyTorch would write a recurrent layer out step by step, which needs a fixed length.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, cast, full, widened
from tenfuse.decompositions.creation import counting
from tenfuse.decompositions.extents import conform
from tenfuse.decompositions.networks import sigmoid
from tenfuse.decompositions.regions import loop
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.torch.aten.conventions import aten
from tenfuse.ir.sizes import Size

# Takes the gates' projections of the input and of the hidden state, and the state; gives the next.
Cell = Callable[..., list[Array]]


def _lstm(given: Array, own: Array, hidden: Array, memory: Array) -> list[Array]:
    admit, keep, new, show = np.split(given + own, 4, -1)
    memory = sigmoid(keep) * memory + sigmoid(admit) * np.tanh(new)
    return [sigmoid(show) * np.tanh(memory), memory]


def _gru(given: Array, own: Array, hidden: Array) -> list[Array]:
    width = 2 * hidden.shape[-1]
    reset, keep = np.split(sigmoid(given[:, :width] + own[:, :width]), 2, -1)
    new = np.tanh(given[:, width:] + reset * own[:, width:])
    return [new + keep * (hidden - new)]


def _one_direction(
    cell: Cell, x: Array, running: Array, state: list[Array], weights: list[Array], biased: bool
) -> list[Array]:
    """Every step's output, and the last state. The input is projected in one product, ahead."""
    first, second = weights[2:4] if biased else (0, 0)
    projected = x @ weights[0].T + first

    def step(time: Any, *state: Array) -> Any:
        new = cell(projected[time], state[0] @ weights[1].T + second, *state)
        if len(weights) % 2:
            new[0] = new[0] @ weights[-1].T
        if running is not None:
            new = [np.where(running[time][:, None], *pair) for pair in zip(new, state)]
        return True, new, new[:1]

    last, (outputs,) = loop(step, state, x.extents[0])
    return [outputs, *last]


def _for_batch(state: Array, batch: Size) -> Array:
    return conform(state, (batch, state.extents[1]), "the hidden state is for another batch")


def _layers(
    cell: Cell,
    x: Array,
    running: Array,
    initial: Any,
    weights: Sequence[Array],
    biased: bool,
    count: int,
    dropout: float,
    training: bool,
    both_ways: bool,
) -> list[Array]:
    """`x` has time first. `running`, unless None, says which sequences reach each step."""
    if training and dropout and count > 1:
        raise UnsupportedError("it has dropout between its layers; call eval()")
    initial = initial if isinstance(initial, list | tuple) else [initial]
    directions = [slice(None), slice(None, None, -1)] if both_ways else [slice(None)]
    each, x, finals = len(weights) // (count * len(directions)), widened(x), list[list[Array]]()
    batch = x.extents[1]
    for _ in range(count):
        outputs = []
        for order in directions:
            own = [widened(w) for w in weights[len(finals) * each :][:each]]
            state = [_for_batch(widened(part[len(finals)]), batch) for part in initial]
            reached = None if running is None else running[order]
            output, *last = _one_direction(cell, x[order], reached, state, own, biased)
            outputs.append(output[order])
            finals.append(last)
        x = np.concatenate(outputs, -1)
    return [x, *map(np.stack, zip(*finals))]


def _padded(cell: Cell, x: Array, *settings: Any) -> list[Array]:
    *others, axis = settings  # `axis` is the axis of time.
    outputs, *last = _layers(cell, x.swapaxes(0, int(axis)), None, *others)
    return [outputs.swapaxes(0, int(axis)), *last]


def _packed(cell: Cell, rows: Array, counts: Array, initial: Any, *settings: Any) -> list[Array]:
    hidden = initial[0] if isinstance(initial, list | tuple) else initial
    sequence = counting(hidden.extents[1])
    running = sequence < counts[:, None]
    x = rows[np.where(running, (np.cumsum(counts) - counts)[:, None] + sequence, 0)]
    outputs, *last = _layers(cell, x, running, initial, *settings)
    shape, message = (rows.extents[0], outputs.extents[2]), "the batch sizes do not fit the data"
    return [conform(outputs[running], shape, message), *last]


_CELLS: dict[str, Cell] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": lambda given, own, _: [np.tanh(given + own)],
    "rnn_relu": lambda given, own, _: [np.maximum(given + own, 0)],
}
for _name, _cell in _CELLS.items():
    aten(f"{_name}.input")(partial(_padded, _cell))
    aten(f"{_name}.data")(partial(_packed, _cell))


@aten("_grouped_mm")
def grouped_product(
    rows: Array, matrices: Array, offs: Array = None, bias: Array = None, out_dtype: Any = None
) -> Array:
    """A mixture of experts. `offs` says where each expert's rows end."""
    if (rows.ndim, matrices.ndim) != (2, 3) or bias is not None:
        raise UnsupportedError("it is compiled only for groups of rows, with no bias")
    rows, limits = widened(rows), np.pad(offs, (1, 0))

    def step(group: Any, result: Array) -> Any:
        own, result = slice(limits[group], limits[group + 1]), result.copy()
        result[own] = rows[own] @ widened(matrices[group])
        return True, [result], []

    blank = full((rows.extents[0], matrices.extents[2]), cast(0, rows.dtype))
    return loop(step, [blank], matrices.extents[0])[0][0]
