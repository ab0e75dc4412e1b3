"""`trtexec`'s flags that have a meaning here."""

# ruff: noqa: RUF009

import difflib
import math
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from tenfuse.cli.shapes import Shapes, pairs, parse_shape
from tenfuse.cli.trtexec.ignored import IGNORED, PRECISION_CONSTRAINTS, require_harmless
from tenfuse.cli.trtexec.losses import LOSSES

Files = Sequence[tuple[str, Path]]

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


def _algorithm(text: str) -> str:
    if text not in LOSSES:
        raise ValueError(f"{text!r} is not one of {', '.join(LOSSES)}")
    return text


def _shapes(text: str) -> Shapes:
    return [(name, parse_shape(shape)) for name, shape in pairs(text)]


def _files(text: str) -> Files:
    return [(name, _path(path)) for name, path in pairs(text)]


def _path(text: str) -> Path:
    if not text:
        raise ValueError("a file's name is missing")
    # The shell does not expand a tilde after `=`.
    return Path(text).expanduser() if text.startswith("~/") else Path(text)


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
    minShapes: Shapes = _flag((), "SPEC", _shapes, "The smallest shapes to accept.")
    optShapes: Shapes = _flag((), "SPEC", _shapes, "The shapes to tune for, and by default to run.")
    maxShapes: Shapes = _flag((), "SPEC", _shapes, "The largest shapes to accept.")
    fp16: bool = _switch("Allow float16 arithmetic, on a GPU.")
    bf16: bool = _switch("Allow bfloat16 arithmetic, on a GPU.")
    noTF32: bool = _switch("Forbid TF32 arithmetic, which a GPU otherwise uses.")
    winograd: bool = _switch("Allow faster 3x3 convolutions, whose errors reach neighbours.")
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
    refPair: Sequence[dict[str, Files]] = _flag(
        (), "N", _number(int, 0), "Start pair N of --loadInputs and --loadRefOutputs."
    )
    accuracyAlgorithm: str = _flag("l0", "NAME", _algorithm, "The loss: (l0), l1, l2, lInf or cos.")
    accuracyThreshold: float = _flag(0, "X", _number(float, 0), "Fail if a loss reaches this.")
    atol: float | None = _flag(None, "X", _number(float, 0), "l0's absolute tolerance (1e-5).")
    rtol: float | None = _flag(None, "X", _number(float, 0), "l0's relative tolerance (1e-5).")

    @property
    def compares(self) -> bool:
        return bool(self.compareOnnxRuntime or self.loadRefOutputs)

    @property
    def for_each_pair(self) -> list["Options"]:
        """A copy of the options for each `--refPair`, with that pair's files."""
        return [
            replace(self, loadInputs=pair["loadInputs"], loadRefOutputs=pair["loadRefOutputs"])
            for pair in self.refPair
        ] or [self]


_FLAGS = {f"--{each.name}": each.metadata for each in fields(Options)}


def parse(arguments: Sequence[str], notify: Callable[[str], None]) -> Options:
    """Raises `ValueError` for anything that is no flag of `trtexec`'s or ours."""
    values: dict[str, Any] = {}
    ignored: dict[str, list[str]] = {}
    ref_pairs: dict[int, dict[str, Files]] = {}
    files = values  # Where `--loadInputs` and `--loadRefOutputs` go.
    queue = list(arguments)
    while queue:
        flag, equals, text = queue.pop(0).partition("=")
        flag = _ALIASES.get(flag, flag)
        if flag in IGNORED:
            ignored.setdefault(flag, []).append(text)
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
        if name == "refPair":
            if value in ref_pairs:
                raise ValueError(f"--refPair={value} is given twice")
            files = ref_pairs[value] = {}
        elif read in (_shapes, _files):
            owner = files if read is _files else values
            owner[name] = [*owner.get(name, ()), *value]
        else:
            values[name] = value
    options = _checked(_paired(Options(**values), ref_pairs))
    return _ignoring(options, ignored, notify)


def _paired(options: Options, ref_pairs: dict[int, dict[str, Files]]) -> Options:
    if not ref_pairs:
        return options
    if options.loadInputs or options.loadRefOutputs:
        raise ValueError("--loadInputs and --loadRefOutputs must follow their --refPair")
    for number in range(max(len(ref_pairs), 2)):
        if len(ref_pairs.get(number, ())) != 2:
            raise ValueError(
                f"--refPair={number} needs both --loadInputs and --loadRefOutputs; "
                "there must be at least two pairs, numbered from 0"
            )
    return replace(options, refPair=[ref_pairs[n] for n in sorted(ref_pairs)]).for_each_pair[0]


def _ignoring(
    options: Options, ignored: dict[str, list[str]], notify: Callable[[str], None]
) -> Options:
    shows_outputs = bool(options.compares or options.dumpOutput or options.exportOutput)
    require_harmless(ignored, bool(options.loadInputs), shows_outputs)
    is_lowered = options.fp16 or options.bf16
    for flag in ignored:
        if flag in PRECISION_CONSTRAINTS and is_lowered:
            notify(f"{flag} keeps every layer at the model's own precision.")
            options = replace(options, fp16=False, bf16=False)
        else:
            notify(f"{flag} has no meaning in tenfuse, and is ignored.")
    return options


def _suggestion(flag: str) -> str:
    if flag.endswith((".onnx", ".engine")):
        return f". Did you mean --{'onnx' if flag.endswith('.onnx') else 'loadEngine'}={flag}?"
    known = {name[2:].lower(): name for name in (*IGNORED, *_FLAGS)}
    nearest = difflib.get_close_matches(flag.lstrip("-").lower(), known, 1, 0.5)
    return f". Did you mean {known[nearest[0]]}?" if nearest else ". See --help."


def _checked(options: Options) -> Options:
    if not (options.onnx or options.loadEngine):
        raise ValueError("Model missing: give --onnx=FILE or --loadEngine=FILE")
    if options.compareOnnxRuntime and not options.onnx:
        raise ValueError("--compareOnnxRuntime needs the model too, as --onnx=FILE")
    if options.skipInference and options.compares:
        raise ValueError("outputs cannot be compared with --skipInference")
    if options.accuracyAlgorithm != "l0":
        if (options.atol, options.rtol) != (None, None):
            raise ValueError("--atol and --rtol are only for --accuracyAlgorithm=l0")
        if options.compares and not options.accuracyThreshold:
            raise ValueError(
                f"--accuracyAlgorithm={options.accuracyAlgorithm} needs a positive "
                "--accuracyThreshold"
            )
    return options


def usage() -> str:
    listed = []
    for flag, each in _FLAGS.items():
        form = f"{flag}={each['form']}" if each["form"] else flag
        listed.append(f"  {form:<31}{each['help']}")
    return textwrap.dedent("""\
        Usage: tenfuse exec --onnx=FILE | --loadEngine=FILE [FLAGS]

        Build and benchmark with trtexec's flags and report. Its other flags are accepted, with a
        notice that they have no meaning here, unless they would change the results.

        Examples:
          tenfuse exec --onnx=resnet.onnx --saveEngine=resnet.engine
          tenfuse exec --loadEngine=resnet.engine --dumpProfile --exportTimes=times.json
          tenfuse exec --onnx=bert.onnx --minShapes=ids:1x1 --maxShapes=ids:8x512 --shapes=ids:1x128
          tenfuse exec --onnx=resnet.onnx --device=cuda --fp16 --compareOnnxRuntime

        Flags (defaults in brackets):
        """) + "\n".join(listed)
