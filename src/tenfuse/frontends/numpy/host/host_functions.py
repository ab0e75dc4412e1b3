"""What a run calls for a library's function, where a plain `LibraryCall` will not do."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenfuse.frontends.numpy.host.operands import Operands
from tenfuse.frontends.numpy.host.transactions import TRANSACTION
from tenfuse.runtime.contracts import Call, Contract
from tenfuse.runtime.host import HostFunction
from tenfuse.runtime.library import LibraryCall
from tenfuse.runtime.program import HostCallInfo
from tenfuse.runtime.quick_contracts import quick


class RandomLibraryCall(LibraryCall):
    """A call that may draw from NumPy's global generator, as those of `scipy.stats` do."""

    def __call__(self, *operands: Any) -> list[Any]:
        self._watch()
        return super().__call__(*operands)

    def _watch(self) -> None:
        if (transaction := TRANSACTION.get()) and self not in transaction.watched:
            transaction.watch(self, [np.random])

    def specialised(self, call: HostCallInfo) -> HostFunction:
        function = super().specialised(call)

        def run(*operands: Any) -> Any:
            self._watch()
            return function(*operands)

        return run


@dataclass(frozen=True, eq=False)
class UnnamedCall:
    """A call that no engine file could name, since it takes or gives objects.

    The `binders` make its callbacks, from the arrays that follow the first `count`. The objects
    that it gives go to `slots`.
    """

    contract: Contract
    call: Call
    operands: Operands
    binders: Sequence[Callable[[Iterator[Any]], tuple[int, Any]]]
    count: int
    slots: Sequence[int]
    has_token: bool

    def __call__(self, *arrays: Any) -> Sequence[Any]:
        return self._around(self._fulfil, arrays)

    def specialised(self, call: HostCallInfo) -> HostFunction:
        fulfil = quick(self.contract, self.call, call.operands, self._keep)
        if fulfil and (self.binders or self.has_token):
            return lambda *arrays: self._around(fulfil, arrays)
        return fulfil or self

    def _around(self, fulfil: HostFunction, arrays: Sequence[Any]) -> Sequence[Any]:
        captured, objects = iter(arrays[self.count :]), self.operands.objects()
        for bind in self.binders:
            slot, objects[slot] = bind(captured)
        return [*fulfil(*arrays), 0.0] if self.has_token else fulfil(*arrays)

    def _fulfil(self, *arrays: Any) -> list[Any]:
        outputs, objects = self.contract.fulfil(self.call, arrays)
        self._keep(objects)
        return outputs

    def _keep(self, objects: list[Any]) -> None:
        self.operands.objects().update(zip(self.slots, objects))
