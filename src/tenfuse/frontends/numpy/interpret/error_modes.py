"""`np.seterr`, with which programs silence NumPy's warnings for a few statements."""

from typing import Any

import numpy as np

from tenfuse.errors import FinalRefusal
from tenfuse.frontends.numpy.interpret.current import current_interpreter

_KINDS = ("divide", "over", "under", "invalid")
_QUIET = ("ignore", "warn")  # Compiled code is the same under both.


def seterr(all: Any = None, *given: Any, **named: Any) -> dict[str, str]:
    """The modes are fields of the outside world, so the epilogue sets any that stay changed."""
    sources = current_interpreter().sources
    asked = dict(zip(_KINDS, given), **named)
    if len(given) > len(_KINDS) or not asked.keys() <= set(_KINDS):
        raise TypeError("seterr() got an unexpected argument")
    modes = sources.of_error_modes()
    old = {kind: modes.get(kind) for kind in _KINDS}
    for kind in _KINDS:
        new = next((mode for mode in (asked.get(kind), all) if mode is not None), old[kind])
        if not (type(new) is type(old[kind]) is str and {new, old[kind]} <= {*_QUIET}):
            raise FinalRefusal("numpy.seterr takes only 'ignore' and 'warn' here: use np.errstate")
        modes[kind] = modes.loaded[kind] if new == modes.loaded[kind] else new
    return old


FUNCTIONS = {np.seterr: seterr}
