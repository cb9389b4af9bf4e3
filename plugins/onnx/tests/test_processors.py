"""The graphs give known answers on this processor. `make test-arm` runs this on emulated Arm."""

import json
import math
import os
import platform

import numpy as np
import pytest
from PIL import Image
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import thermogate as tg
from thermogate_onnx import thermogate_providers
from thermogate_onnx.decoder_scales import fastest_scales
from thermogate_onnx.smolvlm.shape import END, IMAGE, STANDARD_TEMPLATE, START

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
TILE, PATCH, SHUFFLE, WIDTH, HIDDEN, LAYERS, VOCABULARY = 128, 16, 2, 128, 256, 2, 261
BEFORE_TILE, AFTER_TILE = [256, 40, 41], [[42, 43, 44, 45, 46], [47], [48]]
# The first scores that transformers gives in float32, for the tiny model and the input above.
KNOWN_SCORES = [
    *(1.312, 0.457, 1.135, -1.199, 0.164, -0.283, 1.979, 0.068, 0.192, 0.502),
    *(0.341, -0.244, 1.464, -0.436, 1.253, -0.451, 0.563, 1.751, 1.928, 0.181),
]


def tensor_shapes():
    """A SmolVLM with 2 heads of 64 features in each part."""
    vision, text = "model.vision_model", "model.text_model"
    with_bias = {
        f"{vision}.embeddings.patch_embedding": (WIDTH, 3, PATCH, PATCH),
        f"{vision}.post_layernorm": (WIDTH,),
    }
    without_bias = {
        f"{vision}.embeddings.position_embedding": ((TILE // PATCH) ** 2, WIDTH),
        "model.connector.modality_projection.proj": (WIDTH, WIDTH * SHUFFLE**2),
        f"{text}.embed_tokens": (VOCABULARY, WIDTH),
        f"{text}.norm": (WIDTH,),
        "lm_head": (VOCABULARY, WIDTH),
    }
    for number in range(LAYERS):
        layer = f"{vision}.encoder.layers.{number}"
        with_bias |= {
            **{f"{layer}.self_attn.{each}_proj": (WIDTH, WIDTH) for each in ("q", "k", "v", "out")},
            **{f"{layer}.layer_norm{each}": (WIDTH,) for each in (1, 2)},
            f"{layer}.mlp.fc1": (HIDDEN, WIDTH),
            f"{layer}.mlp.fc2": (WIDTH, HIDDEN),
        }
        layer = f"{text}.layers.{number}"
        without_bias |= {
            **{f"{layer}.self_attn.{each}_proj": (WIDTH, WIDTH) for each in "qo"},
            **{f"{layer}.self_attn.{each}_proj": (WIDTH // 2, WIDTH) for each in "kv"},
            **{f"{layer}.{each}_layernorm": (WIDTH,) for each in ("input", "post_attention")},
            **{f"{layer}.mlp.{each}_proj": (HIDDEN, WIDTH) for each in ("gate", "up")},
            f"{layer}.mlp.down_proj": (WIDTH, HIDDEN),
        }
    weights = {f"{name}.weight": shape for name, shape in (with_bias | without_bias).items()}
    return weights | {f"{name}.bias": shape[:1] for name, shape in with_bias.items()}


def write_weights(file):
    random = np.random.RandomState(0)  # Unlike `default_rng`, it is the same in every NumPy.
    header, data = {}, b""
    for name, shape in tensor_shapes().items():
        values = random.standard_normal(shape) / math.sqrt(math.prod(shape[1:]))
        if len(shape) == 1:
            values = values / 4 + (1 if name.endswith("weight") else 0)
        start = len(data)
        data += values.astype("<f4").tobytes()
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    file.write_bytes(len(text).to_bytes(8, "little") + text + data)


def write_tokenizer(file):
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: n for n, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([START, END, IMAGE, "<fake_token_around_image>", "<global-img>"])
    tokenizer.save(str(file))


def write_checkpoint(folder):
    """A tiny SmolVLM with random weights."""
    sizes = {
        "hidden_size": WIDTH,
        "intermediate_size": HIDDEN,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": 2,
    }
    text = {"model_type": "llama", "num_key_value_heads": 1, "vocab_size": VOCABULARY}
    settings = {
        "config.json": {
            "model_type": "idefics3",
            "scale_factor": SHUFFLE,
            "text_config": sizes | text,
            "vision_config": sizes | {"image_size": TILE, "patch_size": PATCH},
        },
        "preprocessor_config.json": {
            "image_processor_type": "Idefics3ImageProcessor",
            "size": {"longest_edge": TILE},
            "max_image_size": {"longest_edge": TILE},
            "image_mean": [0.5] * 3,
            "image_std": [0.5] * 3,
        },
        "tokenizer_config.json": {"chat_template": STANDARD_TEMPLATE},
    }
    for name, values in settings.items():
        (folder / name).write_text(json.dumps(values))
    write_weights(folder / "model.safetensors")
    write_tokenizer(folder / "tokenizer.json")


def noisy_tile():
    return Image.fromarray(np.random.RandomState(1).randint(0, 256, (TILE, TILE, 3), np.uint8))


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    monkeypatch.setenv("THERMOGATE_MODELS", str(tmp_path / "converted"))
    folder = tmp_path / "tiny"
    folder.mkdir()
    write_checkpoint(folder)
    return str(folder)


def offer(model, **options):
    [only] = thermogate_providers(model, tg.Options(options))
    return only


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [({"precision": "float32"}, 0.005), ({"scales": "block"}, 0.2), ({"scales": "row"}, 0.3)],
    ids=["float32", "block", "row"],
)
def test_a_tile_and_text_get_the_scores_of_transformers(tiny, options, tolerance):
    converted = offer(tiny, **options)
    converted.fetch()
    provider = converted.load()
    provider.read(BEFORE_TILE, provider.encode_image(noisy_tile()))
    for tokens in AFTER_TILE:
        scores = provider.read(tokens)
    assert scores[: len(KNOWN_SCORES)].tolist() == pytest.approx(KNOWN_SCORES, abs=tolerance)


def test_a_worker_gives_the_answer_of_a_direct_call(tiny, bench):
    converted = offer(tiny)
    converted.fetch()
    request = tg.VLMRequest(tg.read_image(bench.image), tg.Prompt("Hello", 6))
    expected = converted.load().infer(request).text
    mode = {"provider": "onnx", "model": tiny}
    limits = {"max_output_tokens": 6, "max_prompt_bytes": 60, "max_edge": TILE}
    budget = {"max_latency_ms": 120_000}  # An emulator's timing is too uneven to derive one from.
    with bench.engine(mode, limits=limits, budget=budget) as engine:
        result = engine.run(bench.image, "Hello")
    assert (result.reason, result.text) == ("ready", expected)


@pytest.mark.model
def test_the_real_decoder_gives_the_answer_of_transformers():
    question = tg.Message("user", "What is the capital of France?")
    result = offer(MODEL).load().infer(tg.ChatRequest([question], 8, logprobs=True))
    assert result.text == "The capital of France is Paris."
    known = [-0.420, -0.007, -0.014, -0.002, -0.023, -0.081, -0.075, -0.022]
    assert result.logprobs == pytest.approx(known, abs=0.15)


@pytest.mark.parametrize(
    ("cpuinfo", "scales"),
    [
        ("Features\t: fp asimd evtstrm crc32 cpuid\n", "row"),
        ("Features\t: fp asimd fphp asimdhp asimdrdm asimddp\n", "block"),
        ("flags\t\t: fpu sse4_2 avx\nvmx flags\t: vnmi\n", "row"),
        ("flags\t\t: fpu sse4_2 avx avx2 fma\n", "block"),
        (None, "block"),
    ],
    ids=["Pi 4", "Pi 5", "Ivy Bridge", "Haswell", "not Linux"],
)
def test_scales_are_those_that_the_processor_has_a_fast_kernel_for(tmp_path, cpuinfo, scales):
    file = tmp_path / "cpuinfo"
    if cpuinfo:
        file.write_text(cpuinfo)
    assert fastest_scales(file) == scales


@pytest.mark.skipif("EMULATED_CPU" not in os.environ, reason="only `make test-arm` knows the CPU")
def test_an_emulated_cpu_gets_its_own_scales():
    expected = {"cortex-a76": "block", "cortex-a72": "row"}[os.environ["EMULATED_CPU"]]
    assert (platform.machine(), fastest_scales()) == ("aarch64", expected)


def test_each_kind_of_scales_is_converted_separately(tiny):
    offer(tiny, scales="block").fetch()
    assert not offer(tiny, scales="row").is_fetched()


def test_scales_are_refused_where_they_would_be_ignored(tiny):
    with pytest.raises(tg.ConfigurationError, match=r"options\.scales.*float32"):
        offer(tiny, precision="float32", scales="row")
    converted = offer(tiny)
    converted.fetch()
    with pytest.raises(tg.ConfigurationError, match=r"options\.scales.*converted already"):
        offer(str(converted.source.folder), scales="row")
