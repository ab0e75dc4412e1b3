"""NumPy's functions that make structured arrays."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import as_array
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.values.records import Records, is_structured


def make_records(function: Any, args: Any, keywords: Any) -> Records | None:
    """The result of a call that makes a structured array; None for any other call."""
    if function is np.rec.fromarrays:
        return _from_arrays(*args, **keywords)
    if not isinstance(function, Hashable) or function not in _MAKERS:
        return None
    first, given = _MAKERS[function], dict(keywords)
    given |= dict(zip((first, "dtype", "others"), args))
    if given.get("dtype") is None or not is_structured(dtype := np.dtype(given["dtype"])):
        return None
    if given.keys() != {first, "dtype"}:
        raise UnsupportedError("a structured array takes no options here: give only its dtype")
    source = given[first]
    if function is np.asarray and isinstance(source, Records):
        source.refuse("numpy.asarray with a dtype")
    if first != "shape":
        return Records.converted(source, dtype)
    records = Records.zeros(source, dtype)
    if function is np.ones:
        records[...] = 1
    return records.view(function) if function is np.recarray else records


_MAKERS: dict[Any, str] = {
    **dict.fromkeys((np.zeros, np.empty, np.ones, np.ndarray, np.recarray), "shape"),
    np.array: "object",
    np.asarray: "a",
}


def _from_arrays(arrayList: Any, dtype: Any = None, *, names: Any = None, **others: Any) -> Records:
    arrays = list(map(as_array, arrayList))
    if others or len({array.extents for array in arrays}) != 1:
        raise UnsupportedError("numpy.rec.fromarrays takes arrays of one shape, and names, here")
    samples = [np.zeros(1, array.dtype) for array in arrays]
    dtype = np.rec.fromarrays(samples, dtype, names=names).dtype
    records = Records.zeros(arrays[0].shape, dtype).view(np.recarray)
    for name, array in zip(dtype.names, arrays):
        records[name] = array
    return records
