"""What a compiled function takes with it to another process, besides the function itself."""

import linecache
import sys
from types import FunctionType
from typing import Any

from tenfuse.frontends.numpy.syntax.source import SUPPLIED_FILES, copy_function
from tenfuse.frontends.numpy.values.libraries import Wrapper


def is_named(value: Any) -> bool:
    """Whether `value` is what its module and its name lead to, as after a decorator."""
    found = sys.modules.get(getattr(value, "__module__", ""))
    for name in getattr(value, "__qualname__", "?").split("."):
        found = getattr(found, name, None)
    return found is value


def renamed(function: FunctionType, suffix: str) -> FunctionType:
    """A copy with its own qualified name, since a decorator has rebound the function's."""
    copy = copy_function(function)
    copy.__qualname__ = function.__qualname__ + suffix
    return copy


def main_sources(function: Any) -> dict[str, list[str]]:
    """The text of the script or the notebook cells that `function` may draw on."""
    if getattr(function, "__module__", None) != "__main__":
        return {}
    values = [function, *vars(sys.modules["__main__"]).values()]
    members = [x for value in values if isinstance(value, type) for x in vars(value).values()]
    plain = (x.__wrapped__ if isinstance(x, Wrapper) else x for x in values + members)
    own = (x for x in plain if isinstance(x, FunctionType) and x.__module__ == "__main__")
    # A process that passes a function along, as Dask's scheduler does, passes its text along too.
    files = [*SUPPLIED_FILES, *(x.__code__.co_filename for x in own)]
    return {file: linecache.getlines(file) for file in files}


def supply_sources(sources: dict[str, list[str]]) -> None:
    for file, lines in sources.items():
        SUPPLIED_FILES[file] = None
        if not linecache.getlines(file):
            linecache.cache[file] = sum(map(len, lines)), None, lines, file
