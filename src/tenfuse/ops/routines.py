"""Primitives that are calls of native code on whole arrays, like Halide's extern stages."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from tenfuse.ir.graph import ArrayType
from tenfuse.ir.sizes import Size, product
from tenfuse.ops.effects import HostCall
from tenfuse.ops.numpy_source import Code, SourceWriter
from tenfuse.ops.operation import Operation


class Routine(Operation):
    """A subclass has an emitter in `backends/cpu/routines/`. Elsewhere it is a host call.

    It cannot fail, so it gives a status for a `Check` to test. It must stay inside its arrays
    whatever they hold: unless it has an effect, it may run ahead of a check, or on any thread.
    """

    # The operands whose new versions are the first results. The code changes them in place, and
    # gets them with any strides.
    updates: ClassVar[tuple[int, ...]] = ()
    # Whether the code takes other operands with any strides. If not, it gets them in C order.
    takes_strides: ClassVar[bool] = False

    @property
    def label(self) -> str:
        """Its name in messages and profiles."""
        return self.name

    @property
    def externs(self) -> tuple[str, ...]:
        """What the code calls in NumPy and SciPy, as `tenfuse.runtime.externs` names it."""
        return ()

    @property
    def may_be_speculated(self) -> bool:
        """Whether it ends, and prints nothing, on operands that the program would not give it."""
        return True

    def scratch(self, *operands: ArrayType) -> Sequence[ArrayType]:
        """The arrays that the code needs while it runs."""
        return ()

    def work(self, *operands: ArrayType) -> Size:
        """Its rough time, in additions of one element."""
        return sum(product(each.shape) for each in (*operands, *self.infer(*operands)))

    def evaluate(self, *operands: Any) -> Sequence[Any]:
        """The results, computed with NumPy from read-only arrays. This defines the routine."""
        raise NotImplementedError

    @property
    def host_function(self) -> Callable[..., Sequence[Any]]:
        return self.evaluate

    def as_host_call(self, *operands: ArrayType) -> HostCall:
        results = tuple(self.infer(*operands))
        return HostCall(self.label, self.host_function, results, is_pure=not self.has_effect)

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        return self.as_host_call(*(each.type for each in operands)).to_numpy(writer, *operands)
