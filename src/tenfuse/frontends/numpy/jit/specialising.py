"""Decides which numbers a function is specialised on, and which are run-time values."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tenfuse.frontends.numpy.jit.capture import CaptureAttempt
from tenfuse.frontends.numpy.values.plan import CapturePlan


@dataclass
class Specialiser:
    """What the captures of one function have shown about its numbers, each named by its path."""

    varying: set[str] = field(default_factory=set)  # These have been seen to change.
    needed: set[str] = field(default_factory=set)  # These vary, but Python needs their values.

    def most_general(
        self,
        attempt: Callable[[CapturePlan], CaptureAttempt],
        earlier_numbers: Callable[[CaptureAttempt], Iterable[Mapping[str, Any]]],
    ) -> CaptureAttempt:
        """Captures with floats, and all numbers that have changed, as run-time values.

        Those that the program turns out to need the values of stay fixed. `earlier_numbers` gives
        the numbers that each variant for the same array types was compiled with.
        """
        plan = CapturePlan(frozenset(self.varying - self.needed))
        captured = attempt(plan)
        if captured.error and captured.context.inputs.varying and not captured.is_final:
            fixed = attempt(CapturePlan(floats_vary=False))
            if not fixed.error or fixed.where != captured.where:
                captured, plan = fixed, fixed.context.inputs.plan
        inputs = captured.context.inputs
        for numbers in earlier_numbers(captured):
            for path, value in inputs.numbers.items():
                if not _same_number(numbers.get(path, value), value):
                    self.varying.add(path)
        wanted = self.varying.intersection(inputs.numbers) - self.needed - inputs.varying
        one_by_one = [{path} for path in sorted(wanted)] if len(wanted) > 1 else []
        for paths in [wanted, *one_by_one]:
            if not paths <= plan.varying:
                general = attempt(replace(plan, varying=plan.varying | paths))
                if not general.error or (captured.error and general.where == captured.where):
                    captured, plan = general, general.context.inputs.plan
                elif len(paths) == 1:
                    self.needed |= paths
        return captured


def _same_number(a: Any, b: Any) -> bool:
    """A change of type does not count, since a guard on the type tells those calls apart."""
    return type(a) is not type(b) or bool(a == b) or (a != a and b != b)
