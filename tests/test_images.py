import io
import os
import struct
import zlib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps, TiffImagePlugin

import thermogate as tg

RED, BLUE, WHITE = (255, 0, 0), (0, 0, 255), (255, 255, 255)


def flag(size=(64, 32)):
    """Blue, with a red top left quarter: every flip and turn of it looks different."""
    image = Image.new("RGB", size, BLUE)
    image.paste(RED, (0, 0, size[0] // 2, size[1] // 2))
    return image


def saved(image, kind, **options):
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


def seen(source):
    """What a provider is given."""
    prepared = tg.read_image(source)
    image = Image.open(io.BytesIO(prepared.data))
    assert (image.mode, image.size) == ("RGB", (prepared.width, prepared.height))
    return image


def assert_looks_like(image, expected):
    assert image.size == expected.size
    for x, y in ((1, 1), (3, 1), (1, 3), (3, 3)):
        point = image.width * x // 4, image.height * y // 4
        assert image.getpixel(point) == pytest.approx(expected.getpixel(point), abs=12)


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        *((kind, "RGB") for kind in ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "AVIF", "JPEG2000")),
        *(("JPEG", "CMYK"), ("TIFF", "CMYK"), ("PNG", "P"), ("GIF", "P")),
        *(("PNG", "RGBA"), ("WEBP", "RGBA"), ("TIFF", "RGBA")),
    ],
)
def test_formats_and_colour_modes(kind, mode):
    assert_looks_like(seen(saved(flag().convert(mode), kind)), flag())


def test_an_iphones_heic_comes_out_upright():
    image = seen(Path(__file__).parent / "data" / "turned.heic")
    assert_looks_like(image, flag((128, 64)).transpose(Image.Transpose.ROTATE_270))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation(kind, orientation):
    upright = flag()
    upright.getexif()[274] = orientation
    data = saved(flag(), kind, exif=upright.getexif().tobytes())
    assert_looks_like(seen(data), ImageOps.exif_transpose(upright))


def test_damaged_exif_does_not_cost_the_photo():
    assert_looks_like(seen(saved(flag(), "JPEG", exif=b"Exif\0\0garbage!")), flag())
    assert_looks_like(seen(saved(flag(), "PNG", exif=b"Exif\0\0garbage!")), flag())


@pytest.mark.parametrize(
    ("kind", "mode", "value"),
    [
        ("PNG", "I;16", 32896),
        ("TIFF", "I;16", 32896),
        ("TIFF", "I;16B", 32896),
        ("TIFF", "I;16", 2056),
        ("TIFF", "I", 32896),
        ("TIFF", "F", 0.502),
        ("PNG", "L", 128),
    ],
)
def test_deep_grey_is_scaled_and_not_clipped(kind, mode, value):
    assert seen(saved(Image.new(mode, (4, 4), value), kind)).getpixel((0, 0)) == (128, 128, 128)


@pytest.mark.parametrize(("ink", "page"), [((0, 0, 0), WHITE), (WHITE, (0, 0, 0))])
@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_a_drawing_on_a_transparent_ground_stays_visible(ink, page, mode):
    drawing = Image.new("RGBA", (8, 8), (*ink, 0))
    drawing.putpixel((0, 0), (*ink, 255))
    image = seen(saved(drawing.convert(mode), "PNG"))
    assert (image.getpixel((0, 0)), image.getpixel((5, 5))) == (ink, page)


@pytest.mark.parametrize(
    ("kind", "size", "expected"),
    [("JPEG", (4032, 3024), (2016, 1512)), ("BMP", (3000, 300), (2048, 205))],
)
def test_a_large_photo_is_scaled_to_the_longest_edge(kind, size, expected):
    assert_looks_like(seen(saved(flag(size), kind)), flag(expected))


@pytest.mark.parametrize("name", ["a.PNG", "wrong.jpg", "no extension", "\u00e9t\u00e9 1.TIFF"])
def test_content_decides_and_not_the_name(tmp_path, name):
    (tmp_path / name).write_bytes(saved(flag(), "PNG"))
    assert_looks_like(seen(tmp_path / name), flag())


@pytest.mark.parametrize("kind", ["TIFF", "GIF", "WEBP", "PNG", "AVIF"])
def test_several_pages_or_frames_are_refused(kind):
    data = saved(flag(), kind, save_all=True, append_images=[ImageOps.flip(flag())])
    with pytest.raises(tg.InvalidInputError, match="several pages or frames"):
        tg.read_image(data)


def test_a_tiffs_thumbnail_is_not_a_page():
    stream = io.BytesIO()
    with TiffImagePlugin.AppendingTiffWriter(stream) as writer:
        flag().save(writer, "TIFF")
        writer.newFrame()
        flag((8, 4)).save(writer, "TIFF", tiffinfo={254: 1})
        writer.newFrame()
    assert_looks_like(seen(stream.getvalue()), flag())


def test_a_phones_jpeg_with_a_depth_map_runs_and_says_so(bench):
    with bench.engine() as engine:
        result = engine.run(saved(flag(), "MPO", save_all=True, append_images=[flag((8, 4))]))
    assert "64x32" in result.text
    assert "main picture" in result.detail


def png_claiming(width, height):
    data = saved(Image.new("1", (1, 1)), "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: b"", "empty"),
        (lambda: b"Dear doctor", "not an image"),
        (lambda: saved(flag(), "EPS"), "not an image"),
        (lambda: saved(flag(), "PNG") + bytes(32 * 2**20), "max_file_bytes"),
        (lambda: png_claiming(10_001, 10_000), "max_pixels"),
        (lambda: png_claiming(60_000, 60_000), "max_pixels"),
    ],
)
def test_an_unusable_file_gives_its_cause(tmp_path, make, cause):
    (tmp_path / "file.png").write_bytes(make())
    with pytest.raises(tg.InvalidInputError, match=cause):
        tg.read_image(tmp_path / "file.png")


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "AVIF"])
def test_a_truncated_file_is_refused(kind):
    data = saved(Image.effect_noise((128, 128), 64).convert("RGB"), kind)
    with pytest.raises(tg.InvalidInputError, match="truncated"):
        tg.read_image(data[: len(data) * 3 // 4])


def test_what_is_not_a_file_is_refused_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, cause in (("pipe", "regular file"), (".", "regular file"), ("gone", "can't be read")):
        with pytest.raises(tg.InvalidInputError, match=cause):
            tg.read_image(tmp_path / name)


@given(st.sampled_from(["JPEG", "PNG", "WEBP", "GIF"]), st.integers(0), st.integers(0, 255))
def test_any_damage_gives_pixels_or_a_refusal(kind, position, value):
    data = bytearray(saved(flag(), kind))
    data[position % len(data)] = value
    try:
        outcome = tg.read_image(bytes(data))
    except tg.InvalidInputError as error:
        outcome = error
    assert isinstance(outcome, tg.ImageInput | tg.InvalidInputError)
