"""Writing an ONNX graph a node at a time, with its weights going straight to a file beside it."""

from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

Array = np.typing.NDArray[Any]

_FUSED = {
    "DynamicQuantizeMatMul",
    "FastGelu",
    "GroupQueryAttention",
    "MatMulIntegerToFloat",
    "MatMulNBits",
    "MultiHeadAttention",
    "QuickGelu",
    "SkipSimplifiedLayerNormalization",
}
_INLINE_BYTES = 256
_PAGE_BYTES = 4096
# Short of 127, where the multiply-add of x86 processors without VNNI starts to overflow.
LARGEST_WEIGHT = 100


class Graph:
    def __init__(self, file: Path, *, quantized: bool) -> None:
        self._file, self.quantized = file, quantized
        self._data = file.with_suffix(".data")
        self._data.touch()
        self._names = (f"t{number}" for number in count())
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []

    def input(self, name: str, dtype: type, *shape: int | str) -> str:
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def constant(self, values: Array) -> str:
        tensor = numpy_helper.from_array(np.ascontiguousarray(values), next(self._names))
        if values.nbytes > _INLINE_BYTES:
            with open(self._data, "ab") as data:
                data.write(bytes(-data.tell() % _PAGE_BYTES))
                place = self._data.name, data.tell(), data.write(tensor.raw_data)
            onnx.external_data_helper.set_external_data(tensor, *place)
            # A new one, as clearing the field would keep its memory.
            tensor.ClearField("raw_data")
            tensor = TensorProto.FromString(tensor.SerializeToString())
        self._constants.append(tensor)
        return str(tensor.name)

    def nodes(self, op: str, *inputs: str | Array, outputs: int, **attributes: Any) -> list[str]:
        names = [next(self._names) for _ in range(outputs)]
        given = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        domain = "com.microsoft" if op in _FUSED else ""
        self._nodes.append(helper.make_node(op, given, names, domain=domain, **attributes))
        return names

    def node(self, op: str, *inputs: str | Array, **attributes: Any) -> str:
        return self.nodes(op, *inputs, outputs=1, **attributes)[0]

    def reshape(self, values: str, *shape: int) -> str:
        return self.node("Reshape", values, np.array(shape))

    def save(self, outputs: Mapping[str, str]) -> None:
        """`outputs` gives each output's name, by the value that it is."""
        for node in self._nodes:
            node.input[:] = [outputs.get(name, name) for name in node.input]
            node.output[:] = [outputs.get(name, name) for name in node.output]
        described = [
            helper.make_tensor_value_info(n, TensorProto.FLOAT, None) for n in outputs.values()
        ]
        graph = helper.make_graph(
            self._nodes, self._file.stem, self._inputs, described, self._constants
        )
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        self._file.write_bytes(model.SerializeToString())


def scalar(value: float) -> Array:
    """A number as a node's input."""
    return np.array([value], np.float32)


def quantize(values: Array, largest: int) -> tuple[Array, Array]:
    """Whole numbers up to `largest`, and the scale of each run along the last axis."""
    scale = np.maximum(np.abs(values).max(axis=-1) / largest, np.float32(1e-12))
    return np.rint(values / scale[..., None]), scale


def hadamard(size: int) -> Array:
    """A rotation that spreads each feature evenly over all. `size` is a power of two."""
    matrix = np.ones((1, 1), np.float32)
    while len(matrix) < size:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    return matrix / np.float32(size**0.5)
