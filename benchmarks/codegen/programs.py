"""The programs whose code is compared, at the sizes that the benchmarks use."""

import inspect
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

import tenfuse
from benchmarks.gradients import Halving, Heat
from benchmarks.suites import Example, Npbench, Pyhpc
from benchmarks.workload import OURS, Workload
from tenfuse.examples import heat

# Compiles a program without running it.
Builder: TypeAlias = Callable[[], "tenfuse.Engine"]


def programs(npbench: Path | None, pyhpc: Path | None) -> dict[str, Builder]:
    """Each program by "group/name". The paths are checkouts of those suites."""
    found: dict[str, Builder] = {
        "examples/isoneutral": partial(_jitted, Example((160, 160, 32))),
        "examples/heat": _heat,
        "examples/tiles": _tiles,
        "examples/generate": _generate,
        "gradients/halving": partial(_jitted, Halving()),
        "gradients/heat": partial(_jitted, Heat(48)),
    }
    for name in ("demucs", "resnet50", "minilm", "distilgpt2"):
        found[f"networks/{name}"] = partial(_network, name)
    found["networks/resnet50_winograd"] = partial(_network, "resnet50", winograd=True)
    found["networks/minilm_any_size"] = _minilm_any_size
    for file in sorted(pyhpc.glob("benchmarks/*/*_numpy.py")) if pyhpc else ():
        found[f"pyhpc/{file.parent.name}"] = partial(_jitted, Pyhpc(file.parent, 2**20))
    for file in sorted(npbench.glob("bench_info/*.json")) if npbench else ():
        found[f"npbench/{file.stem}"] = partial(_jitted, Npbench(file, "M"))
    return found


def _jitted(workload: Workload) -> "tenfuse.Engine":
    (engine,) = workload.contenders()[OURS](workload.inputs()).engines()
    return engine


def _heat() -> "tenfuse.Engine":
    return tenfuse.jit(heat.misfit, strict=True).engine(*Heat(48).inputs())


def _tiles() -> "tenfuse.Engine":
    from tenfuse.examples import tiles

    return tiles.diffuse.engine(np.zeros((1024, 1024)))


def _generate() -> "tenfuse.Engine":
    from tenfuse.examples import generate

    return generate.build_step(_untrained("distilgpt2")[0].model)


def _network(name: str, winograd: bool = False) -> "tenfuse.Engine":
    model, inputs = _untrained(name)
    # Before there was such a setting, Winograd's algorithm was always allowed.
    has_setting = "winograd" in inspect.signature(tenfuse.build).parameters
    return tenfuse.build(model, *inputs, **({"winograd": winograd} if has_setting else {}))


def _minilm_any_size() -> "tenfuse.Engine":
    sizes = tenfuse.Dim("batch", min=1, max=16), tenfuse.Dim("length", min=1, max=512)
    tokens = tenfuse.fake(sizes, np.int64)
    return tenfuse.build(_untrained("minilm")[0], tokens, tokens)


def _untrained(name: str) -> tuple[Any, list[Any]]:
    import torch

    from benchmarks import models

    torch.manual_seed(0)
    make = models.NETWORKS[name]
    model, inputs = make() if name == "demucs" else make(models.untrained)
    return model.requires_grad_(False), inputs
