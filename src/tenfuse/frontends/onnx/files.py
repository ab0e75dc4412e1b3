"""Reading a model and its tensors, with errors that say what is wrong with the file."""

import copy
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message
from onnx import (
    GraphProto,
    ModelProto,
    SparseTensorProto,
    TensorProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)

from tenfuse.errors import UnsupportedError
from tenfuse.ir.dtypes import SUPPORTED, DType
from tenfuse.ir.graph import ArrayType
from tenfuse.ops import Constant
from tenfuse.runtime.sizing import Dim

_FOREIGN = {
    b"version https://git-lfs": "a Git LFS pointer; `git lfs pull` fetches the model",
    b"PK\x03\x04": "a zip archive",
    b"\x1f\x8b": "compressed with gzip",
    b"<": "a web page or XML",
}
_FIRST_BYTE = b"\x08"  # The tag of `ir_version`, with which every writer starts.


def dtype_of(code: int) -> DType:
    """The dtype for one of ONNX's element types."""
    if code not in TensorProto.DataType.values() or code == TensorProto.UNDEFINED:
        raise ValueError(f"{code} is not one of ONNX's element types")
    dtype: DType = helper.tensor_dtype_to_np_dtype(code)
    if dtype not in SUPPORTED:
        name = TensorProto.DataType.Name(code).lower()
        raise UnsupportedError(f"tensors of {name} are not supported")
    return dtype


def sizes_of(info: ValueInfoProto) -> list[int | Dim]:
    return [
        size.dim_value
        if size.HasField("dim_value") and size.dim_value >= 0
        # Some exporters mark each unknown size with "?", though they need not be equal.
        else Dim(size.dim_param if size.dim_param.strip("?") else f"{info.name}[{axis}]")
        for axis, size in enumerate(info.type.tensor_type.shape.dim)
    ]


def weights_of(graph: GraphProto) -> dict[str, TensorProto | SparseTensorProto]:
    dense = {tensor.name: tensor for tensor in graph.initializer}
    return dense | {tensor.values.name: tensor for tensor in graph.sparse_initializer}


@dataclass(frozen=True)
class Model:
    """A model and its file. `path` is None for a model that came in memory."""

    proto: ModelProto
    path: Path | None

    @staticmethod
    def of(source: ModelProto | str | os.PathLike[str]) -> "Model":
        if isinstance(source, ModelProto):
            return Model(source, None)
        path = Path(source)
        return Model(_parsed(path.read_bytes(), path), path)

    def __post_init__(self) -> None:
        newest = onnx.defs.onnx_opset_version()
        for opset in self.proto.opset_import:
            if opset.domain in ("", "ai.onnx") and opset.version > newest:
                raise UnsupportedError(
                    f"{self.name} uses opset {opset.version}, but the installed `onnx` package "
                    f"knows only those up to {newest}"
                )

    @property
    def name(self) -> str:
        return self.path.name if self.path else "the ONNX model"

    def snapshot(self) -> "Model":
        """A copy that holds its external data, and so needs neither a file nor the original."""
        proto = copy.deepcopy(self.proto)
        for tensor in _tensors_in(proto):
            if tensor.data_location == TensorProto.EXTERNAL:
                tensor.raw_data = bytes(self.constant(tensor).data)
                tensor.data_location = TensorProto.DEFAULT
        return Model(proto, self.path)

    def constant(self, tensor: TensorProto | SparseTensorProto) -> Constant:
        if isinstance(tensor, SparseTensorProto):
            values, places = (self.constant(t).array for t in (tensor.values, tensor.indices))
            dense = np.zeros(tuple(tensor.dims), values.dtype)
            flat = places if places.ndim == 1 else np.ravel_multi_index(places.T, dense.shape)
            dense.flat[flat] = values
            return Constant.of(dense)
        dtype, shape = dtype_of(tensor.data_type), tuple(tensor.dims)
        size = math.prod(shape) * dtype.itemsize
        if tensor.data_location == TensorProto.EXTERNAL:
            data = self._external(tensor, size)
        elif tensor.HasField("raw_data"):
            data = tensor.raw_data
        else:
            data = numpy_helper.to_array(tensor).tobytes()
        if len(data) != size or min(shape, default=0) < 0:
            raise ValueError(
                f"{self.name} is damaged: tensor {tensor.name!r} of shape {shape} "
                f"has {len(data)} bytes of data, not {size}"
            )
        return Constant(ArrayType(dtype, shape), data)

    def _external(self, tensor: TensorProto, size: int) -> bytes:
        fields = {entry.key: entry.value for entry in tensor.external_data}
        location, offset = fields.get("location", ""), int(fields.get("offset", 0))
        about = f"the external data {location!r} of tensor {tensor.name!r}"
        if not self.path:
            raise ValueError(f"{about} is not loaded; give the model's path instead of the model")
        file = (self.path.parent / location).resolve()
        # A download cache links the model and its data alike into one store.
        folders = (self.path.parent.resolve(), self.path.resolve().parent)
        if not any(map(file.is_relative_to, folders)):
            raise ValueError(f"{about} is outside the model's folder, and is refused")
        if not file.is_file():
            raise FileNotFoundError(f"{about} is missing; it belongs beside {self.path}")
        length = int(fields.get("length", size))
        if not 0 <= offset <= offset + length <= file.stat().st_size:
            raise ValueError(
                f"{about} is truncated: it has {file.stat().st_size} bytes, "
                f"and the tensor ends at byte {offset + length}"
            )
        with file.open("rb") as stream:
            stream.seek(offset)
            return bytes(stream.read(length))


def _tensors_in(message: Message) -> Iterator[TensorProto]:
    if isinstance(message, TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if isinstance(value, Message) else value:
                yield from _tensors_in(part)


def _parsed(data: bytes, path: Path) -> ModelProto:
    try:
        model = onnx.load_model_from_string(data)
        if model.HasField("graph") and model.opset_import:
            return model
    except DecodeError:
        pass
    if data.startswith(_FIRST_BYTE):
        raise ValueError(
            f"{path} is truncated or damaged: its {len(data)} bytes are not a whole ONNX model"
        )
    kinds = (
        [kind for start, kind in _FOREIGN.items() if data.startswith(start)] if data else ["empty"]
    )
    raise ValueError(f"{path} is not an ONNX model" + "".join(f": it is {kind}" for kind in kinds))
