"""PDFs and TIFFs: a result for each page, and a cause for each that can't be read."""

import asyncio
import io
import json
import signal
import struct

import psutil
import pytest
from PIL import Image

import documents
import thermogate as tg
from documents import draw_number, make_pdf, make_tiff, make_video, pdf_objects, pdf_of, pdf_stream
from helpers import SECRET, cli, is_gone, lines, spawn, synthetic, wait_until
from thermogate.media import pages


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    yield from documents.open_engine(tmp_path_factory.mktemp("pages"))


def read(engine, *inputs):
    """Each result's page, and the number that the model saw or the cause of the refusal."""
    return [
        (result.page, result.value["number"] if result.ready else result.detail)
        for result in engine.run_batch(inputs)
    ]


def renderers(parent=None):
    children = [each for each in (parent or psutil.Process()).children() if not is_gone(each)]
    return [each for each in children if "thermogate.media.renderer" in each.cmdline()]


def test_each_page_gets_a_result_from_a_path_bytes_or_a_stream(engine, tmp_path):
    (tmp_path / "no extension").write_bytes(make_pdf(2))
    inputs = tmp_path / "no extension", b"Junk first\n" + make_pdf(2), io.BytesIO(make_pdf(2))
    tiffs = make_tiff(2), make_tiff(2, "1", compression="group4")
    assert read(engine, *inputs, *tiffs) == [(1, 1), (2, 2)] * 5
    assert renderers() == []


def test_only_a_pdf_or_a_tiff_of_several_pages_has_page_numbers(engine):
    assert read(engine, make_pdf(1), make_tiff(1), draw_number(7)) == [(1, 1), (None, 1), (None, 7)]


def test_a_page_is_rendered_large_and_upright(engine):
    all_but_top_left = "0 0 160 100 re f 80 100 80 100 re f"
    pdfs = [pdf_of(pdf_objects([all_but_top_left], f"/Rotate {turn}")) for turn in (0, 90, 180)]
    seen = [(each.value["size"], each.value["white"]) for each in engine.run_batch(pdfs)]
    assert seen == [
        ([1639, 2048], ["top left"]),
        ([2048, 1639], ["top right"]),
        ([1639, 2048], ["bottom right"]),
    ]


def test_a_tiff_page_is_upright_with_square_pixels_and_a_function_gets_its_full_size(engine):
    def tiff(image, **options):
        file = io.BytesIO()
        image.save(file, "TIFF", save_all=True, append_images=[image], **options)
        return file.getvalue()

    image = Image.new("L", (200, 100))
    image.paste(255, (0, 0, 50, 50))
    rotated = tiff(image, tiffinfo={274: 6})
    fax = tiff(image, dpi=(200, 100))
    large = tiff(image.resize((3000, 1500)))
    results = engine.run_batch([rotated, fax, large])
    assert [(each.value["size"], each.value["white"]) for each in results] == [
        *[([100, 200], ["top right"])] * 2,
        *[([200, 200], ["top left"])] * 2,
        *[([3000, 1500], ["top left"])] * 2,
    ]


@pytest.mark.parametrize("has_appearance", [True, False])
def test_a_filled_in_form_field_is_drawn(engine, has_appearance):
    form = "/AcroForm << /Fields [5 0 R] /DA (/Helv 400 Tf 0 g) >>"
    objects = pdf_objects([""], "/Annots [5 0 R]", form)
    appearance = "/AP << /N 6 0 R >>" if has_appearance else ""
    objects.append(
        "<< /Type /Annot /Subtype /Widget /FT /Tx /T (name) /V (H) /F 4 /P 3 0 R "
        f"/Rect [0 0 160 200] /DA (/Helv 150 Tf 0 g) {appearance} >>"
    )
    objects.append(pdf_stream("0 0 80 200 re f", "/Subtype /Form /BBox [0 0 160 200]"))
    [(_, number)] = read(engine, pdf_of(objects))
    blank = 2**documents.BITS - 1
    assert number == 0xFF00 if has_appearance else number != blank


def test_a_bad_document_gets_one_result_with_its_cause(engine):
    password = f"/O <{'ab' * 32}> /U <{'cd' * 32}>"
    encryption = f"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 {password} >> /ID [<01> <01>]"
    enormous = pdf_objects([""])
    enormous[1] = enormous[1].replace("/Count 1", "/Count 10001")
    causes = {
        pdf_of(pdf_objects([""]), encryption): "the PDF is encrypted",
        make_pdf(3)[:-400]: "the PDF is damaged: it is truncated",
        f"%PDF-1.4\n{SECRET}\n%%EOF".encode(): "the PDF is damaged, or has no pages",
        pdf_of(pdf_objects([])): "the PDF is damaged, or has no pages",
        pdf_of(enormous): "the PDF has too many pages: over 10,000 (limits.max_pages)",
    }
    *refused, good = engine.run_batch([*causes, make_pdf(1)])
    for result, cause in zip(refused, causes.values(), strict=True):
        assert (result.reason, result.page) == ("invalid_input", None)
        assert result.detail.startswith(cause)
    assert good.ready


def test_a_task_can_lower_the_limits(bench):
    with bench.engine(limits={"max_pages": 2, "max_file_bytes": 5000}) as engine:
        inputs = make_pdf(3), make_tiff(3, "1", compression="group4"), make_tiff(2)
        assert [result.detail for result in engine.run_batch(inputs)] == [
            "the PDF has too many pages: over 2 (limits.max_pages)",
            "the TIFF has too many pages: over 2 (limits.max_pages)",
            "the TIFF is too large: over 5,000 bytes (limits.max_file_bytes)",
        ]


def test_a_bad_page_costs_only_itself(engine):
    objects = pdf_objects([documents.draw_number_in_pdf(page) for page in (1, 2, 3)])
    objects[4] = "null"
    assert read(engine, pdf_of(objects)) == [(1, 1), (2, "the page is damaged"), (3, 3)]

    tiff = bytearray(make_tiff(3))
    width = struct.pack("<HHII", 256, 4, 1, 128)
    second = tiff.index(width, tiff.index(width) + 1)
    tiff[second + 8 : second + 12] = struct.pack("<I", 10**7)
    first, (page, cause), third = read(engine, bytes(tiff))
    assert (first, page, third) == ((1, 1), 2, (3, 3))
    assert "limits.max_pixels" in cause


def test_a_damaged_scan_is_refused_and_a_blank_one_runs(engine):
    file, white = io.BytesIO(), Image.new("RGB", (64, 64), "white")
    white.save(file, "PDF", save_all=True, append_images=[white])
    first_is_broken = file.getvalue().replace(b"\xff\xc0", b"\0\0", 1)
    broken, blank = engine.run_batch([first_is_broken])
    assert broken.detail == "the page is damaged: its picture can't be decoded"
    assert blank.ready


def test_a_truncated_tiff_says_so_after_its_good_pages(engine):
    tiff = make_tiff(3)
    damaged = "the page is damaged"
    assert read(engine, tiff[: len(tiff) // 2]) == [(1, 1), (2, damaged), (3, damaged)]
    assert read(engine, tiff[: len(tiff) * 2 // 3 + 20]) == [(1, 1), (2, 2), (3, damaged)]


def test_a_page_that_draws_for_ever_costs_only_itself(engine, monkeypatch):
    contents = [documents.draw_number_in_pdf(1), "0 0 m 160 200 l 0 200 l f\n" * 200_000, ""]
    results = engine.run_batch([pdf_of(pdf_objects(contents))])
    assert next(results).ready
    with monkeypatch.context() as patch:
        patch.setattr(pages, "PAGE_TIMEOUT_S", 0.3)
        assert "took over 0.3 s to render" in next(results).detail
    assert [(each.page, each.reason) for each in results] == [(3, "ready")]


def test_a_crash_of_the_renderer_costs_one_page(engine):
    results = engine.run_batch([make_pdf(3)])
    next(results)
    [renderer] = renderers()
    renderer.kill()
    assert [(each.page, each.reason) for each in results] == [(2, "invalid_input"), (3, "ready")]


def test_run_never_reads_only_the_first_page(engine):
    assert engine.run(make_pdf(1)).value["number"] == 1
    for several in (make_pdf(2), make_tiff(2), make_video(3)):
        result = engine.run(several)
        assert result.reason == "invalid_input"
        assert "run_batch" in result.detail


def test_async_engine_gives_pages_and_frames(bench):
    async def run():
        async with tg.AsyncEngine(bench.task()) as engine:
            results = engine.run_batch([make_pdf(2), make_video(10)], every_s=0.5)
            return [(result.page, result.time_ms) async for result in results]

    assert asyncio.run(run()) == [(1, None), (2, None), (None, 0), (None, 500)]


def test_the_command_names_each_page_and_frame(bench):
    folder = bench.photos(1)
    (folder / "a.pdf").write_bytes(make_pdf(2))
    (folder / "b.mkv").write_bytes(make_video(20))
    task = bench.task(synthetic("only", text="610"), limits={"max_edge": 1024}, detail="high")
    done = cli("run", folder, "--task", task, "--every", 1.5)
    headings = [line.removeprefix(f"{folder}/") for line in done.stdout.splitlines()[::2]]
    assert [heading.split("  (")[0] for heading in headings] == [
        *("00.png", "a.pdf, page 1", "a.pdf, page 2"),
        *("b.mkv at 0:00:00", "b.mkv at 0:00:01.5"),
    ]
    assert "4 tiles" in headings[1]
    assert done.exit_code == 0

    together = cli("run", folder / "a.pdf", "--together", "--json", "--task", bench.task())
    assert "a 103x128 and a 103x128 image" in lines(together.stdout)[0]["text"]


@pytest.mark.parametrize("budget", [{}, {"max_queue_ms": 30_000}])
def test_a_watch_takes_documents_and_video(bench, budget):
    inbox = bench.photos(0)
    with spawn("run", "--json", "--task", bench.task(budget=budget), "--watch", inbox) as run:
        assert any("Watching" in line for line in run.stderr)
        rows = []
        for name, data in {"a.pdf": make_pdf(2), "b.mkv": make_video(20)}.items():
            (inbox / name).write_bytes(data)
            rows += [json.loads(run.stdout.readline()) for _ in range(2)]
        [renderer] = renderers(run)
        run.send_signal(signal.SIGKILL)
    places = [(row["page"], row["time_ms"]) for row in rows if row["reason"] == "ready"]
    assert places == [(1, None), (2, None), (None, 0), (None, 1000)]
    wait_until(lambda: is_gone(renderer))
