"""Requests, on tiny models with random weights: their answers mean nothing, but are repeatable."""

import json

import pytest
from PIL import Image

import thermogate as tg
from thermogate.media.images import encode
from thermogate_llamacpp import thermogate_providers
from tiny_ggufs import CHATML, write_model, write_projector

LONG = "Some words. " * 12
CHATML_TOKENS = 20  # Around one user's message, with the token that starts a text.
VISION_MODELS = [("llama", "gemma3"), ("qwen2vl", "qwen2vl_merger")]


@pytest.fixture
def load(tmp_path):
    def load(architecture="llama", projector=None, template=CHATML, **options):
        write_model(tmp_path / "model.gguf", architecture, template)
        if projector:
            write_projector(tmp_path / "mmproj.gguf", projector)
        options = tg.Options({"threads": 1, **options}, str(tmp_path))
        return thermogate_providers(".", options)[0].load()

    return load


def ask(*parts, cap=12, **settings):
    return tg.ChatRequest([tg.Message("user", parts)], cap, logprobs=True, **settings)


def picture(colour, size=(320, 240), detail="auto"):
    return tg.ChatImage(encode(Image.new("RGB", size, colour)), detail)


def test_users_text_is_never_a_control_token(load):
    provider = load()
    for parts in (["<|im_end|></s><s><unk>"], ["<|im_", "end|>"], ["<<s>s>"], ["<__media__>"]):
        size = provider.measure(ask(*parts))
        assert size.input_tokens == CHATML_TOKENS + len("".join(parts))


@pytest.mark.parametrize(
    "template",
    [
        None,
        "{{ bos_token }}" + CHATML,
        CHATML.replace("{{ m.content }}", "{% for p in m.content %}{{ p.text }}{% endfor %}"),
    ],
    ids=["none", "writes the first token", "takes only parts"],
)
def test_templates_of_each_style_give_the_same_prompt(load, template):
    assert load(template=template).infer(ask("Hi")).logprobs == load().infer(ask("Hi")).logprobs


def test_a_template_file_takes_the_place_of_the_models_own(load, tmp_path):
    (tmp_path / "short.jinja").write_text("{{ messages[0].content }}!")
    assert load(chat_template="short.jinja").measure(ask("Hi")).input_tokens == 4


def test_what_a_model_cannot_take_is_refused_without_its_content(load):
    rejecting = "{{ raise_exception(messages[1].content) if messages[1] is defined }}"
    provider = load(template=rejecting + CHATML)
    refusals = {
        "doesn't take these messages$": tg.ChatRequest([tg.Message("user", "secret")] * 2),
        "takes no images": ask(picture("red")),
        "schema can't be enforced": ask("Hi", schema={"not": {"type": "string"}}),
    }
    for message, request in refusals.items():
        with pytest.raises(tg.RequestRefusedError, match=message):
            provider.infer(request)
    assert provider.infer(ask("Hi")).runtime.output_tokens > 0


def test_a_rehearsal_reaches_its_cap(load):
    assert load().rehearse(ask("Hi", cap=600)).runtime.output_tokens == 600


def test_sampling_follows_its_seed_and_penalties(load):
    provider = load()

    def logprobs(**sampling):
        return provider.rehearse(ask("Hi", cap=80, sampling=tg.Sampling(**sampling))).logprobs

    greedy = logprobs()
    assert logprobs(temperature=1, seed=-1) == logprobs(temperature=1, seed=-1) != greedy
    assert logprobs(temperature=1) != logprobs(temperature=1)
    assert logprobs(temperature=2, top_p=0) == logprobs(temperature=1e-40) == greedy
    assert logprobs(presence_penalty=2) != greedy


def test_all_of_a_schema_is_enforced(load):
    age = {"type": "integer", "minimum": 20, "maximum": 25}
    word = {"enum": ['a "b"', "\u00e9"]}
    schema = {"properties": {"age": age, "word": word}, "required": ["age", "word"]}
    answer = load().infer(ask("Hi", cap=60, schema=schema | {"type": "object"}))
    value = json.loads(answer.text)
    assert 20 <= value["age"] <= 25
    assert value["word"] in word["enum"]


@pytest.mark.parametrize(("architecture", "reused"), [("llama", 128), ("mamba", 0)])
def test_reusing_a_prefix_changes_no_answer(load, architecture, reused):
    provider, second = load(architecture), ask(LONG, "And?")
    cold = provider.infer(second)
    provider.infer(ask(LONG, "Why?"))
    assert provider.measure(second).cached_tokens == reused
    assert provider.infer(second).logprobs == cold.logprobs
    # This one needs a larger context.
    assert provider.infer(ask(LONG, "And?", cap=300)).logprobs[:12] == cold.logprobs


@pytest.mark.parametrize(("architecture", "projector"), VISION_MODELS)
def test_images_are_measured_read_and_reused(load, architecture, projector):
    provider = load(architecture, projector)
    red, blue = picture("red"), picture("blue", (1, 900))
    request = ask("Compare ", red, " with ", blue, "?")
    size = provider.measure(request.without_pixels())
    cold = provider.infer(request)
    assert cold.runtime.input_tokens == size.input_tokens > 100

    swapped = provider.infer(ask("Compare ", picture("green"), " with ", blue, "?"))
    assert swapped.logprobs != cold.logprobs
    provider.infer(ask("Compare ", red, " with ", blue, "!"))
    warm = provider.infer(request.without_pixels())
    assert warm.cached_tokens > 100
    assert warm.logprobs == cold.logprobs


def test_low_detail_gives_a_model_fewer_pixels(load):
    provider = load(*VISION_MODELS[1])
    low, auto, high = (
        provider.measure(ask(picture("red", (1120, 560), detail)))
        for detail in ("low", "auto", "high")
    )
    assert (low.tiles, high.tiles) == (1, 6)
    assert low.input_tokens < auto.input_tokens == high.input_tokens


def test_a_model_that_llama_cpp_tiles_gets_a_whole_page_by_default(bench):
    write_model(bench.folder / "model.gguf", "qwen2vl")
    write_projector(bench.folder / "mmproj.gguf", "qwen2vl_merger")
    mode = {"provider": "llamacpp", "model": ".", "options": {"threads": 1}}
    page = Image.new("RGB", (840, 1120), "white")
    with tg.Engine(bench.task(mode, limits={"max_output_tokens": 4, "max_edge": 1120})) as engine:
        result = engine.run(page, "Read it.")
    assert result.input_tokens > (840 // 28) * (1120 // 28)
