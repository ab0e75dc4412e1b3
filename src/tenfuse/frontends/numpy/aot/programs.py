"""Captures a NumPy function to be built ahead of time: all but its arguments is constant."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from tenfuse.capturing.layouts import LayoutUse, for_any_layout, with_layouts
from tenfuse.capturing.signature import (
    ProgramGraph,
    ProgramSignature,
    arrays_in,
    flatten_results,
    input_names,
    is_array,
    warn_of_lost_stores,
)
from tenfuse.capturing.state.digests import Varies, digest_of, digests_of_results
from tenfuse.capturing.state.later_calls import (
    CapturedCall,
    Ending,
    MayBeCacheError,
    Sizes,
    StateError,
    refuse_caches,
    require_caches,
    require_no_state,
)
from tenfuse.capturing.state.machine import Step
from tenfuse.decompositions import Table
from tenfuse.frontends.numpy.aot.generators import generators_in
from tenfuse.frontends.numpy.aot.later_calls import (
    OuterStore,
    refuse_accumulators,
    scratch_arrays,
    stores,
    summaries,
)
from tenfuse.frontends.numpy.aot.layout_use import LayoutWatch
from tenfuse.frontends.numpy.aot.stateful import FunctionState, NumpyStep
from tenfuse.frontends.numpy.interpret.interpreter import Interpreter
from tenfuse.frontends.numpy.jit.attempts import (
    Attempt,
    fixing_numbers_if_needed,
    unrolling_if_needed,
)
from tenfuse.frontends.numpy.values.containers import ContainerSpec, leaves, split_container
from tenfuse.frontends.numpy.values.guards import MISSING
from tenfuse.frontends.numpy.values.libraries import unwrapped
from tenfuse.frontends.numpy.values.plan import CapturePlan
from tenfuse.frontends.numpy.values.proxies import ObjectProxy, contents_of
from tenfuse.frontends.numpy.values.sources import NamespaceProxy
from tenfuse.ir.graph import Graph, Value
from tenfuse.pytree import Registry, replace_at
from tenfuse.tracing.array import FakeArray, FakeScalar
from tenfuse.tracing.number import FakeNumber
from tenfuse.tracing.storage import Storage


class _NumpyProgram(NamedTuple):
    function: Callable[..., Any]
    args: Sequence[Any]
    named: Mapping[str, Any]
    table: Table
    plan: CapturePlan = CapturePlan(frozen=True)  # The floats that it lets vary are inputs.
    # Whether an array that the first call fills with constants counts as a cache, and not as
    # scratch.
    keeps_constants: bool = False


def capture(
    function: Callable[..., Any],
    args: Sequence[Any],
    named: Mapping[str, Any],
    table: Table,
    signature: ProgramSignature,
) -> ProgramGraph:
    """Captures `function`. Finds its state, and the inputs whose layouts decide the answer."""
    function = unwrapped(function)
    return for_any_layout(partial(_checked, _NumpyProgram(function, args, named, table)), signature)


def _checked(program: _NumpyProgram, signature: ProgramSignature) -> ProgramGraph:
    """Captures with the floats among the arguments as inputs, unless Python needs their values."""

    def probe(use: LayoutUse) -> ProgramGraph:
        return _CallSequence(program, use).call(replace(signature))

    def attempt(plan: CapturePlan) -> Attempt:
        own = replace(signature) if sequences else signature
        sequence = _CallSequence(program._replace(plan=plan))
        attempted = sequence.attempt(own)
        sequences[attempted.context] = sequence
        if "hashing needs" in str(attempted.error) and not plan.hashes_sizes:
            return attempt(replace(plan, hashes_sizes=True))
        return attempted

    sequences: dict[Interpreter, _CallSequence] = {}
    attempted = fixing_numbers_if_needed(partial(unrolling_if_needed, attempt), program.plan)
    first = sequences[attempted.context]
    program, graph = first.program, first.finished(attempted)
    is_read = any(store.is_read for store in first.stores)
    if generators_in(attempted.context) or (is_read and _has_state(program, signature, graph)):
        with_state, use = partial(_with_state, program, signature), LayoutUse()
        return with_layouts(with_state(use), use, with_state, signature)
    first_at = partial(_last_of, program, signature, ())
    require_caches(attempted.context.size_caches.filled, first_at, graph.convention.dims)
    warn_of_lost_stores(first.lost)
    return with_layouts(graph, first.layout_use, probe, signature)


def _has_state(program: _NumpyProgram, signature: ProgramSignature, graph: ProgramGraph) -> bool:
    for keeps_constants in (False, True):
        with suppress(StateError):
            _refuse_state(program._replace(keeps_constants=keeps_constants), signature, graph)
            return False
    return True


def _with_state(
    program: _NumpyProgram, signature: ProgramSignature, use: LayoutUse
) -> ProgramGraph:
    def capture(step: Step) -> ProgramGraph:
        sequence = _CallSequence(program, use)
        attempted = sequence.attempt(step.signature, partial(NumpyStep, state, step))
        graph = sequence.finished(attempted)
        refuse_caches(attempted.context.size_caches.filled)
        if given := [x.path for x in sequence.stores if x.owner.is_argument and x.is_read]:
            raise StateError(given, "an engine cannot keep that in its caller's argument")
        warn_of_lost_stores(sequence.lost)
        return graph

    state = FunctionState(program.function)
    return state.machine.run(capture, signature)


def _refuse_state(program: _NumpyProgram, signature: ProgramSignature, graph: ProgramGraph) -> None:
    first_at = partial(_last_of, program, signature, ())
    require_no_state(first_at(None), first_at, graph.convention.dims)


def _last_of(
    program: _NumpyProgram, signature: ProgramSignature, history: tuple[Sizes, ...], sizes: Sizes
) -> CapturedCall:
    """A call at `sizes`, after calls at those in `history`."""
    capturing, history = _CallSequence(program), (*history, sizes)
    for each in history:
        effects = capturing.effects
        last = capturing.call(replace(signature, sizes=None if each is None else dict(each)))
        changes, sized = capturing.leave(last, by_value=each is not None)
    if sized and len(history) > 1:  # Both calls had the same symbols, but not the same sizes.
        raise MayBeCacheError(sized)
    whole = Graph([*last.parameters, *capturing.parameters], last.nodes, last.results, last.writes)
    digest = partial(digest_of, whole, effects, by_value=sizes is not None)
    following = partial(_last_of, program, signature, history)
    return CapturedCall(cache(digest), [Ending(changes, following)])


class _CallSequence:
    """One or more calls of the function, each of which sees the stores of those before it."""

    def __init__(self, program: _NumpyProgram, layout_use: LayoutUse | None = None) -> None:
        self.program, self.layout_use = program, layout_use or LayoutUse()
        self.parameters: list[Value] = []  # The parameters of all calls but the last.
        self.stores: list[OuterStore] = []
        self.lost: list[str] = []  # The paths of the arrays that are stored only in arguments.
        self._context: Interpreter | None = None
        self._arguments: dict[str, Any] = {}
        self._latest: list[Value] = []
        self._earlier: set[Value] = set()  # Every value that earlier calls have taken or made.

    @property
    def effects(self) -> int:
        return sum(node.has_effect for node in self._context.graph.nodes) if self._context else 0

    def call(self, signature: ProgramSignature) -> ProgramGraph:
        return self.finished(self.attempt(signature))

    def attempt(
        self, signature: ProgramSignature, step_in: Callable[[Interpreter], NumpyStep] | None = None
    ) -> Attempt:
        """Captures one more call. The attempt's `result` is its graph."""
        function, args, named, table, plan, _ = self.program
        called_with = signature.arguments(function, args, named, plan.floats_vary)
        fakes, keywords = called_with(list(map(_fake_for, signature.inputs, signature.examples)))
        arguments = dict(zip(input_names(function, len(fakes)), fakes)) | keywords
        if not self._context:
            self._watch = watch = LayoutWatch(table, self.layout_use, signature.inputs)
            self._context = made = Interpreter(
                watch.table, replace(plan, floats_vary=False), (), {}
            )
            watch.frozen = lambda: {storage for _, storage, _ in made.inputs.frozen}
            made.layout_asked = watch.asked
        context = self._context
        for array in signature.inputs:
            array.storage.region = context.graph
        self.parameters, self._latest = [*self.parameters, *self._latest], signature.parameters
        self._earlier = {*self.parameters, *(x for n in context.graph.walk() for x in n.outputs)}
        examples = zip(signature.parameters, signature.examples)
        context.inputs.varying.update(str(x.name) for x, given in examples if not is_array(given))
        attempted = Attempt(context)
        step = step_in(context) if step_in else None
        with attempted.running(), step.running() if step else nullcontext():
            results = flatten_results(self._run(arguments, len(fakes)), numbers=bool(step))
            if step:
                step.end()
            attempted.result = signature.finish(context.graph, results)
        return attempted

    def finished(self, attempted: Attempt) -> ProgramGraph:
        """The graph of the latest attempt. If that failed, raises its error."""
        if isinstance(attempted.error, StateError):
            raise attempted.error
        if error := attempted.error:
            explained = attempted.explained(self.program.function)
            if explained is error and attempted.where:
                error.args = (f"{attempted.where}: {error}",)
            raise explained from None
        graph: ProgramGraph = attempted.result
        self._watch.finish(graph, bool(attempted.context.writes))
        return graph

    def _run(self, arguments: dict[str, Any], positional: int) -> Any:
        context = self._context
        assert context
        if any(store.owner.is_argument and store.is_read for store in self.stores):
            stored = {store.path for store in self.stores}
            inputs = {path: x for path, x in arrays_in(arguments).items() if path not in stored}
            earlier = self._arguments.items()
            arguments = {name: replace_at(_plain(x), name, inputs) for name, x in earlier}
        fixed, lift = context.guards.fixed, context.sources.lift
        sources = {name: replace(fixed(x, name), is_argument=True) for name, x in arguments.items()}
        self._arguments = {name: lift(source) for name, source in sources.items()}
        items, function = list(self._arguments.items()), self.program.function
        function = context.sources.lift_function(function)
        earlier_stores = {id(store.container) for store in stores(context)}
        args = [value for _, value in items[:positional]]
        result = context.enter(function, args, dict(items[positional:]))
        context.size_caches.finish_call()
        subtrees = (*_OBJECTS.containers(result), *_OBJECTS.leaves(result))
        returned = {id(contents_of(subtree)) for subtree in subtrees}

        def is_settled(store: OuterStore) -> bool:
            """Whether the store is into an argument, and is returned or from an earlier call."""
            arrays = {id(x) for x in leaves(store.new) if is_array(x)}
            is_returned = id(store.container) in returned or (bool(arrays) and arrays <= returned)
            return store.owner.is_argument and (
                is_returned or id(store.container) in earlier_stores
            )

        self.stores = [store for store in stores(context) if not is_settled(store)]
        given = (store for store in self.stores if store.owner.is_argument)
        self.lost = [store.path for store in given if any(map(is_array, leaves(store.new)))]
        return _plain(result)

    def leave(self, graph: ProgramGraph, by_value: bool) -> tuple[dict[str, Hashable], set[str]]:
        """Ends the call whose `graph` this is, and returns what `summaries` does."""
        context = self._context
        assert context

        def graph_of(values: list[Value]) -> Graph:
            return Graph([*self._latest, *self.parameters], context.graph.nodes, values)

        with context.active():
            scratch: dict[Storage, Value] = scratch_arrays(context, graph)
            finals = digests_of_results(graph_of([storage.value for storage in scratch]))
            for (storage, first), final in zip(scratch.items(), finals):
                if final.varies == Varies.WITH_DATA or not self.program.keeps_constants:
                    storage.value = first
            is_reset = {id(storage) for storage, first in scratch.items() if storage.value is first}
            read = [s for s in self.stores if s.is_read and id(s.container) not in is_reset]
            refuse_accumulators(read, self._earlier, self.parameters)
            return summaries(read, graph_of, by_value)


def _fake_for(array: FakeArray, example: Any) -> Any:
    if is_array(example):
        return array
    value = array.storage.value
    return FakeScalar.holding(value) if isinstance(example, np.generic) else FakeNumber(value)


def _parts(value: Any) -> tuple[ContainerSpec, list[Any]] | None:
    if isinstance(value, ObjectProxy) and isinstance(fields := value.fields, NamespaceProxy):
        names = {**getattr(fields.owner.value, "__dict__", {}), **fields.current}
        items = {name: item for name in names if (item := fields.get(name)) is not MISSING}
        return ContainerSpec(value.cls, len(items), tuple(items)), list(items.values())
    return split_container(value)


_OBJECTS: Registry[ContainerSpec] = Registry(
    _parts, lambda layout, items: layout.realise(*items), cuts_cycles=True
)


def _plain(value: Any) -> Any:
    """`value` with real containers for proxies. One that leads back to itself stays as it is."""
    return _OBJECTS.map(lambda leaf: leaf, value)
