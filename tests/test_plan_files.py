"""A plan prices the tiles that a run of the same file would use."""

from PIL import Image, ImageDraw

from helpers import cli, lines, synthetic
from thermogate.media.samples import draw_sample


def test_a_file_is_planned_by_its_print_and_a_size_as_a_document(bench):
    photo, page = bench.folder / "photo.png", bench.folder / "page.png"
    draw_sample("house", (2048, 1536)).save(photo)
    paper = Image.new("RGB", (2048, 1536), "white")
    text = "\n".join(["The quick brown fox jumps over the lazy dog, twelve times a day."] * 30)
    ImageDraw.Draw(paper).text((100, 100), text, "black", font_size=20)
    paper.save(page)
    task = bench.task(synthetic("only", adapts_detail=True), limits=None)
    assert cli("qualify", "--task", task).exit_code == 0

    done = cli("plan", "--size", "2048x1536", photo, page, "--task", task, "--json")
    tiles = {line["input"]: line["tiles"] for line in lines(done.stdout)}
    assert tiles == {"2048x1536": 12, str(photo): 1, str(page): 12}
