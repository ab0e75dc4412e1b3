"""Writes a view as NumPy's own indexing, which is several times quicker than giving strides."""

from typing import Any

from tenfuse.ir.indexing import IndexMap
from tenfuse.ir.sizes import Shape


def indexing_code(index_map: IndexMap, base: Shape) -> str | None:
    """What follows an array of shape `base` to give the view, if slices and a transpose do."""
    shape: Any = index_map.shape
    runs: Any = index_map.runs
    if runs is None or index_map.symbols or 0 in shape or not all(isinstance(n, int) for n in base):
        return None
    taken = [run.axis for run in runs if run.axis is not None]
    if sorted(taken) != [axis for axis, extent in enumerate(shape) if extent > 1]:
        return None
    parts = []
    for (start, step, axis), extent in zip(runs, base):
        last = start if axis is None else start + step * (shape[axis] - 1)
        if min(start, last) < 0 or max(start, last) >= extent:
            return None
        stop = last + 1 if step > 0 else last - 1 if last else None
        parts.append(str(start) if axis is None else f"{start}:{stop}:{step}")
    code = f"[{', '.join([*parts, '...'])}]"
    if taken != sorted(taken):
        code += f".transpose({[*map(taken.index, sorted(taken))]})"
    if len(taken) < len(shape):
        code += f"[{', '.join(':' if extent > 1 else 'None' for extent in shape)}]"
    return code
