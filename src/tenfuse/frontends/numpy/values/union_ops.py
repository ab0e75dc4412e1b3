"""Operations on numbers that are unions of several types.

An operation is captured once, on the wide type, where all the types would give the same result, and
else once for each type. An array cannot have a dtype that varies, so it gets the widest, and a run
on which it should have another deoptimises.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from tenfuse.decompositions.basics import as_array, cast, check, is_inexact, python_type
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.values.containers import leaves, map_leaves
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.phi import MergeConflict
from tenfuse.frontends.numpy.values.proxies import type_of
from tenfuse.frontends.numpy.values.unions import (
    NumberUnion,
    UnionValue,
    is_number,
    tagged,
    union_of,
)
from tenfuse.ir.dtypes import FLOAT64, DType
from tenfuse.pytree import SEQUENCES
from tenfuse.tracing.array import FakeArray, FakeScalar
from tenfuse.tracing.number import FakeNumber
from tenfuse.tracing.operand import Fake

_Rule = Callable[..., Any]
_UFUNC = "numpy.ufunc.__call__"
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_ARITHMETIC = "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift neg pos invert"
_OPERATORS: dict[str, _Rule] = {
    **{
        f"operator.{name}": getattr(operator, name)
        for name in (*_ARITHMETIC.split(), *_COMPARISONS)
    },
    "builtins.abs": abs,
}
# The operators on which Python and NumPy always agree, by the kind of the operands.
_AGREED = {
    "b": (*_COMPARISONS, "and_", "or_", "xor"),
    "i": (*_COMPARISONS, "and_", "or_", "xor", "invert", "pos"),
    "f": (*_COMPARISONS, "add", "sub", "mul", "neg", "pos", "abs"),
}
# These conversions depend on a number's value alone, and not on its type.
_BY_VALUE = {f"builtins.{name}" for name in ("bool", "int", "float", "complex")}
_INDEXING = ("operator.getitem", "operator.setitem")
_MOST_CASES = 16
_DTYPE_VARIES = "an array whose dtype depends on the type that a number has at run time"


def dtype_of(value: Any) -> DType:
    """The dtype of `np.asarray(value)`, which must be the same on every path."""
    dtypes = (
        {*map(np.dtype, union_of(value).types)} if is_number(value) else {as_array(value).dtype}
    )
    if len(dtypes) > 1:
        raise MergeConflict(_DTYPE_VARIES)
    return dtypes.pop()


def apply_to_unions(name: str, rule: _Rule, /, *args: Any, **keywords: Any) -> Any:
    """Calls `rule`, the decomposition of the operator `name`, on operands that may be unions."""
    varying = {id(x): x for x in SEQUENCES.leaves([args, [*keywords.values()]]) if _varies(x)}
    if not varying:
        return rule(*args, **keywords)
    keys = filter(_varies, SEQUENCES.leaves(args[1:2]))
    is_index = all(np.dtype(kind).kind in "iu" for x in keys for kind in union_of(x).types)
    if name in _BY_VALUE or (name in _INDEXING and is_index and not _varies(args[0])):
        return rule(*_replaced(args, _widest), **keywords)
    eager, operands = (args[0], args[1:]) if name == _UFUNC else (_OPERATORS.get(name), args)
    is_plain = not keywords and (name != _UFUNC or (eager.nin, eager.nout) == (len(operands), 1))  # type: ignore[union-attr]
    if eager and is_plain and _is_uniform(eager, operands):
        return _with_types(rule(*_replaced(args, _widest)), eager, operands)
    return _Cases(rule, args, keywords, list(varying.values())).result()


def _varies(x: Any) -> bool:
    return isinstance(x, UnionValue)


def _replaced(tree: Any, change: Callable[[Any], Any]) -> Any:
    def replaced(item: Any) -> Any:
        if isinstance(item, tuple | list) and any(map(_varies, SEQUENCES.leaves(item))):
            return map_leaves(lambda x: change(x) if _varies(x) else x, item)
        return change(item) if _varies(item) else item

    return tuple(map(replaced, tree))


def _widest(x: Any) -> Any:
    return FakeNumber(x.value) if python_type(x) else FakeScalar.holding(x.value)


def _narrowed(x: Any, kind: type) -> Any:
    value = cast(FakeArray.holding(x.value), np.dtype(kind)).value
    return FakeScalar.holding(value) if issubclass(kind, np.generic) else FakeNumber(value)


def _samples(operand: Any) -> list[Any]:
    """A real operand of each type that this one may have."""
    if not is_number(operand):
        return [np.ones((1,) * min(operand.ndim, 1), operand.dtype)]
    return [kind(1) for kind in union_of(operand).types]


def _is_uniform(eager: _Rule, operands: Sequence[Any]) -> bool:
    """Whether an elementwise operation is the same computation, whatever the operands' types."""
    if not all(is_number(x) or isinstance(x, FakeArray) for x in operands):
        return False
    dtype = np.result_type(*(_samples(x)[0] for x in _replaced(operands, _widest)))
    name = eager.__name__
    is_exact = all(_varies(x) or (type(x) in (int, float) and abs(x) < 2**53) for x in operands)
    for case in product(*map(_samples, operands)):
        is_pythons = all(map(python_type, case)) and not isinstance(eager, np.ufunc)
        if is_pythons and name in _COMPARISONS and is_exact and dtype == FLOAT64:
            continue
        if np.result_type(*case) != dtype or (
            is_pythons and name not in _AGREED.get(dtype.kind, ())
        ):
            return False
    return True


def _with_types(result: Any, eager: _Rule, operands: Sequence[Any]) -> Any:
    """`result` with the type that the `eager` operation gives, which may be a union itself."""
    if not (is_number(result) and isinstance(result, Fake)):
        return result
    with np.errstate(all="ignore"):
        outcomes = [type(eager(*case)) for case in product(*map(_samples, operands))]
    types = tuple(sorted(set(outcomes), key=repr))
    if len(types) == 1:
        return _narrowed(result, types[0])
    case: Any = 0
    for kinds, tag in map(union_of, operands):
        case = case * len(kinds) + as_array(tag)
    tag = np.where(case == 0, types.index(outcomes[0]), 0)
    for position, outcome in enumerate(outcomes[1:], 1):
        tag = np.where(case == position, types.index(outcome), tag)
    value = result.value
    return tagged(value, NumberUnion(types, FakeNumber(as_array(tag).value)), weak=False)


class _Type(NamedTuple):
    """The type of one leaf of a result."""

    kind: type
    dtype: DType | None
    rank: int


class _Cases(NamedTuple):
    """A call with `varying` numbers among its arguments. A case gives each of them a type."""

    rule: _Rule
    args: tuple[Any, ...]
    keywords: dict[str, Any]
    varying: list[Any]

    def result(self) -> Any:
        choices = [union_of(x).types for x in self.varying]
        if np.prod([*map(len, choices)], dtype=float) > _MOST_CASES:
            return self._as_an_array()
        widest = self._types(None)
        found = {case: types for case in product(*choices) if (types := self._types(case))}
        if not found:
            return self._call(None)
        fitting = found
        if any(leaf.kind is np.ndarray for types in found.values() for leaf in types):
            wanted = widest if widest in found.values() else max(found.values(), key=_bytes)
            fitting = {case: types for case, types in found.items() if types == wanted}
        if len(fitting) < np.prod([*map(len, choices)]):
            holds = reduce(operator.or_, map(self._is_in, fitting))
            check(holds, UnsupportedError, _DTYPE_VARIES)
        if set(fitting.values()) == {widest} and self._agree(list(fitting), widest):
            return self._call(None)
        return self._chosen(list(fitting))

    def _agree(self, cases: Sequence[Sequence[type]], types: Sequence[_Type]) -> bool:
        """Whether a call on the widest types gives the same values as each of these cases."""
        held = [x.value.dtype for x in self.varying]
        are_integers = all(dtype.kind in "iu" for dtype in held)
        if are_integers and all([*map(np.dtype, case)] == held for case in cases):
            return all(leaf.kind is not int for leaf in types)
        return all(leaf.dtype is not None and is_inexact(leaf.dtype) for leaf in types)

    def _as_an_array(self) -> Any:
        """Handles too many unions to enumerate, if they are in one list that NumPy promotes."""
        (dtype, *others), listed = {x.value.dtype for x in self.varying}, self.args[0]
        inside = (
            set(map(id, SEQUENCES.leaves(listed))) if isinstance(listed, list | tuple) else set()
        )
        kinds = [union_of(x) for x in self.varying]
        promoted = np.result_type(*(kind for types, _ in kinds for kind in types))
        if others or promoted != dtype or not inside >= set(map(id, self.varying)):
            raise MergeConflict(
                "an operation on so many numbers whose types depend on run-time values"
            )
        flags = (w == k for types, w in kinds for k, t in enumerate(types) if np.dtype(t) == dtype)
        check(reduce(operator.or_, flags, False), UnsupportedError, _DTYPE_VARIES)
        return self._call(None)

    def _is_in(self, case: Sequence[type]) -> Any:
        pairs = zip(map(union_of, self.varying), case)
        return reduce(operator.and_, (tag == types.index(kind) for (types, tag), kind in pairs))

    def _chosen(self, cases: Sequence[Sequence[type]]) -> Any:
        first, *others = cases
        if not others:
            return self._call(first)
        call, chosen = partial(self._call, first), partial(self._chosen, others)
        return current_context().evaluator.choose(
            self._is_in(first), lambda: call(), lambda: chosen()
        )

    def _call(self, case: Sequence[type] | None) -> Any:
        kinds = dict(zip(map(id, self.varying), case or ()))

        def typed(x: Any) -> Any:
            return _narrowed(x, kinds[id(x)]) if case else _widest(x)

        keywords = dict(zip(self.keywords, _replaced(self.keywords.values(), typed)))
        return self.rule(*_replaced(self.args, typed), **keywords)

    def _types(self, case: Sequence[type] | None) -> tuple[_Type, ...]:
        """The types of the result's leaves in one case; none if the call is an error."""
        with current_context().scratch():
            try:
                results = list(leaves(self._call(case)))
            except (TypeError, ValueError, IndexError, ArithmeticError):
                return ()
            numeric = [x if isinstance(x, Fake) or is_number(x) else None for x in results]
            arrays = [None if x is None else as_array(x) for x in numeric]
            return tuple(
                _Type(type_of(x), None if a is None else a.dtype, 0 if a is None else a.ndim)
                for x, a in zip(results, arrays)
            )


def _bytes(types: Sequence[_Type]) -> list[tuple[bool, int]]:
    return [(is_inexact(x.dtype), x.dtype.itemsize) for x in types if x.dtype is not None]
