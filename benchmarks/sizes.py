"""One engine for all sizes against an engine for each, at a small and a large size."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import tenfuse
from tenfuse import Dim

Shape = tuple[int, ...]
_BATCH_SECONDS = 0.02  # Short calls are timed in batches of about this long.


class Program(NamedTuple):
    """`make` gives the program. Each of its arguments is an array of `dtype` and of one shape."""

    make: Callable[[], Any]
    dtype: type[np.generic]
    general: tuple[int | Dim, ...]
    shapes: Sequence[Shape]
    arguments: int = 1

    def examples(self, shape: Shape) -> list[Any]:
        rng = np.random.default_rng(0)
        if self.dtype is np.int64:
            return [rng.integers(1000, 2000, shape), np.ones(shape, np.int64)]
        return [rng.normal(size=shape).astype(self.dtype)]

    def built(self, program: Any, shape: Sequence[int | Dim]) -> tenfuse.Engine:
        return tenfuse.build(program, *[tenfuse.fake(shape, self.dtype)] * self.arguments)


class Row(NamedTuple):
    """Each pair is the fixed engine's figure and then the general one's."""

    shape: Shape
    seconds: Sequence[float]
    scratch_bytes: Sequence[int]

    def __str__(self) -> str:
        (fixed, general), (least, scratch) = self.seconds, self.scratch_bytes
        return (
            f"{' x '.join(map(str, self.shape)):>20}{1e3 * fixed:11.4f} ms{general / fixed:7.2f}x"
            f"{least:14,} bytes{scratch / least if least else float(not scratch):7.2f}x"
        )


def stencil(u: Any) -> Any:
    return 0.2 * (u[1:-1, 1:-1] + u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])


def diffusion(u: Any) -> Any:
    u = u.copy()
    for _ in range(10):
        u[1:-1, 1:-1] = stencil(u)
    return u


def few_rows(x: Any) -> Any:
    return x[:10].sum(axis=0)


def upsampler() -> Any:
    """Inverted residual blocks, as in MobileNet, on the way down and up again."""
    import torch
    from torch import nn

    def block(before: int, after: int, stride: int = 1) -> list[nn.Module]:
        wide = 4 * before
        depthwise = nn.Conv2d(wide, wide, 3, stride, 1, groups=wide)
        layers = nn.Conv2d(before, wide, 1), nn.ReLU6(), depthwise, nn.ReLU6()
        return [*layers, nn.Conv2d(wide, after, 1)]

    torch.manual_seed(0)
    down = [nn.Conv2d(3, 16, 3, 2, 1), nn.ReLU(), *block(16, 32, 2), *block(32, 32)]
    up = [nn.Upsample(scale_factor=2, mode="bilinear"), nn.Conv2d(32, 16, 3, 1, 1), nn.ReLU()]
    return nn.Sequential(*down, *up, nn.Upsample(scale_factor=2), nn.Conv2d(16, 3, 3, 1, 1)).eval()


def minilm() -> Any:
    from transformers import AutoModel

    model = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    return lambda ids, mask: model(input_ids=ids, attention_mask=mask).last_hidden_state


_GRID = Dim("rows", min=3), Dim("columns", min=3)
_IMAGES = Dim("batch"), 3, Dim("height"), Dim("width")
PROGRAMS = {
    "stencil": Program(lambda: stencil, np.float64, _GRID, [(32, 32), (500, 500), (3000, 3000)]),
    "diffusion": Program(
        lambda: diffusion, np.float64, _GRID, [(32, 32), (500, 500), (2000, 2000)]
    ),
    "rows": Program(lambda: few_rows, np.float64, _GRID, [(100, 64), (20000, 1000)]),
    "upsampler": Program(upsampler, np.float32, _IMAGES, [(1, 3, 64, 64), (1, 3, 640, 640)]),
    "minilm": Program(minilm, np.int64, (Dim("batch"), Dim("length")), [(1, 16), (8, 128)], 2),
}


def compared(engines: Sequence[tenfuse.Engine], arguments: Sequence[Any], repeats: int) -> Row:
    """Checks that the two engines agree, and times them in turn."""

    def seconds(engine: tenfuse.Engine, calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            engine(*arguments)
        return (time.perf_counter() - start) / calls

    want, got = (engine(*arguments) for engine in engines)
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)
    calls = max(int(_BATCH_SECONDS / seconds(engines[0], 2)), 1)
    rounds = [[seconds(engine, calls) for engine in engines] for _ in range(repeats)]
    medians = [statistics.median(samples) for samples in zip(*rounds)]
    return Row(arguments[0].shape, medians, [engine.scratch_bytes for engine in engines])


def race(name: str, repeats: int) -> list[Row]:
    return list(_rows(PROGRAMS[name], repeats))


def _rows(spec: Program, repeats: int) -> Iterator[Row]:
    program = spec.make()
    general = spec.built(program, spec.general)
    for shape in spec.shapes:
        yield compared([spec.built(program, shape), general], spec.examples(shape), repeats)
