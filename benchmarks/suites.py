"""The workloads. Outside programs are read from a checkout, and run as they are."""

import json
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from benchmarks.workload import OURS, Contender, Jax, Jitted, Workload, load_module
from tenfuse.examples import isoneutral


@dataclass
class Example(Workload):
    grid: tuple[int, int, int]
    name = "isoneutral example"

    def inputs(self):
        return list(isoneutral.make_inputs(self.grid))

    def contenders(self):
        program = isoneutral.isoneutral_mixing
        return {"NumPy": partial(Contender, program), OURS: partial(Jitted, program)}


@dataclass
class Pyhpc(Workload):
    """A folder under `benchmarks/` in dionhaefner/pyhpc-benchmarks."""

    folder: Path
    size: int

    @property
    def name(self):
        return self.folder.name

    def inputs(self):
        return list(load_module(self.folder / "__init__.py").generate_inputs(self.size))

    def contenders(self):
        def load(library):
            (path,) = self.folder.glob(f"*_{library}.py")
            return load_module(path).run

        return {
            "NumPy": lambda inputs: Contender(load("numpy"), inputs),
            OURS: lambda inputs: Jitted(load("numpy"), inputs),
            "Numba": lambda inputs: Contender(load("numba"), inputs),
            "JAX": partial(Jax, partial(load, "jax")),
        }


class TorchCompiled(Contender):
    def __init__(self, function, inputs):
        import torch

        from tenfuse.frontends.torch import backend

        def keeping_backend(*arguments, **settings):
            self.graphs.append(backend(*arguments, **settings))
            return self.graphs[-1]

        self.graphs = []
        settings = {"fullgraph": True, "options": {"strict": True}}
        super().__init__(torch.compile(function, backend=keeping_backend, **settings), inputs)

    def engines(self):
        return [engine for graph in self.graphs for engine in graph.engines]


@dataclass
class TorchGraph(Workload):
    """A module with `load_forward()` and `make_inputs(grid)`."""

    path: Path
    grid: tuple[int, int, int] | None
    reference = "eager"

    @property
    def name(self):
        return self.path.stem

    def inputs(self):
        make_inputs = load_module(self.path).make_inputs
        return make_inputs(self.grid) if self.grid else make_inputs()

    def contenders(self):
        forward = load_module(self.path).load_forward()
        return {"eager": partial(Contender, forward), OURS: partial(TorchCompiled, forward)}


@dataclass
class Npbench(Workload):
    """A file under `bench_info/` in spcl/npbench."""

    description: Path
    preset: str

    @property
    def name(self):
        return self.description.stem

    @cached_property
    def info(self):
        return json.loads(self.description.read_text())["benchmark"]

    def file(self, suffix):
        folder = self.description.parents[1] / "npbench/benchmarks" / self.info["relative_path"]
        return folder / f"{self.info['module_name']}{suffix}.py"

    def function(self, suffix):
        return getattr(load_module(self.file(suffix)), self.info["func_name"])

    def inputs(self):
        values = dict(self.info["parameters"][self.preset])
        if init := self.info.get("init"):
            initialise = getattr(load_module(self.file("")), init["func_name"])
            made = initialise(*(values[name] for name in init["input_args"]))
            names = init["output_args"]
            values.update(zip(names, made if len(names) > 1 else [made]))
        return [values[name] for name in self.info["input_args"]]

    def contenders(self):
        def in_place(kind, suffix, inputs):
            return kind(self.function(suffix), inputs)

        def functional(suffix, inputs):
            return Jax(partial(self.function, suffix), inputs)

        versions = {
            "NumPy": ("_numpy", partial(in_place, Contender)),
            OURS: ("_numpy", partial(in_place, Jitted)),
            "Numba": ("_numba_n", partial(in_place, Contender)),
            "Numba parallel": ("_numba_np", partial(in_place, Contender)),
            "Numba prange": ("_numba_npr", partial(in_place, Contender)),
            "JAX": ("_jax", functional),
            "JAX library": ("_jax_lib", functional),
        }
        return {
            name: partial(make, suffix)
            for name, (suffix, make) in versions.items()
            if self.file(suffix).exists()
        }

    def written(self):
        return [self.info["input_args"].index(name) for name in self.info["output_args"]]

    def smallest(self):
        return Npbench(self.description, "S")

    def close(self, got, expected):
        """The suite's own rule: close element by element, or else in norm."""
        limits = {"rtol": 1e-5, "atol": 1e-8, "norm_error": 1e-5} | self.info
        if np.allclose(got, expected, limits["rtol"], limits["atol"], equal_nan=True):
            return True
        if expected.dtype.kind not in "fc":
            return False
        return np.linalg.norm(got - expected) < limits["norm_error"] * np.linalg.norm(expected)
