"""The processors that code is made for, and the step from LLVM IR to an object file."""

from __future__ import annotations

import os
import platform
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import llvmlite.binding as binding

from tenfuse.cost_model.hardware import KIB, MIB, MIN_CORES, Processor
from tenfuse.errors import UnsupportedError
from tenfuse.runtime.system import usable_cores

if TYPE_CHECKING:
    from tenfuse.backends.cpu.llvm import Module

_X86 = "x86_64-unknown-linux-gnu"
_ARM = "aarch64-unknown-linux-gnu"


@dataclass(frozen=True)
class Target:
    """A processor. `features` is LLVM's list, such as "+avx2,-avx512f"."""

    triple: str
    cpu: str
    features: str
    processor: Processor
    has_fma: bool
    has_mask_registers: bool  # Whether it has all of x86-64-v4's AVX-512.
    has_float16_casts: bool

    @property
    def name(self) -> str:
        return next((name for name, named in NAMED_TARGETS.items() if named == self), self.cpu)

    @property
    def vector_bytes(self) -> int:
        return self.processor.vector_bytes

    @property
    def is_x86(self) -> bool:
        return self.triple == _X86

    @property
    def has_slow_divider(self) -> bool:
        """Whether dividing a vector takes as long as some 30 additions, as in Intel's AVX-512."""
        return self.has_mask_registers and not self.cpu.startswith("znver")


def describe(triple: str, cpu: str, features: str, **known: int) -> Target:
    """The target that has these LLVM features. `known` are further fields of its `Processor`."""
    present = {feature[1:] for feature in features.split(",") if feature.startswith("+")}
    arm = triple == _ARM
    avx512 = present >= {"avx512f", "avx512dq", "avx512bw", "avx512vl"}
    return Target(
        triple,
        cpu,
        features,
        Processor(
            vector_bytes=64 if avx512 else 32 if "avx2" in present else 16,
            vector_registers=32 if avx512 or arm else 16,
            **known,
        ),
        has_fma=arm or "fma" in present,
        has_mask_registers=avx512,
        has_float16_casts=arm or "f16c" in present,
    )


_V3_FEATURES = "+sse4.2,+popcnt,+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe"
_V4_FEATURES = f"{_V3_FEATURES},+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl"
NAMED_TARGETS = {
    "x86-64-v3": describe(_X86, "x86-64-v3", _V3_FEATURES),
    "x86-64-v4": describe(_X86, "x86-64-v4", _V4_FEATURES, l2_bytes=MIB),
    "aarch64": describe(_ARM, "generic", "+neon", l1_bytes=64 * KIB, l2_bytes=MIB),
}


@cache
def host_target() -> Target:
    """The processor that this process runs on."""
    triple = f"{platform.machine()}-unknown-{platform.system().lower()}-gnu"
    if triple not in (_X86, _ARM):
        raise UnsupportedError(
            "tenfuse makes code for Linux on x86-64 and aarch64, "
            f"not for {platform.system()} on {platform.machine()}"
        )
    features = binding.get_host_cpu_features().flatten()
    cores = max(usable_cores(), MIN_CORES)
    return describe(triple, binding.get_host_cpu_name(), features, cores=cores, **_cache_sizes())


def _cache_sizes() -> dict[str, int]:
    """The sizes of the host's data caches. A container or virtual machine may show none."""
    sizes = {}
    for size in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"):
        level, holds = (size.with_name(name).read_text().strip() for name in ("level", "type"))
        if level in ("1", "2", "3") and holds != "Instruction":
            sizes[f"l{level}_bytes"] = int(size.read_text().rstrip("K\n")) * KIB
    return sizes


def resolve_target(name: str | None = None) -> Target:
    """The target of this name; by default that of `TENFUSE_TARGET`, or else the host."""
    chosen = name or os.environ.get("TENFUSE_TARGET") or "host"
    if chosen == "host":
        return host_target()
    if chosen not in NAMED_TARGETS:
        origin = "" if name else " in TENFUSE_TARGET"
        choices = ", ".join(["host", *NAMED_TARGETS])
        raise ValueError(f"unknown CPU target {chosen!r}{origin}; choose one of {choices}")
    return NAMED_TARGETS[chosen]


@cache
def _machine(target: Target) -> Any:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    binding.initialize_native_asmparser()
    return binding.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, reloc="pic", codemodel="small"
    )


def compile_object(module: Module | str, target: Target, *, scalar_passes: bool = False) -> bytes:
    """A position-independent ELF object.

    Explicit vector code gains nothing from IR passes but its stack slots becoming registers.
    `scalar_passes` runs LLVM's usual ones, which carry values between the trips of scalar loops.
    """
    machine = _machine(target)
    parsed = binding.parse_assembly(str(module), binding.create_context())
    parsed.triple = target.triple
    parsed.data_layout = str(machine.target_data)
    parsed.verify()
    options = binding.create_pipeline_tuning_options(speed_level=2)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    builder = binding.create_pass_builder(machine, options)
    passes = builder.getModulePassManager() if scalar_passes else binding.ModulePassManager()
    passes.add_sroa_pass()
    passes.run(parsed, builder)
    return bytes(machine.emit_object(parsed))
