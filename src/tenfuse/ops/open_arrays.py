"""What only open arrays need: their length, and a class that stands for them in NumPy source."""

from dataclasses import dataclass

from tenfuse.ir.dtypes import INT64
from tenfuse.ir.graph import ArrayType, require
from tenfuse.ir.open_arrays import is_open
from tenfuse.ops.numpy_source import Code, SourceWriter, dtype_argument, shape_source
from tenfuse.ops.operation import Operation

_GROWING_ARRAY = '''class $:
    """An array that grows along its first axis to reach any index. New rows are zero."""

    def __init__(self, rows):
        self.rows, self.length = rows, len(rows)

    def __getitem__(self, index):
        return self.reaching(index)[index]

    def __setitem__(self, index, value):
        self.reaching(index)[index] = value

    def copy(self):
        return type(self)(self.rows[: self.length].copy())

    def reaching(self, index):
        first = next(i for i in np.index_exp[index] if i is not None)
        if isinstance(first, slice):
            first = first.start or 0, (first.stop or 0) - 1
        self.length = max(self.length, int(np.max(first, initial=-1)) + 1)
        if self.length > len(self.rows):
            more = np.zeros((self.length, *self.rows.shape[1:]), self.rows.dtype)
            self.rows = np.concatenate([self.rows, more])
        return self.rows'''


def open_array_source(writer: SourceWriter, type_: ArrayType) -> str:
    """The expression for a new open array of zeros."""
    shape = shape_source(writer, (0, *type_.shape[1:]))
    name = writer.define("GrowingArray", _GROWING_ARRAY)
    return f"{name}(np.zeros({shape}{dtype_argument(type_.dtype)}))"


@dataclass(frozen=True)
class Length(Operation):
    """Some number of rows of an open array, past which nothing has been stored."""

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        require(len(operands) == 1 and is_open(operands[0].shape), "length takes one open array")
        return [ArrayType(INT64, ())]

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        return f"np.int64({operands[0]}.length)"

    def __repr__(self) -> str:
        return "length"
