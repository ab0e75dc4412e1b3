"""Identities of elementwise functions. Each is exact, for infinities and signed zeros too."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from tenfuse.ir.dtypes import BFLOAT16, BOOL, FLOAT32, DType, kind
from tenfuse.ir.graph import Value
from tenfuse.ops import Bitcast, Cast, Constant, Elementwise
from tenfuse.passes.matching import RuleBuilder, operands_of, producer, scalar

_Identity: TypeAlias = Callable[..., Value | None]  # (builder, *operands)


def apply_identities(builder: RuleBuilder, op: Elementwise, *operands: Value) -> Value | None:
    for identity in _IDENTITIES.get(op.function, ()):
        if (result := identity(builder, *operands)) is not None:
            return result
    return None


def merge_casts(builder: RuleBuilder, op: Cast | Bitcast, operand: Value) -> Value | None:
    if op.dtype == operand.dtype:
        return operand
    if operand.node and type(operand.node.op) is type(op):
        (original,) = operand.node.inputs
        if isinstance(op, Bitcast) or _widens(original.dtype, operand.dtype):
            return builder.emit(op, original)
    return None


def _widens(narrow: DType, wide: DType) -> bool:
    same_sort = (kind(narrow) == "f") == (kind(wide) == "f")
    return narrow == BOOL or (same_sort and np.can_cast(narrow, wide, "safe"))


def _is(value: Value, number: float) -> bool:
    """Whether `value` is the constant `number`, with its sign if it is a floating zero."""
    found = scalar(value)
    if found != number:
        return False
    return not isinstance(found, float) or math.copysign(1, found) == math.copysign(1, number)


def _either_way(identity: _Identity) -> _Identity:
    return lambda builder, x, y: identity(builder, x, y) or identity(builder, y, x)


def _neutral(number: float, kinds: str = "biuf") -> _Identity:
    return lambda _, x, y: x if _is(y, number) and kind(y.dtype) in kinds else None


def _absorbing(number: float, kinds: str) -> _Identity:
    return lambda _, x, y: y if _is(y, number) and kind(y.dtype) in kinds else None


def _idempotent(_: RuleBuilder, x: Value, y: Value) -> Value | None:
    return x if x is y else None


def _undoes(inner: str, which: int = 0) -> _Identity:
    return lambda _, x: operands[which] if (operands := operands_of(x, inner)) else None


def _of_negative(function: str) -> _Identity:
    """`f(x, -y)` is `function(x, y)`."""

    def identity(builder: RuleBuilder, x: Value, y: Value) -> Value | None:
        negated = operands_of(y, "negative")
        return builder.emit(Elementwise(function), x, *negated) if negated else None

    return identity


def _times_minus_one(builder: RuleBuilder, x: Value, y: Value) -> Value | None:
    return builder.emit(Elementwise("negative"), x) if _is(y, -1) else None


def _square(builder: RuleBuilder, x: Value, y: Value) -> Value | None:
    return builder.emit(Elementwise("multiply"), x, x) if _is(y, 2) else None


def _by_power_of_two(builder: RuleBuilder, x: Value, y: Value) -> Value | None:
    divisor = scalar(y)
    if divisor is None or abs(math.frexp(divisor)[0]) != 0.5:
        return None
    smallest = float(np.finfo(FLOAT32 if y.dtype == BFLOAT16 else y.dtype).smallest_normal)
    if not smallest <= abs(divisor) <= 1 / smallest:
        return None
    reciprocal = builder.emit(Constant.of(1 / divisor, y.dtype))
    return builder.emit(Elementwise("multiply"), x, reciprocal)


def _magnitude(builder: RuleBuilder, x: Value) -> Value | None:
    signed = operands_of(x, "absolute") or (kind(x.dtype) == "f" and operands_of(x, "negative"))
    return builder.emit(Elementwise("absolute"), *signed) if signed else None


def _truth_of_number(_: RuleBuilder, x: Value, y: Value) -> Value | None:
    if x.node and isinstance(producer(x), Cast) and scalar(y) == 0:
        return x.node.inputs[0] if x.node.inputs[0].dtype == BOOL else None
    return None


def _rejoined(_: RuleBuilder, real: Value, imag: Value) -> Value | None:
    whole = operands_of(real, "real")
    return whole[0] if whole and whole == operands_of(imag, "imag") else None


def _choice(builder: RuleBuilder, condition: Value, x: Value, y: Value) -> Value | None:
    if x is y or scalar(condition) is not None:
        return x if scalar(condition) else y
    if scalar(x) is True and scalar(y) is False:
        return condition
    if opposite := operands_of(condition, "invert"):
        return builder.emit(Elementwise("where"), *opposite, y, x)
    # A choice within a choice on the same condition is already made.
    inner_x, inner_y = operands_of(x, "where"), operands_of(y, "where")
    if inner_x and inner_x[0] is condition:
        return builder.emit(Elementwise("where"), condition, inner_x[1], y)
    if inner_y and inner_y[0] is condition:
        return builder.emit(Elementwise("where"), condition, x, inner_y[2])
    return None


_IDENTITIES: dict[str, list[_Identity]] = {
    "add": [_either_way(_neutral(-0.0)), _either_way(_of_negative("subtract"))],
    "subtract": [_neutral(0.0), _of_negative("add")],
    "multiply": [*map(_either_way, (_neutral(1), _absorbing(0, "iu"), _times_minus_one))],
    "divide": [_by_power_of_two],
    "floor_divide": [_neutral(1, "iu")],
    "power": [_neutral(1), _square],
    "maximum": [_idempotent],
    "minimum": [_idempotent],
    "negative": [_undoes("negative")],
    "invert": [_undoes("invert")],
    "absolute": [_magnitude],
    "bitwise_and": [_idempotent, _either_way(_neutral(1, "b")), _either_way(_absorbing(0, "biu"))],
    "bitwise_or": [_idempotent, _either_way(_neutral(0)), _either_way(_absorbing(1, "b"))],
    "bitwise_xor": [_either_way(_neutral(0))],
    "left_shift": [_neutral(0)],
    "right_shift": [_neutral(0)],
    "not_equal": [_truth_of_number],
    "real": [_undoes("complex", 0)],
    "imag": [_undoes("complex", 1)],
    "complex": [_rejoined],
    "where": [_choice],
}
