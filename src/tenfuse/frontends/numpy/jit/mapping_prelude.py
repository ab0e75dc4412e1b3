"""The loop of a `vmap` whose items have effects, written so that a capture keeps it a loop."""

from collections.abc import Callable

REWRITE_AS_USER_CODE = True


def in_turn(step: Callable[[int], None], size: int) -> None:
    for index in range(size):
        step(index)
