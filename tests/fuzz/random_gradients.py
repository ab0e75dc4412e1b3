"""Random smooth programs of loops and branches, whose derivatives must match finite differences."""

import re
from dataclasses import dataclass

import numpy as np
from fuzz.cases import Case, Skipped
from fuzz.random_loops import Writer, random_arguments
from support.guarded import guarded

import tenfuse

_SIZE, _VARIED = 12, (0, 1, 3, 4)


class _SmoothWriter(Writer):
    def mixed(self, operand):
        terms = [operand() for _ in range(self.pick(1, 2, 2, 3))]
        return f"{self.pick('np.sin', 'np.tanh')}({self.pick(' + ', ' * ').join(terms)})"

    def program(self):
        source = re.sub(r" % (5|11|13)\b", " * 0.3", super().program())
        source = re.sub(r"> (2|8|14)\b", lambda match: f"> {int(match[1]) / 20 - 0.3:.2f}", source)
        total = r"return x @ \2 + np.sin(A).sum() + (A * B.T).sum() + \3 * y[3] + \4"
        return re.sub(r"return (x), (y), A, B, (.), (.)", total, source)


@dataclass
class GradientCase(Case):
    checkpoint: bool = False

    def check(self, side=None):
        function, (make,) = self.function(), self.calls
        rng = np.random.default_rng(0)
        directions = [rng.normal(size=make()[n].shape) for n in _VARIED]

        def moved(step):
            arguments = make()
            for n, direction in zip(_VARIED, directions):
                arguments[n] += step * direction
            return function(*arguments)

        try:
            fine, coarse = ((moved(h) - moved(-h)) / (2 * h) for h in (1e-6, 1e-5))
        except (IndexError, ValueError) as error:
            raise Skipped("the program raises") from error
        if not abs(fine - coarse) < 1e-6 * (1 + abs(fine)):
            raise Skipped("the program is not smooth here")
        slope = tenfuse.value_and_grad(function, _VARIED, checkpoint=self.checkpoint)
        arguments = guarded(make(), side)
        try:
            value, gradients = slope(*arguments)
        except tenfuse.UnsupportedError as error:
            raise Skipped(str(error)) from error
        np.testing.assert_equal(list(arguments), make())
        np.testing.assert_allclose(value, moved(0), 1e-8, 1e-8)
        np.testing.assert_allclose(sum(map(np.vdot, gradients, directions)), fine, 1e-5, 1e-5)


def gradient_case(random):
    seed = random.randrange(2**32)

    def arguments():
        *arrays, p, k = random_arguments(seed, _SIZE)
        rng = np.random.default_rng(seed)
        return [*(rng.uniform(-1, 1, array.shape) for array in arrays), p, k]

    source = _SmoothWriter(random, _SIZE).program()
    return GradientCase(source, [arguments], checkpoint=random.random() < 0.2)
