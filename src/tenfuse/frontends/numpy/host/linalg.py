"""Calls of linear algebra: which are native, and which have a derivative."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from tenfuse.decompositions import lapack
from tenfuse.decompositions.lapack.derivatives import numpy_rules
from tenfuse.decompositions.lapack.derivatives.rules import Rule, applied
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.autodiff.custom import stop_gradient
from tenfuse.frontends.numpy.host import composite_calls, library_calls, rare_calls, scipy_rules
from tenfuse.frontends.numpy.values import wrappers
from tenfuse.frontends.numpy.values.containers import leaves, map_leaves
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.operand import Fake

_NATIVE = lapack.FUNCTIONS | composite_calls.FUNCTIONS
# NumPy's native functions attach their own rules. These serve the calls left to the host.
_NUMPY_RULES = numpy_rules.svd, numpy_rules.pinv, numpy_rules.qr
_RULES: dict[str, Rule] = {f"numpy.linalg.{f.__name__}": f for f in _NUMPY_RULES}


def host_call(label: str, function: Any, args: Any, keywords: Any) -> Any:
    """A call of a library function, with its derivative if that is known."""
    context, rule = current_context(), scipy_rules.RULES.get(label)
    if label in _NATIVE or label in rare_calls.FUNCTIONS or rule:
        args, keywords = context.lists.as_operands((args, keywords))
    if label.startswith("numpy.linalg.") and (
        meaning := wrappers.meaning(function, args, keywords)
    ):
        return meaning()
    if not (context.transformations and (rule or label.startswith("numpy.linalg."))):
        return _result(label, function, *args, **keywords)
    # The call may overwrite its arguments.
    given = map_leaves(lambda x: x.copy("K") if type(x) is FakeArray else x, (args, keywords))
    result = _result(label, function, *args, **keywords)
    if _is_empty(given) or _is_empty(result):
        return stop_gradient(result)
    return applied(rule, result, *given) if rule else result


def _is_empty(tree: Any) -> bool:
    fakes = [x for x in leaves(tree) if isinstance(x, Fake)]
    return bool(fakes) and all(0 in x.value.shape for x in fakes)


def _result(label: str, function: Any, /, *args: Any, **keywords: Any) -> Any:
    """By a routine, if one takes these arguments, and else by a host call."""
    on_host = partial(library_calls.by_trial, label, function, args, keywords)
    rarely = rare_calls.FUNCTIONS.get(label)
    native = partial(rarely, on_host) if rarely else _NATIVE.get(label)
    if native and _binds(native, args, keywords):
        with suppress(UnsupportedError):
            return native(*args, **keywords)
    if label in _RULES and current_context().transformations:
        return applied(_RULES[label], on_host(), args, keywords)
    return on_host()


def _binds(function: Callable[..., Any], args: Any, keywords: Any) -> bool:
    with suppress(TypeError):
        return bool(inspect.signature(function).bind(*args, **keywords))
    return False
