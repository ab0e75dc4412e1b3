"""The choices that the scheduler makes for one program, and the overrides that replace them.

`TENFUSE_OVERRIDE="cpu.l2_bytes=262144 threads.min_work=0 matmul2.depth=128"` sets a fact about the
hardware, a threshold, and one knob of the third matrix product that is scheduled.
"""

import os
import re
from collections.abc import Callable, Mapping
from typing import TypeAlias

Overrides: TypeAlias = Mapping[str, Mapping[str, float]]  # By the names before and after the dot.


def read_overrides() -> Overrides:
    overrides: dict[str, dict[str, float]] = {}
    for setting in os.environ.get("TENFUSE_OVERRIDE", "").replace(",", " ").split():
        if not (match := re.fullmatch(r"(\w+)\.(\w+)=(\d+(\.\d+)?)", setting)):
            raise ValueError(f"TENFUSE_OVERRIDE has {setting!r}, which is not GROUP.NAME=NUMBER")
        group, name, number, fraction = match.groups()
        overrides.setdefault(group, {})[name] = float(number) if fraction else int(number)
    return overrides


class Decision:
    """The knobs of one loop, tiling or product. Each is chosen in view of those before it."""

    def __init__(self, name: str, subject: str, overrides: Mapping[str, float]) -> None:
        self.name, self.subject, self._overrides = name, subject, overrides
        self.knobs: dict[str, int] = {}

    def choose(
        self, knob: str, best: int, is_legal: Callable[[int], bool] = lambda n: n > 0
    ) -> int:
        """`best`, unless it is overridden. An override that would break the program is an error."""
        value = self._overrides.get(knob, best)
        if not (isinstance(value, int) and (value == best or is_legal(value))):
            raise ValueError(
                f"TENFUSE_OVERRIDE has {self.name}.{knob}={value}, "
                f"which is not possible for {self.subject}"
            )
        self.knobs[knob] = value
        return value

    def choose_flag(
        self, knob: str, best: bool, may_set: Callable[[], bool] = lambda: True
    ) -> bool:
        return bool(self.choose(knob, int(best), lambda n: n == 0 or (n == 1 and may_set())))

    def __str__(self) -> str:
        knobs = " ".join(f"{knob}={value}" for knob, value in self.knobs.items())
        return f"{self.name}: {knobs} ({self.subject})"
