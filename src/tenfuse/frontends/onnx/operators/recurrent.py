"""Recurrent layers. The inputs of all steps are projected in one product, ahead of the loop."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from tenfuse.decompositions.basics import Array, cast, full
from tenfuse.decompositions.regions import loop
from tenfuse.frontends.onnx.operators.conventions import arithmetic, chosen, refuse_attributes
from tenfuse.frontends.onnx.operators.indexing import reversed_sequences
from tenfuse.frontends.onnx.operators.pointwise import ACTIVATIONS, clip

Activation: TypeAlias = Callable[[Array], Array]
# Takes the direction's number, its activations, the projected input and the state; gives the next.
Cell: TypeAlias = Callable[..., Sequence[Array]]

_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_MORE_ACTIVATIONS: dict[str, Callable[..., Array]] = {
    "Tanh": np.tanh,
    "Affine": lambda x, alpha=1.0, beta=0.0: alpha * x + beta,
    "ScaledTanh": lambda x, alpha=1.0, beta=1.0: alpha * np.tanh(beta * x),
}
_TAKE_BETA = ("affine", "scaledtanh", "hardsigmoid")
_TAKE_ALPHA = (*_TAKE_BETA, "leakyrelu", "thresholdedrelu", "elu")


def _activations(
    names: Sequence[str],
    each: int,
    alphas: Sequence[float],
    betas: Sequence[float],
    limit: float | None,
) -> list[Activation]:
    """A direction has `each` functions, of which a third, on an LSTM's memory, has no `limit`.

    A function that has a parameter takes the next one listed.
    """
    known = {name.lower(): f for name, f in (ACTIVATIONS | _MORE_ACTIVATIONS).items()}
    pending = {"alpha": (_TAKE_ALPHA, list(alphas)), "beta": (_TAKE_BETA, list(betas))}
    functions: list[Activation] = []
    for name in map(str.lower, names):
        given = {
            key: left.pop(0) for key, (users, left) in pending.items() if left and name in users
        }
        functions.append(partial(chosen("activations", name, known), **given))
    if limit is None:
        return functions
    clipped = (partial(lambda f, x: f(clip(x, -limit, limit)), f) for f in functions)
    return [f if k % each == 2 else g for k, (f, g) in enumerate(zip(functions, clipped))]


def _layer(
    cell: Cell,
    usual: list[str],
    x: Array,
    weight: Array,
    bias: Array,
    lengths: Array,
    initial: Sequence[Array],
    width: int,
    /,
    hidden_size: int | None = None,
    direction: str = "forward",
    layout: int = 0,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    **others: Any,
) -> tuple[Array, ...]:
    """Every step's output, and then the last state."""
    refuse_attributes(others)
    directions = chosen("direction", direction, _BACKWARDS)
    if hidden_size not in (None, width) or len(weight) != len(directions):
        raise ValueError("the weights do not fit `hidden_size` and `direction`")
    names = activations or usual * 2
    functions = _activations(names, len(usual), activation_alpha, activation_beta, clip)
    x, *initial = (v.swapaxes(0, 1) if layout and v is not None else v for v in (x, *initial))
    zeros = full((x.extents[1], width), cast(0, x.dtype))
    found = []
    for d, backwards in enumerate(directions):
        projected = x @ weight[d].T if bias is None else x @ weight[d].T + bias[d]
        own = partial(cell, d, functions[d * len(usual) :])
        state = [zeros if v is None else v[d] for v in initial]
        found.append(_one_direction(own, projected, state, lengths, backwards))
    outputs, *last = (np.stack(each, -3) for each in zip(*found))
    if layout:
        return np.moveaxis(outputs, 2, 0), *(v.swapaxes(0, 1) for v in last)
    return outputs, *last


def _one_direction(
    cell: Cell, projected: Array, state: list[Array], lengths: Array, backwards: bool
) -> list[Array]:
    def ordered(x: Array) -> Array:
        if not backwards:
            return x
        return x[::-1] if lengths is None else reversed_sequences(x, lengths)

    projected = ordered(projected)

    def step(time: Any, *state: Array) -> Any:
        new = cell(projected[time], *state)
        if lengths is None:
            return True, new, new[:1]
        running = (time < lengths)[:, None]
        kept = [np.where(running, after, before) for after, before in zip(new, state)]
        return True, kept, [np.where(running, new[0], 0)]

    last, (outputs,) = loop(step, state, projected.extents[0])
    if lengths is not None:  # The standard gives an empty sequence no state; ONNX Runtime, zeros.
        last = [np.where((lengths > 0)[:, None], each, 0) for each in last]
    return [ordered(outputs), *last]


def _summed(bias: Array) -> Array:
    """The bias for the input plus that for the state."""
    return None if bias is None else np.add(*np.split(bias, 2, -1))


@arithmetic("RNN")
def rnn(
    x: Array,
    weight: Array,
    recurrence: Array,
    bias: Array = None,
    lengths: Array = None,
    hidden: Array = None,
    /,
    **settings: Any,
) -> tuple[Array, ...]:
    def cell(d: int, f: list[Activation], from_input: Array, h: Array) -> list[Array]:
        return [f[0](from_input + h @ recurrence[d].T)]

    inputs = (x, weight, _summed(bias), lengths, [hidden], recurrence.shape[-1])
    return _layer(cell, ["Tanh"], *inputs, **settings)


@arithmetic("GRU")
def gru(
    x: Array,
    weight: Array,
    recurrence: Array,
    bias: Array = None,
    lengths: Array = None,
    hidden: Array = None,
    /,
    linear_before_reset: int = 0,
    **settings: Any,
) -> tuple[Array, ...]:
    width = recurrence.shape[-1]
    gates, rest = slice(2 * width), slice(2 * width, None)
    input_bias, state_bias = (None, None) if bias is None else np.split(bias, 2, -1)

    def cell(d: int, f: list[Activation], from_input: Array, h: Array) -> list[Array]:
        def linear(x: Array, rows: slice) -> Array:
            product = x @ recurrence[d, rows].T
            return product if state_bias is None else product + state_bias[d, rows]

        mixed = linear(h, slice(None) if linear_before_reset else gates)
        update, reset = np.split(f[0](from_input[:, gates] + mixed[:, gates]), 2, -1)
        recalled = reset * mixed[:, rest] if linear_before_reset else linear(reset * h, rest)
        return [(1 - update) * f[1](from_input[:, rest] + recalled) + update * h]

    inputs = (x, weight, input_bias, lengths, [hidden], width)
    return _layer(cell, ["Sigmoid", "Tanh"], *inputs, **settings)


@arithmetic("LSTM")
def lstm(
    x: Array,
    weight: Array,
    recurrence: Array,
    bias: Array = None,
    lengths: Array = None,
    hidden: Array = None,
    memory: Array = None,
    peepholes: Array = None,
    /,
    input_forget: int = 0,
    **settings: Any,
) -> tuple[Array, ...]:
    def cell(d: int, f: list[Activation], from_input: Array, h: Array, c: Array) -> list[Array]:
        def gate(k: int, c: Array) -> Array:
            return f[0](
                sums[k] if peepholes is None else sums[k] + np.split(peepholes[d], 3)[k] * c
            )

        sums = np.split(from_input + h @ recurrence[d].T, 4, -1)  # Input, output, forget, cell.
        admitted = gate(0, c)
        c = (1 - admitted if input_forget else gate(2, c)) * c + admitted * f[1](sums[3])
        return [gate(1, c) * f[2](c), c]

    inputs = (x, weight, _summed(bias), lengths, [hidden, memory], recurrence.shape[-1])
    return _layer(cell, ["Sigmoid", "Tanh", "Tanh"], *inputs, **settings)
