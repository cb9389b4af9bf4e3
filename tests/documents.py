"""PDFs, TIFFs and videos for tests and benchmarks. Each page or frame shows its own number."""

import io
from fractions import Fraction

import av
from PIL import Image

BITS = 16


def load():
    """A `python` mode that says what it was shown."""

    def describe(image):
        right, bottom = image.width - 1, image.height - 1
        corners = {"top left": (0, 0), "top right": (right, 0), "bottom right": (right, bottom)}
        corners["bottom left"] = 0, bottom
        white = [name for name, at in corners.items() if min(image.getpixel(at)) > 127]
        return {"number": read_number(image), "size": image.size, "white": white}

    return describe


MODE = {"provider": "python", "model": f"{__file__}:load"}


def open_engine(folder):
    """An engine with that mode, for a module's tests to share."""
    import pytest

    from helpers import Bench

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("THERMOGATE_HOME", str(folder))
        with Bench(folder).engine(MODE, limits=None, budget={"max_latency_ms": 20_000}) as engine:
            yield engine


def draw_number(number, size=(128, 96)):
    """Black and white stripes, one for each bit, which survive any codec."""
    stripes = Image.new("L", (BITS, 1))
    stripes.putdata([255 * (number >> bit & 1) for bit in range(BITS)])
    return stripes.resize(size, Image.Resampling.NEAREST).convert("RGB")


def read_number(image):
    grey = image.convert("L")
    centres = [(grey.width * (2 * bit + 1) // (2 * BITS), grey.height // 2) for bit in range(BITS)]
    return sum(1 << bit for bit, centre in enumerate(centres) if grey.getpixel(centre) > 127)


def draw_number_in_pdf(number):
    """The same stripes as a page's content, for a page that is 160 by 200."""
    black = [bit for bit in range(BITS) if not number >> bit & 1]
    return "".join(f"{10 * bit} 0 10 200 re f\n" for bit in black)


def pdf_stream(content, keys=""):
    return f"<< /Length {len(content)} {keys} >>\nstream\n{content}\nendstream"


def pdf_of(objects, trailer=""):
    """A PDF of these objects, numbered from 1. The first is the catalog."""
    data = bytearray(b"%PDF-1.7\n")
    table = f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, body in enumerate(objects, start=1):
        table += f"{len(data):010} 00000 n \n"
        data += f"{number} 0 obj\n{body}\nendobj\n".encode("latin-1")
    table += f"trailer\n<< /Size {len(objects) + 1} /Root 1 0 R {trailer} >>\n"
    return bytes(data) + f"{table}startxref\n{len(data)}\n%%EOF\n".encode()


def pdf_objects(contents, page_keys="", catalog_keys=""):
    """Page n is object 2n + 1, and its content is the next."""
    kids = " ".join(f"{2 * page + 1} 0 R" for page in range(1, len(contents) + 1))
    objects = [
        f"<< /Type /Catalog /Pages 2 0 R {catalog_keys} >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(contents)} /MediaBox [0 0 160 200] >>",
    ]
    for content in contents:
        objects.append(
            f"<< /Type /Page /Parent 2 0 R /Contents {len(objects) + 2} 0 R {page_keys} >>"
        )
        objects.append(pdf_stream(content))
    return objects


def make_pdf(page_count):
    return pdf_of(pdf_objects([draw_number_in_pdf(page) for page in range(1, page_count + 1)]))


def make_tiff(page_count, mode="RGB", **options):
    first, *rest = [draw_number(page).convert(mode) for page in range(1, page_count + 1)]
    file = io.BytesIO()
    first.save(file, "TIFF", save_all=True, append_images=rest, **options)
    return file.getvalue()


def make_video(
    frame_count,
    fps=10,
    container="matroska",
    codec="libx264",
    size=(128, 96),
    options=None,
    adjust=lambda track: None,
    container_options=None,
):
    """Frame n shows the number n. `adjust` may change the track before it is written."""
    file = io.BytesIO()
    with av.open(file, "w", format=container, options=container_options) as output:
        track = output.add_stream(codec, rate=Fraction(fps), options=options)
        track.width, track.height = size
        track.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        adjust(track)
        for number in range(frame_count):
            output.mux(track.encode(av.VideoFrame.from_image(draw_number(number, size))))
        output.mux(track.encode())
    return file.getvalue()
