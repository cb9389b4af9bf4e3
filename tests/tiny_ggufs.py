"""Tiny GGUF models with random weights, in architectures that no small real model stands for."""

import gguf
import numpy as np

WIDTH = 64
CONTROLS = [
    *("<s>", "</s>", "<|im_start|>", "<|im_end|>"),
    *("<start_of_image>", "<end_of_image>", "<|vision_start|>", "<|vision_end|>"),
]
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant{{ '\n' }}"
)


def write_model(file, architecture="llama", template=CHATML, keys=(), **writer_options):
    """Its vocabulary is the control tokens, the 256 bytes and a space. `keys` adds metadata."""
    out = gguf.GGUFWriter(file, architecture, **writer_options)
    for key, value in dict(keys).items():
        out.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    out.add_block_count(1)
    out.add_context_length(2**20)
    out.add_embedding_length(WIDTH)
    out.add_layer_norm_rms_eps(1e-5)
    tokens = ["<unk>", *CONTROLS, *(f"<0x{byte:02X}>" for byte in range(256)), "\u2581"]
    kinds = gguf.TokenType
    out.add_tokenizer_model("llama")
    out.add_token_list(tokens)
    controls, single_bytes = [kinds.CONTROL] * len(CONTROLS), [kinds.BYTE] * 256
    out.add_token_types([kinds.UNKNOWN, *controls, *single_bytes, kinds.NORMAL])
    out.add_add_space_prefix(False)
    if template:
        out.add_chat_template(template)
    shapes = {
        "token_embd.weight": (len(tokens), WIDTH),
        "output.weight": (len(tokens), WIDTH),
        "output_norm.weight": (WIDTH,),
        "blk.0.attn_norm.weight": (WIDTH,),
    }
    shapes |= _add_mamba(out) if architecture == "mamba" else _add_transformer(out, architecture)
    return _save(out, shapes, file)


def _add_transformer(out, architecture):
    out.add_feed_forward_length(WIDTH)
    out.add_head_count(1)
    if architecture == "qwen2vl":
        out.add_rope_dimension_sections([8, 12, 12, 0])
    names = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    return {"blk.0.ffn_norm.weight": (WIDTH,)} | {
        f"blk.0.{name}.weight": (WIDTH, WIDTH) for name in names
    }


def _add_mamba(out):
    inner, state, rank, kernel = 2 * WIDTH, 16, 4, 4
    out.add_feed_forward_length(0)
    out.add_head_count(0)
    out.add_ssm_conv_kernel(kernel)
    out.add_ssm_inner_size(inner)
    out.add_ssm_state_size(state)
    out.add_ssm_time_step_rank(rank)
    return {
        "blk.0.ssm_in.weight": (2 * inner, WIDTH),
        "blk.0.ssm_conv1d.weight": (inner, kernel),
        "blk.0.ssm_conv1d.bias": (inner,),
        "blk.0.ssm_x.weight": (rank + 2 * state, inner),
        "blk.0.ssm_dt.weight": (inner, rank),
        "blk.0.ssm_dt.bias": (inner,),
        "blk.0.ssm_a": (inner, state),
        "blk.0.ssm_d": (inner,),
        "blk.0.ssm_out.weight": (WIDTH, inner),
    }


def write_projector(file, kind="gemma3", width=WIDTH):
    """`gemma3` makes 100 tokens of any image. `qwen2vl_merger` makes one for each 28x28 pixels."""
    out = gguf.GGUFWriter(file, "clip")
    out.add_clip_has_vision_encoder(True)
    out.add_clip_projector_type(kind)
    out.add_vision_projection_dim(width)
    out.add_vision_image_size(280)
    out.add_vision_patch_size(14)
    out.add_vision_image_mean([0.5] * 3)
    out.add_vision_image_std([0.5] * 3)
    out.add_vision_embedding_length(WIDTH)
    out.add_vision_feed_forward_length(WIDTH)
    out.add_vision_block_count(1)
    out.add_vision_head_count(1)
    out.add_vision_attention_layernorm_eps(1e-6)
    shapes = {"v.patch_embd.weight": (WIDTH, 3, 14, 14)}
    for name in ("attn_q", "attn_k", "attn_v", "attn_out", "ffn_up", "ffn_down"):
        shapes |= {f"v.blk.0.{name}.weight": (WIDTH, WIDTH), f"v.blk.0.{name}.bias": (WIDTH,)}
    shapes |= {f"v.blk.0.{name}.weight": (WIDTH,) for name in ("ln1", "ln2")}
    if kind == "gemma3":
        out.add_vision_projector_scale_factor(2)
        shapes["v.position_embd.weight"] = (400, WIDTH)
        shapes["mm.soft_emb_norm.weight"] = (WIDTH,)
        shapes["mm.input_projection.weight"] = (WIDTH, width)
    else:
        shapes["v.patch_embd.weight.1"] = (WIDTH, 3, 14, 14)
        shapes |= {"mm.0.weight": (WIDTH, 4 * WIDTH), "mm.0.bias": (WIDTH,)}
        shapes |= {"mm.2.weight": (width, WIDTH), "mm.2.bias": (width,)}
    return _save(out, shapes, file)


def _save(out, shapes, file):
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        values = random.normal(0, 0.3, shape).astype(np.float32)
        if name.endswith("ssm_a"):  # Or its state would grow without bound.
            values = -np.abs(values)
        out.add_tensor(name, values)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
    return file
