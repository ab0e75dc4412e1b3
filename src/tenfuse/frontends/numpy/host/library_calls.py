"""Calls from compiled code to `np.linalg`, `np.random` and SciPy, each under a contract."""

from __future__ import annotations

import contextlib
import copy
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tenfuse.decompositions.basics import laid_out
from tenfuse.decompositions.extents import bind
from tenfuse.errors import EngineError, UnsupportedError
from tenfuse.frontends.numpy.host import trials
from tenfuse.frontends.numpy.host.emit import RANDOM, emit_call, number_like, once, result_type
from tenfuse.frontends.numpy.host.operands import Operands, has_unknown_layout
from tenfuse.frontends.numpy.host.purity import is_pure
from tenfuse.frontends.numpy.host.transactions import TRANSACTION
from tenfuse.frontends.numpy.values import libraries
from tenfuse.frontends.numpy.values.containers import leaves, map_leaves
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.plan import CallSite
from tenfuse.frontends.numpy.values.proxies import CALLBACKS, type_of
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.graph import ArrayType, Value
from tenfuse.ir.sizes import LARGEST_SIZE
from tenfuse.runtime import contracts
from tenfuse.runtime.contracts import Contract, Description, Outcome
from tenfuse.runtime.library import LibraryCall, library_function
from tenfuse.tracing.array import FakeArray, FakeScalar
from tenfuse.tracing.dispatch import name_of
from tenfuse.tracing.layout import stride_order
from tenfuse.tracing.number import FakeNumber

_OPERAND_KINDS = {FakeArray: "array", FakeScalar: "scalar", FakeNumber: "number"}
_NOT_FOR_THE_HOST = ("scipy.io", "scipy.datasets", "scipy.sparse", "scipy.optimize")


def label_of(function: Any) -> str | None:
    """The name of a library function that may be a host call; else None."""
    name = getattr(function, "__name__", "")
    if libraries.is_fortran(function):
        name = name.removeprefix("function ")
        homes = (f"scipy.linalg.{home}" for home in ("lapack", "blas"))
        found = (h for h in homes if getattr(sys.modules.get(h), name, None) is function)
        return next((f"{home}.{name}" for home in found), None)
    for home in (np.linalg, np.random):
        if getattr(home, name, None) is function and getattr(np, name, None) is not function:
            return f"{home.__name__}.{name}"
    path = name_of(function)
    if path.startswith("scipy.") and not path.startswith(_NOT_FOR_THE_HOST):
        return ".".join(part for part in path.split(".") if not part.startswith("_"))
    return None


class _DeferredMethod(NamedTuple):
    """A method of an opaque object, which is looked up at run time when its owner is real."""

    owner: Any
    name: str

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return getattr(self.owner, self.name)(*args, **keywords)


def method_of(owner: OpaqueObject, name: str) -> Any:
    if not (isinstance(owner.sample, RANDOM) and callable(getattr(owner.sample, name, None))):
        owner.refuse()
    label = f"numpy.random.{type(owner.sample).__name__}.{name}"
    return lambda *args, **keywords: by_trial(label, _DeferredMethod(owner, name), args, keywords)


def by_trial(label: str, function: Any, args: Any, keywords: Any) -> Any:
    """A call of a library function, under a contract that is guessed now and checked each time."""
    given = list(leaves((args, keywords)))
    if any(isinstance(x, CALLBACKS) for x in given):
        raise UnsupportedError(
            f"{label} with a function or an object as an argument is not supported"
        )
    if label.endswith(".shuffle") and type_of([*args, *keywords.values()][0]) is not np.ndarray:
        raise UnsupportedError("shuffling a list is not supported")
    context, method = current_context(), function if isinstance(function, _DeferredMethod) else None
    # A trial may raise on its samples, and no `try` in the program may catch that.
    context.effects += 1
    operands = Operands((method, args, keywords))
    direct, fakes = None if method else function, operands.fakes
    contract, outcome = _contract(label, direct, operands, is_pure(label, function, args, keywords))
    made = [OpaqueObject(x, None) for x in leaves(outcome.results) if isinstance(x, RANDOM)]
    slots = list(map(context.slot_of, made))
    # With no seed, a generator would start elsewhere in a second run.
    is_unseeded = (made or label.endswith(".seed")) and all(x is None for x in given) and direct
    may_draw = direct and (label.startswith("numpy.random.") or not contract.is_pure)

    def call(arrays: list[Any]) -> Any:
        bound, args, keywords = operands.real(arrays)
        if (transaction := TRANSACTION.get()) and contract not in transaction.watched:
            objects = [transaction.objects[slot] for slot in operands.slots]
            generators = _generators(objects, label)
            transaction.watch(contract, [*generators, np.random] if may_draw else generators)
        if is_unseeded:
            return once(direct, args, keywords)
        return (direct or bound)(*args, **keywords)

    def run(*arrays: Any) -> list[Any]:
        outputs, objects = contract.fulfil(call, arrays)
        operands.objects().update(zip(slots, objects))
        return outputs

    types = [
        *(ArrayType(INT64, ()) if is_open else each for is_open, each in _taken(contract, outcome)),
        *(operands.values[n].type for n in contract.written),
    ]
    named = None if slots else _library_call(contract, direct, operands, args, keywords)
    is_open = any(map(contracts.is_open, contract.leaves))
    is_plain = label.startswith("numpy.linalg.") and not (keywords or is_open)
    is_plain &= len(fakes) == len(args) and all(type(x) is FakeArray for x in args)
    op = _RandomLibraryCall(**vars(named)) if named and may_draw else named or run
    outputs = emit_call(label, op, operands, types, is_plain)
    values = iter(_collected(contract, outcome, operands, outputs) if is_open else outputs)
    descriptions, opaque_results = iter(contract.leaves), iter(made)

    def fake_for(output: Any) -> Any:
        match description := next(descriptions):
            case ["operand", position]:
                return fakes[position]
            case ["view", position, writeable]:
                whole = fakes[position]
                return FakeArray(whole.storage, whole.index_map, writeable, whole.part)
            case ["array", *_]:
                return _array_like(description, next(values))
        if isinstance(output, RANDOM):
            return next(opaque_results)
        return None if output is None else number_like(output, next(values))

    results = map_leaves(fake_for, outcome.results)
    for position, value in zip(contract.written, values):
        fakes[position].store(value)
    return results


class _RandomLibraryCall(LibraryCall):
    """A call that may draw from NumPy's global generator, as those of `scipy.stats` do."""

    def __call__(self, *operands: Any) -> list[Any]:
        if (transaction := TRANSACTION.get()) and self not in transaction.watched:
            transaction.watch(self, [np.random])
        return super().__call__(*operands)


def _generators(objects: Sequence[Any], label: str) -> list[Any]:
    """The state that a call can change, for each random generator among `objects`."""
    generators = [x for x in objects if isinstance(x, RANDOM)]
    if not label.endswith(".spawn"):
        return generators
    bits = (getattr(x, "bit_generator", x) for x in generators)
    return [getattr(x, "seed_seq", x) for x in bits]


def _contract(
    label: str, function: Any, operands: Operands, pure: bool
) -> tuple[Contract, Outcome]:
    context, fakes, types = (
        current_context(),
        operands.fakes,
        [value.type for value in operands.values],
    )
    if not all(isinstance(extent, int) for type_ in types for extent in type_.shape):
        raise UnsupportedError(f"{label} on an array of run-time size is not supported")
    # LAPACK works in place on an array in Fortran's order, and on a copy of any other.
    if not pure and label.startswith("scipy.linalg.") and any(map(has_unknown_layout, fakes)):
        raise UnsupportedError(f"what {label} overwrites depends on the layout at run time")
    operands.require_known_layouts(label)
    read_only = [n for n, x in enumerate(fakes) if type(x) is FakeArray and not x.writeable]
    unfilled = Contract(label, operands.strides(), read_only, pure)

    def call(arrays: list[Any]) -> Any:
        known = context.host_objects.items()
        objects = {slot: copy.deepcopy(x) if isinstance(x, RANDOM) else x for slot, x in known}
        method, args, keywords = operands.real(arrays, objects)
        return (function or method)(*args, **keywords)

    site = CallSite(context.locate(), label, tuple(types), repr(unfilled.strides))
    try:
        outcome = context.inputs.plan.outcomes.get(site) or trials.guess(unfilled, call, types)
    except ValueError:
        if not pure:
            raise
        # A pure call gets read-only arrays, which the function may refuse.
        return _contract(label, function, operands, False)
    if ["shared"] in outcome.descriptions:
        raise UnsupportedError(f"{label} returns a view of its argument, or of another result")
    if not outcome.written.isdisjoint(read_only):  # f2py ignores the `writeable` flag.
        raise UnsupportedError(f"{label} writes to a read-only array")
    operands.require_apart(label, outcome.written)
    contract = replace(unfilled, descriptions=outcome.descriptions, written=sorted(outcome.written))
    context.guesses[contract] = site, outcome._replace(results=None)
    return contract, outcome


def _taken(contract: Contract, outcome: Outcome) -> Iterator[tuple[bool, ArrayType]]:
    """For each result that compiled code takes: whether its length is open, and a sample's type."""
    for description, leaf in zip(contract.leaves, leaves(outcome.results)):
        if description[0] in ("array", "value") and (type_ := result_type(leaf)):
            yield contracts.is_open(description), type_


def _collected(
    contract: Contract, outcome: Outcome, operands: Operands, outputs: Sequence[Value]
) -> list[Value]:
    """`outputs`, with arrays in place of open lengths. A second call fetches those arrays."""
    types = {
        n: ArrayType(dtype, (bind(FakeNumber(outputs[n]), 0, LARGEST_SIZE), *shape[1:]))
        for n, (is_open, (dtype, shape)) in enumerate(_taken(contract, outcome))
        if is_open
    }
    # It takes the operands too, so that a derivative does not mistake its results for constants.
    collect = LibraryCall(contract.label, [], {}, collects=True)
    arrays = emit_call(f"results of {contract.label}", collect, operands, types.values())
    return list((dict(enumerate(outputs)) | dict(zip(types, arrays))).values())


def _array_like(description: Description, value: Value) -> FakeArray:
    _, _, shape, strides, writeable = description
    array = FakeArray.holding(value)
    if not contracts.is_open(description):
        steps = tuple(stride // array.itemsize for stride in strides)
        array = laid_out(array, order := stride_order(tuple(shape), steps))
        # The gaps must be kept, since they make `ravel` a copy.
        if array.steps != steps and 0 not in shape:
            array.storage.seen_strides = tuple(steps[axis] for axis in order)
    array.writeable = writeable
    return array


def _library_call(
    contract: Contract, function: Any, operands: Operands, args: Any, keywords: Any
) -> LibraryCall | None:
    """The call as plain data, if its label is the function's public name and JSON can encode it."""

    def encoded(item: Any) -> list[Any]:
        if type(item) in _OPERAND_KINDS:
            return [_OPERAND_KINDS[type(item)], operands.position(item)]
        if type(item) in (tuple, list):
            return [type(item).__name__, [*map(encoded, item)]]
        if type(item) not in (type(None), bool, int, float, str):
            raise TypeError
        return ["value", item]

    with contextlib.suppress(TypeError, EngineError):
        if library_function(contract.label) is function:
            named = {name: encoded(item) for name, item in keywords.items()}
            return LibraryCall(contract.label, [*map(encoded, args)], named, contract)
    return None
