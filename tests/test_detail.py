"""`auto` detail: enough tiles for the print in an image, within what there is room for."""

import random

import pytest
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

import thermogate as tg
from helpers import synthetic
from thermogate.media.samples import draw_sample

ALL_TILES = 16


def page(size=(1240, 1754), height=20, ink="black", paper="white", lines=12):
    image = Image.new("RGB", size, paper)
    text = "\n".join(f"Item {n}: gauze rolls, sterile   {n * 37}.50" for n in range(lines))
    ImageDraw.Draw(image).text((60, 60), text, ink, ImageFont.load_default(height))
    return image


def gravel():
    noise = Image.frombytes("L", (512, 384), random.Random(1).randbytes(512 * 384))
    return noise.resize((2048, 1536), Image.Resampling.BICUBIC).convert("RGB")


def stripes():
    image = Image.new("RGB", (1600, 1200), "white")
    for left in range(0, 1600, 24):
        ImageDraw.Draw(image).line((left, 0, left, 1200), "black", 3)
    return image


def reader(bench, budget=None, **options):
    mode = synthetic("only", adapts_detail=True, **options)
    return bench.engine(mode, limits=None, budget=budget)


def test_any_kind_of_small_print_gets_every_tile(bench):
    pages = {
        "plain": page(),
        "one line": page(lines=1),
        "faint": page(ink=(170, 170, 170)),
        "white on black": ImageOps.invert(page()),
        "coloured": page(ink="navy", paper="lightyellow"),
        "tilted": page().rotate(30, Image.Resampling.BICUBIC, expand=True, fillcolor="white"),
        "on its side": page().rotate(90, expand=True),
        "blurred": page().filter(ImageFilter.GaussianBlur(1.5)),
        "a small scan": page(size=(420, 600), height=10),
    }
    with reader(bench) as engine:
        tiles = {name: engine.run(image).tiles for name, image in pages.items()}
    assert tiles == dict.fromkeys(pages, ALL_TILES)


def test_a_picture_with_no_small_print_gets_one_tile(bench):
    pictures = {
        "a drawing": draw_sample("house", (2048, 1536)),
        "a sign": draw_sample("sign"),
        "gravel": gravel(),
        "stripes": stripes(),
        "blank": Image.new("RGB", (1240, 1754), "white"),
        "a pixel": Image.new("RGB", (1, 1)),
        "a sliver": Image.new("RGB", (2000, 1)),
    }
    with reader(bench) as engine:
        tiles = {name: engine.run(image).tiles for name, image in pictures.items()}
    assert tiles == dict.fromkeys(pictures, 1)


def test_a_second_question_about_a_file_keeps_its_tiles(bench):
    page().save(file := bench.folder / "page.png")
    with reader(bench, cache=True) as engine:
        low = engine.chat(tg.ChatRequest([tg.Message("user", [tg.ChatImage(file, "low"), "A?"])]))
        first, second = engine.run(file, "What is it?"), engine.run(file, "Whose is it?")
    assert (low.tiles, first.tiles, second.tiles) == (1, ALL_TILES, ALL_TILES)
    assert second.cached_tokens > 0
    assert second.detail is None


def test_each_of_several_images_gets_its_own_detail(bench):
    images = [tg.ChatImage(page()), tg.ChatImage(draw_sample())]
    with reader(bench) as engine:
        assert engine.chat(tg.ChatRequest([tg.Message("user", images)])).tiles == ALL_TILES + 1


@pytest.mark.parametrize(
    ("options", "budget", "cause"),
    [
        ({"tile_ms": 150}, {"max_latency_ms": 1500}, "the task's budget"),
        ({"context_tokens": 500}, None, "the model's context"),
    ],
)
def test_detail_is_reduced_to_fit_and_says_so(bench, options, budget, cause):
    with reader(bench, budget, **options) as engine:
        result = engine.run(page())
    assert result.ready
    assert result.tiles == 4
    assert result.detail == f"detail was reduced to fit {cause}"


def test_detail_is_reduced_when_memory_is_short(bench):
    with reader(bench, token_kib=64) as engine:
        engine.prepare()
        bench.set(available_mib=48)
        result = engine.run(page())
    assert result.ready
    assert result.tiles < ALL_TILES
    assert result.detail == "detail was reduced to fit the memory available"


def test_high_detail_is_refused_and_never_reduced(bench):
    request = tg.ChatRequest([tg.Message("user", [tg.ChatImage(page(), "high")])])
    with reader(bench, context_tokens=500) as engine:
        assert engine.chat(request).code == "context_exceeded"
