"""The engine: checks a call's arguments, and hands them to its device's executor.

`tenfuse.loading` opens engine files, and defines how an engine is pickled.
"""

import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property, partial
from typing import IO, Any, Protocol

import numpy as np

from tenfuse.errors import EngineError
from tenfuse.runtime import arguments, file, system
from tenfuse.runtime.convention import Convention
from tenfuse.runtime.failures import Checks, OverlapError
from tenfuse.runtime.host import HostFunction
from tenfuse.runtime.objects import scalar_types
from tenfuse.runtime.profile import Profile, Tally
from tenfuse.runtime.program import Array, CompiledProgram, InputSpec
from tenfuse.runtime.sizing import public_specs, require_equal_sizes
from tenfuse.runtime.state import State, StateArrays
from tenfuse.runtime.threads import get_num_threads

_MOST_SHAPES = 64  # The calls' shapes for which the inputs' layouts are remembered.


class Executor(Protocol):
    """A program that is loaded on its device. `sizes` are its variables in the latest run."""

    @property
    def sizes(self) -> tuple[int, ...]: ...

    @property
    def run(self) -> Callable[..., list[Array]]: ...

    def timed(self, *arrays: Array) -> tuple[list[Array], Tally]: ...


class Engine:
    """A compiled program, which any number of threads may call at once.

    `functions` has one function for each of the program's host calls, and `errors` the exception
    classes of its checks that are not built in. `graph` gives the portable graph, for saving. The
    code is loaded at the first run, so an engine for another machine can be made and inspected.
    If the program keeps `state`, each call advances the engine's own copy, and calls take turns.
    """

    def __init__(
        self,
        program: CompiledProgram,
        functions: Iterable[HostFunction] = (),
        errors: Iterable[type[Exception]] = (),
        graph: Callable[[], file.StoredGraph | None] = lambda: None,
        state: StateArrays | None = None,
    ) -> None:
        self.program, self.stored_graph = program, graph
        self.functions, self.errors = tuple(functions), tuple(errors)
        if len(self.functions) != len(program.host_calls):
            labels = [call.label for call in program.host_calls]
            raise EngineError(f"the program needs one function for each of {labels}")
        self._checks = Checks(program.checks, self.errors)
        self.convention = convention = Convention.from_json(program.convention)
        self.inputs, self.outputs = public_specs(program, convention.dims, convention.axes)
        self.state = State(program, convention.counters, state) if state else None
        if self.state:
            del self.inputs[self.state.arguments :]
        self.kernels = list(program.kernels)
        self._loaded: list[Executor] = []  # Clones share it, whichever of them runs first.
        self._layouts: dict[tuple[Any, ...], list[InputSpec]] = {}
        # The keys of calls that need no check or copy. Each keeps the dtypes that it points to.
        self._plain_calls: dict[Hashable, list[Any]] = {}
        self._is_direct = not convention.shared  # Whether `nested` alone makes a call's result.
        self._names = [input_.name for input_ in self.inputs]

    @property
    def sizes(self) -> tuple[int, ...]:
        """The program's variables in the latest call, or before any their typical values."""
        return self._loaded[0].sizes if self._loaded else self.program.typical_sizes

    @property
    def scratch_bytes(self) -> int:
        """The working memory of one run at those `sizes`, and at the present number of threads.

        It leaves out arrays whose sizes only data bounds.
        """
        return self.program.scratch_bytes(get_num_threads(), self.sizes)

    @cached_property
    def _check_argument(self) -> Callable[[Any, Any], Any]:
        if self.program.device == "cpu":
            return arguments.checked
        from tenfuse.runtime.cuda.arrays import checked

        return checked

    @cached_property
    def run(self) -> Callable[..., list[Array]]:
        """`run(*arrays)`, the unchecked fast path, returns a fresh C-ordered array per output.

        The caller vouches for each array's dtype, shape and strides, and that those to be written
        are writable. If the bytes spanned by a written array overlap another's, it raises
        `OverlapError` before doing anything.
        """
        return self._on_state(self._executor.run)

    def timed(self, *arrays: Array) -> tuple[list[Array], Tally]:
        """As `run` for an engine with no state, and also gives each kernel's time and calls."""
        return self._executor.timed(*arrays)

    def _on_state(self, run: Callable[..., list[Array]]) -> Callable[..., list[Array]]:
        return partial(self.state.advance, run) if self.state else run

    def clone(self) -> "Engine":
        """Another engine with the same code and weights, and a copy of the state."""
        twin = object.__new__(Engine)
        vars(twin).update(vars(self), state=self.state and self.state.copy())
        vars(twin).pop("run", None)
        return twin

    def reset(self) -> None:
        """Puts the state back as it was when the engine was built."""
        if self.state:
            self.state.reset()

    @cached_property
    def _executor(self) -> Executor:
        if not self._loaded:
            self._loaded.append(self._load())
        return self._loaded[0]

    def _load(self) -> Executor:
        if self.program.device == "cpu":
            from tenfuse.runtime.cpu import CpuExecutor

            return CpuExecutor(self.program, self.functions, self._checks)
        from tenfuse.runtime.cuda import CudaExecutor

        return CudaExecutor(self.program, self.functions, self._checks)

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        """Runs on arrays or DLPack producers of any strides, given by position or by name.

        Arguments and results nest as the program's do. Failing that, it returns None, the one
        output, or a tuple of them.
        """
        plain = self._plain_calls
        if plain and self._is_direct and not named and self._call_key(args) in plain:
            return self.convention.nested(self._run_in_place(args))
        flat, by_name = self.convention.flattened(self._names, args, named)
        outputs = self.flat_call(*flat, **by_name)
        if self.convention.shared:
            given = arguments.bind(self._names, flat, by_name)
            arrays = [*map(self._check_argument, self.inputs, given)]
            outputs = self.convention.with_views(arrays, outputs)
        return self.convention.nested(outputs)

    def flat_call(self, /, *args: Any, **named: Any) -> list[Array]:
        """Takes an array for each of `inputs`, and returns one for each of `outputs`."""
        if self._plain_calls and not named and self._call_key(args) in self._plain_calls:
            return self._run_in_place(args)
        values = arguments.bind(self._names, args, named)
        arrays = [*map(self._check_argument, self.inputs, values)]
        for position, strides in self.convention.layouts:
            arguments.require_layout(self._names[position], arrays[position], strides)
        inputs = self._layouts_for(arrays)
        copied = {n for n, array in enumerate(arrays) if not arguments.has_layout(inputs[n], array)}
        if copied:
            return self._run_on_copies(inputs, arrays, copied)
        if not named and self._are_plain(args) and (key := self._call_key(args)) is not None:
            if len(self._plain_calls) >= _MOST_SHAPES:
                self._plain_calls.clear()
            self._plain_calls[key] = [array.dtype for array in arrays]
        return self._run_in_place(arrays)

    @cached_property
    def _call_key(self) -> Callable[[tuple[Any, ...]], Hashable]:
        """A function of a call's arguments, which gives all that their checks depend on."""
        return getattr(self._executor, "call_key", arguments.call_key)

    def _are_plain(self, args: Sequence[Any]) -> bool:
        """Whether `run` takes these inputs as they are, and a call would take them for inputs."""
        numbers = [(i, type(x)) for i, x in zip(self.inputs, args) if type(x) is not np.ndarray]
        if numbers and (self.program.device != "cpu" or self.state):
            return False
        are_taken = all(not i.shape and kind in scalar_types(i.dtype) for i, kind in numbers)
        return are_taken and self.convention.is_flat(self._names, args, {})

    def profile(self, /, *args: Any, runs: int = 10, **named: Any) -> Profile:
        """Times each kernel over `runs` calls with these arguments, after one to warm up.

        Each starts from the engine's present state, which stays as it is.
        """
        if runs < 1:
            raise ValueError(f"a profile needs at least one run, not {runs}")
        tallies: list[Tally] = []
        sizes: dict[str, int] = {}

        def run(*arrays: Array) -> list[Array]:
            outputs, tally = self.timed(*arrays)
            tallies.append(tally)
            sizes.update(self.program.named(self.program.sizes_of(arrays)))
            return list(outputs)

        for _ in range(1 + runs):
            probe = self.clone()
            probe.run = probe._on_state(run)
            probe(*args, **named)
        return Profile.of([kernel.at(sizes) for kernel in self.kernels], tallies[1:])

    def _layouts_for(self, arrays: Sequence[Array]) -> list[InputSpec]:
        """How the code expects arrays of these shapes to lie in memory."""
        shapes = tuple([array.shape for array in arrays])
        if (layouts := self._layouts.get(shapes)) is None:
            require_equal_sizes(self.inputs, shapes)
            program = self.program
            if self.state:
                sizes = self.state.sizes_given(arrays)
            else:
                sizes = program.named(program.sizes_of(arrays))
            layouts = [input_.at(sizes) for input_ in program.inputs[: len(arrays)]]
            if len(self._layouts) >= _MOST_SHAPES:
                self._layouts.clear()
            if not any(variable.is_stride for variable in program.variables):
                self._layouts[shapes] = layouts
            for position, array in enumerate(arrays):
                if not arguments.has_layout(layouts[position], array):
                    layouts[position] = program.layout_of_copy(position, sizes)
        return layouts

    def _run_in_place(self, arrays: Sequence[Array]) -> list[Array]:
        try:
            return self.run(*arrays)
        except OverlapError:
            arrays = [*map(self._check_argument, self.inputs, arrays)]  # Some may be numbers.
            inputs = self._layouts_for(arrays)
            if not arguments.overlapping_writes(inputs, arrays):
                raise  # The error came from a host call, and not from these arguments.
        return self._run_on_copies(inputs, arrays, set())

    def _run_on_copies(
        self, inputs: Sequence[InputSpec], arrays: Sequence[Array], copied: set[int]
    ) -> list[Array]:
        copied |= arguments.overlapping_writes(inputs, arrays)
        laid = [
            arguments.restrided(inputs[n], a) if n in copied else a for n, a in enumerate(arrays)
        ]
        try:
            return self.run(*laid)
        finally:
            for position in copied:
                if inputs[position].written:
                    arrays[position][...] = laid[position]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a file for `tenfuse.load`. If that fails, an earlier file there stays whole."""
        file.require_savable(self.program, self.functions)
        with system.replacing(path) as stream:
            self.write(stream)

    def write(self, stream: IO[bytes]) -> None:
        """Writes the bytes of an engine file, with the state as it is and as it was built."""
        state = self.state.copy().arrays if self.state else None
        file.write(stream, self.program, self.stored_graph(), self.functions, self.errors, state)

    def __repr__(self) -> str:
        inputs = ", ".join(f"{i.name}: {i.dtype}{list(i.shape)}" for i in self.inputs)
        outputs = ", ".join(f"{o.dtype}[{', '.join(map(str, o.shape))}]" for o in self.outputs)
        return f"<Engine ({inputs}) -> ({outputs}) for {self.program.target}>"
