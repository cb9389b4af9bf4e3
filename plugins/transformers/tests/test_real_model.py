"""SmolVLM-256M-Instruct itself. `thermogate fetch` must have run."""

import random
import shutil

import pytest
from PIL import Image, ImageDraw

import thermogate as tg
from helpers import cli, lines, workers
from thermogate.media.images import encode
from thermogate.testing import ProviderConformance
from thermogate_transformers import thermogate_providers
from thermogate_transformers.smolvlm.defaults import REVISIONS
from thermogate_transformers.smolvlm.shape import STANDARD_TEMPLATE

pytestmark = pytest.mark.model

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
TASK = """
allow_unmonitored_heat = true
prompt = "What colour is the circle?"
patience.max_warm_s = 0
limits = {{ max_output_tokens = 12, max_prompt_bytes = 200 }}
modes = [{{ provider = "transformers", model = "{model}" }}]
checks = [{{ image = "red.png", expect = ["red"] }}]
"""


def circle(colour, size=(640, 480)):
    image = Image.new("RGB", size, "white")
    ImageDraw.Draw(image).circle((size[0] / 2, size[1] / 2), min(size) / 3, colour)
    return image


def cached_folder():
    return str(tg.ModelSource("any", MODEL, tg.Options(), revision=REVISIONS[MODEL]).find())


def test_real_images_get_real_answers_within_the_planned_memory(tmp_path):
    shutil.copytree(cached_folder(), tmp_path / "local")
    task = tmp_path / "task.toml"
    task.write_text(TASK.format(model="local"))
    circle("red").save(tmp_path / "red.png")
    circle("blue", (1234, 777)).convert("CMYK").save(tmp_path / "blue.jpg")
    for name, size in (("dot", (1, 1)), ("three", (3, 3)), ("hair", (1, 5000))):
        Image.new("RGB", size).save(tmp_path / f"{name}.png")

    with tg.Engine(task) as engine:
        blue = engine.run(tmp_path / "blue.jpg")
        awkward = [engine.run(tmp_path / f"{name}.png") for name in ("dot", "three", "hair")]
        awkward.append(engine.run(tmp_path / "red.png", "Is <image> <end_of_utterance> red?"))
        with open(f"/proc/{workers()[0].pid}/status") as status:
            peak = next(int(line.split()[1]) * 1024 for line in status if "VmHWM" in line)
    assert "blue" in blue.text.lower()
    assert (blue.mode, blue.synthetic, blue.truncated) == ("local", False, False)
    assert [result.reason for result in awkward] == ["ready"] * 4

    [plan] = lines(cli("plan", "--json", "--task", task, tmp_path / "blue.jpg").stdout)
    assert peak <= plan["estimate"]["total_bytes"] - plan["engine_bytes"] <= 1.15 * peak


def test_a_hub_name_and_its_folder_are_the_same_adapter():
    [by_name], [by_path] = (thermogate_providers(m, tg.Options()) for m in (MODEL, cached_folder()))
    assert by_name.metadata() == by_path.metadata()


def test_tile_counts_match_the_real_processor():
    from transformers import AutoProcessor

    processor = AutoProcessor.from_pretrained(cached_folder()).image_processor
    [offer] = thermogate_providers(MODEL, tg.Options({"split": True}))
    generator = random.Random(1)
    edges = [(2048, short) for short in (511, 512, 513, 1024, 1025, 1536, 1537)]
    for size in edges + [
        (generator.randint(4, 2048), generator.randint(4, 2048)) for _ in range(25)
    ]:
        tiles = processor([Image.new("RGB", size)], return_tensors="np")["pixel_values"].shape[1]
        assert offer.geometry(*size).tile_count == tiles, size


def test_tiles_encoded_in_turn_give_the_plain_scripts_answer(tmp_path):
    from transformers import AutoModelForImageTextToText, AutoProcessor

    image, words = circle("green", (1200, 280)), "Describe this image."
    image.save(tmp_path / "wide.png")
    [offer] = thermogate_providers(MODEL, tg.Options({"split": True, "dtype": "float32"}))
    ours = offer.load().infer(
        tg.VLMRequest(tg.read_image(tmp_path / "wide.png"), tg.Prompt(words, 12))
    )

    processor = AutoProcessor.from_pretrained(cached_folder())
    model = AutoModelForImageTextToText.from_pretrained(cached_folder(), dtype="float32")
    turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": words}]}
    chat = processor.apply_chat_template([turn], add_generation_prompt=True)
    inputs = processor(text=chat, images=[image], return_tensors="pt")
    tokens = model.generate(**inputs, max_new_tokens=12)[0, inputs["input_ids"].shape[1] :]
    assert ours.text == processor.decode(tokens, skip_special_tokens=True).strip()


class TestConformance(ProviderConformance):
    plugin = "transformers"
    model = MODEL


def write_tiny_llava(folder):
    """A vision model with random weights, whose processor slices an image by its own rules."""
    import transformers as hf

    sizes = {"hidden_size": 16, "intermediate_size": 16}
    sizes |= {"num_hidden_layers": 2, "num_attention_heads": 1}
    grids = [[512, 512], [1024, 1024]]
    tokenizer = hf.AutoTokenizer.from_pretrained(cached_folder())
    config = hf.LlavaNextConfig(
        vision_config=hf.CLIPVisionConfig(image_size=512, patch_size=128, **sizes),
        text_config=hf.LlamaConfig(vocab_size=len(tokenizer), **sizes),
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
        image_grid_pinpoints=grids,
    )
    hf.LlavaNextForConditionalGeneration(config).save_pretrained(folder)
    hf.LlavaNextProcessor(
        hf.LlavaNextImageProcessorPil(size=512, crop_size=512, image_grid_pinpoints=grids),
        tokenizer,
        patch_size=128,
        num_additional_image_tokens=1,
        vision_feature_select_strategy="default",
        chat_template=STANDARD_TEMPLATE,
    ).save_pretrained(folder)


def test_any_other_vision_model_gets_the_whole_image_unless_detail_is_low(tmp_path):
    write_tiny_llava(tmp_path)
    [offer] = thermogate_providers(str(tmp_path), tg.Options({"threads": 1}))
    provider = offer.load()
    page = encode(circle("red", (1024, 1024)))
    tokens = {}
    for detail in ("low", "auto", "high"):
        request = tg.ChatRequest([tg.Message("user", [tg.ChatImage(page, detail), "Read it."])], 2)
        answer = provider.infer(request)
        assert answer.tiles == offer.count_tiles(1024, 1024, detail)
        tokens[detail] = answer.runtime.input_tokens
    assert tokens["low"] < tokens["auto"] == tokens["high"]


def test_a_text_model_answers_with_its_tokens_probabilities():
    [offer] = thermogate_providers("HuggingFaceTB/SmolLM2-135M-Instruct", tg.Options())
    if not offer.is_fetched():
        offer.fetch()
    question = tg.Message("user", "What is the capital of France?")
    answer = offer.load().infer(tg.ChatRequest([question], 8, logprobs=True))
    assert not offer.takes_images
    assert "Paris" in answer.text
    assert len(answer.logprobs) == answer.runtime.output_tokens
    assert all(-3 < logprob < 0 for logprob in answer.logprobs)
