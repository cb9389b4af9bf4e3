"""SmolVLM's text decoder as an ONNX graph."""

import numpy as np

from thermogate.adapters import Weights
from thermogate_onnx.graph import Array, Graph
from thermogate_onnx.smolvlm.shape import SmolVLMShape

EMBEDDINGS = "model.text_model.embed_tokens.weight"


def write_decoder(graph: Graph, weights: Weights, shape: SmolVLMShape) -> None:
    """From embeddings to the scores of the next token, with its cache updated in place."""

    def weight(*names: str) -> Array:
        return np.concatenate([weights[f"model.text_model.{name}.weight"] for name in names])

    def normalise(rows: str, name: str) -> str:
        return graph.node("SimplifiedLayerNormalization", rows, weight(name), epsilon=shape.epsilon)

    head = shape.head_width
    state = graph.input("embeddings", np.float32, 1, "new", shape.width)
    lengths = graph.input("last", np.int32, 1), graph.input("total", np.int32)
    turns = [graph.input(name, np.float32, "capacity", head // 2) for name in ("cos", "sin")]
    outputs: dict[str, str] = {}
    for number in range(shape.layers):
        layer, caches = f"layers.{number}", (f"keys{number}", f"values{number}")
        past = [
            graph.input(each, np.float32, 1, shape.kv_heads, "capacity", head) for each in caches
        ]
        rows = normalise(state, f"{layer}.input_layernorm")
        rows = graph.fine_linear(
            rows, weight(*(f"{layer}.self_attn.{each}_proj" for each in "qkv"))
        )
        rows, *present = graph.nodes(
            "GroupQueryAttention",
            *(rows, "", "", *past, *lengths, *turns),
            outputs=3,
            num_heads=shape.heads,
            kv_num_heads=shape.kv_heads,
            do_rotary=1,
        )
        outputs |= {value: f"{name}_after" for value, name in zip(present, caches, strict=True)}
        state = graph.node(
            "Add", state, graph.fine_linear(rows, weight(f"{layer}.self_attn.o_proj"))
        )
        rows = normalise(state, f"{layer}.post_attention_layernorm")
        rows = graph.fine_linear(rows, weight(f"{layer}.mlp.gate_proj", f"{layer}.mlp.up_proj"))
        gate, up = graph.nodes("Split", rows, outputs=2, num_outputs=2, axis=-1)
        rows = graph.node("Mul", graph.node("QuickGelu", gate, alpha=1.0), up)
        state = graph.node("Add", state, graph.fine_linear(rows, weight(f"{layer}.mlp.down_proj")))

    last = normalise(graph.node("Gather", state, np.array([-1]), axis=1), "norm")
    scores = weights["lm_head.weight" if "lm_head.weight" in weights else EMBEDDINGS]
    graph.save({graph.fine_linear(last, scores): "scores"} | outputs)
