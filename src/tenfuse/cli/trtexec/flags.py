"""`trtexec`'s flags: those that have a meaning here, and the names of the rest."""

# ruff: noqa: RUF009

import difflib
import math
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from tenfuse.cli.shapes import pairs, parse_shape

Shapes = Sequence[tuple[str, tuple[int, ...]]]
Files = Sequence[tuple[str, Path]]

# Of TensorRT 8.6 to 11.1.
_MEANINGLESS = """
    accuracyAlgorithm adjustForDLA allocationStrategy allowGPUFallback allowWeightStreaming
    asyncFileReader avgTiming batch best buildDLAStandalone builderOptimizationLevel calib
    calibProfile consistency continue cpuOnly decomposableAttentions deploy directIO
    distributiveIndependence dryRun dumpKernelText dumpOptimizationProfile dumpRawBindingsToFile
    dumpRefit dynamicPlugins enablePluginOverride errorOnTimingCacheMiss excludeLeanRuntime
    explicitBatch explicitPrecision exposeDMA fp8 getPlanVersionOnly hardwareCompatibilityLevel
    helpBuildRoute heuristic ignoreParsedPluginLibs includeDataTransfers inputIOFormats int4 int8
    l2LimitForTiling layerDeviceTypes layerOutputTypes layerPrecisions leanDLLPath markDebug
    markUnfusedTensorsAsDebugTensors maxAuxStreams maxBatch maxShapesCalib maxTactics memPoolSize
    minShapesCalib minTiming model monitorMemory noBuilderCache noCompilationCache noCudaGraph
    noDataTransfers noSpinWait nvtxMode optShapesCalib output outputIOFormats persistentCacheRatio
    pi pluginInstanceNorm plugins precisionConstraints preview profile refPair refit refitFromOnnx
    remoteAutoTuningConfig reportCapabilityDLA restricted runtimePlatform safe safetyPlugins
    saveAllDebugTensors saveAllEngines saveDebugTensors separateProfileRun serialized setBuildRoute
    setPluginsToSerialize sleepTime sparsity staticPlugins std stripAllWeights stripWeights
    stronglyTyped tacticSources tempdir tempfileControls threads tilingOptimizationLevel
    timeDeserialize timeRefit timingCacheFile tuneBuildRouteFile tuneBuildRoutes tuningCacheFile
    tuningResultFile tuningSearch tuningTimeOut uff uffInput uffNHWC uint8AsymmetricQuantizationDLA
    useCudaGraph useDLACore useManagedMemory useProfile useRuntime useSpinWait vc versionCompatible
    weightStreamingBudget weightless workspace
"""
_ALIASES = {"-v": "--verbose", "--streams": "--infStreams", "--buildOnly": "--skipInference"}


def _number(kind: type, least: float, most: float = math.inf) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            if least <= (number := kind(text)) <= most and math.isfinite(number):
                return number
        except (ValueError, OverflowError):
            pass
        limits = f"from {least} to {most}" if most < math.inf else f"of at least {least}"
        raise ValueError(f"{text!r} is not {'an integer' if kind is int else 'a number'} {limits}")

    return parse


def _duration(text: str) -> float:
    return math.inf if text == "-1" else float(_number(float, 0)(text))


def _percentiles(text: str) -> list[float]:
    return [*map(_number(float, 0, 100), text.split(","))]


def _shapes(text: str) -> Shapes:
    return [(name, parse_shape(shape)) for name, shape in pairs(text)]


def _files(text: str) -> Files:
    return [(name, _path(path)) for name, path in pairs(text)]


def _path(text: str) -> Path:
    if not text:
        raise ValueError("a file's name is missing")
    return Path(text).expanduser() if text.startswith("~/") else Path(text)  # No shell sees to it.


def _flag(default: Any, form: str, parse: Callable[[str], Any] | None, help_: str) -> Any:
    return field(default=default, metadata={"form": form, "parse": parse, "help": help_})


def _switch(help_: str) -> Any:
    return _flag(False, "", None, help_)


def _file(help_: str) -> Any:
    return _flag(None, "FILE", _path, help_)


@dataclass
class Options:
    """Each field is a flag, under its own name."""

    onnx: Path | None = _file("Build from this ONNX model.")
    loadEngine: Path | None = _file("Load this engine.")
    saveEngine: Path | None = _file("Save the engine.")
    skipInference: bool = _switch("Stop once the engine is built.")
    shapes: Shapes = _flag((), "SPEC", _shapes, "Input shapes to run: x:1x3x224x224,'y:0':scalar")
    minShapes: Shapes = _flag((), "SPEC", _shapes, "The smallest shapes to build for.")
    optShapes: Shapes = _flag((), "SPEC", _shapes, "The shapes to run, if --shapes gives none.")
    maxShapes: Shapes = _flag((), "SPEC", _shapes, "The largest shapes to build for.")
    fp16: bool = _switch("Allow float16 arithmetic, on a GPU.")
    bf16: bool = _switch("Allow bfloat16 arithmetic, on a GPU.")
    noTF32: bool = _switch("Forbid TF32 arithmetic, which a GPU otherwise uses.")
    device: str = _flag("", "DEVICE", str, "cpu, cuda, or a GPU's number.")
    target: str = _flag("", "NAME", str, "Build for x86-64-v3, aarch64, sm_90 and so on.")
    numThreads: int = _flag(0, "N", _number(int, 1), "Threads on the CPU (one for each core).")
    loadInputs: Files = _flag((), "SPEC", _files, "Inputs as name:file, raw or .npy (random).")
    warmUp: float = _flag(200, "MS", _number(float, 0), "Warm up for at least this long (200).")
    duration: float = _flag(3, "S", _duration, "Time for at least this long (3); -1: until Ctrl-C.")
    iterations: int = _flag(10, "N", _number(int, 0), "Time at least this many runs (10).")
    idleTime: float = _flag(0, "MS", _number(float, 0, 10**9), "Sleep between runs (0).")
    infStreams: int = _flag(1, "N", _number(int, 1, 1024), "Make this many runs at once (1).")
    avgRuns: int = _flag(10, "N", _number(int, 1), "Report averages of this many runs (10).")
    percentile: Sequence[float] = _flag(
        (90, 95, 99), "P,...", _percentiles, "Report these (90,95,99)."
    )
    verbose: bool = _switch("Explain the metrics.")
    dumpLayerInfo: bool = _switch("Print the kernels.")
    dumpProfile: bool = _switch("Print each kernel's time, from runs of their own.")
    dumpOutput: bool = _switch("Print the outputs.")
    profilingVerbosity: str = _flag("", "detailed", str, "Give more of a kernel than its name.")
    exportLayerInfo: Path | None = _file("Write the kernels as JSON.")
    exportProfile: Path | None = _file("Write each kernel's time as JSON.")
    exportOutput: Path | None = _file("Write the outputs as JSON.")
    exportTimes: Path | None = _file("Write each run's times as JSON.")
    loadRefOutputs: Files = _flag((), "SPEC", _files, "Fail unless outputs match these name:file.")
    compareOnnxRuntime: bool = _switch("Fail unless outputs match ONNX Runtime's on --onnx.")
    atol: float | None = _flag(None, "X", _number(float, 0), "(--rtol of the largest value)")
    rtol: float | None = _flag(None, "X", _number(float, 0), "(1e-4; 1e-2 at lower precision)")
    accuracyThreshold: float = _flag(0, "X", _number(float, 0, 1), "The share that may differ (0).")


_FLAGS = {f"--{each.name}": each.metadata for each in fields(Options)}
_IGNORED = {f"--{name}" for name in _MEANINGLESS.split()}


def parse(arguments: Sequence[str], notify: Callable[[str], None]) -> Options:
    """Raises `ValueError` for anything that is no flag of `trtexec`'s or ours."""
    values: dict[str, Any] = {}
    queue = list(arguments)
    while queue:
        flag, equals, text = queue.pop(0).partition("=")
        flag = _ALIASES.get(flag, flag)
        if flag in _IGNORED:
            notify(f"{flag} has no meaning in tenfuse, and is ignored.")
            continue
        if flag not in _FLAGS:
            raise ValueError(f"Unknown option: {flag}{_suggestion(flag)}")
        name, read = flag[2:], _FLAGS[flag]["parse"]
        if not read and equals:
            raise ValueError(f"{flag} takes no value")
        if read and not equals:
            if not queue or queue[0].startswith("--"):
                raise ValueError(f"{flag} needs a value, as in {flag}={_FLAGS[flag]['form']}")
            text = queue.pop(0)
        try:
            value: Any = read(text) if read else True
        except ValueError as error:
            raise ValueError(f"{flag}: {error}") from None
        values[name] = [*values.get(name, ()), *value] if read in (_shapes, _files) else value
    return _checked(Options(**values))


def _suggestion(flag: str) -> str:
    if flag.endswith((".onnx", ".engine")):
        return f". Did you mean --{'onnx' if flag.endswith('.onnx') else 'loadEngine'}={flag}?"
    known = {name[2:].lower(): name for name in (*_IGNORED, *_FLAGS)}
    nearest = difflib.get_close_matches(flag.lstrip("-").lower(), known, 1, 0.5)
    return f". Did you mean {known[nearest[0]]}?" if nearest else ". See --help."


def _checked(options: Options) -> Options:
    if not (options.onnx or options.loadEngine):
        raise ValueError("Model missing: give --onnx=FILE or --loadEngine=FILE")
    if options.compareOnnxRuntime and not options.onnx:
        raise ValueError("--compareOnnxRuntime needs the model too, as --onnx=FILE")
    if options.skipInference and (options.compareOnnxRuntime or options.loadRefOutputs):
        raise ValueError("outputs cannot be compared with --skipInference")
    return options


def usage() -> str:
    listed = (
        f"  {flag + '=' * bool(each['form']) + each['form']:<31}{each['help']}"
        for flag, each in _FLAGS.items()
    )
    return textwrap.dedent("""\
        Usage: tenfuse exec --onnx=FILE | --loadEngine=FILE [FLAGS]

        Build and benchmark with trtexec's flags and report. Its other flags are accepted, with a
        notice that they have no meaning here.

        Examples:
          tenfuse exec --onnx=resnet.onnx --saveEngine=resnet.engine
          tenfuse exec --loadEngine=resnet.engine --dumpProfile --exportTimes=times.json
          tenfuse exec --onnx=bert.onnx --minShapes=ids:1x1 --maxShapes=ids:8x512 --shapes=ids:1x128
          tenfuse exec --onnx=resnet.onnx --device=cuda --fp16 --compareOnnxRuntime

        Flags (defaults in brackets):
        """) + "\n".join(listed)
