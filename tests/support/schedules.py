"""What the scheduler makes of a program, which is also checked against NumPy."""

import numpy as np

import tenfuse
from tenfuse.backends.description import Request
from tenfuse.driver.pipeline import optimise, pipeline_for
from tenfuse.loopir.expressions import Apply
from tenfuse.loopir.statements import Nest, users_of, walk


class Scheduled:
    def __init__(self, function, *shapes):
        def arguments():
            rng = np.random.default_rng(0)
            return [rng.uniform(0.5, 1.5, shape) for shape in shapes]

        eager, compiled = arguments(), arguments()
        fast = tenfuse.jit(function, strict=True)
        want, got = function(*eager), fast(*compiled)
        for ours, theirs in zip([got, *compiled], [want, *eager]):
            if theirs is not None:
                np.testing.assert_allclose(ours, theirs, rtol=1e-11, atol=1e-12)
        self.kernels = fast.engine(*compiled).kernels
        graph = optimise(tenfuse.capture(function, *arguments()))
        self.program = pipeline_for("cpu", "x86-64-v4").schedule(Request(graph, None), graph)

    def stmts(self, kind):
        return [stmt for stmt in walk(self.program.body) if isinstance(stmt, kind)]

    def temporaries(self, space):
        return [b.shape for b in users_of(self.program.body) if b.space is space and b.shape]

    def count(self, function):
        scalars = [scalar for nest in self.stmts(Nest) for scalar in nest.scalars]
        return sum(isinstance(s, Apply) and s.function == function for s in scalars)
