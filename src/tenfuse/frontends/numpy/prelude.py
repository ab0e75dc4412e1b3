"""Built-in functions that loop, written in Python so that a capture can keep the loop a loop."""

from collections.abc import Callable
from typing import Any


def fold(function: Callable[[Any, Any], Any], items: Any, total: Any) -> Any:
    for item in items:
        total = function(total, item)
    return total


def collect(element: Callable[[Any], Any], test: Callable[[Any], Any], items: Any) -> list[Any]:
    found = []
    for item in items:
        if test(item):
            found.append(element(item))
    return found


def any_(items: Any) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def all_(items: Any) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def gcd(a: int, b: int) -> int:
    a, b = abs(int(a)), abs(int(b))
    while b:
        a, b = b, a % b
    return a
