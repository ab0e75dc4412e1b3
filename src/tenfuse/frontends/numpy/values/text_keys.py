"""Strings that are arguments, and that a program uses only to pick items of real dicts.

Any other string is fixed. One that has served as a key is counted among the call's numbers, so once
it has changed a capture is tried that does without its text.
"""

from __future__ import annotations

from collections.abc import Iterable
from types import CodeType
from typing import Any, NoReturn

from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.values.guards import Guards, ValueSource
from tenfuse.frontends.numpy.values.inputs import GraphInputs
from tenfuse.frontends.numpy.values.proxies import DeferredString


class TextKey(DeferredString):
    _stands_for = str

    def __init__(self) -> None:
        super().__init__(str, ())

    def refuse(self, *operands: Any) -> NoReturn:
        raise UnsupportedError("a string that varies can only be the key of a long dict")

    __repr__ = __add__ = __radd__ = refuse


class TextKeys:
    def __init__(self, guards: Guards, inputs: GraphInputs) -> None:
        self._guards, self._inputs = guards, inputs
        self._fixed: list[ValueSource] = []
        self._has_varying = False

    def lift(self, source: ValueSource) -> str | TextKey:
        inputs = self._inputs
        if source.path not in inputs.plan.varying or inputs.plan.frozen:
            self._fixed.append(source)
            return self._guards.same_value(source)  # type: ignore[no-any-return]
        self._guards.same_type(source)
        inputs.numbers[source.path], self._has_varying = source.value, True
        inputs.varying.add(source.path)
        return TextKey()

    def note_use(self, key: Any) -> None:
        """`key`, which may be a tuple, is looked up in a real dict or set."""
        for source in self._fixed:
            if any(part is source.value for part in (key if type(key) is tuple else [key])):
                self._inputs.numbers[source.path] = source.value

    def refuse_handlers(self, functions: Iterable[Any]) -> None:
        """A handler could catch the `TypeError` that builtins raise for what is no real `str`."""
        if self._has_varying and any(_has_handlers(each.__code__) for each in functions):
            raise UnsupportedError("a string that varies is not supported beside `try` or `with`")


def _has_handlers(code: CodeType) -> bool:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return bool(code.co_exceptiontable) or any(map(_has_handlers, inner))
