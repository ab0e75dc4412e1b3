"""Captures one call of a function as a graph of its own, inside a larger capture."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tenfuse.driver.pipeline import tidy
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.autodiff.caches import refuse_hits
from tenfuse.frontends.numpy.autodiff.checks import refuse_hidden_numbers
from tenfuse.frontends.numpy.autodiff.escaping import Escapes
from tenfuse.frontends.numpy.autodiff.primals import Primals
from tenfuse.frontends.numpy.autodiff.python_flows import refuse_flows
from tenfuse.frontends.numpy.autodiff.restoring import Restorer
from tenfuse.frontends.numpy.autodiff.tangents import expand_dataclasses, values_in
from tenfuse.frontends.numpy.values.containers import CONTAINERS
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.locations import StorageContents, temporary
from tenfuse.frontends.numpy.values.proxies import LONG, ListProxy, type_of
from tenfuse.frontends.numpy.values.undo_log import Savepoint
from tenfuse.ir.graph import Graph, Value
from tenfuse.ops.rewriting import Rewriter


def value_and_aux(result: Any) -> tuple[Any, Any]:
    """The two parts of what a function returns under `has_aux`."""
    kind = type_of(result)
    if not issubclass(kind, tuple | list) or len(result) != 2:
        given = f"{len(result)} items" if issubclass(kind, tuple | list) else f"a {kind.__name__}"
        raise TypeError(f"with has_aux=True, the function must return (value, aux), not {given}")
    return result[0], result[1]


def _may_be_data(item: Any) -> bool:
    return (
        isinstance(item, ListProxy) and item.real.may_be_data and len(item.real.source.value) > LONG
    )


def _inline(graph: Graph, arguments: Sequence[Value]) -> tuple[Rewriter, list[Value]]:
    inliner = Rewriter()
    inliner.region = current_context().region
    inliner.values.update(zip(graph.parameters, arguments, strict=True))
    return inliner, inliner.inline(graph)


class CallSubgraph:
    """`call(chosen)`, as a graph from the numbers in `chosen` to the `count` numbers in its result.

    `others` are the call's remaining arguments. The graph leaves both as they were. Whatever else
    the call changes, such as the closure of `function`, becomes further results. So do the
    numbers in `aux`, if the call `has_aux` and returns `(result, aux)`.
    """

    def __init__(
        self,
        call: Callable[[Any], Any],
        chosen: Any,
        others: Any = (),
        function: Any = None,
        has_aux: bool = False,
        is_differentiated: bool = True,
    ) -> None:
        self._has_aux = has_aux
        context, shared = current_context(), frozenset[int]()
        if context.inputs.plan.unwinds is not None:
            raise UnsupportedError("an exception cannot be unwound through a derivative")
        context.aliases.propagate_writes()
        links = context.aliases.links
        # Load the short lists among the arguments now. A loop cannot both grow a list and load it.
        list(CONTAINERS.until(_may_be_data).leaves(others))
        while True:
            savepoint = context.undo_log.open([temporary("arguments", (chosen, others, function))])
            savepoint.runs_once = True
            if shared:
                savepoint.hide_iterators()
            context.aliases.links = list(links)
            region = context.undo_log.region()
            primals = Primals(region, shared)
            context.transformations += 1
            try:
                with context.inside(region):
                    more = self._attempt(call, primals.proxy_for(chosen), primals, savepoint)
                    if not more:
                        self._finish(region, primals, savepoint, (chosen, others))
                        break
            except (Exception, KeyboardInterrupt, SystemExit):
                raise
            except BaseException:  # The interpreter's signal that every path raises at run time.
                if is_differentiated:
                    refuse_flows(region, [], context.opaque)
                _inline(region, primals.arguments)
                raise
            finally:
                context.transformations -= 1
                savepoint.roll_back()
                savepoint.release()
                context.aliases.links = links
                context.aliases.written.clear()
            shared |= more
        if is_differentiated:
            refuse_hits(region, self.count)
        self._own = {value for node in region.walk() for value in node.outputs}
        self.graph = tidy(region, keep_rules=True)
        if is_differentiated:
            refuse_hidden_numbers(self.structure)
            refuse_flows(self.graph, self.graph.results[: self.count], context.opaque)

    def _attempt(
        self, call: Callable[[Any], Any], given: Any, primals: Primals, savepoint: Savepoint
    ) -> set[int]:
        """Makes the call. Returns the ids of the primals that it should not have got copies of."""
        try:
            with primals.watching():
                self._result = result = call(given)
                if self._has_aux:
                    self._result = result, _ = value_and_aux(result)
                # Tangents and seeds must have the same structure as this.
                self.structure = expand_dataclasses(result)
                current_context().region.results = values_in(self.structure)
        except Exception as error:
            # The error may come from a change that a copy has hidden.
            if more := primals.to_share(savepoint):
                return more
            current_context().evaluator.raise_after_effects(error)
            raise
        return primals.to_share(savepoint)

    def _finish(
        self, region: Graph, primals: Primals, savepoint: Savepoint, arguments: Any
    ) -> None:
        self.arguments, self.count = primals.arguments, len(region.results)
        restorer = Restorer(arguments, savepoint)
        self._escapes = escapes = Escapes(region, savepoint, primals, restorer)
        self._make_result = escapes.maker(self._result)
        self._changes = {
            location: escapes.change_maker(location, new)
            for location, new in savepoint.changes().items()
            if not (isinstance(location, StorageContents) or location in restorer.locations)
        }
        restorer.restore()
        for location, new in savepoint.changes().items():
            if isinstance(location, StorageContents):
                self._changes[location] = escapes.maker(new)

    @property
    def changes_its_surroundings(self) -> bool:
        return bool(self._changes)

    def inline(self, graph: Graph, arguments: Sequence[Value]) -> list[Value]:
        """Appends a graph that was made from `self.graph` to the capture, and gives its results."""
        self._require_closed(graph)
        self._inliner, results = _inline(graph, arguments)
        kept = {value for node in graph.walk() for value in node.outputs}
        current_context().retired |= {*self._own - kept, *self.graph.parameters}
        return results

    def run(self, graph: Graph, *seeds: Value) -> tuple[Any, list[Value]]:
        """Inlines a transformed copy of `self.graph`. Returns the result, and the added outputs."""
        self._escapes.values = results = self.inline(graph, [*self.arguments, *seeds])
        for location, make in self._changes.items():
            if isinstance(location, StorageContents):
                current_context().before_write(location.holder)
            location.set(make())
        current_context().aliases.written.clear()  # The graph already updates the aliases.
        return self._make_result(), results[len(self.graph.results) :]

    def continuation(self, graph: Graph) -> Graph:
        """`graph`, made to read the inlined copies of the values of the graph that was run."""
        self._require_closed(graph)
        return self._inliner.rewrite(graph)

    def _require_closed(self, graph: Graph) -> None:
        used = set(graph.captures()).difference(self.graph.parameters)
        if used & self._own or used & current_context().retired:
            raise UnsupportedError("a pullback must get the arrays that it uses as its arguments")
