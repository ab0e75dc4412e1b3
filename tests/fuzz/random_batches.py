"""Programs of the other families under `vmap`, which must agree with a Python loop over items."""

import copy
from dataclasses import dataclass

import numpy as np
from fuzz.cases import Case, Skipped, outcome
from fuzz.random_arrays import array_case
from fuzz.random_calls import call_case
from fuzz.random_gradients import gradient_case
from fuzz.random_loops import loop_case
from fuzz.random_reductions import reduction_case
from fuzz.random_trips import trip_case
from fuzz.random_views import view_case
from support.eager import flattened
from support.guarded import guarded

import tenfuse

_FAMILIES = array_case, call_case, gradient_case, loop_case, reduction_case, trip_case, view_case


@dataclass
class BatchCase(Case):
    seed: int = 0
    differentiates: bool = False

    def arguments(self):
        """The arguments, and their `in_axes`. Items are shuffles of the program's own arrays."""
        rng, arguments, axes = np.random.default_rng(self.seed), [], []
        size, given = rng.choice([1, 2, 3, 5, 19, 40]), self.calls[0]()
        arrays = [k for k, x in enumerate(given) if type(x) is np.ndarray and x.ndim]
        if not arrays:
            raise Skipped("there is no array to map over")
        mapped = {rng.choice(arrays), *(k for k in arrays if rng.random() < 0.4)}
        for k, argument in enumerate(given):
            axes.append(int(rng.integers(argument.ndim + 1)) if k in mapped else None)
            if k in mapped:
                items = [rng.permuted(argument) for _ in range(size)]
                argument = np.stack(items, axes[-1])
            arguments.append(argument.copy() if k in arrays else argument)
        return arguments, axes, size

    def check(self, side=None):
        function, (arguments, axes, size) = self.function(), self.arguments()
        if self.differentiates:
            function = tenfuse.value_and_grad(function, (0, 1, 3))

        def item(index):
            pairs = zip(arguments, axes)
            return [copy.deepcopy(x) if a is None else x.take(index, a) for x, a in pairs]

        wanted = [outcome(function, item(index))[0] for index in range(size)]
        got, after = outcome(tenfuse.vmap(function, axes), guarded(copy.deepcopy(arguments), side))
        errors = tuple(type(each) for each in wanted if isinstance(each, Exception))
        if isinstance(got, tenfuse.UnsupportedError):
            if isinstance(got.__cause__, tenfuse.UnsupportedError | OverflowError | None):
                raise Skipped(str(got))
            raise got
        if errors:
            assert isinstance(got, errors), f"{got!r} for {errors}"
            return
        if isinstance(got, Exception):
            raise got
        np.testing.assert_equal(list(after), arguments)
        for leaf, *items in zip(flattened(got), *map(flattened, wanted), strict=True):
            if isinstance(leaf, np.ndarray):
                _assert_close(leaf, np.stack(items))


def _assert_close(got, want):
    if want.dtype.kind not in "fc":
        np.testing.assert_array_equal(got, want, strict=True)
        return
    limit = float(np.finfo(want.dtype).eps) ** 0.5
    scale = max(np.abs(want).max(initial=0, where=np.isfinite(want)), 1)
    np.testing.assert_allclose(got, want, limit, limit * float(scale), strict=True)


def batch_case(random):
    family = random.choice(_FAMILIES)
    case, differentiates = family(random), family is gradient_case
    return BatchCase(
        case.source, case.calls, seed=random.randrange(2**32), differentiates=differentiates
    )
