"""A loop over an object of Python's, written so that a capture keeps it a loop."""

from collections.abc import Callable, Iterator
from typing import Any

REWRITE_AS_USER_CODE = True


def items(advance: Callable[[], bool], current: Callable[[], Any]) -> Iterator[Any]:
    while advance():
        yield current()
