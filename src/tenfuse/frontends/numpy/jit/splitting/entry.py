"""The function that is compiled for every region."""

from collections.abc import Callable
from typing import Any

from tenfuse.frontends.numpy.jit.splitting.crossing import unpacked

REWRITE_AS_USER_CODE = True


def enter(region: Callable[..., Any], /, **variables: Any) -> Any:
    """The region is an argument because its closure belongs to one call of the user's function."""
    return unpacked(region(variables))
