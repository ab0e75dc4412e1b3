"""ONNX's standard backend interface."""

import os
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, defs, helper
from onnx.backend import base

from tenfuse.capturing.signature import ProgramSignature, type_of
from tenfuse.decompositions.registry import Table, completed
from tenfuse.driver.compiler import compile_graph
from tenfuse.errors import EngineError, UnsupportedError
from tenfuse.frontends.onnx.capture import arguments, record, require_operators
from tenfuse.frontends.onnx.files import Model
from tenfuse.runtime import Engine


def _type(x: Any) -> Hashable:
    return tuple(map(_type, x)) if isinstance(x, list) else None if x is None else type_of(x)


class PreparedModel(base.BackendRep):
    """Compiles at the first run, and again for other shapes or for values that decide shapes."""

    def __init__(self, model: Model, device: str, table: Table) -> None:
        self._model, self._device, self._table = model, device, table
        self._fixed: set[str] = set()
        self._engines: dict[Hashable, Engine] = {}
        self._names = [output.name for output in model.proto.graph.output]
        self._outputs = base.namedtupledict("Outputs", self._names)

    def run(self, inputs: Any, **keywords: Any) -> tuple[Any, ...]:
        """Takes one array, or a list or a dict of them. The outputs go by position or by name."""
        listed = inputs if isinstance(inputs, list | tuple) else [inputs]
        given = arguments(self._model, listed, {}, complete=True)
        engine = self._engines.get(self._key(given)) or self._compiled(given)
        results = engine(**given)
        return tuple.__new__(self._outputs, [results] if len(self._names) == 1 else results)

    def _key(self, given: Mapping[str, Any]) -> Hashable:
        return tuple(
            (name, _type(x), np.asarray(x).tobytes() if name in self._fixed else None)
            for name, x in given.items()
        )

    def _compiled(self, given: Mapping[str, Any]) -> Engine:
        graph = record(self._model, given, self._table, ProgramSignature(), self._fixed)
        convention, names = graph.convention.to_json(), graph.returned.names
        engine = compile_graph(
            graph, device=self._device, output_names=names, convention=convention
        )
        return self._engines.setdefault(self._key(given), engine)


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Takes "CPU" or "CUDA"."""
        if device.upper() not in ("CUDA", "CUDA:0"):
            return device.upper() in ("CPU", "CPU:0")
        try:
            from tenfuse.runtime.cuda.driver import current_ordinal

            current_ordinal()
        except EngineError:
            return False
        return True

    @classmethod
    def prepare(
        cls,
        model: ModelProto | str | os.PathLike[str],
        device: str = "CPU",
        decompositions: Table | None = None,
        **keywords: Any,
    ) -> PreparedModel:
        if not cls.supports_device(device):
            raise UnsupportedError(f"the device {device!r} is not available")
        opened = Model.of(model)
        table = completed(decompositions)
        require_operators(opened, table)
        return PreparedModel(opened.snapshot(), device.lower().partition(":")[0], table)

    @classmethod
    def run_model(
        cls, model: ModelProto, inputs: Any, device: str = "CPU", **keywords: Any
    ) -> tuple[Any, ...]:
        return cls.prepare(model, device, **keywords).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **keywords: Any,
    ) -> tuple[Any, ...]:
        """`opset_version` chooses another opset than the newest."""
        given = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        types = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in given.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        version = keywords.pop("opset_version", 1 if node.domain else defs.onnx_opset_version())
        model = helper.make_model(
            helper.make_graph([node], "node", types, outputs),
            opset_imports=[helper.make_opsetid(node.domain, version)],
        )
        return cls.run_model(model, given, device, **keywords)
