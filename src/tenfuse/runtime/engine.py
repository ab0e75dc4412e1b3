"""The callable face of a compiled program."""

import importlib
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from tenfuse.errors import EngineError
from tenfuse.runtime import arguments
from tenfuse.runtime.failures import Checks, OverlapError
from tenfuse.runtime.host import HostFunction
from tenfuse.runtime.program import Array, Input, Program
from tenfuse.runtime.threads import get_num_threads

# Each of these modules has an `Executor(program, functions, checks)` with a method `run`.
_EXECUTORS = {"cpu": "tenfuse.runtime.cpu", "cuda": "tenfuse.runtime.cuda"}


class Engine:
    """A compiled program, which any number of threads may call at once.

    `functions` has one function for each of the program's host calls, and `errors` the exception
    classes of its checks that are not built in. The code is loaded at the first run, so an engine
    for another machine can still be made and inspected.
    """

    def __init__(
        self,
        program: Program,
        functions: Iterable[HostFunction] = (),
        errors: Iterable[type[Exception]] = (),
    ) -> None:
        self.program, self._functions, self._errors = program, tuple(functions), tuple(errors)
        if len(self._functions) != len(program.host_calls):
            labels = [call.label for call in program.host_calls]
            raise EngineError(f"the program needs one function for each of {labels}")
        self._checks = Checks(program.checks, self._errors)
        self.inputs, self.outputs = list(program.inputs), list(program.outputs)
        self.kernels = list(program.kernels)

    @property
    def scratch_bytes(self) -> int:
        """The working memory of one run, at the present number of threads."""
        return self.program.scratch_bytes(get_num_threads())

    @cached_property
    def _check_argument(self) -> Callable[[Input, Any], Any]:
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
        module = importlib.import_module(_EXECUTORS[self.program.device])
        executor = module.Executor(self.program, self._functions, self._checks)
        run: Callable[..., list[Array]] = executor.run
        return run

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        """Runs on arrays or DLPack producers of any strides, given by position or by name.

        Returns as a Python function would: None, the one output, or a tuple of them.
        """
        values = arguments.bind(self.program.inputs, args, named)
        outputs = self._run_any_layout([*map(self._check_argument, self.program.inputs, values)])
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

    def _run_any_layout(self, arrays: list[Array]) -> list[Array]:
        inputs = self.program.inputs
        copied = {n for n, array in enumerate(arrays) if not arguments.has_layout(inputs[n], array)}
        if not copied:
            try:
                return self.run(*arrays)
            except OverlapError:
                if not arguments.entangled(inputs, arrays):
                    raise  # It came out of a host call.
        copied |= arguments.entangled(inputs, arrays)
        laid = [arguments.relaid(inputs[n], a) if n in copied else a for n, a in enumerate(arrays)]
        try:
            return self.run(*laid)
        finally:
            for position in copied:
                if inputs[position].written:
                    arrays[position][...] = laid[position]

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (self.program, self._functions, self._errors)

    def __repr__(self) -> str:
        inputs = ", ".join(f"{i.name}: {i.dtype}{list(i.shape)}" for i in self.inputs)
        outputs = ", ".join(f"{o.dtype}{list(o.shape)}" for o in self.outputs)
        return f"<Engine ({inputs}) -> ({outputs}) for {self.program.target}>"
