"""Shapes as the command line writes them: `name:1x3x224x224`, with `1..8` for a range."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

T = TypeVar("T")
Shapes = Sequence[tuple[str, tuple[int, ...]]]


class SizeRange(NamedTuple):
    """With no `max` it has no upper limit."""

    min: int
    max: int | None
    typical: int | None = None

    @property
    def is_fixed(self) -> bool:
        return self.min == self.max

    def __str__(self) -> str:
        most = "" if self.max is None else self.max
        return str(self.min) if self.is_fixed else f"{self.min}..{most}"


def pairs(text: str) -> list[tuple[str, str]]:
    """Takes apart `name:value,...`. A name in quotes may hold commas, and any name colons."""
    found, rest = [], text.strip()
    while rest:
        quoted = re.match(r"""\\?(['"])(.+?)\\?\1:([^,]*)(,|\Z)""", rest, re.DOTALL)
        item = quoted[0] if quoted else "".join(rest.partition(",")[:2])
        name, _, value = item.removesuffix(",").rpartition(":")
        if not quoted and (not name or name.lstrip("\\")[:1] in "'\""):
            raise ValueError(f"{item.removesuffix(',')!r} is not of the form name:value")
        found.append((quoted[2], quoted[3]) if quoted else (name, value))
        rest = rest[len(item) :].lstrip()
    return found


def parse_ranges(text: str) -> tuple[SizeRange, ...]:
    """A size is `3`, `1..8` or `1..`, and a range may end with its typical size, as `1..8@4`."""
    ranges, number = [], "([0-9]{1,18})"
    for size in text.strip().split("x") if text.strip() not in ("", "scalar") else ():
        if not (match := re.fullmatch(rf"{number}(?:\.\.{number}?(?:@{number})?)?", size)):
            raise ValueError(f"{text!r} is not a shape such as 1x3x224x224")
        low, high, typical = int(match[1]), *(int(n) if n else None for n in match.groups()[1:])
        if not _in_order(low, typical, high):
            raise ValueError(f"the range {size} in {text} runs backwards")
        ranges.append(SizeRange(low, high if ".." in size else low, typical))
    return tuple(ranges)


def ranges_between(
    name: str, low: Sequence[int] | None, best: Sequence[int] | None, high: Sequence[int] | None
) -> tuple[SizeRange, ...]:
    """The ranges of an input, from those of its min, opt and max shapes that are given."""
    given = [shape for shape in (low, best, high) if shape is not None]
    if len({*map(len, given)}) > 1 or not all(_in_order(*sizes) for sizes in zip(*given)):
        text = ", ".join(map(shape_text, given))
        raise ValueError(f"the min, opt and max shapes of {name!r} are out of order: {text}")
    return tuple(
        SizeRange(
            low[axis] if low else min(least, 1),
            high[axis] if high else None,
            best[axis] if best else None,
        )
        for axis, least in enumerate(given[0])
    )


def _in_order(*sizes: int | None) -> bool:
    given = [size for size in sizes if size is not None]
    return given == sorted(given)


def parse_shape(text: str) -> tuple[int, ...]:
    if ".." in text:
        raise ValueError(f"{text!r} is not a shape such as 1x3x224x224")
    return tuple(size.min for size in parse_ranges(text))


def shape_text(shape: Iterable[object]) -> str:
    sizes = ["?" if size is None else str(size) for size in shape]
    if len(sizes) > 1:
        sizes = [f"({size})" if " " in size else size for size in sizes]
    has_names = any(c.isalpha() for size in sizes for c in size)
    return (" x " if has_names else "x").join(sizes) or "scalar"


def matched(given: Iterable[tuple[str, T]], names: Sequence[str], what: str) -> dict[str, T]:
    """The values by the names that they are for. A `*` stands for any text, as in `trtexec`."""
    exact: dict[str, T] = {}
    wild: dict[str, T] = {}
    for pattern, value in given:
        if pattern in exact:
            raise ValueError(f"{what} {pattern!r} is given twice")
        start, star, end = pattern.partition("*")
        matches = [
            n for n in names if star and n.startswith(start) and n[len(start) :].endswith(end)
        ]
        if pattern in names:
            exact[pattern] = value
        elif matches:
            wild |= dict.fromkeys(matches, value)
        else:
            raise ValueError(f"there is no {what} {pattern!r}, only {list(names)}")
    return wild | exact
