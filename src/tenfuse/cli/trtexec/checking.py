"""Compares an engine's outputs with ONNX Runtime's, or with those in files."""

import importlib
import importlib.util
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tenfuse.cli import arrays
from tenfuse.cli.shapes import matched, shape_text
from tenfuse.cli.trtexec import log
from tenfuse.cli.trtexec.flags import Options
from tenfuse.cli.trtexec.losses import LOSSES, Comparison
from tenfuse.runtime.program import Array

_TRTEXEC_TOLERANCE = 1e-5  # `trtexec`'s default for both `--atol` and `--rtol`.
_RTOL, _LOOSE_RTOL = 1e-4, 1e-2  # Against ONNX Runtime, at full and at lower precision.


class _Reference(NamedTuple):
    name: str
    origin: str
    array: Array
    tolerances: tuple[float, float]


def mismatches(
    inputs: Mapping[str, Array], outputs: Mapping[str, Array], options: Options, is_reduced: bool
) -> list[str]:
    """The names of the outputs that fail. `is_reduced` says that the precision was lowered."""
    references = []
    for name, path in matched(options.loadRefOutputs, list(outputs), "output").items():
        tolerances = _tolerances(options, _TRTEXEC_TOLERANCE, _TRTEXEC_TOLERANCE)
        references.append(_Reference(name, str(path), _read(path, name, outputs[name]), tolerances))
    if options.compareOnnxRuntime and options.onnx:
        expected = _by_onnx_runtime(options.onnx, inputs)
        if missing := [name for name in outputs if name not in expected]:
            raise ValueError(f"{options.onnx} has none of the engine's outputs {missing}")
        for name in outputs:
            tolerances = _peer_tolerances(options, expected[name], is_reduced)
            references.append(_Reference(name, "ONNX Runtime", expected[name], tolerances))
    log.info("=== Accuracy ===")
    return [each.name for each in references if not _agrees(each, outputs[each.name], options)]


def _read(path: Path, name: str, output: Array) -> Array:
    if arrays.is_numpy_file(path):
        return arrays.typed(arrays.read_array(path, name), output.dtype)
    return arrays.read_raw(path, name, output.dtype, output.shape)


def _by_onnx_runtime(model: Path, inputs: Mapping[str, Array]) -> dict[str, Array]:
    if not importlib.util.find_spec("onnxruntime"):
        raise ImportError("--compareOnnxRuntime needs ONNX Runtime: pip install onnxruntime")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    runtime = importlib.import_module("onnxruntime")
    session = runtime.InferenceSession(str(model), providers=["CPUExecutionProvider"])
    return dict(zip((each.name for each in session.get_outputs()), session.run(None, dict(inputs))))


def _tolerances(options: Options, atol: float, rtol: float) -> tuple[float, float]:
    """The tolerances that the flags give, or else `atol` and `rtol`."""
    return (
        atol if options.atol is None else options.atol,
        rtol if options.rtol is None else options.rtol,
    )


def _peer_tolerances(options: Options, want: Array, is_reduced: bool) -> tuple[float, float]:
    """Another runtime sums in another order, which errs in proportion to the typical value."""
    if want.dtype.kind in "biu":
        return _tolerances(options, 0, 0)
    _, rtol = _tolerances(options, 0, _LOOSE_RTOL if is_reduced or want.itemsize == 2 else _RTOL)
    sizes = np.abs(want[np.isfinite(want) & (want != 0)]).astype(np.float64)
    # A few huge values, such as those of a mask, must not hide errors in the rest.
    typical = min(sizes.max(), 10 * np.median(sizes)) if sizes.size else 0
    return _tolerances(options, max(_TRTEXEC_TOLERANCE, float(rtol * typical)), rtol)


def _agrees(reference: _Reference, got: Array, options: Options) -> bool:
    name, origin, want, (atol, rtol) = reference
    title = f"{name} against {origin}"
    if got.shape != want.shape:
        log.info(f"{title}: the shape is {shape_text(got.shape)}, not {shape_text(want.shape)}")
        return False
    pair, measure = Comparison.of(got, want, atol, rtol), LOSSES[options.accuracyAlgorithm]
    ours, theirs = (np.count_nonzero(np.isnan(x)) for x in (pair.actual, pair.expected))
    if ours or theirs:
        log.info(
            f"{title}: {ours} of {got.size} elements are NaN, and {theirs} of {got.size} in the "
            "reference, which never passes"
        )
        return False
    with np.errstate(all="ignore"):  # An infinite error gives a loss that cannot pass.
        loss, worst = measure.of(pair) if got.size else 0, float(pair.errors.max(initial=0))
        outside = f"{pair.outliers} of {got.size} elements are outside {atol = :g}, {rtol = :g}"
    details = f"; {outside}" if options.accuracyAlgorithm == "l0" else ""
    log.info(f"{title}: max error {worst:g}{details}")
    threshold = options.accuracyThreshold
    passes = loss < threshold if threshold else loss == 0
    mark = "" if passes else f" [FAIL: >= threshold {threshold:g}]" if threshold else " [FAIL]"
    log.info(f"Accuracy loss for tensor {name} ({measure.title}): {loss:.6f}{mark}")
    return passes
