"""What all run-time values share: Python's operators and NumPy's two dispatch protocols."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any, NoReturn

import numpy as np

from tenfuse.errors import UnsupportedError
from tenfuse.ir.graph import Value
from tenfuse.tracing.dispatch import call, call_named

Method = Callable[..., Any]


def _binary(name: str, reflected: bool = False) -> Method:
    def method(self: Fake, other: Any) -> Any:
        if not self.combines_with(other):
            return NotImplemented
        return call_named(name, other, self) if reflected else call_named(name, self, other)

    return method


def _arithmetic(name: str) -> tuple[Method, Method]:
    return _binary(name), _binary(name, reflected=True)


def _forwarded(name: str) -> Method:
    return lambda *operands: call_named(name, *operands)


def _refused(use: str) -> Callable[..., NoReturn]:
    def method(*args: Any, **keywords: Any) -> NoReturn:
        raise UnsupportedError(f"{use} needs a value that is known only at run time")

    return method


class Fake:
    """An array or a number whose contents are known only at run time."""

    @property
    def value(self) -> Value:
        """The graph's value for the present contents."""
        raise NotImplementedError

    def stand_in(self) -> Any:
        """A real object of the same type and shape, to ask NumPy whether it accepts a call."""
        raise NotImplementedError

    def combines_with(self, other: object) -> bool:
        """Whether an operator is ours to handle, and not the other operand's."""
        raise NotImplementedError

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        return call_named(f"numpy.ufunc.{method}", ufunc, *inputs, **keywords)

    def __array_function__(
        self,
        function: Callable[..., Any],
        types: Collection[type],
        args: tuple[Any, ...],
        keywords: Mapping[str, Any],
    ) -> Any:
        return call(function, *args, **keywords)

    def __index__(self) -> int:
        return _refused("a Python index or count")()

    __add__, __radd__ = _arithmetic("operator.add")
    __sub__, __rsub__ = _arithmetic("operator.sub")
    __mul__, __rmul__ = _arithmetic("operator.mul")
    __truediv__, __rtruediv__ = _arithmetic("operator.truediv")
    __floordiv__, __rfloordiv__ = _arithmetic("operator.floordiv")
    __mod__, __rmod__ = _arithmetic("operator.mod")
    __divmod__, __rdivmod__ = _arithmetic("builtins.divmod")
    __pow__, __rpow__ = _arithmetic("operator.pow")
    __matmul__, __rmatmul__ = _arithmetic("operator.matmul")
    __and__, __rand__ = _arithmetic("operator.and_")
    __or__, __ror__ = _arithmetic("operator.or_")
    __xor__, __rxor__ = _arithmetic("operator.xor")
    __lshift__, __rlshift__ = _arithmetic("operator.lshift")
    __rshift__, __rrshift__ = _arithmetic("operator.rshift")
    __eq__: Method = _binary("operator.eq")
    __ne__: Method = _binary("operator.ne")
    __lt__ = _binary("operator.lt")
    __le__ = _binary("operator.le")
    __gt__ = _binary("operator.gt")
    __ge__ = _binary("operator.ge")
    __neg__ = _forwarded("operator.neg")
    __pos__ = _forwarded("operator.pos")
    __invert__ = _forwarded("operator.invert")
    __abs__ = _forwarded("builtins.abs")
    __round__ = _forwarded("builtins.round")

    __bool__ = _refused("a truth test")
    __int__ = __trunc__ = _refused("int()")
    __float__ = _refused("float()")
    __complex__ = _refused("complex()")
    __hash__ = _refused("hashing")
    __array__ = _refused("conversion to a real array")
    __str__ = __format__ = _refused("formatting")
    __reduce_ex__ = _refused("pickling")
