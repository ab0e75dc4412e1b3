"""Rules for the fields of a solver's result. Its twin gives each field's value a derivative."""

from functools import partial
from typing import Any

from tenfuse.frontends.numpy.host.differentiable.rules import Plain, insist, rule, twin_of
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.library_objects import LibraryObject
from tenfuse.tracing.array import FakeArray


def _field(name: Any, plain: Plain, result: LibraryObject) -> Any:
    twin, context = twin_of(result) or {}, current_context()
    insist(type(name) is str and name in twin)
    value = twin[name](plain())
    if type(value) is FakeArray:
        # It is a copy, so a write must not be seen through the object or through another copy.
        copies = twin.setdefault((name, "copies"), [])
        copies.append(value.storage)
        if len(copies) == 1 and result.region is context.region:
            result.holds[value.storage] = value.storage.value
        else:
            context.borrowed |= dict.fromkeys(copies, f"{type(result.sample).__name__}.{name}")
    return value


for _class in ("OptimizeResult", "RootResults"):
    rule(_class, "__getitem__")(lambda plain, result, name: _field(name, plain, result))
    for _name in ("x", "fun", "root", "t", "y"):
        rule(_class, _name)(partial(_field, _name))
