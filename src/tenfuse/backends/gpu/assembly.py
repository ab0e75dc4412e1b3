"""Compiles a kernel's text with Triton, which needs no GPU for that."""

import hashlib
import linecache
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.language.extra import libdevice
from triton.runtime.jit import JITFunction

from tenfuse.backends.gpu.kernels import Kernel
from tenfuse.runtime.cuda.executor import ALIGNMENT

_GLOBALS = {
    "__name__": "tenfuse_kernel",
    "jit": JITFunction,
    "tl": tl,
    "libdevice": libdevice,
    "associative_scan": tl.associative_scan,
    "reduce": tl.reduce,
    "dot": tl.dot,
}
_EXACT = {"enable_fp_fusion": False, "enable_reflect_ftz": False}  # No FMA; denormals are kept.


def assemble(kernel: Kernel, name: str, architecture: str) -> Any:
    """Triton's compiled kernel, whose `asm` has the "cubin" and the "ptx"."""
    text = kernel.named(name)
    # Triton reads a function's source again, by way of its file's name.
    path = f"tenfuse-{hashlib.sha256(text.encode()).hexdigest()[:16]}.py"
    linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)
    namespace = dict(_GLOBALS)
    exec(compile(text, path, "exec"), namespace)
    function = namespace[name]
    pointers = [k for k, type_ in enumerate(kernel.parameters) if type_.startswith("*")]
    source = ASTSource(
        function,
        dict(zip(function.arg_names, kernel.parameters)),
        attrs={(k,): [["tt.divisibility", ALIGNMENT]] for k in pointers},
    )
    options = {"num_warps": kernel.warps, "num_stages": kernel.stages, "sanitize_overflow": False}
    target = GPUTarget("cuda", int(architecture.removeprefix("sm_")), 32)
    compiled = triton.compile(source, target, options | _EXACT)
    assert not (compiled.metadata.global_scratch_size or compiled.metadata.profile_scratch_size)
    return compiled
