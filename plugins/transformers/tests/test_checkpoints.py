"""What the adapter knows of a model without loading it, on small stand-in folders."""

import json
import subprocess
import sys

import pytest

import thermogate as tg
from helpers import cli, write_tree
from thermogate_transformers import thermogate_providers

PROCESSOR = {
    "image_processor_type": "Idefics3ImageProcessor",
    "size": {"longest_edge": 2048},
    "max_image_size": {"longest_edge": 512},
}


def weights(fill=b"a"):
    header = json.dumps({"w": {"dtype": "BF16", "shape": [2, 3], "data_offsets": [0, 12]}}).encode()
    return len(header).to_bytes(8, "little") + header + fill * 12


@pytest.fixture
def folder(tmp_path):
    names = ["config.json", "tokenizer.json", "tokenizer_config.json"]
    files = dict.fromkeys(names, "{}") | {"chat_template.json": '{"chat_template": "Say"}'}
    folder = write_tree(tmp_path / "my model", files)
    (folder / "preprocessor_config.json").write_text(json.dumps(PROCESSOR))
    (folder / "model.safetensors").write_bytes(weights())
    return folder


def offer(folder, **options):
    [only] = thermogate_providers(folder.name, tg.Options(options, str(folder.parent)))
    return only


def test_it_offers_the_larger_model_first():
    offers = sorted(thermogate_providers(None, tg.Options()), key=lambda each: each.rank)
    assert [each.name for each in offers] == ["SmolVLM-500M-Instruct", "SmolVLM-256M-Instruct"]


def test_digests_follow_the_weights_and_the_preprocessing(folder):
    def changed(**options):
        now = offer(folder, **{"dtype": "float32"} | options).metadata()
        fields = ("model_digest", "preprocessing_digest")
        return [getattr(now, field) != getattr(first, field) for field in fields]

    first = offer(folder, dtype="float32").metadata()
    (folder / "README.md").write_text("Notes change nothing.")
    assert changed() == [False, False]
    assert changed(dtype="bfloat16") == [True, False]
    assert changed(split=True) == [False, True]
    (folder / "model.safetensors").write_bytes(weights(b"b"))
    assert changed() == [True, False]
    (folder / "preprocessor_config.json").write_text(json.dumps(PROCESSOR | {"resample": 2}))
    assert changed() == [True, True]


def test_geometry_is_the_models_and_not_the_files(folder):
    sizes = [(512, 512), (2048, 1536), (1536, 2048), (2048, 1)]
    assert [offer(folder, split=True).geometry(*size).tile_count for size in sizes] == [
        17,
        13,
        13,
        5,
    ]
    assert offer(folder).geometry(2048, 1536).tile_count == 1
    assert offer(folder, dtype="float32").weight_bytes() == 24


def test_a_gguf_is_sent_to_the_plugin_that_runs_it(tmp_path):
    write_tree(tmp_path, {"files/model.gguf": "GGUF"})
    for model in ("files", "files/model.gguf"):
        with pytest.raises(tg.ConfigurationError, match='use provider = "llamacpp"'):
            thermogate_providers(model, tg.Options({}, str(tmp_path)))


def test_a_missing_or_incomplete_folder_is_a_clear_error(folder):
    (folder / "model.safetensors").write_bytes(weights()[:-1])
    with pytest.raises(tg.ConfigurationError, match=r"all of its \.safetensors weights"):
        offer(folder)
    with pytest.raises(tg.ConfigurationError, match="a folder that exists, or a hub name"):
        thermogate_providers("./no/such/folder", tg.Options())


@pytest.mark.parametrize(
    ("config", "kind"),
    [
        ({"architectures": ["DistilBertForSequenceClassification"]}, "a classifier"),
        ({"architectures": ["BertModel"]}, "an encoder, which writes no text"),
        ({"architectures": ["WhisperForConditionalGeneration"]}, "a speech model"),
        ({"architectures": ["T5ForConditionalGeneration"], "is_encoder_decoder": True}, "an enc"),
        ({"architectures": ["BertForQuestionAnswering"]}, "of another kind"),
        ({"architecture": "resnet18", "pretrained_cfg": {}}, "a timm model"),
        ({"architectures": ["GPT2LMHeadModel"]}, "a base model, with no chat template"),
    ],
)
def test_a_model_that_does_not_chat_is_told_by_its_kind(tmp_path, config, kind):
    files = {"config.json": json.dumps(config), "tokenizer_config.json": '{"model_max_length": 8}'}
    with pytest.raises(tg.ConfigurationError, match=f"must be a chat model, but odd is {kind}"):
        offer(write_tree(tmp_path / "odd", files))


def test_a_model_takes_images_only_with_a_processor_and_a_vision_model_needs_one(folder):
    assert offer(folder).takes_images
    (folder / "preprocessor_config.json").unlink()
    assert not offer(folder).takes_images
    (folder / "config.json").write_text('{"vision_config": {}}')
    with pytest.raises(tg.ConfigurationError, match="an image processor's settings"):
        offer(folder)


def test_a_model_that_is_not_here_gives_the_fetch_command(tmp_path):
    task = tmp_path / "task.toml"
    task.write_text('[[modes]]\nprovider = "transformers"\nmodel = "nobody/nothing"\n')
    result = cli("plan", "--task", task)
    assert result.exit_code == 2
    assert f"thermogate fetch --task {task}" in result.stderr


def test_offering_loads_no_runtime():
    script = (
        "import sys, thermogate, thermogate_transformers as plugin\n"
        "for offer in plugin.thermogate_providers(None, thermogate.Options()):\n"
        "    offer.unavailable(), offer.is_fetched()\n"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "transformers"} & set(loaded)


@pytest.mark.parametrize(
    ("flags", "native"),
    [
        ("avx2 fma", False),
        ("avx512f avx512_vnni", False),
        ("avx512_bf16", True),
        ("asimd bf16", True),
    ],
)
def test_bfloat16_is_neither_picked_nor_tried_where_it_is_emulated(
    folder, monkeypatch, flags, native
):
    (folder / "cpuinfo").write_text(f"flags : {flags}\n")
    monkeypatch.setattr("thermogate_transformers.offer.CPUINFO", folder / "cpuinfo")
    assert offer(folder).weight_bytes() == (12 if native else 24)
    assert {"dtype": "bfloat16"} not in offer(folder).variants()
