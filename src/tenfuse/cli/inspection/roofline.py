"""How far each kernel is from the limits of this machine, as measured now."""

from typing import Any

import numpy as np

import tenfuse
from tenfuse.cli.inspection.facts import Facts

# A kernel is held to the bandwidth of the smallest cache that its data may be in.
_WORKING_SETS = (2**15, 2**19, 2**23, 2**28)
_GPU_SIDE = 4096


def add_roofline(report: Facts) -> None:
    """Gives `report` the limits, and each timed kernel the share of its `roofline` reached."""
    limits = _gpu_limits(report) if report["device"] == "cuda" else _cpu_limits(report)
    report["limits"], buffers = limits, report["memory"]["buffers"]
    for kernel in report["kernels"]:
        if kernel["kind"] == "host" or kernel["flops_per_second"] is None:
            continue
        is_double = any(buffers[n]["dtype"] == "float64" for n in kernel["writes"])
        rates = [rate for size, rate in limits["bytes_per_second"] if size <= kernel["bytes_moved"]]
        peak_flops = limits["flops_per_second"] / (2 if is_double else 1)
        bandwidth = rates[-1] if rates else limits["bytes_per_second"][0][1]
        shares = {
            "compute": kernel["flops_per_second"] / peak_flops,
            "memory": kernel["bytes_per_second"] / bandwidth,
        }
        kernel["bound"] = max(shares, key=shares.__getitem__)
        kernel["roofline"] = shares[kernel["bound"]]


def _cpu_limits(report: Facts) -> Facts:
    from tenfuse.backends.cpu.peaks import peak_bandwidth, peak_flops

    threads = report["threads"]
    return {
        "flops_per_second": peak_flops(threads),
        "bytes_per_second": [(size, peak_bandwidth(size, threads)) for size in _WORKING_SETS],
    }


def _gpu_limits(report: Facts) -> Facts:
    """What our own kernels reach on a large product and a large copy."""
    square = np.ones((64 if report["target"][:3] != "sm_" else _GPU_SIDE,) * 2, np.float32)

    def best(function: Any, rate: str) -> float:
        engine = tenfuse.build(function, square, device="cuda", precision=report["precision"])
        return max(getattr(row, rate) or 0.0 for row in engine.profile(square, runs=3))

    return {
        "flops_per_second": best(lambda a: a @ a, "flops_per_second"),
        "bytes_per_second": [(square.nbytes, best(lambda a: a + 1, "bytes_per_second"))],
    }
