"""Links object files into this process."""

import itertools
from collections.abc import Iterable
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from tenfuse.errors import EngineError
from tenfuse.runtime import externs, system
from tenfuse.runtime.program import CompiledProgram

# The linker never lets a library's name be used again.
_library_numbers = itertools.count()


class LoadedObject:
    """A loaded object file. Its code is freed with it."""

    def __init__(self, code: bytes, exports: Iterable[str], imports: Iterable[str] = ()) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name in exports:
            builder.export_symbol(name)
        for name in imports:
            builder.import_symbol(name, externs.address_of(name))
        try:
            self._tracker = builder.link(_linker(), f"tenfuse{next(_library_numbers)}")
        except RuntimeError as error:
            raise EngineError(f"cannot load the compiled code: {error}") from None

    def address(self, name: str) -> int:
        return int(self._tracker[name])


def require_runnable(program: CompiledProgram) -> None:
    """Raises `EngineError` rather than let this processor meet an instruction that it lacks."""
    system.require_support()
    if not system.is_native_object(program.code):
        raise EngineError(f"code for {program.target} cannot run on this machine's architecture")
    present = llvm.get_host_cpu_features()
    if missing := [feature for feature in program.features if not present.get(feature)]:
        raise EngineError(
            f"code for {program.target} needs {', '.join(missing)}, which this processor lacks"
        )


@cache
def _linker() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # JITLink keeps an object's sections together. The older linker maps each on its own, and
    # aborts when large arrays have pushed two of them more than 2 GiB apart.
    return llvm.create_lljit_compiler(use_jit_link=True)
