"""Times the likeliest tilings of each large product on the GPU at hand, and remembers the best."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from itertools import pairwise

from tenfuse.backends.gpu.kernels import write_kernel
from tenfuse.backends.gpu.matmul import Product, Tiles, factors_of, likely_tiles
from tenfuse.backends.gpu.source import Source
from tenfuse.backends.gpu.targets import Target, build
from tenfuse.cache import cached
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.sizes import symbols_in
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.statements import LoopProgram, Nest, walk
from tenfuse.runtime.cuda.device import Device
from tenfuse.runtime.cuda.plan import SCRATCH_POINTERS, KernelImage
from tenfuse.schedule.matmul.factors import Factors

_LEAST_WORK = 1 << 30  # Multiplications times the bytes of a factor: some ten microseconds.
_CANDIDATES = 4
_LAUNCHES, _ROUNDS = 8, 3


class _Trial:
    """One way to run a product, as a kernel of its own."""

    def __init__(self, nest: Nest, factors: Factors, tiles: Tiles, tf32: bool) -> None:
        product, source = Product(nest, factors, tiles, tf32), Source(Buffer(INT64, (), ()), {})
        self.kernel = write_kernel(source, [nest], lambda _: product, guarded=False)
        self.tiles, self.blocks = tiles, product.blocks
        self.buffers = [each for each in source.parameters if isinstance(each, Buffer)]


def tuned_tiles(program: LoopProgram, target: Target, tf32: bool) -> dict[Nest, Tiles]:
    """The best tiles for the products that are worth timing."""
    contests: dict[Nest, list[_Trial]] = {}
    for nest in walk(program.body) if target.tuned_on else ():
        if isinstance(nest, Nest) and (factors := factors_of(nest)) and _is_worth(nest, factors):
            choices = likely_tiles(nest, factors)[:_CANDIDATES]
            contests[nest] = [_Trial(nest, factors, tiles, tf32) for tiles in choices]
    built = build(target, {t.kernel: "trial" for trials in contests.values() for t in trials})

    def winner(trials: Sequence[_Trial]) -> Tiles:
        def race() -> bytes:
            times = [_time(open_device(target), trial, *built[trial.kernel]) for trial in trials]
            return bytes([times.index(min(times))])

        return trials[cached(f"tiles {target} {[t.kernel for t in trials]}", race)[0]].tiles

    return {nest: winner(trials) for nest, trials in contests.items()}


def open_device(target: Target) -> Device:
    from tenfuse.runtime.cuda import driver

    return driver.Gpu(driver.current_ordinal(), target.name)


def _is_worth(nest: Nest, factors: Factors) -> bool:
    """Trials run on garbage, so no address may depend on what memory holds."""
    is_fixed = symbols_in(*nest.integers, *nest.extents) <= set(nest.axes)
    return is_fixed and nest.points * factors.x.dtype.itemsize >= _LEAST_WORK


def _time(device: Device, trial: _Trial, code: bytes, shared_bytes: int) -> float:
    queue, types, threads = device.queue(), list(trial.kernel.parameters), 32 * trial.kernel.warps
    kernel = device.load(KernelImage("trial", 0, len(code), types, threads, shared_bytes), code)
    addresses = []
    for buffer in trial.buffers:
        before = -buffer.span[0] * buffer.dtype.itemsize
        before += -before % 256
        addresses.append(queue.allocate(before + buffer.nbytes) + before)
    slots = [ctypes.c_int64(address) for address in (*addresses, *[0] * SCRATCH_POINTERS)]
    launch = queue.launcher(kernel, trial.blocks, list(map(ctypes.addressof, slots)))

    def launches(stream: int) -> None:
        for _ in range(_LAUNCHES):
            launch(stream)

    stream = queue.begin(None)
    try:
        replay, events = queue.recorded(launches), []
        for _ in range(1 + _ROUNDS):
            replay(stream)
            events.append(queue.event(stream))
    finally:
        queue.end(stream)
    return min(queue.between(*pair) for pair in pairwise(events))
