"""Captures one call of a function as a graph of its own, inside a larger capture."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tenfuse.driver.pipeline import tidy
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.autodiff.escaping import Escapes
from tenfuse.frontends.numpy.autodiff.primals import Primals
from tenfuse.frontends.numpy.autodiff.restoring import Restorer
from tenfuse.frontends.numpy.autodiff.tangents import opened, values_in
from tenfuse.frontends.numpy.values.containers import leaves
from tenfuse.frontends.numpy.values.current import session
from tenfuse.frontends.numpy.values.locations import Memory, temporary
from tenfuse.frontends.numpy.values.undo_log import Journal, hide_iterators
from tenfuse.ir.graph import Graph, Value
from tenfuse.ops.rewriting import Rewriter


class Recording:
    """`call(chosen)`, as a graph from the numbers in `chosen` to the `count` in its result.

    `call` passes `others` too, and leaves both as they were. Whatever else it changes, through
    `function` for one, comes as further results of the graph.
    """

    def __init__(
        self, call: Callable[[Any], Any], chosen: Any, others: Any = (), function: Any = None
    ) -> None:
        capture, shared = session(), frozenset[int]()
        if capture.inputs.plan.unwinds is not None:
            raise UnsupportedError("an exception cannot be unwound through a derivative")
        capture.aliases.settle()
        links = capture.aliases.links
        list(leaves(others))  # Reads its lists, or none could both grow and be read in a loop.
        while True:
            journal = capture.ledger.open([temporary("arguments", (chosen, others, function))])
            journal.runs_once = True
            iterators = hide_iterators(journal) if shared else {}
            capture.aliases.links = list(links)
            region = capture.ledger.region()
            primals = Primals(region, shared)
            try:
                with capture.inside(region):
                    more = self._attempt(call, primals.stand_in(chosen), primals, journal)
                    if not more:
                        self._finish(region, primals, journal, (chosen, others))
                        break
            finally:
                journal.roll_back()
                journal.release()
                capture.aliases.links = links
                capture.aliases.written.clear()
                for place, iterator in iterators.items():
                    place.set(iterator)
            shared |= more
        self._own = {value for node in region.walk() for value in node.outputs}
        self.graph = tidy(region, keep_rules=True)

    def _attempt(
        self, call: Callable[[Any], Any], given: Any, primals: Primals, journal: Journal
    ) -> set[int]:
        """Makes the call. Returns what it should not have been given copies of."""
        try:
            with primals.watching():
                self._result = call(given)
                self.structure = opened(self._result)  # What tangents and seeds are built like.
                session().region.results = values_in(self.structure)
        except Exception:
            if more := primals.to_share(journal):  # The error may come of a change not seen.
                return more
            raise
        return primals.to_share(journal)

    def _finish(self, region: Graph, primals: Primals, journal: Journal, arguments: Any) -> None:
        self.arguments, self.count = primals.arguments, len(region.results)
        restorer = Restorer(arguments, journal)
        self._escapes = escapes = Escapes(region, journal, primals, restorer)
        self._make_result = escapes.maker(self._result)
        self._changes = {
            place: escapes.change_maker(place, new)
            for place, new in journal.changes().items()
            if not (isinstance(place, Memory) or place in restorer.places)
        }
        restorer.restore()
        for place, new in journal.changes().items():
            if isinstance(place, Memory):
                self._changes[place] = escapes.maker(new)

    def run(self, graph: Graph, *seeds: Value) -> tuple[Any, list[Value]]:
        """Appends a graph made from this one. Returns the result, and what that graph adds."""
        self._require_closed(graph)
        inliner = self._inliner = Rewriter()
        inliner.region = session().region
        inliner.values.update(zip(graph.parameters, [*self.arguments, *seeds], strict=True))
        self._escapes.values = results = inliner.inline(graph)
        for place, make in self._changes.items():
            if isinstance(place, Memory):
                session().before_write(place.holder)
            place.set(make())
        session().aliases.written.clear()  # The graph has repeated its writes on their aliases.
        return self._make_result(), results[len(self.graph.results) :]

    def sequel(self, graph: Graph) -> Graph:
        """A graph that uses the values of the one that was run, with what has become of those."""
        self._require_closed(graph)
        return self._inliner.rewrite(graph)

    def _require_closed(self, graph: Graph) -> None:
        if not self._own.isdisjoint(graph.captures()):
            raise UnsupportedError("a pullback must get the arrays that it uses as its arguments")
