"""Programs with effects, which must agree with NumPy in all that shows, also if they raise."""

import contextlib
import io
import traceback
import warnings
from dataclasses import dataclass
from unittest import mock

import numpy as np
from fuzz.cases import Case, Skipped, assert_agree, outcome
from support.eager import flattened
from support.overrides import overriding

import tenfuse
from tenfuse.frontends.numpy.jit import recovery

CALLS = []  # What `opaque` has been given.


def opaque(x, out):
    CALLS.append(float(x.flat[0]))
    out[...] = x + len(CALLS) + np.random.randint(3)
    return x.sum() + len(CALLS)


@tenfuse.register_fake(opaque, writes=["out"])
def _(x, out):
    return x.sum()


def observe(function, arguments):
    """The outcome; and what was printed and called, and the next random numbers."""
    CALLS.clear()
    np.random.seed(0)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        result, arguments = outcome(function, arguments)
    generators = [x for x in arguments if isinstance(x, np.random.Generator)]
    others = tuple(x for x in arguments if not isinstance(x, np.random.Generator))
    draws = [generator.random() for generator in (np.random, *generators)]
    return (result, others), (printed.getvalue(), list(CALLS), draws)


@dataclass
class ObservedCase(Case):
    """It runs under plain `jit`, since a deoptimisation may end in an eager run."""

    unwinds: bool = False  # Whether even a short run that raises is repeated by compiled code.
    logs: bool = False  # Whether even a small argument is saved element by element.
    errors = (IndexError, ZeroDivisionError, AssertionError)  # What its checks may raise.

    def check(self, side=None):
        eager = self.function()
        compiled, outcomes = tenfuse.jit(eager), []
        with (
            mock.patch.object(recovery, "_LONGEST_REPLAYED", 0 if self.unwinds else np.inf),
            overriding("undo.always_copied=0" if self.logs else ""),
            mock.patch.object(warnings, "warn_explicit") as fallback,
        ):
            try:
                compiled.engine(*self.calls[0]())
            except Exception as error:
                refusal = error
            else:
                refusal = None
            for make in self.calls:
                want, wanted_effects = observe(eager, make())
                outcomes.append(want[0])
                tenfuse.set_num_threads(3)
                got, effects = observe(compiled, make())
                assert_agree(got, want, self.tolerance, identities=not self.joins_whole_views)
                assert effects == wanted_effects, f"{effects} for {wanted_effects}"
                assert _layouts(got) == _layouts(want), "arrays lie otherwise in memory"
                if isinstance(want[0], KeyError):
                    assert got[0].args == want[0].args
        for (message, *_), _ in fallback.call_args_list:
            assert "only the compiled code" not in message, message
        if refusal:
            # A capture cannot see a run-time check fail, so it may reach a later error.
            is_later = isinstance(outcomes[0], Exception) and isinstance(refusal, self.errors)
            is_honest = isinstance(refusal, tenfuse.UnsupportedError) or is_later
            is_honest |= type(refusal) in map(type, outcomes) or _is_raised_by_program(refusal)
            assert is_honest, f"the capture itself has broken: {refusal!r}"
            raise Skipped(repr(refusal))


def _is_raised_by_program(error):
    """A wrong guess of a library call's types can lead a capture to a `raise` of the program's."""
    return traceback.extract_tb(error.__traceback__)[-1].filename.startswith("<generated")


def _layouts(tree):
    arrays = [x for x in flattened(tree) if isinstance(x, np.ndarray) and x.size > 1]
    long = [[stride for n, stride in zip(x.shape, x.strides) if n > 1] for x in arrays]
    return [np.argsort(np.abs(strides)).tolist() for strides in long]
