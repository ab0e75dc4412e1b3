"""Inputs with run-time sizes, of which no more is copied than they hold."""

from typing import Any

from tenfuse.runtime.cuda.arrays import library_of
from tenfuse.runtime.program import Array
from tenfuse.runtime.sizing import Staging


class GpuStaging(Staging):
    def _placed(self, position: int, buffer: Array, array: Any) -> tuple[Any, Any]:
        library, input_ = library_of(type(array)), self._inputs[position]
        if library is None:
            _, corner = super()._placed(position, buffer, array)
            return corner, corner
        # The copy would hide an overlap with an argument that is written.
        if library.empty is None or any(each.written for each in self._inputs):
            raise ValueError(
                f"input {input_.name!r} has a run-time size, so it can be on the GPU only as "
                "PyTorch's or CuPy's, and only if the program writes to no argument"
            )
        return super()._placed(position, library.empty(array, input_.shape, input_.dtype), array)
