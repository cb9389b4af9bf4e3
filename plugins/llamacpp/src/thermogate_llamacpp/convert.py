"""Converting a SmolVLM or SmolLM2 checkpoint to Q8_0 GGUF. Only `fetch` imports this."""

from pathlib import Path
from typing import Any

import gguf
import numpy as np

from thermogate import ConfigurationError
from thermogate.adapters import Checkpoint, Weights
from thermogate_llamacpp.smolvlm.shape import END, START, SmolVLMShape

_Q8 = gguf.GGMLQuantizationType.Q8_0
_DECODER_LAYER = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}
_VISION_LAYER = {
    "ln1": "layer_norm1",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_out": "self_attn.out_proj",
    "ln2": "layer_norm2",
    "ffn_up": "mlp.fc1",
    "ffn_down": "mlp.fc2",
}


def convert(checkpoint: Checkpoint, folder: Path) -> None:
    """Write model.gguf and, for a vision model, mmproj.gguf."""
    weights, config = Weights(checkpoint), checkpoint.read("config.json")
    decoder = gguf.GGUFWriter(folder / "model.gguf", "llama")
    if _is_smollm(checkpoint):
        _add_decoder(decoder, weights, config, prefix="model")
        end = checkpoint.read("tokenizer_config.json")["eos_token"]
    else:
        shape = _smolvlm_shape(checkpoint)
        projector = gguf.GGUFWriter(folder / "mmproj.gguf", "clip")
        _add_vision(projector, weights, shape)
        _save(projector)
        _add_decoder(decoder, weights, config["text_config"], prefix="model.text_model")
        end = END
    _add_tokenizer(decoder, checkpoint, end)
    decoder.add_chat_template(checkpoint.chat_template)
    _save(decoder)


def _is_smollm(checkpoint: Checkpoint) -> bool:
    """Whether it is a plain Llama decoder with SmolLM's tokenizer."""
    config = checkpoint.read("config.json")
    splitting = checkpoint.read("tokenizer.json").get("pre_tokenizer") or {}
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    return (
        config.get("model_type") == "llama"
        and rope.get("rope_type", rope.get("type", "default")) == "default"
        and not (config.get("attention_bias") or config.get("mlp_bias"))
        and [step["type"] for step in splitting.get("pretokenizers", [])] == ["Digits", "ByteLevel"]
        and START in checkpoint.chat_template
    )


def _smolvlm_shape(checkpoint: Checkpoint) -> SmolVLMShape:
    try:
        return SmolVLMShape.of(checkpoint)
    except ConfigurationError:
        raise ConfigurationError(
            "llamacpp converts only SmolVLM and SmolLM2 checkpoints. Name a GGUF of this model, "
            "which llama.cpp's convert_hf_to_gguf.py can make, or use the transformers plugin"
        ) from None


def _add_decoder(out: Any, weights: Weights, config: dict[str, Any], prefix: str) -> None:
    """What `config` leaves out has the default that transformers gives it."""

    def weight(name: str) -> Any:
        return weights[f"{prefix}.{name}.weight"]

    layers = config.get("num_hidden_layers", 32)
    width = config.get("hidden_size", 4096)
    heads = config.get("num_attention_heads", 32)
    rope = config.get("rope_parameters") or config
    out.add_block_count(layers)
    out.add_context_length(config.get("max_position_embeddings", 2048))
    out.add_embedding_length(width)
    out.add_feed_forward_length(len(weight("layers.0.mlp.up_proj")))
    out.add_head_count(heads)
    out.add_head_count_kv(config.get("num_key_value_heads", heads))
    out.add_layer_norm_rms_eps(config.get("rms_norm_eps", 1e-6))
    out.add_rope_freq_base(config.get("rope_theta") or rope.get("rope_theta", 10_000))
    _add(out, "token_embd.weight", weight("embed_tokens"))
    _add(out, "output_norm.weight", weight("norm"))
    if "lm_head.weight" in weights:
        _add(out, "output.weight", weights["lm_head.weight"])
    for number in range(layers):
        for name, source in _DECODER_LAYER.items():
            values = weight(f"layers.{number}.{source}")
            if name in ("attn_q", "attn_k"):
                # RoPE rotates adjacent features in llama.cpp, and a head's halves in transformers.
                halves = values.reshape(-1, 2, width // heads // 2, width)
                values = halves.swapaxes(1, 2).reshape(values.shape)
            _add(out, f"blk.{number}.{name}.weight", values)


def _add_tokenizer(out: Any, checkpoint: Checkpoint, end: str) -> None:
    tokenizer = checkpoint.read("tokenizer.json")
    added = {token["content"]: token for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | {text: token["id"] for text, token in added.items()}
    tokens = sorted(ids, key=ids.__getitem__)

    def kind(text: str) -> int:
        if text not in added:
            return int(gguf.TokenType.NORMAL)
        return int(
            gguf.TokenType.CONTROL if added[text]["special"] else gguf.TokenType.USER_DEFINED
        )

    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(tokens)
    out.add_token_types([kind(text) for text in tokens])
    merges = tokenizer["model"]["merges"]
    out.add_token_merges([each if isinstance(each, str) else " ".join(each) for each in merges])
    out.add_bos_token_id(ids[START])
    out.add_eos_token_id(ids[end])


def _add_vision(out: Any, weights: Weights, shape: SmolVLMShape) -> None:
    positions = weights["model.vision_model.embeddings.position_embedding.weight"]
    out.add_clip_has_vision_encoder(True)
    out.add_clip_projector_type(gguf.VisionProjectorType.IDEFICS3)
    out.add_vision_projection_dim(shape.width)
    out.add_vision_projector_scale_factor(shape.shuffle)
    out.add_vision_image_size(shape.tile)
    out.add_vision_preproc_image_size(shape.longest_edge or shape.tile)
    out.add_vision_patch_size(shape.patch)
    out.add_vision_image_mean(shape.mean)
    out.add_vision_image_std(shape.deviation)
    out.add_vision_embedding_length(positions.shape[1])
    out.add_vision_feed_forward_length(
        len(weights["model.vision_model.encoder.layers.0.mlp.fc1.bias"])
    )
    out.add_vision_block_count(shape.vision_layers)
    out.add_vision_head_count(shape.vision_heads)
    out.add_vision_attention_layernorm_eps(shape.vision_epsilon)
    out.add_vision_use_gelu(True)
    out.add_tensor("v.position_embd.weight", positions)
    _add(out, "mm.model.fc.weight", weights["model.connector.modality_projection.proj.weight"])
    names = {"v.patch_embd": "embeddings.patch_embedding", "v.post_ln": "post_layernorm"} | {
        f"v.blk.{number}.{name}": f"encoder.layers.{number}.{source}"
        for number in range(shape.vision_layers)
        for name, source in _VISION_LAYER.items()
    }
    for name, source in names.items():
        for part in ("weight", "bias"):
            _add(out, f"{name}.{part}", weights[f"model.vision_model.{source}.{part}"])


def _add(out: Any, name: str, values: Any) -> None:
    """Matrices are quantized, in blocks of 32. The rest is small, and stays as it is."""
    if values.ndim == 2 and values.shape[1] % 32 == 0:
        out.add_tensor(name, gguf.quantize(np.ascontiguousarray(values), _Q8), raw_dtype=_Q8)
    else:
        out.add_tensor(name, values)


def _save(out: Any) -> None:
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
