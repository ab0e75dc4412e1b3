"""A ufunc of NumPy's or SciPy's, computed by the library's own inner loop."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenfuse.cost_model.fixed import UFUNC_LOOP_COST
from tenfuse.ir.dtypes import BOOL, DType
from tenfuse.ir.graph import ArrayType, Node, require
from tenfuse.ir.sizes import Size, product
from tenfuse.ops.batching import Batched, Batching, Operand, batch_pointwise
from tenfuse.ops.numpy_source import Code, SourceWriter
from tenfuse.ops.routines import Routine
from tenfuse.runtime.library import LIBRARIES, LibraryCall

_PRINTED = ("scipy.special", "scipy.special._ufuncs")  # The modules that source may import.


@dataclass(frozen=True)
class UfuncLoop(Routine):
    """Operands have one shape, or are 0-d. `types` is an entry of the ufunc's own `types`.

    If the loop `may_raise` a Python exception, a last result says that it did not.
    """

    module: str
    function: str
    types: str
    may_raise: bool = False

    @property
    def label(self) -> str:
        return f"{self.module}.{self.function}"

    @property
    def externs(self) -> tuple[str, ...]:
        return (f"ufunc:{self.module}:{self.function}:{self.types}",)

    @property
    def dtypes(self) -> list[list[DType]]:
        """Those of the operands, and those of the results."""
        return [list(map(np.dtype, codes)) for codes in self.types.split("->")]

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        (taken, given), shapes = self.dtypes, {each.shape for each in operands} - {()}
        fits = [each.dtype for each in operands] == taken and len(shapes) <= 1
        require(fits, f"{self.label} does not take {operands}")
        results = [ArrayType(dtype, next(iter(shapes), ())) for dtype in given]
        return [*results, ArrayType(BOOL, ())] if self.may_raise else results

    def work(self, *operands: ArrayType) -> Size:
        return product(self.infer(*operands)[0].shape) * UFUNC_LOOP_COST

    def evaluate(self, *operands: Any) -> Sequence[Any]:
        require(self.module.partition(".")[0] in ("numpy", "scipy"), f"{self.label} is no ufunc")
        ufunc = getattr(importlib.import_module(self.module), self.function)
        with np.errstate(all="ignore"):
            results = ufunc(*operands) if ufunc.nout > 1 else [ufunc(*operands)]
        return [*results, np.True_] if self.may_raise else results

    @property
    def host_function(self) -> Callable[..., Sequence[Any]]:
        if self.may_raise or not self.label.startswith(LIBRARIES):
            return self.evaluate
        return LibraryCall(self.label, [["array", k] for k in range(len(self.dtypes[0]))], {})

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        if self.may_raise or not (self.function.isidentifier() and self.module in _PRINTED):
            return super().to_numpy(writer, *operands)
        name = writer.define(self.function, f"from {self.module} import {self.function} as $")
        return f"{name}({', '.join(map(str, operands))})"

    def batch(self, batching: Batching, node: Node, *operands: Operand) -> Batched:
        return None if self.may_raise else batch_pointwise(batching, self, operands)

    def __repr__(self) -> str:
        return self.label
