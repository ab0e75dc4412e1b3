"""Opens engine files and pickled engines, and recompiles one if its code cannot run here.

The compiler is imported only to recompile. Pickles name `unpickle`, so it must stay in this module.
"""

import copyreg
import io
import json
import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tenfuse.errors import EngineError, RecompileWarning
from tenfuse.runtime import Engine, file, system
from tenfuse.runtime.host import HostFunction


def load(
    path: str | os.PathLike[str],
    *,
    device: str | None = None,
    target: str | None = None,
    mapped: bool = False,
) -> Engine:
    """Opens an engine file, which holds native code and needs the same trust as a shared library.

    If that code cannot run here, the engine is compiled again, with a `RecompileWarning`. `device`
    and `target` ask for the same outright. A damaged, foreign or too new file raises `EngineError`.

    With `mapped`, processes share the weights where they lie in the file, which must then stay as
    it is.
    """
    name = os.fsdecode(path)
    stored = _Stored(file.read(system.contents_of(path, mapped), name), name)
    manifest = stored.contents.manifest
    if target or device not in (None, manifest.device):
        return stored.compiled(device_for(device, target) or "cpu", target)
    return stored.runnable()


def load_as_built(path: str | os.PathLike[str]) -> Engine:
    """The engine for its own target, even if that is not this machine."""
    name = os.fsdecode(path)
    stored = _Stored(file.read(system.contents_of(path), name), name)
    return stored.engine() if stored.contents.program else stored.runnable()


def unpickle(
    data: bytes, functions: Sequence[HostFunction], errors: Sequence[type[Exception]]
) -> Engine:
    name = "the pickled engine"
    contents = replace(file.read(system.aligned_copy(data), name), errors=list(errors))
    stored = _Stored(contents, name, functions)
    # A process with no GPU, such as Dask's scheduler, must pass a GPU's engine along unchanged.
    on_gpu = contents.program and contents.program.device == "cuda"
    return stored.engine() if on_gpu and gpu_here() is None else stored.runnable()


def _reduce(engine: Engine) -> tuple[Any, ...]:
    buffer = io.BytesIO()
    engine.write(buffer)
    return unpickle, (buffer.getvalue(), engine.functions, engine.errors)


# This is not `Engine.__reduce__`, because a pickle that reaches another kind of processor needs the
# compiler, which the runtime may not import.
copyreg.pickle(Engine, _reduce)


class _Stored:
    """An intact engine file, from which to take its own engine or to compile another."""

    def __init__(
        self, contents: file.EngineFile, name: str, functions: Sequence[HostFunction] | None = None
    ) -> None:
        self.contents, self.name = contents, name
        self.functions = [f for f in contents.functions if f] if functions is None else functions

    def engine(self) -> Engine:
        program, graph = self.contents.program, self.contents.graph
        assert program
        with file.damage_reported(self.name):
            errors, state = self.contents.errors, self.contents.state
            return Engine(program, self.functions, errors, lambda: graph, state)

    def runnable(self) -> Engine:
        obstacle = self._obstacle()
        if obstacle is None:
            return self.engine()
        gpu = gpu_here() if self.contents.manifest.device == "cuda" else None
        if self.contents.graph is None:
            raise EngineError(f"{self.name} holds no graph to compile again, and {obstacle}")
        warnings.warn(
            f"{self.name}: {obstacle}; recompiling it for this {'GPU' if gpu else 'CPU'}. "
            "Save the engine again to skip this step.",
            RecompileWarning,
            stacklevel=3,
        )
        return self.compiled("cuda" if gpu else "cpu", gpu or "host")

    def _obstacle(self) -> str | None:
        """Why the stored code cannot run here, if it cannot."""
        manifest, program = self.contents.manifest, self.contents.program
        if program is None:
            return f"its code, from tenfuse {manifest.tenfuse}, has another interface than ours"
        if program.device == "cuda":
            gpu = gpu_here()
            here = f"this GPU is {gpu}" if gpu else "there is no GPU to use"
            return None if gpu == program.target else f"it is for {program.target}, and {here}"
        from tenfuse.runtime.loader import require_runnable  # This loads LLVM.

        try:
            require_runnable(program)
        except EngineError as error:
            return str(error)
        return None

    def compiled(self, device: str, target: str | None) -> Engine:
        from tenfuse.driver.compiler import compile_graph
        from tenfuse.portable import graph_in

        contents, manifest = self.contents, self.contents.manifest
        if contents.graph is None:
            raise EngineError(f"{self.name} holds no graph to compile again")
        with file.damage_reported(self.name):
            graph, strides = graph_in(contents.graph, manifest, self.functions, contents.errors)
            names = [str(output["name"]) for output in manifest.outputs]
        return compile_graph(
            graph,
            strides,
            device=device,
            target=target,
            precision=manifest.precision,
            output_names=names,
            convention=json.dumps(manifest.convention),
            state=contents.state,
        )


def device_for(device: str | None, target: str | None) -> str | None:
    """The device that was asked for, or else "cuda" if `target` names a GPU."""
    return device or ("cuda" if target and target.startswith("sm_") else None)


def gpu_here() -> str | None:
    """The target of the GPU at hand, if there is one that we can use."""
    from tenfuse.runtime.cuda.plan import INTERPRETER

    if os.environ.get("TRITON_INTERPRET") == "1":
        return INTERPRETER
    try:
        from tenfuse.runtime.cuda import driver

        return driver.architecture(driver.current_ordinal())
    except EngineError:
        return None
