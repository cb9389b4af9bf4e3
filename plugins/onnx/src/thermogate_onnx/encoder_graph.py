"""SmolVLM's image encoder as ONNX graphs, one for each step that `encoder` runs.

Most rotations cost nothing at run time, as they are folded into the weights: the state stays
rotated from the first layer to the last, and so do each head's queries, keys and values.
"""

from pathlib import Path

import numpy as np
from onnx import TensorProto

from thermogate.adapters import Weights
from thermogate_onnx.encoder_attention import attend
from thermogate_onnx.encoder_products import (
    Linear,
    multiply,
    multiply_uneven,
    rotate,
    rotate_rows,
    rotation,
)
from thermogate_onnx.graph import Array, Graph
from thermogate_onnx.smolvlm.shape import SmolVLMShape

# How many features a rotation mixes, at most. One that is done at run time costs more, the more.
_FOLDED_BLOCK = 256
_HIDDEN_BLOCK = 32
_CONNECTOR_BLOCK = 64


def write_encoder(folder: Path, weights: Weights, shape: SmolVLMShape, *, quantized: bool) -> None:
    def start(step: str) -> _StepWriter:
        graph = Graph(folder / f"encoder-{step}.onnx", quantized=quantized)
        return _StepWriter(graph, weights, shape)

    start("patches").write_patches()
    start("attention").write_attention()
    for number in range(shape.vision_layers):
        start(f"layer{number}").write_layer(number)


class _StepWriter:
    """Writes the graph of one step."""

    def __init__(self, graph: Graph, weights: Weights, shape: SmolVLMShape) -> None:
        self._graph = graph
        self._weights = weights
        self._shape = shape
        self._width = len(weights["model.vision_model.post_layernorm.weight"])
        self._head_width = self._width // shape.vision_heads
        self._side_patches = shape.tile // shape.patch
        self._band_patches = self._side_patches * shape.shuffle
        self._state_rotation = rotation(self._width, _FOLDED_BLOCK)
        self._head_rotation = rotation(self._head_width, _FOLDED_BLOCK)

    def write_patches(self) -> None:
        """From a band's 8-bit pixels to its state, and the first layer's heads."""
        graph, shape = self._graph, self._shape
        kernel, bias = self._read("embeddings.patch_embedding")
        # Scaling the pixels is linear, and so goes into the patches' own weights.
        kernel = kernel.transpose(0, 2, 3, 1) / (255 * np.array(shape.deviation, np.float32))
        bias = bias - (kernel * 255 * np.array(shape.mean, np.float32)).sum(axis=(1, 2, 3))
        weight = self._as_state(kernel.reshape(self._width, -1).T)
        positions = self._weights["model.vision_model.embeddings.position_embedding.weight"]
        offsets = self._as_state(positions + bias).reshape(-1, self._band_patches, self._width)

        band = graph.input("band", np.int64)
        pixels = graph.input("pixels", np.uint8, shape.patch * shape.shuffle, shape.tile, 3)
        patches = self._squares_as_rows(pixels, shape.tile, shape.patch, 3)
        state = graph.node("MatMul", graph.node("Cast", patches, to=TensorProto.FLOAT), weight)
        state = graph.node("Add", state, graph.node("Gather", offsets, band))
        graph.save({state: "new_state", self._project_heads(0, state): "heads"})

    def write_attention(self) -> None:
        """From one head's queries, keys and values to its output. All layers share this step."""
        graph = self._graph
        size = self._side_patches**2, self._head_width
        queries, keys, values = (
            graph.input(name, np.float32, *size) for name in ("queries", "keys", "values")
        )
        graph.save({attend(graph, queries, keys, values, *size): "attended"})

    def write_layer(self, number: int) -> None:
        """The rest of a layer after its attention, and the next layer up to its own."""
        graph, name = self._graph, f"encoder.layers.{number}"
        state = graph.input("state", np.float32, self._band_patches, self._width)
        attended = graph.input("attended", np.float32, self._band_patches, self._width)

        weight, bias = self._read(f"{name}.self_attn.out_proj")
        state = self._add_to_state(state, attended, rotate(weight, self._head_rotation), bias)

        layer = Linear(*self._read(f"{name}.mlp.fc1"))
        hidden = self._multiply_normalized(state, f"{name}.layer_norm2", layer)
        hidden = graph.node("FastGelu", hidden)
        weight, bias = self._read(f"{name}.mlp.fc2")
        if graph.quantized:
            matrix = rotation(weight.shape[1], _HIDDEN_BLOCK)
            hidden = rotate_rows(graph, hidden, weight.shape[1], matrix)
            weight = rotate(weight, matrix)
        state = self._add_to_state(state, hidden, weight, bias)

        if number + 1 < self._shape.vision_layers:
            graph.save({state: "new_state", self._project_heads(number + 1, state): "heads"})
        else:
            graph.save({self._project_embeddings(state): "embeddings"})

    def _project_heads(self, number: int, state: str) -> str:
        """A layer's queries, keys and values, side by side."""
        name = f"encoder.layers.{number}"
        weights, biases = [], []
        for kind, scale in (("q", self._head_width**-0.5), ("k", 1), ("v", 1)):
            weight, bias = self._read(f"{name}.self_attn.{kind}_proj")
            weights.append(rotate(weight.T * scale, self._head_rotation).T)
            biases.append(rotate(bias * scale, self._head_rotation))
        layer = Linear(np.concatenate(weights), np.concatenate(biases))
        return self._multiply_normalized(state, f"{name}.layer_norm1", layer)

    def _project_embeddings(self, state: str) -> str:
        """The last layer norm isn't folded, as its gain shrinks features that would swamp int8."""
        graph, shape = self._graph, self._shape
        rows = rotate_rows(graph, state, self._width, self._state_rotation.T)
        gain, shift = self._read("post_layernorm")
        rows = graph.node("LayerNormalization", rows, gain, shift, epsilon=shape.vision_epsilon)
        matrix = rotation(self._width, _CONNECTOR_BLOCK)
        rows = rotate_rows(graph, rows, self._width, matrix)
        rows = self._squares_as_rows(rows, self._side_patches, shape.shuffle, self._width)
        weight = rotate(self._weights["model.connector.modality_projection.proj.weight"], matrix)
        return multiply(graph, rows, Linear(weight, np.zeros(len(weight), np.float32)))

    def _multiply_normalized(self, state: str, norm: str, layer: Linear) -> str:
        """Apply the layer norm of this name to the state, and then the layer.

        The norm only divides: the state has no mean, and the gain and shift go into the layer.
        """
        gain, shift = self._read(norm)
        weight = rotate(layer.weight * gain, self._state_rotation)
        bias = layer.bias + layer.weight @ shift
        epsilon = self._shape.vision_epsilon
        no_gain = np.ones_like(gain)
        rows = self._graph.node("SimplifiedLayerNormalization", state, no_gain, epsilon=epsilon)
        return multiply(self._graph, rows, Linear(weight, bias))

    def _add_to_state(self, state: str, rows: str, weight: Array, bias: Array) -> str:
        layer = Linear(self._as_state(weight.T).T, self._as_state(bias))
        return self._graph.node("Add", state, multiply_uneven(self._graph, rows, layer))

    def _as_state(self, rows: Array) -> Array:
        """Rotated and without their mean, which no layer norm could take away after that."""
        return rotate(rows - rows.mean(axis=-1, keepdims=True), self._state_rotation)

    def _squares_as_rows(self, band: str, side: int, square: int, depth: int) -> str:
        """Each square of a band as one row. The band is `side` cells wide, of `depth` values."""
        cut = self._graph.reshape(band, -1, square, side // square, square * depth)
        rows = self._graph.node("Transpose", cut, perm=(0, 2, 1, 3))
        return self._graph.reshape(rows, -1, square * square * depth)

    def _read(self, name: str) -> tuple[Array, Array]:
        """The checkpoint's weight and bias of this name."""
        stem = f"model.vision_model.{name}"
        return self._weights[f"{stem}.weight"], self._weights[f"{stem}.bias"]
