"""An engine's own copies of the NumPy random generators that its program draws from.

A generator's state lies among the engine's, as bytes. A run begins with a host call that puts those
in a generator of its thread's own, and ends with one that reads them back.
"""

from __future__ import annotations

import copy
import pickle
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tenfuse.capturing.state.machine import Step
from tenfuse.frontends.numpy.host.sampling.states import set_state, state_of
from tenfuse.frontends.numpy.values.context import HostObjects, TracingContext
from tenfuse.ir.graph import Node
from tenfuse.ops import HostCall

_SPARE_BYTES = 256  # Some states have integers, whose length varies.


def generators_in(context: TracingContext) -> dict[int, str]:
    """The path of each generator that the program keeps, by its slot."""
    return {
        slot: each.source.path
        for slot, each in enumerate(context.slots)
        if each.source
        and not each.source.is_argument
        and isinstance(each.sample, np.random.Generator | np.random.RandomState)
    }


def keep_generators(context: TracingContext, step: Step) -> None:
    """Adds the host calls to a capture that is otherwise complete."""
    objects = context.host_objects
    for slot, path in generators_in(context).items():
        memory = id(context.slots[slot].sample)
        objects[slot] = copy.deepcopy(objects[slot])
        state = _pickled(objects[slot])
        parameter = step.kept(memory, path, _padded(state, len(state) + _SPARE_BYTES))
        load = HostCall(f"{path}.set_state", partial(_load, objects, slot), ())
        save = partial(_save, objects, slot, parameter.shape[0])
        context.graph.nodes.insert(0, Node(load, [parameter]))
        saved = context.emit(HostCall(f"{path}.get_state", save, (parameter.type,)))
        step.write(parameter, saved.outputs[0])


def _load(objects: HostObjects, slot: int, data: NDArray[Any]) -> list[Any]:
    set_state(objects.for_this_thread(slot), pickle.loads(data.tobytes()))
    return []


def _save(objects: HostObjects, slot: int, length: Any) -> list[Any]:
    return [_padded(_pickled(objects[slot]), length)]


def _pickled(generator: Any) -> bytes:
    return pickle.dumps(state_of(generator))


def _padded(data: bytes, length: int) -> NDArray[Any]:
    return np.frombuffer(data.ljust(length, b"\0"), np.uint8)
