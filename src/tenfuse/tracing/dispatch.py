"""From an operator to its name, and from the name to its decomposition in the current trace."""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import Any

import numpy as np

from tenfuse.errors import UnsupportedError
from tenfuse.tracing.trace import current_trace

# The libraries whose names are paths to Python objects. Other names may end in an overload.
_PYTHON_LIBRARIES = ("numpy.", "operator.", "builtins.", "scipy.")
_BAD_INPUT = (TypeError, ValueError, IndexError)
_UFUNC_HOMES = ("numpy", "scipy.special", "scipy.special._ufuncs")
# The entry that stands for each ufunc of SciPy's that has none. It takes the ufunc first.
ANY_SCIPY_UFUNC = "scipy.special.ufunc"


def name_of(op: Any) -> str:
    """The registry's name for an operator, such as "numpy.hypot" or "aten.add.Tensor"."""
    if isinstance(op, str):
        return name_of(function) if (function := _function_named(op)) else op.replace("::", ".")
    if isinstance(op, np.ufunc):
        home = next((m for m in _UFUNC_HOMES if _member(m, op.__name__) is op), "ufunc")
        return f"{home}.{op.__name__}"
    if type(op).__module__.startswith("torch."):
        return str(getattr(op, "_opoverload", op))  # `torch.library.custom_op` gives a wrapper.
    module = getattr(getattr(op, "__objclass__", op), "__module__", None) or "builtins"
    if module.startswith("scipy.") and _member("scipy.special", getattr(op, "__name__", "")) is op:
        module = "scipy.special"
    return f"{module.lstrip('_')}.{getattr(op, '__qualname__', type(op).__qualname__)}"


def _member(module: str, name: str) -> Any:
    """What a module has under this name, if the program has imported it; else None."""
    return vars(sys.modules[module]).get(name) if module in sys.modules else None


def _function_named(name: str) -> Any:
    """NumPy's function of this name, if any. It may have another, as `numpy.abs` does."""
    found = vars(np).get(name.removeprefix("numpy.")) if name.startswith("numpy.") else None
    return found if callable(found) else None


def packet_of(name: str) -> str:
    """The name that covers all of an operator's overloads."""
    return name if name.startswith(_PYTHON_LIBRARIES) else ".".join(name.split(".")[:2])


def lookup(name: str) -> Callable[..., Any] | None:
    table = current_trace().decompositions
    found = table.get(name) or table.get(packet_of(name))
    if found is None and name.startswith("scipy.special.") and ANY_SCIPY_UFUNC in table:
        module, _, last = name.rpartition(".")
        if isinstance(ufunc := _member(module, last), np.ufunc):
            return partial(table[ANY_SCIPY_UFUNC], ufunc)
    return found


def call(op: Any, /, *args: Any, **keywords: Any) -> Any:
    """Records `op(*args, **keywords)`, where `op` is an operator or its name."""
    if isinstance(op, str):
        op = _function_named(op) or op
    if isinstance(op, np.ufunc):
        return call_named("numpy.ufunc.__call__", op, *args, **keywords)
    if isinstance(owner := getattr(op, "__self__", None), np.ufunc):
        return call_named(f"numpy.ufunc.{op.__name__}", owner, *args, **keywords)
    return call_named(name_of(op) if callable(op) else op, *args, **keywords)


def call_named(name: str, /, *args: Any, **keywords: Any) -> Any:
    decomposition = lookup(name)
    if decomposition is None:
        raise UnsupportedError(f"{name} is not supported")
    try:
        return decomposition(*args, **keywords)
    except _BAD_INPUT as error:
        raise _verdict(error, name, decomposition, args, keywords) from None


def _verdict(
    error: Exception,
    name: str,
    decomposition: Callable[..., Any],
    args: tuple[Any, ...],
    keywords: dict[str, Any],
) -> Exception:
    """The error to raise for a call that a decomposition refused.

    NumPy is the judge of bad input: it gets the same call on arrays of the same types. If it
    objects, its error is the one that the user expects. If not, the gap is ours.
    """
    unsupported = UnsupportedError(f"{name} is not supported with these arguments: {error}")
    try:
        inspect.signature(decomposition).bind(*args, **keywords)
    except TypeError:
        return unsupported
    if not name.startswith(_PYTHON_LIBRARIES) or not callable(function := resolve_name(name)):
        return error
    try:
        real_args, real_values = _stand_in((args, tuple(keywords.values())))
    except UnsupportedError:
        return error
    try:
        with np.errstate(all="ignore"):
            function(*real_args, **dict(zip(keywords, real_values)))
    except _BAD_INPUT as objection:
        return objection
    except ArithmeticError:  # The stand-ins' zeros are at fault.
        pass
    return unsupported


def _stand_in(argument: Any) -> Any:
    """`argument` with real data for fake, such that using it has no effect on the program."""
    if hasattr(type(argument), "stand_in"):
        return argument.stand_in()
    if type(argument) in (tuple, list):
        return type(argument)(map(_stand_in, argument))
    if isinstance(argument, slice):
        return slice(*_stand_in((argument.start, argument.stop, argument.step)))
    if isinstance(argument, np.ndarray):
        return argument.copy()
    if callable(argument) and not isinstance(argument, np.ufunc | type):
        raise UnsupportedError("a function has no stand-in")
    return argument
