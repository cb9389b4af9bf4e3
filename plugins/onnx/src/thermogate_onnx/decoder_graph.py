"""SmolVLM's text decoder as an ONNX graph."""

import numpy as np

from thermogate.adapters import Weights
from thermogate_onnx.decoder_products import Products
from thermogate_onnx.decoder_scales import Scales
from thermogate_onnx.graph import Array, Graph
from thermogate_onnx.smolvlm.shape import SmolVLMShape

EMBEDDINGS = "model.text_model.embed_tokens.weight"


def write_decoder(graph: Graph, weights: Weights, shape: SmolVLMShape, scales: Scales) -> None:
    """From embeddings to the scores of the next token, with its cache updated in place."""
    _DecoderWriter(graph, weights, shape, scales).write()


class _DecoderWriter:
    def __init__(self, graph: Graph, weights: Weights, shape: SmolVLMShape, scales: Scales) -> None:
        self._graph = graph
        self._weights = weights
        self._shape = shape
        self._products = Products(graph, scales)
        self._lengths = graph.input("last", np.int32, 1), graph.input("total", np.int32)
        self._rotary_tables = [
            graph.input(name, np.float32, "capacity", shape.head_width // 2)
            for name in ("cos", "sin")
        ]
        self._cache_outputs: dict[str, str] = {}

    def write(self) -> None:
        graph, shape = self._graph, self._shape
        state = graph.input("embeddings", np.float32, 1, "new", shape.width)
        for number in range(shape.layers):
            attended = self._attend(number, state)
            if number == shape.layers - 1:
                # The cache is complete, and only the last token is scored.
                state = self._last_row(state)
                attended = self._last_row(attended)
            state = graph.node("Add", state, self._merge_heads(number, attended))
            state = graph.node("Add", state, self._feed_forward(number, state))

        is_tied = "lm_head.weight" not in self._weights
        vocabulary = self._weights[EMBEDDINGS if is_tied else "lm_head.weight"]
        scores = self._normalize_and_multiply(state, self._weight("norm"), vocabulary)
        graph.save({scores: "scores"} | self._cache_outputs)

    def _attend(self, number: int, state: str) -> str:
        """Each head's output. It is rotated, because the values in the cache are."""
        graph, shape, layer = self._graph, self._shape, f"layers.{number}"
        queries, keys, values = (self._weight(f"{layer}.self_attn.{each}_proj") for each in "qkv")
        values = self._products.rotate_weight(values.T, shape.head_width).T
        gain = self._weight(f"{layer}.input_layernorm")
        rows = self._normalize_and_multiply(state, gain, np.concatenate([queries, keys, values]))

        caches = f"keys{number}", f"values{number}"
        past = [
            graph.input(name, np.float32, 1, shape.kv_heads, "capacity", shape.head_width)
            for name in caches
        ]
        attended, *present = graph.nodes(
            "GroupQueryAttention",
            *(rows, "", "", *past, *self._lengths, *self._rotary_tables),
            outputs=3,
            num_heads=shape.heads,
            kv_num_heads=shape.kv_heads,
            do_rotary=1,
        )
        for value, name in zip(present, caches, strict=True):
            self._cache_outputs[value] = f"{name}_after"
        return attended

    def _merge_heads(self, number: int, attended: str) -> str:
        weight = self._weight(f"layers.{number}.self_attn.o_proj")
        weight = self._products.rotate_weight(weight, self._shape.head_width)
        return self._products.multiply(attended, weight)

    def _feed_forward(self, number: int, state: str) -> str:
        graph, layer = self._graph, f"layers.{number}"
        gain = self._weight(f"{layer}.post_attention_layernorm")
        both = np.concatenate([self._weight(f"{layer}.mlp.{each}_proj") for each in ("gate", "up")])
        rows = self._normalize_and_multiply(state, gain, both)
        gate, up = graph.nodes("Split", rows, outputs=2, num_outputs=2, axis=-1)
        hidden = graph.node("Mul", graph.node("QuickGelu", gate, alpha=1.0), up)  # SiLU.
        return self._products.rotate_and_multiply(hidden, self._weight(f"{layer}.mlp.down_proj"))

    def _normalize_and_multiply(self, state: str, gain: Array, weight: Array) -> str:
        # Large columns of the weight hand half of their size to the gain, so that both factors
        # round well. The product is the same.
        balance = np.maximum(np.linalg.norm(weight, axis=0), 1e-6) ** 0.5
        epsilon = self._shape.epsilon
        rows = self._graph.node(
            "SimplifiedLayerNormalization", state, gain * balance, epsilon=epsilon
        )
        return self._products.rotate_and_multiply(rows, weight / balance)

    def _last_row(self, rows: str) -> str:
        return self._graph.node("Gather", rows, np.array([-1]), axis=1)

    def _weight(self, name: str) -> Array:
        return self._weights[f"model.text_model.{name}.weight"]
