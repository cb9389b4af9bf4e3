"""memory over long documents and videos, and the time for a page or a frame, with no model.

The mode is the synthetic provider, so the figures are those of reading and the gate alone.
"""

import contextlib
import io
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import av
import psutil
import pypdfium2
from PIL import Image, ImageDraw

import thermogate
from documents import pdf_objects, pdf_of
from support import MIB, command, medians, resident_and_peak, row
from thermogate.media.parts import PartReader
from thermogate.media.samples import draw_sample

FPS = 25
LINE = "Invoice {} line {}: the quick brown fox jumps over the lazy dog, for $610.00 in all."


def draw_scan(page: int) -> Image.Image:
    """A letter page at 100 dots an inch."""
    image = Image.new("L", (850, 1100), "white")
    for line in range(4):
        ImageDraw.Draw(image).text((60, 60 + 250 * line), LINE.format(page, line), font_size=18)
    return image


def write_scans(file: Path, page_count: int, **options: object) -> Path:
    first, *rest = map(draw_scan, range(page_count))
    first.save(file, save_all=True, append_images=rest, **options)
    return file


def write_text_pdf(file: Path, page_count: int) -> Path:
    def content(page: int) -> str:
        lines = "".join(f"({LINE.format(page, line)}) ' " for line in range(50))
        return f"BT /F 3 Tf 3.6 TL 12 192 Td {lines} ET"

    font = "/Resources << /Font << /F << /Subtype /Type1 /BaseFont /Helvetica >> >> >>"
    file.write_bytes(pdf_of(pdf_objects(list(map(content, range(page_count))), font)))
    return file


def encode_clip(size: tuple[int, int], seconds: int) -> bytes:
    """H.264 of a picture that scrolls, with B-frames and a keyframe every two seconds."""
    picture, file = draw_sample(size=(size[0] * 2, size[1])), io.BytesIO()
    with av.open(file, "w", format="mp4") as output:
        track = output.add_stream("libx264", FPS, {"g": str(2 * FPS), "preset": "veryfast"})
        track.width, track.height = size
        for number in range(seconds * FPS):
            left = 3 * number % size[0]
            frame = av.VideoFrame.from_image(picture.crop((left, 0, left + size[0], size[1])))
            output.mux(track.encode(frame))
        output.mux(track.encode())
    return file.getvalue()


def repeat_clip(clip: bytes, times: int, file: Path) -> Path:
    """Copies the packets, which is far quicker than encoding an hour."""
    with av.open(file, "w") as output:
        for repeat in range(times):
            with av.open(io.BytesIO(clip)) as source:
                track = source.streams.video[0]
                if not repeat:
                    copy = output.add_stream_from_template(track)
                for packet in source.demux(track):
                    if packet.size:
                        packet.pts += repeat * track.duration
                        packet.dts += repeat * track.duration
                        packet.stream = copy
                        output.mux(packet)
    return file


def measure_memory(task: Path, file: Path, is_piped: bool) -> list[object]:
    """The number of rows, and the peak of the command, its worker and its renderer."""
    results = file.with_name("results.csv")
    results.unlink(missing_ok=True)
    source = "-" if is_piped else file
    arguments = command("run", source, "--every", 5, "--task", task, "--output", results)
    pipe = subprocess.Popen(["cat", file], stdout=subprocess.PIPE).stdout if is_piped else None
    run = psutil.Popen(arguments, stdin=pipe, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    peaks = {"thermogate": 0, "thermogate.backends.worker": 0, "thermogate.media.renderer": 0}
    while run.poll() is None:
        with contextlib.suppress(psutil.Error):
            for process in (run, *run.children()):
                for module in peaks.keys() & process.cmdline():
                    peaks[module] = max(peaks[module], resident_and_peak(process.pid)[1])
        time.sleep(0.05)
    assert run.returncode == 0
    row_count = len(results.read_bytes().splitlines()) - 1
    return [row_count, *(f"{peak / MIB:.0f} MiB" if peak else "" for peak in peaks.values())]


def render_with_pdfium(file: Path) -> None:
    with pypdfium2.PdfDocument(file) as pdf:
        for page in pdf:
            page.render(2048 / max(page.get_size()), rev_byteorder=True).to_pil()


def decode_with_pyav(file: Path) -> None:
    """The usual loop, which decodes every frame and converts one a second."""
    with av.open(file) as container:
        for number, frame in enumerate(container.decode(video=0)):
            if number % FPS == 0:
                frame.to_image()


def compare_times(
    engine: thermogate.Engine, label: str, file: Path, bare: Callable[[Path], None]
) -> None:
    with contextlib.closing(PartReader(engine.task.limits)) as reader:
        count = len(list(reader.parts(file)))

        def decode() -> None:
            for part in reader.parts(file):
                part.load()

        def run() -> None:
            assert all(result.ready for result in engine.run_batch([file]))

        seconds = medians({"bare": lambda: bare(file), "decode": decode, "run": run}, turns=3)
    row(label, count, *(f"{1000 * each / count:.1f} ms" for each in seconds))


def print_memory(folder: Path, task: Path) -> None:
    row("Input", "Rows", "Command", "Worker", "Renderer")
    for pages in (3, 300):
        scans = write_scans(folder / "scans.pdf", pages)
        row(f"Scanned PDF, {pages} pages", *measure_memory(task, scans, is_piped=False))
    for pages in (3, 300):
        scans = write_scans(folder / "scans.tiff", pages, compression="tiff_lzw")
        row(f"TIFF, {pages} pages", *measure_memory(task, scans, is_piped=False))
    clip = encode_clip((640, 360), seconds=10)
    for label, name in (("MP4 file", "video.mp4"), ("Piped Matroska", "video.mkv")):
        for minutes in (1, 60):
            video = repeat_clip(clip, 6 * minutes, folder / name)
            is_piped = name.endswith(".mkv")
            row(f"{label}, 360p, {minutes} min", *measure_memory(task, video, is_piped))


def print_times(folder: Path, task: Path) -> None:
    row("Input", "Rows", "Bare pypdfium2 or PyAV", "thermogate, decoding", "thermogate, a row")
    text = write_text_pdf(folder / "text.pdf", 10)
    scans = write_scans(folder / "scans.pdf", 10)
    video = repeat_clip(encode_clip((1280, 720), seconds=4), 5, folder / "video.mp4")
    with thermogate.Engine(task) as engine:
        compare_times(engine, "Text PDF, a page", text, render_with_pdfium)
        compare_times(engine, "Scanned PDF, a page", scans, render_with_pdfium)
        compare_times(engine, "720p H.264, a frame a second", video, decode_with_pyav)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        task = Path(scratch, "task.toml")
        task.write_text(
            'allow_unmonitored_heat = true\n[[modes]]\nprovider = "synthetic"\nmodel = "only"\n'
        )
        print_times(Path(scratch), task)  # This qualifies the mode, which would add to a peak.
        print()
        print_memory(Path(scratch), task)
