from pathlib import Path

import click

from thermogate.cli.common import json_option, print_json, require_extra
from thermogate.contracts.errors import ConfigurationError
from thermogate.contracts.printing import printable
from thermogate.engine.evidence import read_evidence

_KINDS = ("html", "png", "svg", "pdf")


@click.command("report")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help="An .html, .png, .svg or .pdf file. The default is FILE with the suffix .html.",
)
@json_option
def command(file: Path, output: Path | None, as_json: bool) -> None:
    """Chart the evidence log of a run or a simulation, as a self-contained page or image."""
    output = output or file.with_suffix(".html")
    kind = output.suffix.lower().removeprefix(".")
    if kind not in _KINDS or output.resolve() == file.resolve():
        raise ConfigurationError(f"--output must be another file, ending in: {', '.join(_KINDS)}")
    require_extra("report", "report", "matplotlib")
    from thermogate.reports.chart import Chart

    chart = Chart(read_evidence(file))
    output.write_bytes(chart.render(kind))
    if as_json:
        print_json({"output": str(output), "summary": chart.title})
    else:
        click.echo(f"{chart.title}. Wrote {printable(str(output))}.")
