"""Code that runs after the engine: it rebuilds the result, and replays the side effects."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from tenfuse.decompositions.basics import as_array
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.interpret.leaving_lists import LeavingLists, RealLists, refill
from tenfuse.frontends.numpy.interpret.view_code import indexing_code
from tenfuse.frontends.numpy.values import libraries
from tenfuse.frontends.numpy.values.aliases import AliasTarget
from tenfuse.frontends.numpy.values.containers import split_container
from tenfuse.frontends.numpy.values.guards import MISSING, ValueSource
from tenfuse.frontends.numpy.values.list_heap import Heap, store_heap
from tenfuse.frontends.numpy.values.locations import contents_differ
from tenfuse.frontends.numpy.values.memory import strided_view
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.frontends.numpy.values.proxies import (
    Collection,
    DynamicContainer,
    GrowingList,
    HeapList,
    ListChunk,
    MaybeNone,
    MaybeUnbound,
    same_view,
    type_of,
)
from tenfuse.frontends.numpy.values.unions import converted_back, union_of
from tenfuse.frontends.numpy.values.variants import Variant
from tenfuse.frontends.numpy.values.wide_ints import WideInt, from_limbs
from tenfuse.ir.graph import Value
from tenfuse.ir.indexing import axes_of
from tenfuse.ir.sizes import Size, dot, product, provably_le, substitute
from tenfuse.tracing.array import FakeArray, FakeScalar
from tenfuse.tracing.layout import inverse, stride_order
from tenfuse.tracing.number import FakeNumber, number
from tenfuse.tracing.operand import Fake
from tenfuse.tracing.reinterpretation import real_part
from tenfuse.tracing.storage import Storage

if TYPE_CHECKING:
    from tenfuse.frontends.numpy.interpret.interpreter import Interpreter


class Epilogue:
    """The code is `lines` and then the expression `returned`. `r0`, `r1`... name the `results`."""

    def __init__(self, interpreter: Interpreter, result: Any) -> None:
        self.interpreter, self.constant = interpreter, interpreter.guards.constant
        self.results: list[Value] = []
        self.lines: list[str] = []
        self.changed: list[ValueSource] = []  # The real objects that the lines store into.
        self._codes: dict[int, tuple[str, Any]] = {}
        self._containers: list[Any] = []  # The mutable containers that the lines make.
        self._bases = {
            entry.storage: entry.code for entry in interpreter.inputs.all if entry.storage
        }
        self._owned = set(self._bases)
        self._leaving = LeavingLists(self)
        stores = self._stores()
        everything = [result, *(value for _, value in stores)]
        reached = self._leaving.without_items(self._reached(everything), self._reached)
        self._arrays = {id(x): x for x in reached if type(x) is FakeArray}.values()
        self._sharers = Counter(
            storage
            for array in self._arrays
            for storage in {target.storage for target, _, _ in interpreter.aliases.of(array)}
        )
        self.returned, *codes = map(self.code_of, everything)
        self.lines += [store(code) for (store, _), code in zip(stores, codes)]
        self._leaving.check(self._arrays)

    def _reached(self, value: Any) -> list[Any]:
        if isinstance(value, DynamicContainer):
            is_real = self.interpreter.sources.source_of(value) or isinstance(value, HeapList)
            value = (
                ()
                if is_real
                else value.leaving()[1]
                if isinstance(value, Collection)
                else list.copy(value)
                if isinstance(value, list)
                else value.refuse()
            )
        value = value.value if isinstance(value, MaybeUnbound) else value
        value = value.value if isinstance(value, MaybeNone) else value
        if isinstance(value, Variant):
            value = value.options
        if self.interpreter.sources.source_of(value) or not (parts := split_container(value)):
            return [value]
        return [leaf for item in parts[1] for leaf in self._reached(item)]

    def _stores(self) -> list[tuple[Callable[[str], str], Any]]:
        """Each side effect: a function from its value's code to its statement, and that value."""
        sources, stores = self.interpreter.sources, list[tuple[Callable[[str], str], Any]]()

        def add(owner: Any, template: str, value: Any, name: str = "") -> None:
            sources.keep_distinct(owner)
            self.changed.append(owner)
            key = self.constant(name)
            if isinstance(value, MaybeUnbound):
                template, value = f"if {self.result_of(value.flag.value)}: {template}", value.value
            stores.append((lambda code: template.format(owner=owner, name=key, value=code), value))

        for fields in sources.namespaces:
            for name, value in fields.changes():
                add(fields.owner, fields.setter, value, name)
        for now, before in sources.dicts:
            if not contents_differ([*now][: len(before)], [*before]):
                # Python may be in a loop over this dict, which must keep its keys in place.
                new = {key: x for key, x in now.items() if x is not before.get(key, MISSING)}
                if new:
                    add(sources.source_of(now), "{owner}.update({value})", new)
            else:
                add(sources.source_of(now), "{owner}.clear(); {owner}.update({value})", dict(now))
        for items in sources.lists:
            if items.original is None and list.copy(items.appended):
                add(sources.source_of(items), "{owner}.extend({value})", items.appended)
            elif items.original is not None and contents_differ(
                entries := items.entries, items.original
            ):
                kept = len(items.original)
                if contents_differ(entries[:kept], items.original):
                    add(sources.source_of(items), "{owner}[:] = {value}", GrowingList(entries))
                else:
                    add(
                        sources.source_of(items),
                        "{owner}.extend({value})",
                        GrowingList(entries[kept:]),
                    )
        for each in sources.collections:
            if any(
                contents_differ(x.entries, old) for x, old in zip(each.parts, each.original or ())
            ):
                make, parts = each.leaving()
                call = f"{self.constant(refill)}({{owner}}, {self.constant(make)}(*{{value}}))"
                add(sources.source_of(each), call, parts)
        for heap in self.interpreter.lists.heaps.values():
            if heap.source and heap.has_changed:
                add(
                    heap.source,
                    f"{self.constant(store_heap)}(*{{value}})",
                    (heap.rows, heap.pool, RealLists(heap)),
                )
        return stores

    def result_of(self, value: Value) -> str:
        self.results.append(value)
        return f"r{len(self.results) - 1}"

    def code_of(self, value: Any) -> str:
        """Code for `value`. An object that occurs twice is made once."""
        if source := self.interpreter.sources.source_of(value):
            return source.name
        if id(value) not in self._codes:
            code = self._made(value)
            if not code.isidentifier():
                self.lines.append(f"t{len(self.lines)} = {code}")
                code = f"t{len(self.lines) - 1}"
            self._codes[id(value)] = code, value
        return self._codes[id(value)][0]

    def _made(self, value: Any) -> str:
        if id(value) in self._leaving.items:
            return self._leaving.item_code(value)
        if isinstance(value, Fake) and len((union := union_of(value)).types) > 1:
            kind = f"{self.constant(union.types)}[{self.result_of(union.tag.value)}]"
            return f"{self.constant(converted_back)}({kind}, {self.result_of(value.value)}.item())"
        if isinstance(value, WideInt):
            return f"{self.constant(from_limbs)}(*{self.code_of(tuple(value.limbs))})"
        if isinstance(value, FakeNumber):
            return f"{self.result_of(value.value)}.item()"
        if isinstance(value, FakeScalar):
            return f"{self.result_of(value.value)}[()]"
        if isinstance(value, FakeArray):
            return self._array(value)
        if isinstance(value, MaybeNone):
            return f"({self.code_of(value.value)} if {self.result_of(value.flag.value)} else None)"
        if isinstance(value, MaybeUnbound):  # An attribute of an object that the program has made.
            return self._choice(value.flag, self.code_of(value.value), "MISSING")
        if isinstance(value, Variant):
            return f"{self.code_of(value.options)}[{self.result_of(value.tag.value)}]"
        if isinstance(value, DynamicContainer | ListChunk | Heap | RealLists):
            code = self._leaving.code(value)
            is_own = type_of(value) is list and not isinstance(value, HeapList)
            return self._container(value, code) if is_own else code
        if isinstance(value, OpaqueObject):
            value.before_leaving(self._sharers)
            return f"transaction.objects[{self.interpreter.slot_of(value)}]"
        if libraries.is_literal(value) or (
            libraries.is_fixed(value) and not libraries.is_native(value)
        ):
            return self.constant(value)
        if not (parts := split_container(value)):
            raise UnsupportedError(f"a {type_of(value).__name__} cannot leave compiled code")
        items = "".join(f"{self.code_of(item)}, " for item in parts[1])
        literals: dict[type, str] = {tuple: f"({items})", list: f"[{items}]"}
        layout = parts[0].realisable()
        code = literals.get(layout.kind) or f"{self.constant(layout.realise)}({items})"
        return self._container(value, code) if layout.is_mutable else code

    def _container(self, container: Any, code: str) -> str:
        """Code that picks the visible container that this one is on a run, and else runs `code`."""
        identities = self.interpreter.identities
        for each, _ in identities.of(container):
            self._leaving.note(each)
        outer = [x for x, _ in identities.of(container) if self.interpreter.sources.source_of(x)]
        for other in [*self._containers, *outer] if identities else ():
            if (flag := identities.are_same(container, other)) is not False:
                code = self._choice(flag, self.code_of(other), code)
        self._containers.append(container)
        return code

    def _array(self, array: FakeArray) -> str:
        """Code for the array, which on some runs is an alias of another that the caller can see."""
        code = self._view(array)
        if code in self._bases.values():
            # Only one array is the owner of fresh memory. Another, such as `x[:]`, is a view.
            if array.storage in self._owned:
                code += "[...]"
            self._owned.add(array.storage)
        if self._has_order_of_path(array):
            steps = ", ".join(map(self.size_of, array.as_seen.steps))
            code = f"{self.constant(_in_memory_order)}({code}, ({steps}))"
        # The oldest targets, which have the fewest links of their own, are tested first.
        links = Counter(link.copy for link in self.interpreter.aliases.links)
        _, *targets = self.interpreter.aliases.of(array)
        for target, flag, _ in sorted(targets, key=lambda each: links[each[0].storage])[::-1]:
            if self._is_shared(target.storage):
                code = self._choice(flag, self._aliased(target), code)
        for one, same, flag in self.interpreter.aliases.identities:
            if one is array and self._is_shared(same.storage):
                code = self._choice(flag, self.code_of(same), code)
        return code

    def _has_order_of_path(self, array: FakeArray) -> bool:
        """Whether the array's memory order depends on the path, and no other result shares it."""
        if not (self.interpreter.has_mixed_orders and array.storage.seen_strides):
            return False
        is_alone = array.writeable and self._sharers[array.storage] == 1
        return is_alone and array.ndim > 1 and not array.has_guessed_layout

    def _is_shared(self, storage: Storage) -> bool:
        return storage in self._bases or self._sharers[storage] > 1

    def _choice(self, flag: Any, chosen: str, otherwise: str) -> str:
        if flag is True:
            return chosen
        return f"({chosen} if {self.result_of(flag.value)} else {otherwise})"

    def _aliased(self, target: AliasTarget) -> str:
        array = target.array()
        if target.is_view:
            return f"{self._view(array)}[...]"
        members = (x for entry in self.interpreter.inputs.all for _, x in entry.members)
        known = next((x for x in (*members, *self._arrays) if same_view(x, array)), None)
        return self._view(array) if known is None else self.code_of(known)

    def _view(self, array: FakeArray) -> str:
        storage, index_map = array.storage, array.index_map
        shape = storage.value.shape
        alone = storage not in self._bases and self._sharers[storage] == 1 and array.writeable
        if alone and (array.part or not provably_le(product(shape), product(array.extents))):
            return self.result_of(array.value)  # Nothing can see the rest of the storage.
        code = self._base(storage)
        is_whole = index_map.is_identity(shape)
        if not is_whole and (indexing := indexing_code(index_map, shape)):
            code += indexing
        elif not is_whole:
            offset, axes = dot(index_map.index, storage.strides), axes_of(index_map.shape)
            start = substitute(offset, dict.fromkeys(axes, 0))
            steps = FakeArray(storage, index_map).steps
            if storage.seen_strides and offset != start + dot([x.expr for x in axes], steps):
                raise UnsupportedError("a returned view exists only in the layout of some paths")
            sizes = (
                "(" + "".join(f"{self.size_of(n)}, " for n in each) + ")"
                for each in (index_map.shape, steps)
            )
            code = (
                f"{self.constant(strided_view)}({code}, {self.size_of(start)}, {', '.join(sizes)})"
            )
        if array.part:
            code = f"{self.constant(real_part)}({code}, {self.constant(array.part)})"
        return code if array.writeable else f"{self.constant(_read_only)}({code})"

    def _base(self, storage: Storage) -> str:
        if storage not in self._bases:
            self._bases[storage] = self.result_of(storage.value)
        return self._bases[storage]

    def size_of(self, size: Size) -> str:
        return (
            str(size)
            if isinstance(size, int)
            else f"int({self.result_of(as_array(number(size)).value)})"
        )


def _in_memory_order(array: Any, steps: tuple[int, ...]) -> Any:
    """`array`, or a copy, whose axes lie in memory in the order of `steps`."""
    order = stride_order(array.shape, steps)
    if list(order) == sorted(order):
        return np.ascontiguousarray(array)
    return np.ascontiguousarray(array.transpose(order)).transpose(inverse(order))


def _read_only(array: Any) -> Any:
    view = array.view()
    view.flags.writeable = False
    return view
