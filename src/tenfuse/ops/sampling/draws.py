"""The primitive for a draw, and the library call that defines each kind."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import ModuleType
from typing import Any, Self, TypeAlias

import numpy as np

from tenfuse.cost_model.fixed import DRAW_WORK
from tenfuse.ir.dtypes import FLOAT32, DType
from tenfuse.ir.graph import ArrayType
from tenfuse.ir.sizes import Size, Symbol, product, symbols_in
from tenfuse.ops.operation import Substitution, substitute_type
from tenfuse.ops.routines import Routine
from tenfuse.ops.sampling import arrays, continuous, discrete, standard_library
from tenfuse.ops.sampling.source import Api, Bits, Field

Sampler: TypeAlias = Callable[..., Any]

# What samplers call in NumPy's C API.
_CALLED = (
    *("beta", "binomial", "bounded_uint64", "bounded_uint64_fill", "interval", "poisson"),
    *("standard_normal", "standard_normal_f", "standard_exponential", "standard_exponential_f"),
    *arrays.NARROW_FILLS.values(),
)
_EXPORTED = {"laplace", "gumbel", "logistic", "triangular", "vonmises"}
_EXPORTED_FOR_GENERATOR = {
    *("f", "noncentral_chisquare", "noncentral_f", "standard_cauchy", "pareto", "weibull", "power"),
    *("rayleigh", "wald", "negative_binomial", "geometric", "zipf", "hypergeometric", "logseries"),
}


def extern_name(name: str) -> str:
    return f"export:numpy.random._generator:random_{name}"


@dataclass(frozen=True)
class Draw(Routine):
    """`(record, *extents, *parameters)`: advances a generator, and gives an array of draws.

    `record` is the address of the generator's `Field`s, and `extents` are the result's. Unless the
    sampler `fills` an array, it makes one draw, and each parameter is 0-d or like the result.
    """

    api: Api
    bits: Bits
    method: str  # The name of the sampler.
    result: ArrayType
    spare: tuple[ArrayType, ...] = ()  # The scratch arrays.

    has_effect = True

    @property
    def label(self) -> str:
        owner = "random" if self.api is Api.PYTHON else f"numpy.random.{self.api.value.__name__}"
        return f"{owner}.{self.method}"

    @property
    def is_exported(self) -> bool:
        """Whether the sampler is NumPy's C function of the same name."""
        is_shared = self.api is not Api.PYTHON and self.method in _EXPORTED
        return is_shared or (self.api is Api.GENERATOR and self.method in _EXPORTED_FOR_GENERATOR)

    @property
    def sampler(self) -> Sampler:
        """For a draw that is not exported."""
        homes: list[ModuleType] = [standard_library] if self.api is Api.PYTHON else []
        homes += [continuous, discrete, arrays]
        return next(vars(x)[self.method] for x in homes if self.method in vars(x))  # type: ignore[no-any-return]

    @property
    def fills(self) -> bool:
        return not self.is_exported and self.sampler.__module__ == arrays.__name__

    @property
    def externs(self) -> tuple[str, ...]:
        names = (self.method,) if self.is_exported else () if self.api is Api.PYTHON else _CALLED
        return tuple(map(extern_name, names))

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        return [self.result]

    @property
    def reads(self) -> frozenset[Symbol]:
        return symbols_in(*(extent for type_ in self.spare for extent in type_.shape))

    def substitute(self, values: Substitution) -> Self:
        result, *spare = (substitute_type(each, values) for each in (self.result, *self.spare))
        return replace(self, result=result, spare=tuple(spare))

    def scratch(self, *operands: ArrayType) -> Sequence[ArrayType]:
        return self.spare

    def work(self, *operands: ArrayType) -> Size:
        return DRAW_WORK * product(self.result.shape) + sum(product(x.shape) for x in self.spare)

    def evaluate(self, *operands: Any) -> Sequence[Any]:
        record, rank = int(operands[0]), len(self.result.shape)
        generator = ctypes.py_object.from_address(record + 8 * Field.GENERATOR).value
        shape = tuple(map(int, operands[1 : 1 + rank]))
        return [self.by_library(generator, shape, *operands[1 + rank :])]

    def by_library(self, generator: Any, shape: tuple[int, ...], *parameters: Any) -> Any:
        given, dtype = [x if x.ndim else x.item() for x in parameters], self.result.dtype
        calls = _PYTHONS if self.api is Api.PYTHON else _numpys(dtype)
        if self.method in calls:
            return np.array(calls[self.method](generator, shape, *given), dtype).reshape(shape)
        method = getattr(generator, self.method.removesuffix("_float32"))
        if self.api is not Api.PYTHON:
            method = partial(method, size=shape, **({"dtype": dtype} if dtype == FLOAT32 else {}))
        return np.array(method(*given), dtype)

    def __repr__(self) -> str:
        return f"draw[{self.label}]"


def _numpys(dtype: DType) -> dict[str, Callable[..., Any]]:
    """The calls for the samplers that are not just a method of the same name."""

    def integers(g: Any, shape: Any, low: Any, last: Any) -> Any:
        if isinstance(g, np.random.RandomState):
            return g.randint(low, last + 1, shape, dtype)
        return g.integers(low, last, shape, dtype, endpoint=True)

    return {
        "integers": integers,
        "many_integers": integers,
        "randoms": lambda g, shape: g.random(shape),
        "standard_normals": lambda g, shape: g.standard_normal(shape),
        "permutation": lambda g, shape: g.permutation(*shape),
        "weighted": lambda g, shape, p: g.choice(len(p), shape, p=_as_given(p)),
        "weighted_distinct": lambda g, shape, p: g.choice(len(p), shape, False, _as_given(p)),
        "distinct": lambda g, shape, n, shuffles: g.choice(n, shape, False, shuffle=shuffles),
        "dirichlet": lambda g, shape, alpha: g.dirichlet(alpha, shape[:-1]),
        "multinomial": lambda g, shape, n, p: g.multinomial(n, p, shape[:-1]),
        "exported_multinomial": lambda g, shape, n, p: g.multinomial(n, p, shape[:-1]),
    }


def _as_given(p: Any) -> Any:
    """Probabilities in the narrowest type that holds them, for which NumPy is the most lenient."""
    return next(x for x in (p.astype(np.float32), p) if np.array_equal(x, p, equal_nan=True))


def _shuffled(g: Any, shape: Any) -> list[int]:
    g.shuffle(order := list(range(*shape)))
    return order


_PYTHONS: dict[str, Callable[..., Any]] = {
    "gauss": lambda g, _: g.gauss(-0.0, 1.0),
    "normalvariate": lambda g, _: g.normalvariate(-0.0, 1.0),
    "standard_exponential": lambda g, _: g.expovariate(1.0),
    "permutation": _shuffled,
    "sample": lambda g, shape, n: g.sample(range(n), *shape),
    "choices": lambda g, shape, n: g.choices(range(n), k=shape[0]),
    "weighted_choices": lambda g, shape, sums: g.choices(
        range(len(sums)), cum_weights=sums.tolist(), k=shape[0]
    ),
}
