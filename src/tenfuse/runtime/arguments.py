"""Checks a user's arguments against a program's inputs, and lays them out as its code expects."""

import math
import sys
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from tenfuse.runtime.failures import OverlapError
from tenfuse.runtime.program import Array, InputSpec, strides_of
from tenfuse.runtime.sizing import SizedInput


def bind(names: Sequence[str], args: Sequence[Any], named: Mapping[str, Any]) -> Sequence[Any]:
    """The argument for each input."""
    if named or len(args) != len(names):
        if len(args) > len(names):
            raise TypeError(f"the engine takes the inputs {names}, but got {len(args)} arguments")
        for name in named:
            if name not in names:
                raise TypeError(f"the engine has no input {name!r}; its inputs are {names}")
            if name not in names[len(args) :]:
                raise TypeError(f"input {name!r} was given twice")
        if missing := [name for name in names[len(args) :] if name not in named]:
            raise TypeError(f"missing inputs: {missing}")
        args = [*args, *(named[name] for name in names[len(args) :])]
    return args


def call_key(args: Sequence[Any]) -> tuple[Any, ...] | None:
    """All that the checks of these arguments depend on; None unless they are like NumPy's."""
    try:
        return tuple([(type(a), a.dtype, a.shape, a.strides, a.flags.num) for a in args])
    except AttributeError:
        return None


def checked(input_: InputSpec | SizedInput, value: Any) -> Array:
    """An array of the right dtype and shape, on the caller's own memory."""
    array = value if type(value) is np.ndarray else _as_array(input_, value)
    input_.require_type(array.dtype, array.shape)
    if input_.written and not array.flags.writeable:
        raise ValueError(f"input {input_.name!r} is written in place, but is read-only")
    return array


def _as_array(input_: InputSpec | SizedInput, value: Any) -> Array:
    if isinstance(value, np.ndarray):
        if isinstance(value, np.ma.MaskedArray):
            raise TypeError(f"input {input_.name!r} is a masked array, whose mask would be ignored")
        return np.asarray(value)
    if hasattr(value, "__dlpack__"):
        try:
            return _from_dlpack(value, input_)
        except (BufferError, RuntimeError) as error:
            raise ValueError(f"input {input_.name!r} cannot be read by DLPack: {error}") from error
    if isinstance(value, np.generic | int | float | complex) and not input_.written:
        # As in NumPy's arithmetic, a Python number takes the other side's dtype if its kind fits.
        dtype = None if isinstance(value, np.generic) else np.result_type(value, input_.dtype)
        return np.asarray(value, dtype)
    raise TypeError(f"input {input_.name!r} must be an array, not {type(value).__name__}")


def _from_dlpack(value: Any, input_: InputSpec | SizedInput) -> Array:
    """PyTorch exports no tensor that needs gradients, and NumPy imports no bfloat16."""
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        value = value.detach() if value.requires_grad else value
        if value.is_neg():  # As `z.conj().imag` is. DLPack would drop the sign.
            if input_.written:
                raise BufferError("it is written in place, but is a negated view")
            value = value.resolve_neg()
        if value.dtype == torch.bfloat16 and input_.dtype.name == "bfloat16":
            return np.from_dlpack(value.view(torch.int16)).view(input_.dtype)
    return np.from_dlpack(value)


def has_layout(input_: InputSpec, array: Any) -> bool:
    """Whether the code can use `array` as it lies. A stride that is never taken does not count."""
    if not isinstance(array, np.ndarray):
        return True  # An array on a GPU has had its strides checked already.
    expected = input_.byte_strides
    return array.flags.aligned and (
        array.strides == expected
        or array.size == 0
        or all(n == 1 or a == b for n, a, b in zip(array.shape, array.strides, expected))
    )


def require_layout(name: str, array: Any, strides: Sequence[int] | None) -> None:
    """Checks the strides of an input whose layout decides the answer. None stands for C order."""
    shape = tuple(array.shape)
    wanted = tuple(strides or (math.prod(shape[axis + 1 :]) for axis in range(len(shape))))
    given = strides_of(array)
    if 0 not in shape and any(n > 1 and a != b for n, a, b in zip(shape, wanted, given)):
        raise ValueError(
            f"what the program computes depends on the layout of input {name!r}, and it was built "
            f"for strides {wanted} in elements, not {given}; build it with an example like this one"
        )


def _overlaps_itself(array: Array) -> bool:
    """Whether two of its indices lead to one element."""
    if array.flags.forc or not array.size:
        return False
    axes = sorted((abs(stride), n) for stride, n in zip(array.strides, array.shape) if n > 1)
    spans = accumulate((stride * (n - 1) for stride, n in axes), initial=array.itemsize)
    if all(stride >= span for (stride, _), span in zip(axes, spans)):
        return False
    offsets = sum(np.ix_(*(np.arange(n) * stride for stride, n in axes)))
    return bool((np.diff(np.sort(offsets, axis=None)) < array.itemsize).any())


def restrided(input_: InputSpec, array: Array) -> Array:
    """A copy of `array` with the strides that the code expects."""
    low, high = input_.span
    block = np.empty(high - low, np.uint8)
    copy: Array = np.ndarray(input_.shape, input_.dtype, block, -low, input_.byte_strides)
    copy[...] = array
    # Strides such as a broadcast's make elements share a place, so not every array fits them.
    if not (copy.flags.forc or copy.tobytes() == array.tobytes()):
        raise ValueError(
            f"input {input_.name!r} was compiled for strides {input_.byte_strides}, under which "
            f"elements share memory, but has strides {array.strides} and those elements differ"
        )
    return copy


def overlapping_writes(inputs: Sequence[InputSpec], arrays: Sequence[Array]) -> set[int]:
    """The positions of the written arrays whose range of bytes overlaps another array's.

    Copying those in and out is sound only if no element is shared, so that raises `OverlapError`.
    """
    positions = set()
    on_host = [k for k, array in enumerate(arrays) if isinstance(array, np.ndarray)]
    for position in on_host:
        input_, array = inputs[position], arrays[position]
        if input_.written and not has_layout(input_, array) and _overlaps_itself(array):
            raise OverlapError(
                f"input {input_.name!r} is written in place, and its elements share memory; "
                "pass a copy"
            )
        for other in on_host if input_.written else ():
            if other != position and np.may_share_memory(array, arrays[other]):
                if np.shares_memory(array, arrays[other]):
                    raise OverlapError(
                        f"input {input_.name!r} is written in place, and shares memory with "
                        f"input {inputs[other].name!r}; pass a copy of one of them"
                    )
                positions.add(position)
    return positions
