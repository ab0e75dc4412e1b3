"""Times the likeliest tilings of each large product on the GPU at hand, and remembers the best."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from itertools import pairwise

from tenfuse.backends.gpu.builder import KernelBuilder
from tenfuse.backends.gpu.emitter import is_inside
from tenfuse.backends.gpu.kernels import Binary, emit_kernel
from tenfuse.backends.gpu.matmul import MatMulConfig, TiledMatMul, factors_of, likely_configs
from tenfuse.backends.gpu.overlap import ALLOCATION_ALIGNMENT
from tenfuse.backends.gpu.targets import CudaTarget, build
from tenfuse.cache import cached
from tenfuse.cost_model.gpu import AutotuningCosts, GpuCostModel
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.estimates import estimate
from tenfuse.ir.sizes import symbols_in
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.statements import Nest
from tenfuse.runtime.cuda.device import Device
from tenfuse.runtime.cuda.plan import SCRATCH_POINTERS

_NAME = "trial"


class _Trial:
    """One tiling of a product, as a kernel of its own, at typical sizes."""

    def __init__(self, tiling: TiledMatMul) -> None:
        builder = KernelBuilder(Buffer(INT64, (), ()), {})
        self.kernel = emit_kernel(builder, [tiling.nest], lambda _: tiling, guarded=False)
        self.config, self.blocks = tiling.config, estimate(tiling.blocks)
        self.parameters = list(builder.parameters)


def fastest_configs(
    nests: Sequence[Nest], target: CudaTarget, tf32: bool, costs: GpuCostModel
) -> dict[Nest, MatMulConfig]:
    """The winner for each of `nests` that is a product worth timing."""
    if not target.tuned_on:
        return {}
    trials = {nest: found for nest in nests if (found := _trials_of(nest, tf32, costs))}
    names = {trial.kernel: _NAME for rivals in trials.values() for trial in rivals}
    binaries = build(target, names, costs.gpu)

    def winner(rivals: Sequence[_Trial]) -> MatMulConfig:
        def race() -> bytes:
            times = [
                time_trial(open_device(target), trial, binaries[trial.kernel], costs.autotuning)
                for trial in rivals
            ]
            return bytes([times.index(min(times))])

        (position,) = cached(f"tiles {target} {[trial.kernel for trial in rivals]}", race)
        return rivals[position].config

    return {nest: winner(rivals) for nest, rivals in trials.items()}


def open_device(target: CudaTarget) -> Device:
    from tenfuse.runtime.cuda import driver

    return driver.Gpu(driver.current_ordinal(), target.name)


def _trials_of(nest: Nest, tf32: bool, costs: GpuCostModel) -> list[_Trial]:
    factors = factors_of(nest, costs.matmul)
    if not factors or nest.points * factors.x.dtype.itemsize < costs.autotuning.min_work:
        return []
    # Trials run on garbage, so no address may depend on what memory holds.
    layouts = (buffer.symbols for buffer in nest.accesses_to)
    sizes = symbols_in(*nest.integers, *nest.extents).union(*layouts).difference(nest.axes)
    if any(symbol.typical is None for symbol in sizes):
        return []
    # Nor has any check passed, and the typical sizes might fail one that keeps a store inside.
    if sizes and not all(s.buffer.is_empty or is_inside(s.buffer, s.index) for s in nest.stores):
        return []
    configs = likely_configs(nest, factors, costs)[: costs.autotuning.candidates]
    return [_Trial(TiledMatMul(nest, factors, config, tf32, costs)) for config in configs]


def time_trial(device: Device, trial: _Trial, binary: Binary, costs: AutotuningCosts) -> float:
    """The least time that a few launches in a row take."""
    queue, values = device.queue(), []
    kernel = device.load(trial.kernel.image(_NAME, 0, binary), binary.code)
    for each in trial.parameters:
        if isinstance(each, Buffer):
            before = estimate(-each.span[0]) * each.dtype.itemsize  # Negative strides reach back.
            before += -before % ALLOCATION_ALIGNMENT
            values.append(queue.allocate(before + each.usual_bytes) + before)
        else:
            values.append(estimate(each.expr))
    slots = [ctypes.c_int64(value) for value in (*values, *[0] * SCRATCH_POINTERS)]
    launch = queue.launcher(kernel, trial.blocks, list(map(ctypes.addressof, slots)))

    def launches(stream: int) -> None:
        for _ in range(costs.launches):
            launch(stream)

    stream = queue.begin(None)
    try:
        replay, events = queue.recorded(launches), []
        for _ in range(1 + costs.rounds):  # The first warms up.
            replay(stream)
            events.append(queue.event(stream))
    finally:
        queue.end(stream)
    return min(queue.between(*pair) for pair in pairwise(events))
