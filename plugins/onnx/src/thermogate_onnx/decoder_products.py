"""The decoder's matrix products, in float32 or with either kind of int8 scales."""

import math

import numpy as np

from thermogate_onnx.decoder_scales import Scales
from thermogate_onnx.graph import LARGEST_WEIGHT, Array, Graph, hadamard, quantize

_BLOCK = 64
_COMPUTE_IN_INT8 = 4


class Products:
    """A few features are huge, and a scale that holds them would round the others away.

    Rotating both factors in the same way spreads those out, and leaves the product as it was.
    """

    def __init__(self, graph: Graph, scales: Scales) -> None:
        self._graph = graph
        self._scales = scales
        self._rotation = graph.constant(hadamard(_BLOCK)) if graph.quantized else ""

    def rotate_weight(self, weight: Array, width: int) -> Array:
        """Rotate each row, without mixing features from different runs of this width."""
        size = math.gcd(width, _BLOCK)
        rotated: Array = weight.reshape(-1, size) @ hadamard(size)
        return rotated.reshape(weight.shape)

    def rotate_and_multiply(self, rows: str, weight: Array) -> str:
        graph = self._graph
        if graph.quantized:
            blocks = graph.node("MatMul", graph.reshape(rows, -1, _BLOCK), self._rotation)
            rows = graph.reshape(blocks, 1, -1, weight.shape[1])
            weight = self.rotate_weight(weight, _BLOCK)
        return self.multiply(rows, weight)

    def multiply(self, rows: str, weight: Array) -> str:
        """`weight` has a row for each output feature."""
        if not self._graph.quantized:
            return self._graph.node("MatMul", rows, weight.T)
        if self._scales == "block":
            return self._multiply_with_block_scales(rows, weight)
        return self._multiply_with_row_scales(rows, weight)

    def _multiply_with_block_scales(self, rows: str, weight: Array) -> str:
        rounded, scales = quantize(weight.reshape(len(weight), -1, _BLOCK), 127)
        return self._graph.node(
            "MatMulNBits",
            *(rows, (rounded + 128).astype(np.uint8), scales),
            N=len(weight),
            K=weight.shape[1],
            bits=8,
            block_size=_BLOCK,
            accuracy_level=_COMPUTE_IN_INT8,
        )

    def _multiply_with_row_scales(self, rows: str, weight: Array) -> str:
        """The operator has one scale for all tokens, so each is first brought to the same size."""
        graph = self._graph
        no_gain = np.ones(weight.shape[1], np.float32)
        rows, factors = graph.nodes(
            "SimplifiedLayerNormalization", rows, no_gain, outputs=2, epsilon=1e-12
        )
        rounded, scales = quantize(weight, LARGEST_WEIGHT)
        product = graph.node("DynamicQuantizeMatMul", rows, rounded.astype(np.int8).T, scales)
        return graph.node("Div", product, factors)
