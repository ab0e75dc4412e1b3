"""Objects of SciPy's that host calls make and use, and the memory that they share.

Compiled code gives a callee copies of its arrays, and takes copies back. So where an object would
eagerly share memory with one of the program's arrays, a write to either is refused.
"""

from __future__ import annotations

import gc
from collections.abc import Container, Iterable
from functools import cache, partial
from itertools import product, starmap
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any, Literal

import numpy as np

from tenfuse.errors import FinalRefusal, UnsupportedError
from tenfuse.frontends.numpy.values import libraries
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.guards import ValueSource
from tenfuse.frontends.numpy.values.inputs import is_written
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.ir.graph import Value
from tenfuse.ir.indexing import IndexMap
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.storage import Storage

# The modules whose objects change only through methods that `host/objects.py` knows.
_MODULES = (
    *("scipy.sparse.", "scipy.interpolate.", "scipy.spatial.", "scipy.signal._ltisys"),
    *(f"scipy.stats._{name}" for name in ("distn_infrastructure", "continuous_distns", "kde")),
    *(f"scipy.stats._{name}" for name in ("discrete_distns", "multivariate", "levy_stable")),
    *(f"scipy.optimize._{name}" for name in ("constraints", "lbfgsb_py")),
    *("scipy.integrate._ivp.common", "numpy.polynomial."),
)
_RESULTS = ("Result", "Results")


@cache
def _is_library_class(cls: type) -> bool:
    module, name = cls.__module__, cls.__name__
    is_result = module.startswith("scipy.") and name.endswith(_RESULTS)
    is_known = module.startswith(_MODULES) or is_result or (module, name) == ("builtins", "SuperLU")
    return cls is str or (is_known and not issubclass(cls, tuple))


def is_library_object(value: Any) -> bool:
    """Whether `value` is one. So are the text that it gives, and the `solve` of a factorisation."""
    is_method = type(value) is BuiltinMethodType and type(value.__self__) is not str
    cls: Any = type(value.__self__ if is_method else value)
    return _is_library_class(cls)


@cache
def _role(cls: Any) -> Literal["part", "holder", "method", "other"]:
    if issubclass(cls, np.ndarray | FunctionType):
        return "part"
    is_searched = _is_library_class(cls) and cls is not str and not cls.__name__.endswith("_gen")
    if is_searched or cls in (tuple, list, dict, MethodType, partial):
        return "holder"
    return "method" if cls is BuiltinMethodType else "other"


def parts_of(root: Any) -> list[Any]:
    """The arrays and the functions inside an object."""
    parts, waiting, seen = [], [root], set()
    for item in waiting:
        cls: Any = type(item)
        if (role := _role(cls)) == "part":
            parts.append(item)
        elif role != "other" and id(item) not in seen:
            seen.add(id(item))
            waiting += gc.get_referents(item) if role == "holder" or is_library_object(item) else ()
    return parts


def arrays_in(root: Any) -> list[Any]:
    return [part for part in parts_of(root) if type(part) is not FunctionType]


def overlap(some: Iterable[Any], others: list[Any]) -> bool:
    return any(starmap(np.may_share_memory, product(some, others)))


class LibraryObject(OpaqueObject):
    """An object that a host call has made. `token` is a number that stands for it in the graph."""

    token: FakeArray
    twin: Any = None  # Under a derivative: a token, and the object as arrays while it has that one.
    dense: Any = None  # Under a derivative: a copy of a sparse matrix, kept up by its rules.
    _only: tuple[Storage, Value] | None = (
        None  # The array that it has lent, if that may be written.
    )

    def __init__(self, sample: Any, label: str) -> None:
        super().__init__(sample, None, f"a {type(sample).__name__} from {label}")
        # The program's arrays whose memory it holds, each with its contents at the time.
        self.holds: dict[Storage, Value] = {}
        self.region = current_context().region
        self.relatives: list[OpaqueObject] = [self]  # The objects that it may share memory with.
        self.lent: list[Storage] = []  # The program's copies of arrays inside it.

    def relate(self, other: OpaqueObject) -> None:
        family = [*self.relatives, *getattr(other, "relatives", [other])]
        self.holds |= getattr(other, "holds", {})
        for member in family:
            if isinstance(member, LibraryObject):
                member.relatives = list({id(x): x for x in family}.values())

    def before_use(self) -> None:
        current_context().aliases.propagate_writes()
        only = (x._only for x in self.relatives if isinstance(x, LibraryObject) and x._only)
        if any(storage.value is not old for storage, old in (*self.holds.items(), *only)):
            raise FinalRefusal(
                f"{self.description} shares memory with an array that has since been written: "
                "use a copy of that array"
            )

    def before_leaving(self, storages: Container[Any] = ()) -> None:
        self.before_use()
        context = current_context()
        lent = (storage for x in self.relatives for storage in getattr(x, "lent", ()))
        for storage in (*self.holds, *lent):
            whole = FakeArray(storage, IndexMap.identity(storage.value.shape))
            aliases = (target.storage for target, _, _ in context.aliases.of(whole))
            if any(x in storages or context.inputs.members_of(x) for x in aliases):
                raise FinalRefusal(
                    f"{self.description} leaves compiled code, and shares memory with an array "
                    "that Python can reach: use a copy of that array"
                )

    @property
    def is_private(self) -> bool:
        """Whether it shares no memory with an array of the program's, or an object from outside."""
        return all(isinstance(x, LibraryObject) and not (x.holds or x.lent) for x in self.relatives)

    def lend(self, storages: list[Storage], label: str) -> None:
        """Notes the program's copies of arrays inside the object.

        The only such copy may be written, as `result.x` often is. The object is then out of date.
        """
        context = current_context()
        is_alone = self.is_private and len(self.relatives) == len(storages) == 1
        self.lent += storages
        if is_alone and self.region is context.region:
            self._only = storages[0], storages[0].value
        else:
            lent = (storage for x in self.relatives for storage in getattr(x, "lent", ()))
            context.borrowed = dict.fromkeys(lent, label) | context.borrowed

    def before_change(self) -> None:
        """Refuses a change that would show in an array, or that a rollback could not undo."""
        self.dense = None
        # A relative that was made in a loop has a token that nothing outside it can use.
        is_apart = any(getattr(x, "region", None) is not self.region for x in self.relatives)
        if is_apart or not self.is_private:
            raise FinalRefusal(
                f"{self.description} is changed, but shares memory with an array or with an object "
                "from outside: change a copy of it"
            )


def watch_outer(objects: Iterable[OpaqueObject]) -> None:
    """Guards that objects from outside run none of the user's code, and see none of its writes."""
    context = current_context()
    for opaque in objects:
        if (source := opaque.source) and is_library_object(opaque.sample) and not opaque.is_watched:
            opaque.is_watched = True
            is_shaped = type(opaque.sample).__module__.startswith("scipy.sparse.")
            if is_shaped and hasattr(opaque.sample, "dtype"):
                facts = f"({source}.shape, {source}.dtype)"
                opaque.shape_key = context.guards.same(
                    facts, f"the shape and dtype of {source.path}"
                )
            if "LinearOperator" in type(opaque.sample).__name__:
                _require(_calls_no_users_code, source, "calls the program's code: make it inside")
            context.at_end.append(partial(_keep_apart, source))


def _keep_apart(source: ValueSource) -> None:
    context = current_context()
    context.aliases.propagate_writes()
    if written := [entry.code for entry in context.inputs.all if is_written(entry)]:
        problem = "shares memory with an array that the program writes: make it from a copy"
        _require(_is_apart, source, problem, *written)


def _require(test: Any, source: ValueSource, problem: str, *codes: str) -> None:
    guards = current_context().guards
    code = f"{guards.constant(test)}({', '.join([source.name, *codes])})"
    if not guards.same(code, f"whether {source.path} is independent of the program"):
        raise UnsupportedError(f"{source.path} {problem}")


def _is_apart(root: Any, *arrays: Any) -> bool:
    return not overlap(arrays, arrays_in(root))


def _calls_no_users_code(root: Any) -> bool:
    return not any(isinstance(x, FunctionType) and libraries.is_users(x) for x in parts_of(root))
