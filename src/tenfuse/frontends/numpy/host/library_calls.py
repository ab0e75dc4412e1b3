"""Calls from compiled code to NumPy, SciPy and `random`, each under a contract."""

from __future__ import annotations

import contextlib
import copy
import random
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tenfuse.errors import EngineError, FinalRefusal, UnsupportedError
from tenfuse.frontends.numpy.host import results, trials
from tenfuse.frontends.numpy.host.callbacks import Callback
from tenfuse.frontends.numpy.host.emit import RANDOM, emit_call, once
from tenfuse.frontends.numpy.host.host_functions import RandomLibraryCall, UnnamedCall
from tenfuse.frontends.numpy.host.operands import Operands, has_unknown_layout
from tenfuse.frontends.numpy.host.purity import is_deterministic, is_pure
from tenfuse.frontends.numpy.host.transactions import TRANSACTION, restorer
from tenfuse.frontends.numpy.values import libraries, library_objects
from tenfuse.frontends.numpy.values.containers import leaves, split_container
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.library_objects import LibraryObject, is_library_object
from tenfuse.frontends.numpy.values.plan import CallSite
from tenfuse.frontends.numpy.values.proxies import CALLBACKS, type_of
from tenfuse.ir.graph import ArrayType
from tenfuse.ir.sizes import symbols_in
from tenfuse.runtime import contracts
from tenfuse.runtime.contracts import Contract, Outcome
from tenfuse.runtime.host import HostFunction
from tenfuse.runtime.library import LibraryCall, library_function
from tenfuse.tracing.array import FakeArray, FakeScalar
from tenfuse.tracing.dispatch import name_of
from tenfuse.tracing.number import FakeNumber

_OPERAND_KINDS = {FakeArray: "array", FakeScalar: "scalar", FakeNumber: "number"}
# These use files, the screen or global settings, which a trial must not touch.
_NOT_FOR_THE_HOST = (
    *("scipy.io", "scipy.datasets", "scipy.sparse._matrix_io", "scipy.spatial._plotutils"),
    *("scipy.optimize._optimize.show_options", "scipy.sparse.linalg._dsolve.linsolve.use_solver"),
)
_UNKNOWN = Outcome(None, [["unknown"]], frozenset(), is_guess=True)


def label_of(function: Any) -> str | None:
    """The name of a library function that may be a host call; else None."""
    name = getattr(function, "__name__", "")
    if libraries.is_fortran(function):
        name = name.removeprefix("function ")
        homes = (f"scipy.linalg.{home}" for home in ("lapack", "blas"))
        found = (h for h in homes if getattr(sys.modules.get(h), name, None) is function)
        return next((f"{home}.{name}" for home in found), None)
    if function is random.Random:
        return "random.Random"
    for home in (np.linalg, np.random):
        if getattr(home, name, None) is function and getattr(np, name, None) is not function:
            return f"{home.__name__}.{name}"
    path = name_of(function)
    if path.startswith("scipy.") and not path.startswith(_NOT_FOR_THE_HOST):
        return ".".join(part for part in path.split(".") if not part.startswith("_"))
    return None


class DeferredMethod(NamedTuple):
    """A method of an opaque object, which is looked up at run time when its owner is real."""

    owner: Any
    name: str


def unreachable() -> NoReturn:
    """Called through the evaluator, it ends the capture of a path that no run goes on with."""
    raise AssertionError


def by_trial(
    label: str,
    function: Any,
    args: Any,
    keywords: Any,
    briefly: dict[str, Any] | None = None,
    changed: LibraryObject | None = None,
) -> Any:
    """A call of a library function, under a contract that is guessed now and checked each time.

    Trials are also given the keywords in `briefly`, which cut them short. `changed` is the object
    that the call changes, if any.
    """
    given = list(leaves((args, keywords)))
    if any(isinstance(x, CALLBACKS) and not _is_librarys(x) for x in given):
        raise FinalRefusal(
            f"{label} cannot be given a function or an object of the program's: "
            "call it outside the compiled function, and give it a compiled one"
        )
    if label.endswith(".shuffle") and type_of([*args, *keywords.values()][0]) is not np.ndarray:
        raise UnsupportedError("shuffling a list is not supported")
    context, method = current_context(), function if isinstance(function, DeferredMethod) else None
    # A trial may raise on its samples, and no `try` in the program may catch that.
    context.effects += 1
    operands = Operands((method, args, keywords))
    library_objects.watch_outer(operands.opaque)
    direct, fakes = None if method else function, operands.fakes
    callee = _Callee(label, direct, operands, all(x is None for x in given))
    pure = is_pure(label, function, args, keywords)
    contract, outcome = _contract(callee, pure, briefly or {})
    callee.may_draw = label.startswith("numpy.random.") and direct is not None
    is_drawing = not contract.is_pure or label.startswith("scipy.linalg.")
    callee.may_draw |= is_drawing and not (
        is_deterministic(label) or label.startswith("numpy.random.")
    )
    taken = results.Results(contract, outcome, operands, changed)
    count = len(operands.values) + len(operands.tokens)
    binders = [x.binder(operands.tokens) for x in operands.opaque if isinstance(x, Callback)]
    op: HostFunction = UnnamedCall(
        contract, callee.for_runs(), operands, binders, count, taken.slots, taken.has_token
    )
    is_data = not (taken.slots or outcome is _UNKNOWN or results.has_notes(outcome))
    named = _library_call(contract, direct, operands, args, keywords) if is_data else None
    is_plain = label.startswith("numpy.linalg.") and not (keywords or taken.is_open)
    is_plain &= len(fakes) == len(args) and all(type(x) is FakeArray for x in args)
    if named:
        op = RandomLibraryCall(**vars(named)) if callee.may_draw else named
    is_closed = is_data and not (operands.opaque or taken.is_open)
    traits = {"is_plain": is_plain, "is_pure": is_closed and is_deterministic(label)}
    outputs = emit_call(label, op, operands, taken.types, **traits)
    if outcome is _UNKNOWN:  # The call breaks its contract, and so shows the real outcome.
        context.evaluator.call(unreachable)
    return taken.fakes_for(outputs)


def _is_librarys(function: Any) -> bool:
    return libraries.is_fixed(function) and not libraries.is_native(function)


class _Callee:
    """Makes one host call on real operands, in a run or in a trial."""

    def __init__(self, label: str, function: Any, operands: Operands, has_no_data: bool) -> None:
        self.label, self.function, self.operands = label, function, operands
        self.may_draw = False  # Whether it may draw from NumPy's global generator.
        self._outer = [n for n, x in zip(operands.slots, operands.opaque) if x.source]
        self._owners = [
            slot for slot, x in zip(operands.slots, operands.opaque) if is_library_object(x.sample)
        ]
        self._may_share = bool(self._owners) or label.startswith(("scipy.", "numpy.polynomial."))
        # With no seed, a generator would start elsewhere in a second run.
        makes = function is np.random.default_rng or function in RANDOM
        self._is_unseeded = has_no_data and (makes or label.endswith(".seed"))

    def for_runs(self) -> contracts.Call:
        """`call`, or a shorter way if it has no objects or generators to look after."""
        if self.operands.slots or self.may_draw or self._may_share or self._is_unseeded:
            return self.call
        function, operands = self.function, self.operands

        def call(arrays: list[Any]) -> Any:
            _, args, keywords = operands.build(arrays, None)
            return function(*args, **keywords)

        return call

    def call(self, arrays: list[Any]) -> Any:
        objects = self.operands.objects()
        if (transaction := TRANSACTION.get()) and self not in transaction.watched:
            generators = _generators([objects[slot] for slot in self._outer], self.label)
            transaction.watch(self, [*generators, np.random] if self.may_draw else generators)
        return self._made(arrays, objects, {}, once if self._is_unseeded else None)

    def trial(self, briefly: dict[str, Any], arrays: list[Any]) -> Any:
        objects = dict(current_context().host_objects)
        given = [objects[slot] for slot in self._owners]
        held = list(map(restorer, _generators(given, self.label)))
        for slot in self.operands.slots:
            if isinstance(objects[slot], RANDOM):
                objects[slot] = copy.deepcopy(objects[slot])
        try:
            return self._made(arrays, objects, briefly, None)
        finally:
            for restore in held:
                restore()

    def _made(
        self, arrays: list[Any], objects: Any, more: dict[str, Any], by: Callable[..., Any] | None
    ) -> Any:
        method, args, keywords = self.operands.build(arrays, objects)
        function = getattr(*method) if method else self.function
        keywords = keywords | more if more else keywords
        held = None if self._owners else results.references_to(arrays)
        made = [by(function, args, keywords) if by else function(*args, **keywords)]
        if not self._may_share or results.is_fresh(made):
            return made[0]
        # An object that has taken no reference to an operand's memory does not keep it.
        if held == results.references_to(arrays) and type(made[0]) is not np.matrix:
            return made[0]
        return results.noted(made[0], arrays, [objects[slot] for slot in self._owners], self.label)


def _generators(objects: Sequence[Any], label: str) -> list[Any]:
    """The state that a call can change, for each generator among `objects` or in a distribution."""
    held = (getattr(x, "random_state", None) if is_library_object(x) else x for x in objects)
    generators = [x for x in held if isinstance(x, RANDOM)]
    if not label.endswith(".spawn"):
        return generators
    bits = (getattr(x, "bit_generator", x) for x in generators)
    return [getattr(x, "seed_seq", x) for x in bits]


def _contract(callee: _Callee, pure: bool, briefly: dict[str, Any]) -> tuple[Contract, Outcome]:
    context, label, operands = current_context(), callee.label, callee.operands
    plan, fakes = context.inputs.plan, operands.fakes
    # LAPACK works in place on an array in Fortran's order, and on a copy of any other.
    if not pure and label.startswith("scipy.linalg.") and any(map(has_unknown_layout, fakes)):
        raise UnsupportedError(f"what {label} overwrites depends on the layout at run time")
    operands.require_known_layouts(label)
    read_only = [n for n, x in enumerate(fakes) if type(x) is FakeArray and not x.writeable]
    unfilled = Contract(label, operands.strides(), read_only, pure)
    is_costly = any(not isinstance(x.sample, RANDOM) for x in operands.opaque)
    is_costly |= label.startswith("scipy.sparse.")
    site = _site(unfilled, operands)
    try:
        outcome = plan.outcomes.get(site) or trials.guess(
            unfilled, lambda arrays: callee.trial(briefly, arrays), fakes, is_costly
        )
    except UnsupportedError:
        raise
    except Exception as error:
        if pure and isinstance(error, ValueError):  # It may refuse a pure call's read-only arrays.
            return _contract(callee, False, briefly)
        has_sizes = any(symbols_in(*x.shape) for x in operands.values)
        if plan.frozen or plan.patterns or not (is_costly or has_sizes or _needs_real(label)):
            raise
        outcome = _UNKNOWN
    finally:
        for callback in operands.opaque:
            if isinstance(callback, Callback) and callback.failure:
                raise callback.failure
    if pure and any(map(is_library_object, leaves(outcome.results))):
        return _contract(callee, False, briefly)  # An object may keep the arrays that it is given.
    _require_usable(label, outcome, is_costly)
    if not outcome.written.isdisjoint(read_only):  # f2py ignores the `writeable` flag.
        raise UnsupportedError(f"{label} writes to a read-only array")
    operands.require_apart(label, outcome.written)
    contract = replace(unfilled, descriptions=outcome.descriptions, written=sorted(outcome.written))
    context.guesses[contract] = site, outcome._replace(results=None)
    return contract, outcome


def _needs_real(label: str) -> bool:
    """Whether samples may all be invalid for a call that is right, as for a draw or a fit."""
    return label.startswith(("scipy.", "random.", "numpy.random."))


def _site(unfilled: Contract, operands: Operands) -> CallSite:
    """What tells this call from others on its line, in any capture. Symbols' names may change."""
    types = tuple(
        ArrayType(x.dtype, tuple(n if isinstance(n, int) else -1 for n in x.shape))
        for x in operands.values
    )
    objects = [(type(x.sample), x.shape_key) for x in operands.opaque]
    details = repr((unfilled.strides, operands.constants, objects))
    return CallSite(current_context().locate(), unfilled.label, types, details)


def _require_usable(label: str, outcome: Outcome, is_costly: bool) -> None:
    """Refuses an outcome that compiled code cannot follow, or that a fixed size would improve."""
    plan = current_context().inputs.plan
    if ["shared"] in outcome.descriptions:
        raise UnsupportedError(f"{label} returns a view of its argument, or of another result")
    is_open = any(map(contracts.is_open, outcome.descriptions))
    has_objects = is_costly or any(map(is_library_object, leaves(outcome.results)))
    if (plan.patterns and (is_open or has_objects)) or (is_open and plan.varying and not is_costly):
        raise UnsupportedError(f"the size of the result of {label} follows from run-time sizes")


def _library_call(
    contract: Contract, function: Any, operands: Operands, args: Any, keywords: Any
) -> LibraryCall | None:
    """The call as plain data, if its label is the function's public name and JSON can encode it."""

    def encoded(item: Any) -> list[Any]:
        if type(item) in _OPERAND_KINDS:
            return [_OPERAND_KINDS[type(item)], operands.position(item)]
        if type(item) is tuple or (isinstance(item, list) and split_container(item)):
            return ["tuple" if type(item) is tuple else "list", [*map(encoded, item)]]
        if type(item) not in (type(None), bool, int, float, str):
            raise TypeError
        return ["value", item]

    with contextlib.suppress(TypeError, EngineError):
        if library_function(contract.label) is function:
            named = {name: encoded(item) for name, item in keywords.items()}
            return LibraryCall(contract.label, [*map(encoded, args)], named, contract)
    return None
