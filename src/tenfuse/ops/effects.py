"""Nodes that the world can observe, and which therefore keep their order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from tenfuse.ir.dtypes import BOOL
from tenfuse.ir.graph import ArrayType, Graph, Node, require
from tenfuse.ops.batching import Batched, Batching, Operand
from tenfuse.ops.control import Branch
from tenfuse.ops.movement import Gather
from tenfuse.ops.numpy_source import Code, SourceWriter, dtype_source, tuple_source
from tenfuse.ops.operation import Operation, Substitution, substitute_type
from tenfuse.ops.reduction import Reduce

_ABSENT = """def $(*arrays):
    raise NotImplementedError("the program calls this function, which has no NumPy source")"""
_CALL_HOST = """def $(function, dtypes, *arrays):
    results = function(*(np.broadcast_to(array, np.shape(array)) for array in arrays))
    return [np.array(results[k], dtype) for k, dtype in enumerate(dtypes)]"""


@dataclass(frozen=True)
class Check(Operation):
    """`(holds, *details)`: unless `holds`, raises `error(message.format(*details))`.

    All operands are 0-d, and the details are integers or floats.
    """

    error: type[Exception]
    message: str

    has_effect = True

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        require(operands[0].dtype == BOOL, "a check tests a bool")
        require(all(operand.shape == () for operand in operands), "a check takes scalars")
        return []

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        holds, *details = operands
        error = next(cls for cls in self.error.__mro__ if cls.__module__ == "builtins").__name__
        if self.error.__module__ != "builtins":
            error = writer.define(self.error.__name__, f"$ = {error}", self.error)
        if not details:
            return f"if not {holds}: raise {error}({self.message.format()!r})"
        arguments = ", ".join(detail.loose for detail in details)
        return f"if not {holds}: raise {error}({self.message!r}.format({arguments}))"

    def batch(self, batching: Batching, node: Node, *operands: Operand) -> Batched:
        """The first item that fails gives the details."""
        holds = batching.batched(operands[0])
        all_hold = batching.emit(Reduce("bitwise_and", (0,)), holds)
        if len(operands) == 1:
            return batching.append(self, [all_hold])
        arms = [Graph(), Graph()]
        with batching.inside(arms[1]):
            serials = batching.serials(holds.shape, 0)
            places = batching.apply("where", holds, np.iinfo(np.int64).max, serials)
            first = batching.emit(Reduce("minimum", (0,)), places)
            details = [batching.emit(Gather(), batching.batched(x), first) for x in operands[1:]]
            batching.append(self, [all_hold, *details])
        return batching.append(Branch(()), [all_hold], arms)

    def __repr__(self) -> str:
        return f"check[{self.error.__name__}: {self.message!r}]"


@dataclass(frozen=True)
class HostCall(Operation):
    """Calls Python. `function` gets read-only arrays that it must not keep, and returns `results`.

    A function that writes an argument is wrapped to return the new contents as one more result.
    """

    label: str
    function: Callable[..., Sequence[ArrayLike | Any]]
    results: tuple[ArrayType, ...]
    is_plain: bool = False  # Whether it is NumPy's function `label`, on the operands alone.
    is_pure: bool = False  # Whether the operands alone decide what it gives or raises.

    has_effect = True

    def infer(self, *operands: ArrayType) -> tuple[ArrayType, ...]:
        return self.results

    def substitute(self, values: Substitution) -> Self:
        return replace(self, results=tuple(substitute_type(each, values) for each in self.results))

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        if self.is_plain:
            return f"np.{self.label.removeprefix('numpy.')}({', '.join(map(str, operands))})"
        function = writer.define(self.label, _ABSENT, self.function)
        dtypes = tuple_source([dtype_source(result.dtype) for result in self.results])
        arguments = ", ".join([function, dtypes, *map(str, operands)])
        call = f"{writer.define('call_host', _CALL_HOST)}({arguments})"
        return f"{call}[0]" if len(self.results) == 1 else call

    def __repr__(self) -> str:
        return f"host[{self.label}]"
