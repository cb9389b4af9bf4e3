"""One head of the image encoder's attention, as ONNX nodes."""

import numpy as np

from thermogate_onnx.encoder_products import SMALLEST_SCALE
from thermogate_onnx.graph import LARGEST_WEIGHT, Graph, scalar

# Few enough that their scores stay in a core's own cache.
_QUERIES_AT_ONCE = 128
# x86 processors without VNNI add each pair of neighbouring products in 16 bits. Neighbouring
# probabilities are often both near 255, and 2 * 255 * 64 is the most that fits.
_LARGEST_VALUE = 64


def attend(graph: Graph, queries: str, keys: str, values: str, patches: int, width: int) -> str:
    """Each input has a row for each patch. The queries are scaled already."""
    if not graph.quantized:
        batch = (graph.reshape(rows, 1, patches, width) for rows in (queries, keys, values))
        output = graph.node("MultiHeadAttention", *batch, num_heads=1, scale=1.0)
        return graph.reshape(output, patches, width)

    # The keys' mean adds the same to all of a query's scores, which softmax ignores.
    keys, key_scale, _ = _center_and_quantize(graph, keys, patches, LARGEST_WEIGHT)
    keys = graph.node("Transpose", keys)
    # The values' mean is added back in full. So the many tiny probabilities that round to zero
    # still count, each as that much of the average value.
    values, value_scale, value_mean = _center_and_quantize(graph, values, patches, _LARGEST_VALUE)

    products, query_scales = [], []
    block_count = -(-patches // _QUERIES_AT_ONCE)
    for block in graph.nodes("Split", queries, outputs=block_count, num_outputs=block_count):
        scores = graph.node("DynamicQuantizeMatMul", block, keys, key_scale)
        probabilities = graph.node("Softmax", scores)
        # Each query has its own scale, as one may attend to a few patches and another to all.
        highest = graph.node("ReduceMax", probabilities, np.array([-1]), keepdims=0)
        scales = graph.node("Div", highest, scalar(255))
        rounded = graph.node("QuantizeLinear", probabilities, scales, axis=0)
        factors = rounded, values, scalar(1), value_scale
        products.append(graph.node("MatMulIntegerToFloat", *factors))
        query_scales.append(scales)
    scales = graph.reshape(graph.node("Concat", *query_scales, axis=0), patches, 1)
    output = graph.node("Mul", graph.node("Concat", *products, axis=0), scales)
    return graph.node("Add", output, value_mean)


def _center_and_quantize(graph: Graph, rows: str, count: int, largest: int) -> tuple[str, str, str]:
    """The rows less their mean as int8, their scale, and that mean."""
    mean = graph.node("MatMul", np.full((1, count), 1 / count, np.float32), rows)
    centered = graph.node("Sub", rows, mean)
    size = graph.node("ReduceMax", graph.node("Abs", centered), keepdims=0)
    size = graph.node("Max", size, SMALLEST_SCALE)
    scale = graph.node("Div", size, scalar(largest))
    return graph.node("QuantizeLinear", centered, scale, np.array(0, np.int8)), scale, mean
