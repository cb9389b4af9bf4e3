"""Converts a Whisper checkpoint to CTranslate2's format, quantized to int8.

CTranslate2's own converter needs torch, which is a download of several gigabytes.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  Adds bfloat16 to numpy, which fine-tuned checkpoints use.
import numpy as np
from ctranslate2.specs import WhisperSpec
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from thermogate import PluginError

_TIMESTAMP_STEP_S = 0.02
# CTranslate2 fuses each group of projections into one matrix.
_SELF_ATTENTION = [["q", "k", "v"], ["out"]]
_CROSS_ATTENTION = [["q"], ["k", "v"], ["out"]]


def convert(original: Path, folder: Path) -> None:
    """Convert the checkpoint in the folder `original`, and write the result to `folder`."""
    weights = _Weights(original)
    settings = json.loads((original / "config.json").read_text())
    generation = original / "generation_config.json"
    if generation.exists():
        settings |= json.loads(generation.read_text())
    token_ids = Tokenizer.from_file(str(original / "tokenizer.json")).get_vocab()
    spec = WhisperSpec(
        settings["encoder_layers"],
        settings["encoder_attention_heads"],
        settings["decoder_layers"],
        settings["decoder_attention_heads"],
    )
    weights.fill(spec)
    _configure(spec.config, settings, token_ids)
    spec.register_vocabulary(_vocabulary(token_ids, settings["vocab_size"]))
    spec.validate()
    spec.optimize(quantization="int8")
    spec.save(str(folder))
    for name in ("tokenizer.json", "preprocessor_config.json"):
        shutil.copyfile(original / name, folder / name)


def _vocabulary(token_ids: dict[str, int], size: int) -> list[str]:
    tokens = sorted(token_ids, key=token_ids.__getitem__)[:size]
    # Older tokenizers leave out the timestamps, which come last.
    return tokens + [f"<|{step * _TIMESTAMP_STEP_S:.2f}|>" for step in range(size - len(tokens))]


def _configure(config: Any, settings: dict[str, Any], token_ids: dict[str, int]) -> None:
    config.add_attribute("loader", "WhisperLoader")
    config.suppress_ids = settings.get("suppress_tokens") or []
    config.suppress_ids_begin = settings.get("begin_suppress_tokens") or []
    config.lang_ids = list(
        range(token_ids["<|startoftranscript|>"] + 1, token_ids["<|translate|>"])
    )
    # The attention heads that give word timestamps. Whisper's default is all in the upper layers.
    layers = settings["decoder_layers"]
    heads = settings["decoder_attention_heads"]
    upper = [(layer, head) for layer in range(layers // 2, layers) for head in range(heads)]
    config.alignment_heads = settings.get("alignment_heads") or upper


class _Weights:
    """A checkpoint's tensors, with methods that copy them into a `WhisperSpec`."""

    def __init__(self, original: Path) -> None:
        self._tensors = {
            name.removeprefix("model."): tensor
            for file in sorted(original.glob("model*.safetensors"))
            for name, tensor in load_file(file).items()
        }
        if "encoder.conv1.weight" not in self._tensors:
            raise PluginError(
                "there is no Whisper model in safetensors format. Convert another format with "
                "ct2-transformers-converter, and name the folder that it writes."
            )

    def fill(self, spec: Any) -> None:
        self._fill_linear(spec.encoder.conv1, "encoder.conv1")
        self._fill_linear(spec.encoder.conv2, "encoder.conv2")
        self._fill_stack(spec.encoder, "encoder")
        self._fill_stack(spec.decoder, "decoder")
        spec.decoder.embeddings.weight = self._get("decoder.embed_tokens.weight")
        output = "proj_out" if "proj_out.weight" in self._tensors else "decoder.embed_tokens"
        self._fill_linear(spec.decoder.projection, output)

    def _fill_stack(self, stack: Any, name: str) -> None:
        stack.position_encodings.encodings = self._get(f"{name}.embed_positions.weight")
        self._fill_norm(stack.layer_norm, f"{name}.layer_norm")
        for number, layer in enumerate(stack.layer):
            prefix = f"{name}.layers.{number}"
            self._fill_attention(layer.self_attention, f"{prefix}.self_attn", _SELF_ATTENTION)
            if name == "decoder":
                self._fill_attention(layer.attention, f"{prefix}.encoder_attn", _CROSS_ATTENTION)
            self._fill_norm(layer.ffn.layer_norm, f"{prefix}.final_layer_norm")
            self._fill_linear(layer.ffn.linear_0, f"{prefix}.fc1")
            self._fill_linear(layer.ffn.linear_1, f"{prefix}.fc2")

    def _fill_attention(self, attention: Any, name: str, groups: list[list[str]]) -> None:
        self._fill_norm(attention.layer_norm, f"{name}_layer_norm")
        for linear, group in zip(attention.linear, groups, strict=True):
            self._fill_linear(linear, *(f"{name}.{part}_proj" for part in group))

    def _fill_linear(self, linear: Any, *names: str) -> None:
        linear.weight = np.concatenate([self._get(f"{name}.weight") for name in names])
        if any(f"{name}.bias" in self._tensors for name in names):
            linear.bias = np.concatenate([self._bias(name) for name in names])

    def _fill_norm(self, norm: Any, name: str) -> None:
        norm.gamma = self._get(f"{name}.weight")
        norm.beta = self._get(f"{name}.bias")

    def _bias(self, name: str) -> Any:
        if f"{name}.bias" in self._tensors:
            return self._get(f"{name}.bias")
        # The key projections have no bias.
        return np.zeros(len(self._tensors[f"{name}.weight"]), np.float32)

    def _get(self, name: str) -> Any:
        return self._tensors[name].astype(np.float32, copy=False)
