"""Compiles a kernel's text with Triton, which needs no GPU for that."""

import hashlib
import linecache
import re
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.language.extra import libdevice
from triton.runtime.jit import JITFunction

from tenfuse.backends.gpu.kernels import TritonKernel
from tenfuse.cost_model.gpu import WARP_SIZE
from tenfuse.runtime.cuda.call import ALIGNMENT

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

# For sm_90, LLVM packs two 16-bit indices into one instruction. ptxas 12.8 and 12.9 drop its
# constant operands, which shifts an address or a mask, so it is given to ptxas as two.
_PAIRED = re.compile(r"((?:add|min|max)\.[su]16)x2\s+([^,]+),([^,]+),([^,;]+);")
_APART = r"""{ .reg .b32 pair; .reg .b16 a<2>, b<2>;
    mov.b32 pair, \3; mov.b32 {a0, a1}, pair; mov.b32 pair, \4; mov.b32 {b0, b1}, pair;
    \1 a0, a0, b0; \1 a1, a1, b1; mov.b32 \2, {a0, a1}; }"""


def assemble(kernel: TritonKernel, name: str, architecture: str) -> Any:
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
    options |= _EXACT
    target = GPUTarget("cuda", int(architecture.removeprefix("sm_")), WARP_SIZE)
    compiled = triton.compile(source, target, options)
    assert not (compiled.metadata.global_scratch_size or compiled.metadata.profile_scratch_size)
    ptx, pairs = _PAIRED.subn(_APART, compiled.asm["ptx"])
    if pairs:
        backend = make_backend(target)
        cubin = backend.make_cubin(ptx, {}, backend.parse_options(options), target.arch)
        compiled.asm.update(ptx=ptx, cubin=cubin)
    return compiled
