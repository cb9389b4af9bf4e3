"""The image encoder's matrix products, and the rotations that make them accurate in int8.

A few features of the activations are huge, and an int8 scale that holds them would round the others
away. Rotating both factors in the same way spreads those out, and leaves the product as it was.
"""

import math
from typing import NamedTuple

import numpy as np

from thermogate_onnx.graph import Array, Graph, hadamard, scalar

# x86 processors without VNNI add each pair of neighbouring products in 16 bits. With this limit on
# a pair of weights, that overflows only where both activations are near their largest.
_LARGEST_PAIR = 160
SMALLEST_SCALE = scalar(1e-12)


class Linear(NamedTuple):
    weight: Array
    """It has a row for each output feature."""
    bias: Array


def multiply(graph: Graph, rows: str, layer: Linear) -> str:
    """Apply a layer to rows of much the same size. In int8 they share one scale."""
    if not graph.quantized:
        return graph.node("Add", graph.node("MatMul", rows, layer.weight.T), layer.bias)
    weight, scales = _quantize_weight(layer.weight)
    return graph.node("DynamicQuantizeMatMul", rows, weight.T, scales, "", layer.bias)


def multiply_uneven(graph: Graph, rows: str, layer: Linear) -> str:
    """Apply a layer to rows that differ in size. In int8 each has its own scale."""
    if not graph.quantized:
        return multiply(graph, rows, layer)
    last_axis = np.array([-1])
    highest = graph.node("ReduceMax", rows, last_axis, keepdims=0)
    lowest = graph.node("ReduceMin", rows, last_axis, keepdims=0)
    largest = graph.node("Max", highest, graph.node("Neg", lowest), SMALLEST_SCALE)
    row_scales = graph.node("Div", largest, scalar(127))
    # Unsigned, around 128: x86 has no fast product of two signed factors.
    zero = np.array(128, np.uint8)
    zeros = graph.node("Expand", zero, graph.node("Shape", row_scales))
    rounded = graph.node("QuantizeLinear", rows, row_scales, zeros, axis=0)

    weight, scales = _quantize_weight(layer.weight)
    product = graph.node("MatMulIntegerToFloat", rounded, weight.T, scalar(1), scales, zero)
    product = graph.node("Mul", product, graph.reshape(row_scales, -1, 1))
    return graph.node("Add", product, layer.bias)


def rotation(width: int, block: int) -> Array:
    """A matrix that mixes features, in the largest blocks that divide both `width` and `block`.

    Its signs are random but fixed, or features of one sign would pile up in the first output.
    """
    size = math.gcd(width, block)
    signs = np.random.RandomState(0).choice(np.array([-1, 1], np.float32), (size, 1))
    matrix: Array = hadamard(size) * signs
    return matrix


def rotate(values: Array, matrix: Array) -> Array:
    """Rotate each block of the last axis now, as the model is converted."""
    rotated: Array = values.reshape(-1, len(matrix)) @ matrix
    return rotated.reshape(values.shape)


def rotate_rows(graph: Graph, rows: str, width: int, matrix: Array) -> str:
    """Rotate each block of each row at run time."""
    blocks = graph.node("MatMul", graph.reshape(rows, -1, len(matrix)), matrix)
    return graph.reshape(blocks, -1, width)


def _quantize_weight(weight: Array) -> tuple[Array, Array]:
    """The weight as int8, and the scale of each row."""
    largest = np.abs(weight).max(axis=1)
    largest_pair = np.abs(weight[:, 0::2] + weight[:, 1::2]).max(axis=1)
    scales = np.maximum(largest / 127, largest_pair / _LARGEST_PAIR).clip(min=SMALLEST_SCALE)
    return np.rint(weight / scales[:, None]).astype(np.int8), scales
