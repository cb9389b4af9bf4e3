"""Converts a BERT-style token classifier to int8 ONNX directly from its weights, without torch."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from thermogate import ConfigurationError
from thermogate.adapters import Checkpoint, Weights

Array = np.typing.NDArray[Any]
_Rescaled = tuple[str, Array]
"""Activations divided by a per-feature gain, and that gain, to be folded into the next weights.

Layer normalization makes a few features huge. Without this, int8 would round the others to zero.
"""

_ARCHITECTURES = ("bert", "distilbert", "roberta", "xlm-roberta")
# DistilBERT has the same tensors as the others, under different names.
_DISTILBERT_NAMES = {
    "encoder.layer": "transformer.layer",
    "self.query": "q_lin",
    "self.key": "k_lin",
    "self.value": "v_lin",
    "attention.output.dense": "attention.out_lin",
    "attention.output.LayerNorm": "sa_layer_norm",
    "intermediate.dense": "ffn.lin1",
    "output.dense": "ffn.lin2",
    "output.LayerNorm": "output_layer_norm",
}
_FUSED = ("DynamicQuantizeMatMul", "Gelu", "MultiHeadAttention")
# Weights use 7 bits, because 8 overflow the multiply-add instruction on x86 CPUs without VNNI.
_MAX_WEIGHT = 63


def convert(checkpoint: Checkpoint, folder: Path) -> None:
    """Write the ONNX model, its tokenizer and its configuration to `folder`."""
    config = checkpoint.read("config.json")
    activation = config.get("hidden_act", config.get("activation"))
    has_weights = all(file.is_file() for file in checkpoint.weight_files)
    if not (
        config.get("model_type") in _ARCHITECTURES
        and activation == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and "id2label" in config
        and has_weights
        and "classifier.weight" in Weights(checkpoint)
    ):
        raise ConfigurationError(
            "screener.model must be a BERT, DistilBERT or RoBERTa token classifier with "
            "safetensors weights. Export any other to ONNX, and name that folder"
        )
    shutil.copyfile(checkpoint.folder / "config.json", folder / "config.json")
    (folder / "tokenizer.json").write_text(json.dumps(_tokenizer(checkpoint)), encoding="utf-8")
    (folder / "model.onnx").write_bytes(_Encoder(Weights(checkpoint), config).to_onnx())


def _tokenizer(checkpoint: Checkpoint) -> dict[str, Any]:
    """The content of `tokenizer.json`. For an older BERT checkpoint, it is built from vocab.txt."""
    if tokenizer := checkpoint.read("tokenizer.json"):
        return tokenizer
    if not (checkpoint.folder / "vocab.txt").is_file():
        raise ConfigurationError("screener.model must have a tokenizer.json or a vocab.txt")
    pieces = (checkpoint.folder / "vocab.txt").read_text(encoding="utf-8").rstrip("\n").split("\n")
    ids = {piece: number for number, piece in enumerate(pieces)}
    return {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": True,
            "strip_accents": None,
            "lowercase": checkpoint.read("tokenizer_config.json").get("do_lower_case", True),
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {
            "type": "BertProcessing",
            "cls": ["[CLS]", ids["[CLS]"]],
            "sep": ["[SEP]", ids["[SEP]"]],
        },
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": ids,
        },
    }


class _Encoder:
    """Builds the graph from token ids to logits. It has no mask, as batches are never padded."""

    def __init__(self, weights: Weights, config: dict[str, Any]) -> None:
        self._weights = weights
        self._config = config
        self._family = config["model_type"].removeprefix("xlm-")
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []

    def to_onnx(self) -> bytes:
        state, rescaled = self._embed("input_ids")
        for number in range(self._config.get("num_hidden_layers") or self._config["n_layers"]):
            state, rescaled = self._layer(state, rescaled, f"encoder.layer.{number}")
        scores = self._add("MatMul", state, self._weights["classifier.weight"].T)
        logits = self._add("Add", scores, self._weights["classifier.bias"])
        graph = helper.make_graph(
            self._nodes,
            "classifier",
            [helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["texts", "tokens"])],
            [helper.make_tensor_value_info(logits, TensorProto.FLOAT, None)],
            self._constants,
        )
        versions = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=versions, ir_version=8)
        return bytes(model.SerializeToString())

    def _embed(self, ids: str) -> tuple[str, _Rescaled]:
        table, scales = _quantize(self._read("embeddings.word_embeddings.weight"), 127)
        rows = self._add("Cast", self._add("Gather", table, ids), to=TensorProto.FLOAT)
        rows = self._add("Mul", rows, self._add("Gather", scales[:, None], ids))
        positions = self._read("embeddings.position_embeddings.weight")
        if self._family != "distilbert":
            positions = positions + self._read("embeddings.token_type_embeddings.weight")[0]
        if self._family == "roberta":  # It counts positions from after its padding token.
            positions = positions[self._config["pad_token_id"] + 1 :]
        length = self._add("Shape", ids, start=1)
        used = self._add("Slice", positions, np.array([0], np.int64), length)
        return self._normalise(rows, used, "embeddings.LayerNorm")

    def _layer(self, state: str, rescaled: _Rescaled, layer: str) -> tuple[str, _Rescaled]:
        heads = self._config.get("num_attention_heads") or self._config["n_heads"]
        projections = [
            self._linear(f"{layer}.attention.self.{part}", *rescaled)
            for part in ("query", "key", "value")
        ]
        rows = self._add("MultiHeadAttention", *projections, num_heads=heads)
        rows = self._linear(f"{layer}.attention.output.dense", rows)
        state, rescaled = self._normalise(state, rows, f"{layer}.attention.output.LayerNorm")
        rows = self._add("Gelu", self._linear(f"{layer}.intermediate.dense", *rescaled))
        rows = self._linear_by_row(f"{layer}.output.dense", rows)
        return self._normalise(state, rows, f"{layer}.output.LayerNorm")

    def _linear(self, name: str, rows: str, gain: Array | float = 1.0) -> str:
        weight, scales = _quantize(self._read(f"{name}.weight") * gain, _MAX_WEIGHT)
        bias = self._read(f"{name}.bias")
        return self._add("DynamicQuantizeMatMul", rows, weight.T, scales, "", bias)

    def _linear_by_row(self, name: str, rows: str) -> str:
        """A linear layer with a scale per token. A few tokens are too large here to share one."""
        weight, scales = _quantize(self._read(f"{name}.weight"), _MAX_WEIGHT)
        sizes = self._add("ReduceMax", rows, axes=[-1])
        rows = self._add("DynamicQuantizeMatMul", self._add("Div", rows, sizes), weight.T, scales)
        return self._add("Add", self._add("Mul", rows, sizes), self._read(f"{name}.bias"))

    def _normalise(self, state: str, change: str, name: str) -> tuple[str, _Rescaled]:
        """Add a residual and apply layer normalization. Also returns a copy for quantizing."""
        gain = self._read(f"{name}.weight")
        state = self._add(
            "LayerNormalization",
            self._add("Add", state, change),
            gain,
            self._read(f"{name}.bias"),
            epsilon=self._config.get("layer_norm_eps", 1e-12),
        )
        gain = np.abs(gain).clip(min=0.1)
        return state, (self._add("Mul", state, 1 / gain), gain)

    def _read(self, name: str) -> Array:
        if self._family == "distilbert":
            for usual, own in _DISTILBERT_NAMES.items():
                name = name.replace(usual, own)
        return self._weights[f"{self._family}.{name}"]

    def _add(self, op: str, *inputs: str | Array, **attributes: Any) -> str:
        """Add a node, whose inputs are earlier outputs or constants. Returns its output's name."""
        output = f"{op}{len(self._nodes)}"
        names = []
        for number, value in enumerate(inputs):
            if isinstance(value, str):
                names.append(value)
            else:
                names.append(f"{output}.{number}")
                self._constants.append(numpy_helper.from_array(value, names[-1]))
        domain = "com.microsoft" if op in _FUSED else ""
        self._nodes.append(helper.make_node(op, names, [output], domain=domain, **attributes))
        return output


def _quantize(matrix: Array, largest: int) -> tuple[Array, Array]:
    """Quantize a matrix to integers of magnitude up to `largest`. Also returns each row's scale."""
    scales = np.abs(matrix).max(axis=1).clip(min=1e-9) / np.float32(largest)
    return np.rint(matrix / scales[:, None]).astype(np.int8), scales
