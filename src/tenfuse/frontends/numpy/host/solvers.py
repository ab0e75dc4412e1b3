"""Calls of SciPy's solvers: which arguments are callbacks, and how to keep trials short."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Container
from contextlib import suppress
from itertools import count
from typing import Any

import numpy as np

from tenfuse.errors import FinalRefusal
from tenfuse.frontends.numpy.host.callbacks import Callback, Passed
from tenfuse.frontends.numpy.host.library_calls import DeferredMethod, by_trial
from tenfuse.frontends.numpy.values import libraries
from tenfuse.frontends.numpy.values.containers import CONTAINERS, leaves
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.proxies import CALLBACKS, DeferredString, ObjectProxy

PACKAGES = ("scipy.integrate.", "scipy.optimize.", "scipy.sparse.")
# These call their callbacks only until they return, and hand `args` on without looking at it.
_SOLVERS = {
    *("odeint", "solve_ivp", "quad", "dblquad", "tplquad", "nquad", "quad_vec", "fixed_quad"),
    *("minimize", "minimize_scalar", "fmin", "fmin_bfgs", "fmin_cg", "fmin_powell", "fmin_slsqp"),
    *("fmin_l_bfgs_b", "fminbound", "golden", "brent", "differential_evolution"),
    *("brentq", "brenth", "bisect", "ridder", "toms748", "newton", "root_scalar", "fixed_point"),
    *("fsolve", "root", "leastsq", "least_squares", "curve_fit", "approx_fprime"),
    *("cg", "cgs", "bicg", "bicgstab", "gmres", "lgmres", "minres", "qmr", "gcrotmk", "tfqmr"),
    *("lsqr", "lsmr", "eigs", "eigsh", "svds"),
}
# In these, `disp` asks for an exception and not for printing.
_SILENT = {"brentq", "brenth", "bisect", "ridder", "toms748", "newton"}
_PRINTING = ("disp", "verbose", "show", "printmessg", "ixpr")
_TREES = CONTAINERS.until(lambda x: isinstance(x, ObjectProxy))


def _is_callback(x: Any) -> bool:
    if isinstance(x, ObjectProxy):
        return any("__call__" in vars(cls) for cls in x.cls.__mro__)
    if isinstance(x, OpaqueObject):
        return type(x.sample).__module__.startswith("numba.")
    return isinstance(x, CALLBACKS) and (libraries.is_native(x) or not libraries.is_fixed(x))


def host_call(label: str, function: Any, args: Any, keywords: Any) -> Any:
    name = label.rpartition(".")[2]
    if name.startswith(("issparse", "isspmatrix")):
        return function(*(x.sample if isinstance(x, OpaqueObject) else None for x in args))
    if ".csgraph." in label and (keywords.get("overwrite") or not keywords.get("copy", True)):
        raise FinalRefusal(f"{label} changes its matrix in place: let it make a copy")
    if name == "LinearOperator" and any(map(_is_callback, _TREES.leaves((args, keywords)))):
        return LazyOperator(function, *args, **keywords)
    if not (bound := _bound(function, args, keywords)):
        return by_trial(label, function, args, keywords)
    _refuse_printing(label, bound)
    if name in _SOLVERS:
        _give_callbacks(label, bound.arguments)
        args, keywords = bound.args, bound.kwargs
    # A sample matrix may keep an iteration from ever converging.
    limits = [x for x in ("maxiter", "iter_lim") if x in bound.signature.parameters]
    by_position = list(bound.signature.parameters)[: len(args)]
    briefly = {x: 2 for x in limits if label.startswith("scipy.sparse.") and x not in by_position}
    return by_trial(label, function, args, keywords, briefly)


def _bound(function: Any, args: Any, keywords: Any) -> inspect.BoundArguments | None:
    """None for a class, and for a call that only a decorator's old names make valid."""
    with suppress(TypeError):
        if inspect.isfunction(function):
            return inspect.signature(function).bind(*args, **keywords)
    return None


def _refuse_printing(label: str, bound: inspect.BoundArguments) -> None:
    """A solver's own printing would be seen in its trial, and again in a second run."""
    settings = {name: x.default for name, x in bound.signature.parameters.items()}
    settings |= bound.arguments | bound.kwargs
    settings |= options if isinstance(options := settings.get("options"), dict) else {}
    for name in () if label.rpartition(".")[2] in _SILENT else _PRINTING:
        is_default = name not in bound.arguments and label.endswith("fminbound")
        if settings.get(name) and not is_default:
            raise FinalRefusal(f"{label} prints as it goes: pass {name}=0")
    if settings.get("workers") not in (None, 1):
        raise FinalRefusal(f"{label} would call compiled code in other processes: pass workers=1")


def _give_callbacks(label: str, arguments: dict[str, Any]) -> None:
    """Replaces the functions among a solver's `arguments`, and the `args` that it hands on."""
    passed: Any = arguments.get("args")
    positions = count()
    others = [x for name, x in arguments.items() if name != "args"]
    # A library's own function needs the real values.
    is_handed_on = type(passed) is tuple and _is_callback(others[0])
    passed = passed if is_handed_on else ()

    def given(x: Any) -> Any:
        if isinstance(x, LazyOperator):
            return x.deferred(given)
        if not _is_callback(x):
            return x
        return Callback(x, label, next(positions), passed, **_attributes_of(x, label))

    arguments |= {name: _TREES.map(given, x) for name, x in arguments.items() if name != "args"}
    if is_handed_on:
        arguments["args"] = tuple(Passed(n) for n in range(len(passed)))


def _attributes_of(function: Any, label: str) -> dict[str, Any]:
    """What the solver may ask of a callback: its parameters, or the settings of an event."""
    context, found = current_context(), dict[str, Any]()
    if label.endswith("solve_ivp") and (inspect.isfunction(function) or inspect.ismethod(function)):
        inner = getattr(function, "__func__", function)
        for name in () if libraries.is_native(inner) else ("terminal", "direction"):
            with context.inputs.fixed_at_first():
                if (value := context.evaluator.call(getattr, inner, name, None)) is not None:
                    found[name] = value
    elif label.endswith("solve_ivp") and isinstance(function, ObjectProxy):
        values = {
            n: context.evaluator.call(getattr, function, n, None) for n in ("terminal", "direction")
        }
        found = {name: value for name, value in values.items() if value is not None}
    if not all(map(libraries.is_literal, leaves(found))):
        raise FinalRefusal("an event's terminal and direction are run-time values: fix them")
    if isinstance(function, ObjectProxy):
        function = context.evaluator.get_attribute(function, "__call__")
    elif isinstance(function, OpaqueObject):
        function = function.sample
    parameters = inspect.signature(function).parameters.values()
    bare = [x if x.default is x.empty else x.replace(default=None) for x in parameters]
    return found | {"__signature__": inspect.Signature(bare)}


class LazyOperator(OpaqueObject):
    """A `LinearOperator` on the program's functions. Each call that uses it makes the real one."""

    def __init__(self, cls: Any, /, shape: Any, matvec: Any, *args: Any, **keywords: Any) -> None:
        settings = dict(zip(("rmatvec", "matmat", "dtype", "rmatmat"), args)) | keywords
        if not libraries.is_literal(tuple(shape)):
            raise FinalRefusal("a LinearOperator has a run-time shape: make it outside")
        if settings.get("dtype") is None:  # SciPy finds it by one product.
            call = current_context().evaluator.call
            settings["dtype"] = call(
                np.asarray, call(matvec, call(np.zeros, shape[1], np.int8))
            ).dtype
        sample = cls(shape, lambda x: x, dtype=settings["dtype"])
        super().__init__(sample, None, "a LinearOperator on the program's functions")
        self._cls, self._settings = cls, {"shape": tuple(shape), "matvec": matvec, **settings}

    def before_use(self, storages: Container[Any] = ()) -> None:
        self.refuse()

    before_leaving = before_use

    def deferred(self, given: Callable[[Any], Any]) -> Any:
        """An argument that a host call gets as the real operator, in the way that it gets text."""
        cls = self._cls
        return DeferredString(lambda named: cls(**named), (_TREES.map(given, self._settings),))

    def attribute(self, name: str) -> Any:
        if name in ("shape", "dtype"):
            return getattr(self.sample, name)
        if name not in ("matvec", "rmatvec", "matmat", "dot", "__call__"):
            self.refuse()

        def method(x: Any) -> Any:
            label, arguments = f"LinearOperator.{name}", {"self": self}
            if isinstance(x, OpaqueObject):
                self.refuse()
            _give_callbacks(label, arguments)
            return by_trial(label, DeferredMethod(arguments["self"], name), (x,), {})

        return method
