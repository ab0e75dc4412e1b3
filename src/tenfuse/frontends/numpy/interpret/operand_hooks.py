"""The hooks that resolve an operand which is a variant, may be None, or is a long int."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import contextmanager
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from tenfuse.frontends.numpy.interpret import integers
from tenfuse.frontends.numpy.interpret.expressions import ExpressionHooks
from tenfuse.frontends.numpy.interpret.generators import GeneratorManager
from tenfuse.frontends.numpy.interpret.scalars import assuming_present
from tenfuse.frontends.numpy.values.libraries import is_native, is_users, package_of
from tenfuse.frontends.numpy.values.proxies import type_of
from tenfuse.frontends.numpy.values.variants import Variant, for_each_option

_CONTEXT_MANAGER = contextmanager(iter).__code__
_NOT_FOR_NONE = (int, float, range, len, min, max, round)


class OperandHooks(ExpressionHooks):
    def callee(self, function: Any) -> Callable[..., Any]:
        call = self.interpreter.calls.call
        if isinstance(function, FunctionType) and function.__code__ is _CONTEXT_MANAGER:
            source = self.interpreter.guards.fixed(function, function.__name__)
            wrapped = self.interpreter.sources.part(source, ".__wrapped__")
            return lambda *args, **keywords: GeneratorManager(call(wrapped, *args, **keywords))
        plain = function.__func__ if isinstance(function, MethodType) else function
        is_followed = isinstance(plain, FunctionType) and is_users(plain) and not is_native(plain)
        if is_followed:
            return partial(call, function)
        if function is print or function is str:
            return lambda *args, **keywords: for_each_option(
                call, function, *map(integers.as_text, args), **keywords
            )
        if function is np.uint64 or function is np.float64:
            dtype = np.dtype(function)
            return lambda *args: assuming_present(
                for_each_option, call, function, *(integers.as_dtype(x, dtype) for x in args)
            )
        is_numeric = package_of(function) in ("numpy", "math", "scipy")
        if is_numeric or any(function is known for known in _NOT_FOR_NONE):
            return partial(assuming_present, for_each_option, call, function)
        return partial(for_each_option, call, function)

    def discarding(self, function: Any) -> Callable[..., Any]:
        """`callee`, for a call that is a statement of its own."""
        return self.callee(function)

    def attribute(self, owner: Any, name: str) -> Any:
        get = self.interpreter.attributes.get
        if type(owner) is not Variant:
            try:
                return get(owner, name)
            except AttributeError as error:
                if error.obj is None and f"no attribute {name!r}" in str(error):
                    error.obj, error.name = owner, name  # As Python sets them.
                raise
        if not any(callable(getattr(type_of(option), name, None)) for option in owner.options):
            return for_each_option(get, owner, name)

        def method(option: Any, /, *args: Any, **keywords: Any) -> Any:
            return self.interpreter.calls.call(get(option, name), *args, **keywords)

        return partial(for_each_option, method, owner)

    def formatted(self, value: Any, conversion: int, spec: Any) -> Any:
        return for_each_option(super().formatted, integers.as_text(value), conversion, spec)

    def joined(self, *parts: Any) -> Any:
        return for_each_option(super().joined, *parts)

    def _compared(self, operation: str, left: Any, right: Any) -> Any:
        return for_each_option(super()._compared, operation, left, right)
