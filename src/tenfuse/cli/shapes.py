"""Shapes as the command line writes them: `name:1x3x224x224`, with `1..8` for a range."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class SizeRange(NamedTuple):
    min: int
    max: int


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
    ranges = []
    for size in text.strip().split("x") if text.strip() not in ("", "scalar") else ():
        if not (match := re.fullmatch(r"([0-9]{1,18})(?:\.\.([0-9]{1,18}))?", size)):
            raise ValueError(f"{text!r} is not a shape such as 1x3x224x224")
        ranges.append(SizeRange(int(match[1]), int(match[2] or match[1])))
        if ranges[-1].min > ranges[-1].max:
            raise ValueError(f"the range {size} in {text} runs backwards")
    return tuple(ranges)


def parse_shape(text: str) -> tuple[int, ...]:
    if ".." in text:
        raise ValueError(f"{text!r} is not a shape such as 1x3x224x224")
    return tuple(size.min for size in parse_ranges(text))


def shape_text(shape: Iterable[object]) -> str:
    sizes = ["?" if size is None else str(size) for size in shape]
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
