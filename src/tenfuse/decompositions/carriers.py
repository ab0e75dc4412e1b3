"""Passes an array whose sizes vary through a loop or a branch, inside one whose type does not."""

from tenfuse.decompositions.basics import Array
from tenfuse.ir.graph import ArrayType, Value
from tenfuse.ir.open_arrays import placement
from tenfuse.ir.sizes import Shape
from tenfuse.ops import Empty, Update, View
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.trace import current_trace, emit


def carried_in(carrier: ArrayType, contents: Value | None) -> Value:
    """A new array of the type `carrier` that holds the `contents`, if there are any."""
    if contents and contents.type == carrier:
        return contents
    (blank,) = current_trace().emit(Empty(carrier)).outputs
    if contents is None:
        return blank
    return emit(Update(placement(carrier.shape, contents.shape)), blank, contents)


def taken_from(carrier: Value, shape: Shape) -> Array:
    """The array of `shape` that a carrier holds."""
    is_whole = shape == carrier.shape
    place = placement(carrier.shape, shape)
    return FakeArray.holding(carrier if is_whole else emit(View(place), carrier))
