"""`np.poly1d`: a polynomial whose coefficients, highest power first, are one array."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import as_array, python_type
from tenfuse.decompositions.polynomials import without_leading_zeros
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.tracing.array import FakeScalar
from tenfuse.tracing.wrapper import ArrayWrapper


def _numpy(function: Any, /, *args: Any, **keywords: Any) -> Any:
    return current_context().evaluator.call(function, *args, **keywords)


def make_poly1d(c_or_r: Any, r: bool = False, variable: str | None = None) -> Poly1d:
    if isinstance(c_or_r, Poly1d):
        return Poly1d(c_or_r.description if variable is None else variable, c_or_r.array)
    coefficients = np.atleast_1d(as_array(_numpy(np.poly, c_or_r) if r else c_or_r))
    if coefficients.ndim > 1:
        raise ValueError("Polynomial must be 1d only.")
    return Poly1d("x" if variable is None else variable, without_leading_zeros(coefficients))


class Poly1d(ArrayWrapper):
    description: str  # The name of its variable.

    @staticmethod
    def realised(description: str, array: Any) -> Any:
        polynomial = np.poly1d([1], variable=description)
        vars(polynomial)["coeffs"] = array
        return polynomial

    @property
    def eager_type(self) -> type:
        return np.poly1d

    @property
    def length(self) -> Any:
        return self.array.size - 1

    def attributes(self) -> dict[Hashable, Callable[[], Any]]:
        return {
            **dict.fromkeys(("coeffs", "coef", "coefficients", "c"), lambda: self.array),
            **dict.fromkeys(("order", "o"), lambda: self.length),
            **dict.fromkeys(("roots", "r"), partial(_numpy, np.roots, self.array)),
            "deriv": lambda: partial(self.given_to, np.polyder, self),
            "integ": lambda: self.integ,
        }

    def integ(self, m: int = 1, k: Any = 0) -> Any:
        return self.given_to(np.polyint, self, m, k)

    def __call__(self, val: Any) -> Any:
        return _numpy(np.polyval, self.array, val)

    def __getitem__(self, power: Any) -> Any:
        is_held = (power >= 0) & (power <= self.length)
        return np.where(is_held, self.array[(self.length - power) * is_held], 0)[()]

    def __iter__(self) -> Iterator[Any]:
        return iter(as_array(self.array))

    def __copy__(self) -> Poly1d:
        return Poly1d(self.description, self.array)

    def __neg__(self) -> Poly1d:
        return make_poly1d(-self.array)

    def _combined(self, function: Any, other: Any, reflected: bool = False) -> Poly1d:
        if type(other) is not Poly1d and not (python_type(other) or isinstance(other, FakeScalar)):
            self.refuse("this arithmetic")
        if reflected and not python_type(other):  # NumPy's scalars make an array of it.
            self.refuse("arithmetic with a NumPy scalar on the left")
        if function is np.polymul and type(other) is not Poly1d:
            return make_poly1d(self.array * other)
        pair = self.array, make_poly1d(other).array
        return make_poly1d(_numpy(function, *pair[:: -1 if reflected else 1]))

    def given_to(self, function: Any, /, *args: Any, **keywords: Any) -> Any:
        if not args or args[0] is not self or any(isinstance(x, ArrayWrapper) for x in args[1:]):
            return super().given_to(function)
        if function in (np.polyder, np.polyint):
            return make_poly1d(_numpy(function, self.array, *args[1:], **keywords))
        if function in (np.polyval, np.roots, np.array):
            return _numpy(function, self.array, *args[1:], **keywords)
        return super().given_to(function)


def _arithmetic(function: Any, reflected: bool) -> Callable[[Poly1d, Any], Poly1d]:
    return lambda self, other: self._combined(function, other, reflected)


for _name, _function in (("add", np.polyadd), ("sub", np.polysub), ("mul", np.polymul)):
    for _side in ("", "r", "i"):
        setattr(Poly1d, f"__{_side}{_name}__", _arithmetic(_function, _side == "r"))
