"""The child process, which writes down what tenfuse hands to LLVM and to Triton.

Neither of those compiles it, so the engines that are made here cannot run.

usage: python -m benchmarks.codegen.recording SOURCE FOLDER NPBENCH PYHPC NAME...
"""

import hashlib
import json
import linecache
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn
from unittest import mock

import llvmlite.binding as llvm
import numpy as np

import tenfuse
from benchmarks.codegen.programs import Builder, programs

_DIGEST_BYTES = hashlib.sha256().digest_size


def _llvm_listing(build: Builder) -> Iterator[str]:
    modules: list[str] = []
    parse, standard_passes = llvm.parse_assembly, llvm.PassBuilder.getModulePassManager

    def parse_nothing(text: str, context: Any = None) -> Any:
        modules.append(text)
        return parse("", context)

    def note_passes(builder: Any) -> Any:
        modules.append("; LLVM's standard passes run on the module above.")
        return standard_passes(builder)

    with (
        mock.patch.object(llvm, "parse_assembly", parse_nothing),
        mock.patch.object(llvm.PassBuilder, "getModulePassManager", note_passes),
    ):
        program = build().program
    assert modules, "no module reached llvmlite's parse_assembly"
    yield from (f"; {line}" for line in _memory_of(program))
    yield from modules


def _triton_listing(build: Builder) -> Iterator[str]:
    import triton

    kernels: dict[bytes, str] = {}

    def compile_to_digest(source: Any, target: Any, options: dict[str, Any]) -> Any:
        """A digest stands in for the cubin, and so tells the kernels' order in the engine."""
        lines = linecache.getlines(source.fn.fn.__code__.co_filename)
        text = f"# {dict(sorted(options.items()))}\n{''.join(lines)}"
        digest = hashlib.sha256(text.encode()).digest()
        kernels[digest] = text
        metadata = SimpleNamespace(shared=0, global_scratch_size=0, profile_scratch_size=0)
        return SimpleNamespace(metadata=metadata, asm={"cubin": digest, "ptx": ""})

    with mock.patch.object(triton, "compile", compile_to_digest):
        program = build().program
    yield from (f"# {line}" for line in _memory_of(program))
    for start in range(0, len(program.code), _DIGEST_BYTES):
        yield kernels[program.code[start : start + _DIGEST_BYTES]]
    yield f"plan = {_wrapped(json.loads(program.support))}"


def _memory_of(program: Any) -> Iterator[str]:
    """What the code relies on but does not show, such as how its weights are packed."""
    yield f"arena: {program.shared_bytes} bytes, and {program.private_bytes} for each thread"
    for constant in program.constants:
        digest = hashlib.sha256(np.ascontiguousarray(constant).tobytes()).hexdigest()[:12]
        yield f"constant: {constant.dtype}{list(constant.shape)} {digest}"


def _wrapped(plan: Any) -> str:
    """JSON with a line for each record of a list."""
    return json.dumps(plan).replace("[{", "[\n{").replace("}, {", "},\n{")


def _record(build: Builder, path: Path) -> None:
    """Writes the program's code to `path`, or else the reason to a file beside it."""
    listing = _triton_listing if os.environ["TENFUSE_DEVICE"] == "cuda" else _llvm_listing
    path.parent.mkdir(parents=True, exist_ok=True)
    np.random.seed(0)
    with tempfile.TemporaryDirectory() as os.environ["TENFUSE_CACHE_DIR"]:
        try:
            text = "\n".join(listing(build)) + "\n"
        except Exception as error:
            path.with_suffix(".error").write_text(f"{type(error).__name__}: {error}", "utf-8")
            return
    draft = path.with_suffix(f".{os.getpid()}")  # Another comparison may be reading this folder.
    draft.write_text(text, "utf-8")
    draft.replace(path)


def _refuse_to_run(*arguments: Any) -> NoReturn:
    raise RuntimeError("a recorded engine has no machine code")


def main(source: str, folder: str, npbench: str, pyhpc: str, *names: str) -> None:
    """An empty `npbench` or `pyhpc` leaves that suite out."""
    assert Path(tenfuse.__file__).is_relative_to(source), f"{tenfuse.__file__} is in the way"
    _ = tenfuse.jit, tenfuse.build  # Imports the compiler once, for all of the forks.
    tenfuse.Engine.run = _refuse_to_run  # `jit` looks this up at once, which would load the code.
    builders = programs(*(Path(suite) if suite else None for suite in (npbench, pyhpc)))
    for name in names:
        # In a fork, a program's code cannot depend on which others were compiled before it.
        arguments = builders[name], Path(folder, f"{name}.txt")
        fork = multiprocessing.get_context("fork").Process(target=_record, args=arguments)
        fork.start()
        fork.join()


if __name__ == "__main__":
    main(*sys.argv[1:])
