"""What Dynamo calls in place of a graph: it finds or compiles an engine for each call."""

import os
import sys
import warnings
from collections.abc import Callable, Collection, Hashable, Sequence
from functools import partial
from time import perf_counter
from typing import Any

import torch
from torch import fx
from torch.autograd import forward_ad

from tenfuse.capturing.specialisation import Generalisation
from tenfuse.errors import FallbackWarning, UnsupportedError
from tenfuse.frontends.torch.dynamo.capture import CapturedFxGraph, NeedsValues, capture
from tenfuse.frontends.torch.dynamo.engine import GraphEngine, only_gpu
from tenfuse.frontends.torch.dynamo.examples import (
    attribute,
    example_of,
    has_open_layout,
    input_nodes,
    sizing_integers,
)
from tenfuse.frontends.torch.dynamo.general import GeneralEngine, OpenSizes, family_of, value_key
from tenfuse.frontends.torch.dynamo.inputs import InputRegion, shared_regions
from tenfuse.frontends.torch.dynamo.patterns import CallKey, CallPattern
from tenfuse.frontends.torch.dynamo.view_replay import ViewReplay
from tenfuse.frontends.torch.recording.fx_interpreter import is_aten
from tenfuse.frontends.torch.recording.recorder import NeedsStorages, describe_missing
from tenfuse.frontends.torch.recording.recovery import Unfinished
from tenfuse.frontends.torch.tensors.exchange import to_result, to_tensor
from tenfuse.runtime import Engine, OverlapError

Runner = Callable[[Sequence[Any]], Any]


class CompiledGraph:
    """Dynamo guards dtypes and devices, but sizes and overlaps may vary between calls.

    If it has left sizes open, a general engine serves them all. Failing that, each gets its own.
    """

    def __init__(self, module: fx.GraphModule, strict: bool) -> None:
        self.engines: list[Engine] = []
        self.finishes = True  # If False, a failed call raises `Unfinished` to its caller.
        self._module, self._strict = module, strict
        self._attributes = [node for node in input_nodes(module) if node.op == "get_attr"]
        self._tensors: list[int] = []
        self._sizing: list[int] = []  # The integers that are in a call's key.
        self._fixed: list[int] = []  # The other inputs whose values a fixed engine has compiled in.
        self._whole_storages = False
        self._runners: dict[Hashable, Runner] = {}
        self._open_sizes: OpenSizes | None = None
        self._general: dict[Hashable, list[GeneralEngine]] = {}  # By family, the latest first.
        self._warned = False
        self._views = ViewReplay(module)
        self._run: Runner = self._run_first

    def __call__(self, *inputs: Any) -> Any:
        try:
            return self._attempt(*inputs)
        except Unfinished as caught:
            if not self.finishes:
                raise
            unfinished = caught
        return self.finish(unfinished, partial(self._module, *inputs))

    def _attempt(self, *inputs: Any) -> Any:
        if self._attributes:
            inputs += tuple(attribute(self._module, node) for node in self._attributes)
        if forward_ad._current_level >= 0 and any(map(_has_tangent, inputs)):
            return self._fall_back(UnsupportedError("an input has a forward-mode tangent"))(inputs)
        results = self._run(inputs)
        return self._views.related(inputs, results) if self._views.families else results

    def finish(self, unfinished: Unfinished, eager: Callable[[], Any]) -> Any:
        results = unfinished.finish(eager)
        self._warn(f"{unfinished.error}; PyTorch has finished this call")
        return results

    def _eager(self, inputs: Sequence[Any]) -> Any:
        return self._module(*inputs[: len(inputs) - len(self._attributes)])

    def _run_first(self, inputs: Sequence[Any]) -> Any:
        try:
            _require_plain(inputs)
        except UnsupportedError as error:
            self._run = self._fall_back(error)
        else:
            self._tensors = [n for n, x in enumerate(inputs) if isinstance(x, torch.Tensor)]
            self._sizing = sizing_integers(self._module, inputs)
            self._fixed = [
                n for n, x in enumerate(inputs) if not (torch.is_tensor(x) or type(x) is int)
            ]
            examples = list(map(example_of, input_nodes(self._module)))
            varying = [*(n for n in self._tensors if has_open_layout(examples[n])), *self._sizing]
            self._open_sizes = OpenSizes(varying) if varying else None
            self._run = self._run_separate
        return self._run(inputs)

    def _run_separate(self, inputs: Sequence[Any]) -> Any:
        try:
            return self._dispatch(inputs, ())
        except OverlapError:
            pass
        except NeedsStorages:
            self._run, self._whole_storages = self._run_shared, True
        return self._run_shared(inputs)

    def _run_shared(self, inputs: Sequence[Any]) -> Any:
        try:
            shared = shared_regions(inputs, self._whole_storages)
        except UnsupportedError as error:
            return self._fall_back(error)(inputs)
        return self._dispatch(inputs, shared)

    def _dispatch(self, inputs: Sequence[Any], shared: tuple[InputRegion, ...]) -> Any:
        key: CallKey = (shared, *[(inputs[n].shape, inputs[n].stride()) for n in self._tensors])
        if self._sizing:
            key += tuple([inputs[n] for n in self._sizing])
        if self._runners:
            runner = self._runners.get(self._with_values(key, inputs) if self._fixed else key)
            if runner:
                return runner(inputs)
        for general in self._general.get(shared and family_of(shared), ()):
            if (values := general.values_for(key, inputs)) is not None:
                if general.hands_over(inputs):
                    break
                return general.run(inputs, values)
        return (self._generalised(key, inputs) or self._specialised(key, inputs))(inputs)

    def _with_values(self, key: CallKey, inputs: Sequence[Any]) -> Hashable:
        return (*key, *[value_key(inputs[n]) for n in self._fixed])

    def _generalised(self, key: CallKey, inputs: Sequence[Any]) -> Runner | None:
        sizes, family = self._open_sizes, family_of(key[0])
        if not (sizes and (account := sizes.generalise(family, inputs))):
            return None
        start = perf_counter()
        try:
            general = self._general_engine(key, inputs, sizes, account)
        except Warning:
            raise
        except Exception as error:  # A fixed engine reports the program's own errors.
            if os.environ.get("TENFUSE_DEBUG"):
                print(f"tenfuse: each size needs its own engine: {error!r}", file=sys.stderr)
            account.give_up()
            return None
        account.compiled(perf_counter() - start)
        self._general[family] = [general, *self._general.get(family, ())]
        return partial(general.run, values=general.values_for(key, inputs) or ())

    def _general_engine(
        self, key: CallKey, inputs: Sequence[Any], sizes: OpenSizes, account: Generalisation
    ) -> GeneralEngine:
        call, fixed = CallPattern.fixed(key, self._tensors, self._sizing), {*self._fixed}
        examples = list(map(example_of, input_nodes(self._module)))
        while (pattern := call.opened(examples, fixed)).variables:
            try:
                captured = self._capture(inputs, pattern, fixed)
            except NeedsValues as need:
                fixed |= need.positions
                continue
            if (match := pattern.matcher(captured.guard))(key) is None:
                raise UnsupportedError("the inputs' sizes are not those of the graph's examples")
            values = {position: value_key(inputs[position]) for position in fixed}
            return GeneralEngine(self._compile(captured, inputs), match, values, sizes, account)
        raise UnsupportedError("the graph needs all its sizes as plain numbers")

    def _specialised(self, key: CallKey, inputs: Sequence[Any]) -> Runner:
        runner: Runner
        try:
            runner = self._compile(self._capture_fixed(key, inputs), inputs).run
        except UnsupportedError as error:
            runner = self._fall_back(error)
        except Exception as error:
            if self._strict or isinstance(error, Warning):
                raise
            runner = partial(self._run_despite, error)
        self._runners[self._with_values(key, inputs)] = runner
        return runner

    def _capture_fixed(self, key: CallKey, inputs: Sequence[Any]) -> CapturedFxGraph:
        pattern = CallPattern.fixed(key, self._tensors, self._sizing)
        while True:
            try:
                return self._capture(inputs, pattern, self._fixed)
            except NeedsValues as need:
                self._fixed = sorted({*self._fixed, *need.positions})
                self._runners.clear()

    def _run_despite(self, error: Exception, inputs: Sequence[Any]) -> Any:
        """If the error is the program's own, PyTorch raises it too, after the writes before it."""
        results = self._eager(inputs)
        self._warn(f"compiling raised {error!r}; PyTorch runs the whole graph")
        return results

    def _capture(
        self, inputs: Sequence[Any], pattern: CallPattern, fixed: Collection[int]
    ) -> CapturedFxGraph:
        captured = capture(self._module, inputs, pattern, fixed, may_draw=True)
        # An operator that falls back to PyTorch would not see the draws made before it.
        calls_back = captured.missing and not self._strict
        if captured.draws and (calls_back or only_gpu(captured.devices)):
            return capture(self._module, inputs, pattern, fixed, may_draw=False)
        return captured

    def _compile(self, captured: CapturedFxGraph, inputs: Sequence[Any]) -> GraphEngine:
        if captured.missing:
            self._report(
                describe_missing(captured.missing), "PyTorch runs those, and tenfuse the rest"
            )
        convert = to_tensor if is_aten(self._module.graph) else to_result
        compiled = GraphEngine(captured, inputs, convert)
        self.engines.append(compiled.engine)
        return compiled

    def _fall_back(self, error: UnsupportedError) -> Runner:
        self._report(str(error), "PyTorch runs the whole graph")
        return self._eager

    def _report(self, cause: str, consequence: str) -> None:
        if self._strict:
            raise UnsupportedError(cause) from None
        self._warn(f"{cause}; {consequence}")

    def _warn(self, message: str) -> None:
        if not self._warned:
            warnings.warn(message, FallbackWarning, stacklevel=2)
            self._warned = True


def _has_tangent(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and forward_ad.unpack_dual(x).tangent is not None  # type: ignore[no-untyped-call]


def _require_plain(inputs: Sequence[Any]) -> None:
    for x in inputs:
        if isinstance(x, torch.Tensor):
            if type(x).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
                raise UnsupportedError(f"the tensor subclass {type(x).__name__} is not supported")
            if x.layout != torch.strided or x.is_nested:
                raise UnsupportedError(f"tensors with the layout {x.layout} are not supported")
