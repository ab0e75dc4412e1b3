"""The arrays that commands read, make up and write."""

import math
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tenfuse.cli.shapes import matched, shape_text
from tenfuse.errors import EngineError
from tenfuse.runtime import Dim, Engine
from tenfuse.runtime.program import Array, DType
from tenfuse.runtime.system import replacing

Shape = tuple[int, ...]

_NPY, _ZIP = b"\x93NUMPY", b"PK\x03\x04"


def is_numpy_file(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(len(_NPY))
    return start == _NPY or (start.startswith(_ZIP) and zipfile.is_zipfile(path))


def read_arrays(path: Path) -> Array | dict[str, Array]:
    """The array in a .npy file, or those in a .npz file by name, in this machine's byte order."""
    if not is_numpy_file(path):
        raise ValueError(f"{path} is not a .npy or .npz file")
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return _native(loaded)
            return {name: _native(np.asarray(loaded[name])) for name in loaded}
    except (ValueError, EOFError, SyntaxError, zipfile.BadZipFile) as error:
        raise ValueError(f"cannot read {path}: {error}") from error


def read_array(path: Path, name: str) -> Array:
    """The array in a .npy file; of a .npz file, the only one or the one called `name`."""
    loaded = read_arrays(path)
    if not isinstance(loaded, dict):
        return loaded
    if name not in loaded and len(loaded) != 1:
        raise ValueError(f"{path} has no array {name!r}, only {list(loaded)}")
    return loaded[name] if name in loaded else next(iter(loaded.values()))


def read_raw(path: Path, name: str, dtype: DType, shape: Shape) -> Array:
    needed, size = math.prod(shape) * dtype.itemsize, path.stat().st_size
    if size != needed:
        raise ValueError(
            f"{path} has {size} bytes, but {name!r} takes {needed}: {shape_text(shape)} of {dtype}"
        )
    return np.fromfile(path, np.uint8).view(dtype).reshape(shape)


def _native(array: Array) -> Array:
    return array.astype(array.dtype.newbyteorder("="), order="C", copy=False)


def typed(array: Array, dtype: DType) -> Array:
    """Restores bfloat16, which a .npy file holds as two untyped bytes."""
    return array.view(dtype) if dtype.name == "bfloat16" and array.dtype == "V2" else array


def given_inputs(engine: Engine, specs: Sequence[str], cast: bool = False) -> dict[str, Any]:
    """Reads `name=file.npy`, `name=number`, a .npz file of named arrays, or a bare .npy file."""
    names, found = [input_.name for input_ in engine.inputs], []
    unnamed: list[Any] = []
    for spec in specs:
        name, text = split_spec(spec, names)
        if name is not None:
            found.append(
                (name, _number(text) if _is_number(text) else read_array(Path(text), name))
            )
        elif isinstance(loaded := read_arrays(Path(text)), dict):
            by_position = list(loaded) == [f"arr_{n}" for n in range(len(loaded))]
            unnamed += loaded.values() if by_position else []
            found += [] if by_position else [(k, x) for k, x in loaded.items() if k in names]
        else:
            unnamed.append(loaded)
    values: dict[str, Any] = matched(found, names, "input")
    free = [name for name in names if name not in values]
    if len(unnamed) > len(free):
        raise ValueError(f"too many arrays for the inputs {names}")
    values.update(zip(free, unnamed))
    for input_ in engine.inputs:
        if isinstance(array := values.get(input_.name), np.ndarray):
            array = typed(array, input_.dtype)
            values[input_.name] = array.astype(input_.dtype) if cast else array
        elif array is not None:
            values[input_.name] = np.array(array, np.result_type(array, input_.dtype))
    return values


def split_spec(spec: str, names: Iterable[str] = ()) -> tuple[str | None, str]:
    """The name, if there is one, and the rest. Both may hold an equals sign."""
    known = max((name for name in names if spec.startswith(f"{name}=")), key=len, default=None)
    if known is None and ("=" not in spec or Path(spec).is_file()):
        return None, spec
    name = known or spec.partition("=")[0]
    return name, spec[len(name) + 1 :]


def _is_number(text: str) -> bool:
    try:
        _number(text)
    except ValueError:
        return False
    return True


def _number(text: str) -> bool | int | float:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    return int(text) if text.lstrip("+-").isdecimal() else float(text)


def sizes_in(engine: Engine, known: Mapping[str, Shape]) -> dict[Dim, int]:
    """The sizes that the `known` shapes of inputs settle."""
    sizes: dict[Dim, int] = {}
    for input_ in engine.inputs:
        if input_.name in known:
            input_.require_type(input_.dtype, known[input_.name])
            pairs = zip(input_.shape, known[input_.name])
            sizes |= {dim: size for dim, size in pairs if isinstance(dim, Dim)}
    return sizes


def input_shapes(
    engine: Engine, known: Mapping[str, Shape], default: Callable[[Dim], int]
) -> dict[str, Shape]:
    """A shape for each input. A size that no known shape settles is its `default`."""
    sizes = sizes_in(engine, known)
    return {
        input_.name: known.get(input_.name)
        or tuple(sizes.get(n, default(n)) if isinstance(n, Dim) else n for n in input_.shape)
        for input_ in engine.inputs
    }


def dims_of(engine: Engine) -> dict[str, Dim]:
    """The `Dim`s of the inputs, by the names of the program's variables."""
    return {
        formula: size
        for shown, actual in zip(engine.inputs, engine.program.inputs)
        for size, formula in zip(shown.shape, actual.shape)
        if isinstance(size, Dim) and isinstance(formula, str)
    }


def least_size(dim: Dim) -> int:
    """Its least size that is not empty, if it has one."""
    return max(dim.min, 1 if dim.allows(1) else 0)


def completed(engine: Engine, given: Mapping[str, Any], shapes: Mapping[str, Shape]) -> list[Any]:
    """An array for each input, made up where none is given, on which the engine has run once.

    Floats are from -1 to 1, and integers 0 or 1. If a check fails on those, as for a table with one
    row, integers are all 0 and then all 1.
    """
    failures = []
    for low, high in [(0, 1), (0, 0), (1, 1)]:
        random, arrays = np.random.default_rng(0), []
        for input_ in engine.inputs:
            dtype, shape = input_.dtype, shapes[input_.name]
            if input_.name in given:
                arrays.append(given[input_.name])
            elif dtype.kind in "biu":
                arrays.append(np.array(random.integers(low, high + 1, shape), dtype))
            else:
                arrays.append(np.array(2 * random.random(shape, np.float32) - 1, dtype))
        try:
            engine.clone().flat_call(*copies(engine, arrays))
            return arrays
        except (EngineError, MemoryError):
            raise
        except Exception as error:  # A check may raise any class.
            failures.append(error)
    raise failures[0]


def copies(engine: Engine, arrays: Sequence[Any]) -> list[Any]:
    """The same arguments, with a copy of each that the engine writes."""
    return [np.array(x) if input_.written else x for input_, x in zip(engine.inputs, arrays)]


def write_arrays(path: Path, arrays: Sequence[tuple[str, Array]]) -> None:
    """A .npy file if the path says so, and else a .npz file."""
    if path.suffix == ".npy" and len(arrays) != 1:
        raise ValueError(f"{path} can hold one array, not {len(arrays)}; use a .npz file")
    with replacing(path) as file:
        if path.suffix == ".npy":
            np.save(file, arrays[0][1])
            return
        with zipfile.ZipFile(file, "w") as archive:  # `np.savez` keeps some names for itself.
            for name, array in arrays:
                while f"{name}.npy" in archive.namelist():
                    name += "_"
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
