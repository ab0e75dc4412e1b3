"""Loop nests as Triton kernels for NVIDIA GPUs, with a plan of how to launch them."""

from tenfuse.backends.gpu.attention import attend
from tenfuse.backends.gpu.program import Planned
from tenfuse.backends.gpu.sorting import argsort
from tenfuse.backends.gpu.targets import CudaTarget, resolve_target
from tenfuse.schedule.lower.rules import LoweringRules

__all__ = ["RULES", "CudaTarget", "Planned", "resolve_target"]

RULES = LoweringRules(argsort, attend, packs_operands=False)
