"""The builtins and standard functions that a capture knows. `FUNCTIONS` gives each its meaning."""

import builtins
import collections
import contextlib
import copy
import dataclasses
import functools
import itertools
import math
import operator
import threading
import typing
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from types import FunctionType, GeneratorType
from typing import Any

import numpy as np

from tenfuse.decompositions.extents import is_integer
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.host import effects
from tenfuse.frontends.numpy.interpret import (
    error_modes,
    iterators,
    prelude,
    reflection,
    scalars,
    sequences,
)
from tenfuse.frontends.numpy.interpret.attributes import Super
from tenfuse.frontends.numpy.interpret.containers import (
    CONTAINER_FUNCTIONS,
    compared,
    item,
    unordered,
)
from tenfuse.frontends.numpy.interpret.current import current_interpreter
from tenfuse.frontends.numpy.interpret.generators import Generator, is_inlinable
from tenfuse.frontends.numpy.interpret.integers import INTEGERS
from tenfuse.frontends.numpy.interpret.iterators import ITERATORS
from tenfuse.frontends.numpy.interpret.math_functions import MATH, NUMERIC_FUNCTIONS
from tenfuse.frontends.numpy.interpret.reflection import InstanceDict
from tenfuse.frontends.numpy.interpret.sequences import SymbolicRange
from tenfuse.frontends.numpy.values.characters import code_points, is_character
from tenfuse.frontends.numpy.values.containers import ContainerSpec, split_container
from tenfuse.frontends.numpy.values.guards import MISSING
from tenfuse.frontends.numpy.values.libraries import is_fixed, is_literal, is_users
from tenfuse.frontends.numpy.values.list_methods import are_data, entries_from
from tenfuse.frontends.numpy.values.proxies import (
    Collection,
    DynamicContainer,
    GrowingList,
    HeapList,
    MaybeNone,
    MaybeUnbound,
    ObjectProxy,
    type_of,
)
from tenfuse.frontends.numpy.values.unions import is_number, union_of
from tenfuse.ir.sizes import maximum
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.dispatch import call
from tenfuse.tracing.number import number
from tenfuse.tracing.operand import Fake
from tenfuse.tracing.wrapper import ArrayWrapper

_COPY_HOOKS = (
    "__reduce__",
    "__reduce_ex__",
    "__getstate__",
    "__setstate__",
    "__getattr__",
    "__new__",
)


def _captured(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    return current_interpreter().calls.call(function, *args, **keywords)


def _length(value: Any) -> Any:
    if isinstance(value, ArrayWrapper):
        return value.length
    if isinstance(value, FakeArray):
        return call(len, value)
    if isinstance(value, DynamicContainer):
        return value.length
    if isinstance(value, SymbolicRange):
        return number(maximum(value.length, 0))
    special = current_interpreter().attributes.special(value, "__len__")
    return special() if special else len(value)


def _reduce(function: Any, items: Any, start: Any = MISSING, empty: Any = TypeError) -> Any:
    if start is MISSING:
        if is_inlinable(items):
            return iterators.reduced(function, items, empty)
        items = sequences.as_indexed(items) or iter(items)
        if isinstance(items, sequences.IndexedIterator):
            scalars.check(number(items.length) > 0, empty, "the sequence is empty")
            start, items.position = items.item(0), 1
        elif (start := next(items, MISSING)) is MISSING:
            raise empty("the sequence is empty")
    return _captured(prelude.fold, function, items, start)


def _pick(better: Any, best: Any, rival: Any) -> Any:
    if isinstance(best, tuple):
        return scalars.select(scalars.truth(compared(better, rival, best)), rival, best)
    return scalars.pick(better, best, rival)


def _extreme(better: Any, *args: Any, key: Any = None, **default: Any) -> Any:
    items = args[0] if len(args) == 1 else args
    items = unordered(items) if key is None else items
    if default:
        items = GrowingList(entries_from(items))
        return current_interpreter().choose(
            items.length > 0, lambda: _extreme(better, items, key=key), lambda: default["default"]
        )
    if key is None:
        return _reduce(partial(_pick, better), items, empty=ValueError)

    def pick(best: Any, rival: Any) -> Any:
        return scalars.select(scalars.truth(compared(better, rival[0], best[0])), rival, best)

    keyed = iterators.map_(lambda x: (_captured(key, x), x), items)
    return _reduce(pick, keyed, empty=ValueError)[1]


def _on_some_paths(owner: Any, name: str) -> MaybeUnbound | None:
    """An object's own attribute, if only some paths have set it."""
    if not isinstance(owner, ObjectProxy) or any(
        hasattr(owner.cls, x) for x in (name, "__getattr__")
    ):
        return None
    value = owner.fields.get(name, MISSING)
    return value if isinstance(value, MaybeUnbound) else None


def _get_attribute(owner: Any, name: str, *default: Any) -> Any:
    if default and (partly := _on_some_paths(owner, name)):
        return current_interpreter().choose(partly.flag, lambda: partly.value, lambda: default[0])
    try:
        return current_interpreter().attributes.get(owner, name)
    except AttributeError:
        if not default:
            raise
        if isinstance(owner, Fake) and hasattr(type_of(owner), name):
            raise UnsupportedError(f"the attribute {name} is not supported") from None
        return default[0]


def _has_attribute(owner: Any, name: str) -> Any:
    if partly := _on_some_paths(owner, name):
        return partly.flag
    if isinstance(owner, Fake):
        return hasattr(type_of(owner), name)
    return _get_attribute(owner, name, MISSING) is not MISSING


def _copied_parts(value: Any, hook: str) -> tuple[ContainerSpec, list[Any]] | None:
    """The parts that a copy is built from. None for an object that says how it is copied."""
    if not isinstance(value, ObjectProxy):
        return split_container(value)
    hooks = (getattr(value.cls, name, None) for name in (hook, *_COPY_HOOKS))
    if value.cls is threading.local or any(type(x) is FunctionType and is_users(x) for x in hooks):
        return None
    is_real = not isinstance(value.fields, dict)
    return split_container(ObjectProxy(value.cls, InstanceDict(value).copy()) if is_real else value)


def _copy(value: Any) -> Any:
    if isinstance(value, ArrayWrapper):
        return copy.copy(value)
    if isinstance(value, GrowingList | Collection):
        return value if type_of(value) is tuple else value.copy()
    if parts := _copied_parts(value, "__copy__"):
        return parts[0].build(parts[1])
    if isinstance(value, Fake | FunctionType) or is_literal(value) or is_fixed(value):
        return copy.copy(value)
    raise UnsupportedError(f"a copy of a {type_of(value).__name__} is not supported")


def _deep_copy(root: Any) -> Any:
    """`copy.deepcopy`. An object that occurs twice is copied once."""
    copies: dict[int, Any] = {}
    met: dict[int, Any] = {}  # Each value so far, by the id of every object that it may be.

    def copied(value: Any) -> Any:
        if id(value) not in copies:
            for other in _may_be(value):
                if met.setdefault(id(other), value) is not value:
                    raise UnsupportedError("a deep copy of two objects that are one on some runs")
            parts = _copied_parts(value, "__deepcopy__")
            if isinstance(value, ObjectProxy) and not parts:
                raise UnsupportedError(f"a deep copy of a {value.cls.__name__} is not supported")
            if isinstance(value, DynamicContainer) and not parts:
                _require_only_numbers(value)
            copies[id(value)] = parts[0].build([*map(copied, parts[1])]) if parts else _copy(value)
        return copies[id(value)]

    return copied(root)


def _require_only_numbers(container: DynamicContainer) -> None:
    """Refuses a container of which a shallow copy is not also a deep one."""
    lists = [container] if isinstance(container, GrowingList) else container.parts
    if isinstance(container, HeapList) or not lists or not all(are_data(x.entries) for x in lists):
        container.refuse()


def _may_be(value: Any) -> list[Any]:
    """The containers, or for an array the storages, that `value` is on some runs."""
    interpreter = current_interpreter()
    if type(value) is not FakeArray:
        return [other for other, _ in interpreter.identities.of(value)]
    linked = {s for link in interpreter.aliases.links for s in (link.copy, link.target.storage)}
    return [x.storage for x, _, _ in interpreter.aliases.of(value) if x.storage in linked]


def _wraps(wrapped: Any) -> Callable[[Any], Any]:
    """`functools.wraps`. It copies only the name, the one attribute that can be read back."""

    def decorate(wrapper: Any) -> Any:
        wrapper.__name__ = _get_attribute(wrapped, "__name__", wrapper.__name__)
        return wrapper

    return decorate


def _replace(instance: ObjectProxy, /, **changes: Any) -> Any:
    names = (field.name for field in dataclasses.fields(instance.cls) if field.init)
    kept = {name: _get_attribute(instance, name) for name in names if name not in changes}
    return _captured(instance.cls, **kept, **changes)


def _types_of(value: Any) -> tuple[type, ...]:
    """The types that `value` may have eagerly."""
    if isinstance(value, sequences.IndexedIterator | itertools.starmap | Generator):
        return GeneratorType, map, zip, enumerate, reversed, itertools.starmap, itertools.product
    return union_of(value).types


def _agreed(answers: Iterable[Any]) -> Any:
    answer, *others = set(answers)
    if others:
        raise UnsupportedError(
            "the type of an iterator, or of a number that depends on run-time values"
        )
    return answer


def _callable(value: Any) -> bool:
    return any("__call__" in vars(cls) for cls in type_of(value).__mro__)


def _math(function: Any, rule: Any, /, *args: Any, **keywords: Any) -> Any:
    if not any(isinstance(x, Fake) for x in args):
        return function(*args, **keywords)
    if rule is None:
        raise UnsupportedError(f"math.{function.__name__} of a run-time value is not supported")
    return rule(*args, **keywords)


def _index(x: Any) -> Any:
    if not isinstance(x, Fake):
        return operator.index(x)
    if not (is_integer(x) or type_of(x) is bool):
        raise TypeError(f"{type_of(x).__name__!r} object cannot be interpreted as an integer")
    return scalars.converted(int, x)


def _gcd(*args: Any) -> Any:
    return functools.reduce(partial(_captured, prelude.gcd), args, 0)


def _vectorize(
    pyfunc: Any, otypes: Any = None, doc: Any = None, excluded: Any = None, **others: Any
) -> Any:
    if any(others.values()):
        raise UnsupportedError("numpy.vectorize takes no signature and no cache here")
    return partial(prelude.vectorized, pyfunc, otypes, tuple(excluded or ()))


def _is_instance(value: Any, kinds: Any) -> Any:
    if isinstance(value, MaybeNone):
        answers = _is_instance(value.value, kinds), isinstance(None, kinds)
        return answers[0] if answers[0] == answers[1] else value.flag ^ answers[1]
    return _agreed(issubclass(t, kinds) for t in _types_of(value))


_AS_THEY_ARE: tuple[Any, ...] = (
    *(abs, round, divmod, frozenset, slice, chr),
    *(issubclass, partial, collections.namedtuple, typing.cast),
    *(np.errstate, np.finfo, np.iinfo, contextlib.nullcontext, dataclasses.fields),
    *(vars(operator)[name] for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")),
    *(vars(operator)[name] for name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "matmul")),
    *(operator.and_, operator.or_, operator.xor, operator.itemgetter),
)
_MATH_RULES = {**MATH, math.gcd: _gcd}
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{function: function for function in _AS_THEY_ARE},
    **{
        function: partial(_math, function, _MATH_RULES.get(function))
        for function in vars(math).values()
        if isinstance(function, type(math.sin))
    },
    **{kind: partial(scalars.converted, kind) for kind in (int, float, complex)},
    **{function: partial(effects.text, function) for function in (str, repr, ascii, format)},
    **ITERATORS,
    **NUMERIC_FUNCTIONS,
    **INTEGERS,
    **reflection.FUNCTIONS,
    **error_modes.FUNCTIONS,
    bool: lambda value=False: scalars.truth(value),
    len: _length,
    ord: lambda x: code_points(x) if is_character(x) else ord(x),
    operator.getitem: item,
    **CONTAINER_FUNCTIONS,
    min: partial(_extreme, operator.lt),
    max: partial(_extreme, operator.gt),
    sum: lambda items, start=0: _reduce(
        operator.add, unordered(items) if type(start) is int else items, start
    ),
    any: partial(_captured, prelude.any_),
    all: partial(_captured, prelude.all_),
    type: lambda value: _agreed(_types_of(value)),
    isinstance: _is_instance,
    callable: _callable,
    getattr: _get_attribute,
    hasattr: _has_attribute,
    setattr: lambda owner, name, value: current_interpreter().attributes.set(owner, name, value),
    object.__setattr__: lambda owner, name, value: current_interpreter().attributes.set_plainly(
        owner, name, value
    ),
    super: Super,
    builtins.print: partial(effects.effect, "print", print),
    warnings.warn: partial(effects.effect, "warnings.warn", warnings.warn),
    math.prod: lambda items, start=1: _reduce(operator.mul, items, start),
    operator.index: _index,
    functools.reduce: _reduce,
    copy.copy: _copy,
    copy.deepcopy: _deep_copy,
    dataclasses.replace: _replace,
    np.vectorize: _vectorize,
    np.apply_along_axis: partial(_captured, prelude.apply_along_axis),
    functools.wraps: _wraps,
    np.iterable: lambda x: (
        x.ndim > 0 if isinstance(x, FakeArray) else hasattr(type_of(x), "__iter__")
    ),
    np.isscalar: lambda x: is_number(x) or type_of(x) in (str, bytes),
}
