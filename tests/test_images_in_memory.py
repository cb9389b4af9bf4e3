"""Pillow images and arrays, wherever a file is taken."""

import io

import pytest
from PIL import Image

import thermogate as tg

np = pytest.importorskip("numpy")

PIXELS = np.random.default_rng(0).integers(0, 256, (48, 64, 3), dtype=np.uint8)


def as_png(image, **options):
    stream = io.BytesIO()
    image.save(stream, "PNG", **options)
    return stream.getvalue()


@pytest.mark.parametrize("array", [PIXELS, PIXELS[..., ::-1], PIXELS[::2, 5:], PIXELS[:3, :3]])
def test_an_array_gives_its_own_pixels_however_it_is_strided(array):
    assert tg.read_image(array) == tg.read_image(as_png(Image.fromarray(array)))


def test_a_large_array_is_shrunk_as_a_file_is():
    array = np.tile(PIXELS, (1, 40, 1))
    assert tg.read_image(array) == tg.read_image(as_png(Image.fromarray(array)))


@pytest.mark.parametrize("mode", Image.MODES)
def test_a_pillow_image_of_any_mode_is_taken_and_left_unchanged(mode):
    image = Image.frombytes(mode, (8, 4), bytes(range(128)))
    before = image.tobytes()
    assert len(tg.read_image(image).data) == len(b"P6\n8 4\n255\n") + 3 * 8 * 4
    assert image.tobytes() == before


def test_an_opened_photo_is_upright_as_its_file_is():
    exif = Image.Exif()
    exif[274] = 6
    file = as_png(Image.fromarray(PIXELS), exif=exif)
    assert tg.read_image(tg.ChatImage(Image.open(io.BytesIO(file))).source) == tg.read_image(file)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (PIXELS / 255, "must hold uint8, from 0 to 255, not float64"),
        (PIXELS.transpose(2, 0, 1), r"not \(3, 48, 64\); for channels first"),
        (PIXELS[..., 0], "for grey or RGBA"),
        (PIXELS[:0], r"not \(0, 64, 3\)"),
        (PIXELS.tolist(), "an RGB array, not list"),
    ],
)
def test_other_arrays_are_refused_with_the_cause(array, cause):
    with pytest.raises(tg.ContractError, match=cause):
        tg.Frames().put(array)


def test_a_reused_buffer_does_not_change_a_queued_frame():
    frames, buffer, picture = tg.Frames(), PIXELS.copy(), Image.fromarray(PIXELS).copy()
    frames.put(buffer)
    frames.put(picture)
    buffer[:] = 0
    picture.paste("black", (0, 0, 64, 48))
    queued = [tg.read_image(frames.take_freshest(60).image) for _ in range(2)]
    assert queued == [tg.read_image(PIXELS)] * 2


def test_the_engine_runs_them_and_refuses_a_damaged_one(bench):
    truncated = Image.open(io.BytesIO(as_png(Image.fromarray(PIXELS))[:200]))
    with bench.engine() as engine:
        results = list(engine.run_batch([PIXELS, truncated, Image.new("P", (300, 20))]))
    assert [result.reason for result in results] == ["ready", "invalid_input", "ready"]
    assert results[1].detail == "the image is closed, truncated or corrupt"
    assert {result.input for result in results} == {None}
