"""Calls from compiled code out to Python: linear algebra, SciPy, random numbers and printing."""

from __future__ import annotations

import contextlib
import copy
import inspect
import itertools
import sys
from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from tenfuse.decompositions.basics import as_array, as_dtype, check, laid_out
from tenfuse.errors import EngineError, UnsupportedError
from tenfuse.fake.array import FakeArray, FakeScalar
from tenfuse.fake.dispatch import name_of
from tenfuse.fake.layout import stride_order
from tenfuse.fake.number import FakeNumber
from tenfuse.fake.operand import Fake
from tenfuse.frontends.numpy import libraries
from tenfuse.frontends.numpy.containers import leaves, mapped, taken_apart
from tenfuse.frontends.numpy.operands import Operands, as_lapack_sees, has_unknown_layout
from tenfuse.frontends.numpy.standins import Foreign, Instance, Text, session, type_of
from tenfuse.frontends.numpy.trials import Outcome, outcome_of
from tenfuse.ir.graph import ArrayType, Graph, Value
from tenfuse.ops import Check, Constant, HostCall
from tenfuse.runtime.library import LibraryCall, library_function

_RANDOM = (
    np.random.Generator,
    np.random.RandomState,
    np.random.BitGenerator,
    np.random.SeedSequence,
)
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


def _emit(
    label: str,
    function: Any,
    operands: Operands,
    results: Any,
    written: Sequence[int] = (),
    is_plain: bool = False,
    named: LibraryCall | None = None,
) -> Any:
    """Records a host call. `results` has the structure and the types of what it returns.

    `named` is the same call in a form that an engine file can hold.
    """
    outputs = list(leaves(results))
    kept = [position for position, output in enumerate(outputs) if _type_of(output)]
    made = {
        position: Foreign(output, None)
        for position, output in enumerate(outputs)
        if isinstance(output, _RANDOM)
    }
    slots = {position: session().slot_of(handle) for position, handle in made.items()}
    targets: list[Any] = [operands.fakes[position] for position in written]
    operands.fakes = []

    def run(*given: Any) -> list[Any]:
        arrays = [np.array(x) if position in written else x for position, x in enumerate(given)]
        callee, args, keywords = operands.real(arrays)
        returned = list(leaves((function or callee)(*args, **keywords)))
        if (kept or slots) and len(returned) != len(outputs):
            raise ValueError(
                f"{label} was compiled to give {len(outputs)} results, not {len(returned)}"
            )
        operands.objects().update({slot: returned[position] for position, slot in slots.items()})
        return [*(returned[position] for position in kept), *(arrays[n] for n in written)]

    types: list[Any] = [
        *(_type_of(outputs[n]) for n in kept),
        *(operands.values[n].type for n in written),
    ]
    call = HostCall(label, run if slots or written else named or run, tuple(types), is_plain)
    values = iter(session().emit(call, *operands.values).outputs)
    positions = iter(range(len(outputs)))

    def stand_in(output: Any) -> Any:
        position = next(positions)
        if position not in kept:
            return made.get(position, output)
        if type(output) is np.ndarray:  # LAPACK's results, for one, are in Fortran's order.
            steps = tuple(stride // output.itemsize for stride in output.strides)
            return laid_out(FakeArray.holding(next(values)), stride_order(output.shape, steps))
        if type_of(output) is np.ndarray:
            return FakeArray.holding(next(values))
        return (FakeScalar.holding if issubclass(type_of(output), np.generic) else FakeNumber)(
            next(values)
        )

    results = mapped(stand_in, results)
    for target, value in zip(targets, values):
        target.store(value)
    return results


def _type_of(output: Any) -> ArrayType | None:
    """The type of one result of a host call; None if it is not carried in the graph."""
    if isinstance(output, Fake):
        array = as_array(output)
        return ArrayType(array.dtype, array.extents)
    if output is None or isinstance(output, _RANDOM):
        return None
    if type(output) not in (np.ndarray, bool, int, float, complex) and not isinstance(
        output, np.generic
    ):
        raise UnsupportedError(
            f"a host call that returns a {type(output).__name__} is not supported"
        )
    return ArrayType(as_dtype(np.asarray(output).dtype), np.shape(output))


def effect(label: str, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> None:
    """A call that returns nothing, and writes none of its arguments."""
    _emit(label, function, Operands((None, args, keywords), keeps_types=True), None)


def by_rule(
    function: Any,
    rule: Callable[..., Any],
    writes: Sequence[int | str],
    /,
    *args: Any,
    **keywords: Any,
) -> Any:
    """A call of a function given to `register_fake`."""
    capture, operands = session(), Operands((None, args, keywords))
    journal = capture.ledger.open([])
    try:
        with capture.inside(capture.ledger.region()):
            results = mapped(_detached, rule(*args, **keywords))
    finally:
        changed = {place.holder for place in journal.roll_back()}
        capture.ledger.journals.remove(journal)
        capture.aliases.written.clear()
    named = inspect.signature(rule).bind(*args, **keywords).arguments
    listed = [args[key] if isinstance(key, int) else named.get(key) for key in writes]
    declared = {id(leaf) for leaf in leaves(listed)}
    written = [
        position
        for position, x in enumerate(operands.fakes)
        if type(x) is FakeArray and (x.storage in changed or id(x) in declared)
    ]
    return _emit(getattr(function, "__name__", "host call"), function, operands, results, written)


def _detached(output: Any) -> Any:
    """A rule's result as a type alone."""
    if isinstance(output, FakeArray):
        return type(output).holding(Value(ArrayType(output.dtype, output.extents)))
    return FakeNumber(Value(output.value.type)) if isinstance(output, FakeNumber) else output


class _Method(NamedTuple):
    """Becomes a bound method when its owner is real."""

    owner: Any
    name: str

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return getattr(self.owner, self.name)(*args, **keywords)


def method_of(owner: Foreign, name: str) -> Any:
    if not (isinstance(owner.sample, _RANDOM) and callable(getattr(owner.sample, name, None))):
        owner.refuse()
    label = f"numpy.random.{type(owner.sample).__name__}.{name}"
    return lambda *args, **keywords: by_trial(label, _Method(owner, name), args, keywords)


def by_trial(label: str, function: Any, args: Any, keywords: Any) -> Any:
    """A call of a library function, whose results' types are found by running it on samples.

    It must give the same types on several unlike samples. Each real call is checked against them.
    """
    if any(
        isinstance(x, FunctionType | MethodType | partial | Instance)
        for x in leaves((args, keywords))
    ):
        raise UnsupportedError(
            f"{label} with a function or an object as an argument is not supported"
        )
    direct, method = (None, function) if isinstance(function, _Method) else (function, None)
    session().effects += 1  # No handler of the program's may take the samples' errors for its own.
    outcome = None
    overwrites = libraries.is_fortran(function) or any(k.startswith("overwrite") for k in keywords)
    if overwrites and any(as_lapack_sees(x) is not x for x in leaves((args, keywords))):
        laid_out_arguments = mapped(as_lapack_sees, (args, keywords))
        operands, outcome = _tried(label, direct, (method, *laid_out_arguments))
    if not (outcome and outcome.written):
        operands, outcome = _tried(label, direct, (method, args, keywords))
    results, written, returned = outcome
    if overwrites and written and any(map(has_unknown_layout, leaves((args, keywords)))):
        raise UnsupportedError(f"what {label} overwrites depends on the layout at run time")
    same = {k: operands.turned.get(n, operands.fakes[n]) for k, n in returned.items()}
    if label.endswith(".shuffle"):  # A short one may leave every sample in order.
        if type_of(args[0]) is not np.ndarray:
            raise UnsupportedError("shuffling a list is not supported")
        written |= {0}
    arrays_only = not (keywords or written) and all(type(x) is FakeArray for x in args)
    is_plain = arrays_only and label.startswith("numpy.linalg.")
    named = _library_call(label, function, args, keywords)
    results = _emit(label, direct, operands, results, sorted(written), is_plain, named)
    positions = itertools.count()
    return mapped(lambda result: same.get(next(positions), result), results)


def _tried(label: str, function: Any, call_tree: Any) -> tuple[Operands, Outcome]:
    operands = Operands(call_tree)

    def call(arrays: list[Any]) -> Any:
        known = session().host_objects.items()
        objects = {slot: copy.deepcopy(x) if isinstance(x, _RANDOM) else x for slot, x in known}
        method, args, keywords = operands.real(arrays, objects)
        return (function or method)(*args, **keywords)

    return operands, outcome_of(label, call, [value.type for value in operands.values])


def _library_call(label: str, function: Any, args: Any, keywords: Any) -> LibraryCall | None:
    """The call as plain data, if `label` is the function's public name and JSON can spell it."""
    positions = itertools.count()

    def spelled(item: Any) -> list[Any]:
        if type(item) in _OPERAND_KINDS:
            return [_OPERAND_KINDS[type(item)], next(positions)]
        if type(item) in (tuple, list):
            return [type(item).__name__, [*map(spelled, item)]]
        if type(item) not in (type(None), bool, int, float, str):
            raise TypeError
        return ["value", item]

    with contextlib.suppress(TypeError, EngineError):
        if library_function(label) is function:
            arguments = [*map(spelled, args)]
            return LibraryCall(label, arguments, {k: spelled(x) for k, x in keywords.items()})
    return None


def _is_late(tree: Any) -> bool:
    return any(isinstance(leaf, Fake | Foreign | Instance) for leaf in leaves(tree))


def text(function: Callable[..., str], /, *args: Any, **keywords: Any) -> Any:
    """A string that `function` makes of the arguments as they are now."""
    args, keywords = mapped(lambda x: x.copy() if type(x) is FakeArray else x, (args, keywords))
    if not _is_late((args, keywords)) and not any(map(_holds_objects, args)):
        return function(*args, **keywords)
    return Text(lambda args, keywords: function(*args, **keywords), (args, keywords))


def _holds_objects(value: Any) -> bool:
    parts = taken_apart(value)
    return isinstance(value, Instance) or bool(parts and any(map(_holds_objects, parts[1])))


def exception(cls: type[BaseException], /, *args: Any, **keywords: Any) -> BaseException:
    """An exception with its arguments, made without running any of the user's code."""
    if keywords:
        raise UnsupportedError("an exception with keyword arguments is not supported")
    if isinstance(cls.__init__, FunctionType):  # Until that has run, no handler may see it.
        session().effects += 1
    error = cls.__new__(cls)
    error.args = args
    return error


def _throw(cls: type[BaseException], *args: Any) -> None:
    raise cls(*args)


def raise_later(error: Exception) -> None:
    """Records that the current path raises `error`, at the line of its `raise`."""
    capture, args = session(), error.args
    if len(args) == 1 and isinstance(args[0], str):
        check(False, type(error), args[0].replace("{", "{{").replace("}", "}}"))
    elif not args and type(error).__module__ == "builtins":
        check(False, type(error), "")
    else:
        effect("raise", _throw, type(error), *args)
    capture.region.nodes[-1].source = capture.blame(error)


def as_check(failing: Graph, holds: Any) -> bool:
    """Records a region that only raises as a check that `holds`, if it is so simple."""
    *others, last = failing.nodes
    if not (isinstance(last.op, Check) and all(isinstance(n.op, Constant) for n in others)):
        return False
    session().emit(last.op, holds.value).source = last.source
    return True
