"""Checks on the code of an engine that keeps state."""

from tenfuse.backends.description import Request
from tenfuse.driver.pipeline import pipeline_for
from tenfuse.loopir.expressions import Load, in_order
from tenfuse.loopir.statements import Kind, Nest, walk
from tenfuse.portable import graph_of


def scheduled(engine):
    graph = graph_of(engine)
    written = [k for k, parameter in enumerate(graph.parameters) if parameter in graph.writes]
    return pipeline_for("cpu", None).schedule(Request(graph, None, logged=written), graph)


def assert_no_kernel_copies_state(engine):
    """No store covers what is already in a state array, and no array is made of all of that.

    A product may pack a block of it at a time, into a buffer whose size does not grow with it.
    """
    program = scheduled(engine)
    hidden = program.inputs[len(engine.inputs) :]
    caches = {buffer for buffer in hidden if len(buffer.shape) > 2}
    lengths = {n for cache in caches for n in getattr(cache.shape[0], "symbols", ())}
    lengths = {symbol for symbol in lengths if symbol.name.startswith("state")}
    assert caches

    def is_whole(shape):
        if lengths:
            return any(lengths & getattr(n, "symbols", set()) for n in shape)
        return any(sorted(shape) == sorted(cache.shape) for cache in caches)

    for nest in (stmt for stmt in walk(program.body) if isinstance(stmt, Nest)):
        for store in nest.stores if nest.kind is Kind.MAP else ():
            loads = {each.buffer for each in in_order([store.value]) if isinstance(each, Load)}
            if loads & caches:
                assert not is_whole(store.buffer.shape) or not is_whole(nest.extents)
            if store.buffer in caches and lengths:
                assert not is_whole(nest.extents)
