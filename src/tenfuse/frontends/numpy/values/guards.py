"""What a capture read from outside and what it assumed, as lines of Python to run on each call."""

from collections import Counter
from dataclasses import dataclass
from math import copysign
from typing import Any, NamedTuple

import numpy as np

MISSING: Any = type("Missing", (), {"__repr__": lambda self: "<missing>"})()


@dataclass(frozen=True, eq=False)
class ValueSource:
    """Where a real object comes from. `name` is its variable in the guards, `path` the user's."""

    name: str
    path: str
    value: Any
    is_argument: bool = False  # Whether the object is an argument, or a part of one.

    def __str__(self) -> str:
        return self.name


class GuardStep(NamedTuple):
    """One line of the guards: `target = code`, or a condition if there is no target.

    `claim` states the assumption in words, for the message about a recompile.
    """

    target: str | None
    code: str
    claim: str


class Guards:
    """The steps that read a call's sources and check them, in the order of the capture."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.steps: list[GuardStep] = []
        self.constants: dict[str, Any] = {"MISSING": MISSING}
        self._names: dict[int, str] = {}
        self._values: dict[str, Any] = {"args": args, "kwargs": kwargs}
        self._paths: Counter[str] = Counter()

    @property
    def names(self) -> list[str]:
        """The steps' variables, but for those that have proved to be constants."""
        read = (step.target for step in self.steps if step.target)
        return ["args", "kwargs", *(name for name in read if name not in self.constants)]

    def constant(self, value: object) -> str:
        """Code for an object that is the same on every call."""
        if id(value) not in self._names:
            self._names[id(value)] = f"k{len(self._names)}"
            self.constants[self._names[id(value)]] = value
        return self._names[id(value)]

    def fixed(self, value: object, path: str) -> ValueSource:
        return ValueSource(self.constant(value), path, value)

    def evaluate(self, code: str) -> Any:
        """The value of `code` in the call that is being captured."""
        return eval(code, self.constants, self._values)

    def read(self, code: str, path: str, is_argument: bool = False) -> ValueSource:
        """Evaluates `code` now, just as each call will."""
        name = f"v{len(self.steps)}"
        self._values[name] = value = self.evaluate(code)
        self.steps.append(GuardStep(name, code, f"{path} exists"))
        self._paths[path] += 1
        return ValueSource(name, path + "'" * (self._paths[path] - 1), value, is_argument)

    def require(self, code: str, claim: str) -> None:
        self.steps.append(GuardStep(None, code, claim))

    def same_object(self, source: ValueSource) -> Any:
        self.require(f"{source} is {self.constant(source.value)}", f"{source.path} is unchanged")
        self.constants[source.name] = source.value
        return source.value

    def same_type(self, source: ValueSource) -> None:
        kind = type(source.value)
        claim = f"{source.path} is a {kind.__name__}"
        self.require(f"type({source}) is {self.constant(kind)}", claim)

    def same_value(self, source: ValueSource) -> Any:
        self.same_type(source)
        value, claim = source.value, f"{source.path} is {source.value!r}"
        if isinstance(value, float | np.floating) and value == 0:
            sign = f"{self.constant(copysign)}(1.0, {source}) == {copysign(1.0, value)}"
            self.require(f"{source} == {self.constant(value)}", claim)
            self.require(sign, claim)
        else:
            self.require(self._equality(source.name, value, _equals_only_itself(value)), claim)
        return value

    def same_keys(self, source: ValueSource) -> list[Any]:
        keys, claim = [*source.value], f"the list of keys of {source.path} is {[*source.value]}"
        # `==` is enough for strings, but would not tell the keys 1, 1.0 and True apart.
        are_names = all(type(key) is str for key in keys)
        self.require(self._equality(f"[*{source}]", keys, are_names), claim)
        return keys

    def _equality(self, code: str, value: Any, is_enough: bool) -> str:
        if is_enough:
            return f"{code} == {self.constant(value)}"
        return f"{self.constant(_fingerprint)}({code}) == {self.constant(_fingerprint(value))}"

    def same(self, code: str, path: str) -> Any:
        """Requires the value of `code`, such as a shape or a length, to stay equal."""
        value = self.evaluate(code)
        self.require(f"{code} == {self.constant(value)}", f"{path} is {value}")
        return value

    def first_failure(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
        """The first assumption that these arguments break."""
        values = {"args": args, "kwargs": kwargs}
        for target, code, claim in self.steps:
            try:
                result = eval(code, self.constants, values)
            except Exception:
                return claim
            if target:
                values[target] = result
            elif not result:
                return claim
        return None

    def release(self) -> None:
        """Drops the references to the first call's arguments, so that they can be freed."""
        self._values.clear()


def _equals_only_itself(value: Any) -> bool:
    """Whether `==` tells `value` from all others of its type. It fails on NaN, ±0 and ranges."""
    if isinstance(value, range | complex | np.complexfloating):
        return False
    return bool(value == value and (isinstance(value, int | np.integer | np.bool_) or value != 0))


def _fingerprint(value: Any) -> Any:
    """A key that differs for any two literals that a program can tell apart."""
    if isinstance(value, tuple | list):
        return type(value), *map(_fingerprint, value)
    if isinstance(value, float | complex | range | frozenset | np.generic):
        return type(value), repr(value)
    return type(value), value
