"""Draws a run's evidence log as an image or an HTML page. Needs the `report` extra."""

import base64
import io
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from thermogate.contracts.checks import MAX_MEMORY_BYTES
from thermogate.engine.evidence import Line, Outcome, Reading, Session, Start

_DATA_COLOR = "#1f5f8b"
_LIMIT_COLOR = "#b3261e"
_HELD_COLOR = "#c77700"
_MUTED_COLOR = "#6b7280"
_STYLE = {
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10.5,
    "axes.titleweight": "bold",
    "legend.frameon": False,
    "svg.hashsalt": "thermogate",
}
_SOURCES = {"measured": "Measured", "synthetic": "Synthetic", "simulated": "Simulated"}
_STATES = ("nominal", "fair", "serious", "critical")
_MAX_POINTS = 4000
_PAUSE_BINS = 120
_MIN_PAUSE_BIN_S = 2


class _Series:
    """A time series. A long one is downsampled to the minimum and maximum of each time bucket."""

    def __init__(self) -> None:
        self.points: list[tuple[float, float]] = []
        self.count = 0

    def add(self, t_s: float, value: float) -> None:
        self.count += 1
        self.points.append((t_s, value))
        if len(self.points) > 2 * _MAX_POINTS:
            self._downsample(t_s)

    def _downsample(self, latest_s: float) -> None:
        width_s = (latest_s - self.points[0][0]) / (_MAX_POINTS / 4) or 1
        buckets = defaultdict(list)
        for point in self.points:
            t_s, value = point
            # Unknown values get their own bucket, so that breaks in the line are kept.
            buckets[t_s // width_s, math.isnan(value)].append(point)
        extremes = set()
        for bucket in buckets.values():
            extremes.add(min(bucket, key=lambda point: point[1]))
            extremes.add(max(bucket, key=lambda point: point[1]))
        self.points = sorted(extremes, key=lambda point: point[0])


class Chart:
    """A chart of one evidence log: heat, pauses, clock, memory, latency, modes and holds."""

    def __init__(self, lines: Iterable[Line]) -> None:
        self._series: dict[str, _Series] = defaultdict(_Series)
        self._holds: dict[str, _Series] = defaultdict(_Series)
        self._reasons: Counter[str] = Counter()
        self._recoveries: list[float] = []
        self._starts: list[Start] = []
        self._end_s = 0.0
        self._paused_s = 0.0
        self._last_total_s = math.inf
        offset_s = 0.0
        for line in lines:
            if isinstance(line, Start):  # A resumed batch is drawn after the previous run.
                offset_s = self._end_s
                # Ignore the run's first total, which is time paused during qualification.
                self._last_total_s = math.inf
                self._starts.append(line)
            self._end_s = max(self._end_s, offset_s + line.t_s)
            self._add_line(line, offset_s + line.t_s)
        self._unit, self._unit_s = _time_unit(self._end_s)

    @property
    def title(self) -> str:
        sources = " and ".join(sorted({_SOURCES[start.source] for start in self._starts}))
        counts = f"{self._reasons['ready']:,} of {self._reasons.total():,} results released"
        return f"{sources} run: {counts} in {self._end_s / self._unit_s:.0f} {self._unit}"

    def render(self, kind: str) -> bytes:
        """Render as `html`, `png`, `svg` or `pdf`. The file loads no external resources."""
        stream = io.BytesIO()
        with rc_context(_STYLE):  # type: ignore[arg-type]
            self._draw().savefig(stream, format="svg" if kind == "html" else kind, dpi=110)
        if kind != "html":
            return stream.getvalue()
        picture = base64.b64encode(stream.getvalue()).decode()
        rows = "".join(
            f"<tr><td>{reason}</td><td>{count:,}</td></tr>"
            for reason, count in self._reasons.items()
        )
        return _PAGE.format(title=self.title, picture=picture, rows=rows).encode()

    def _add_line(self, line: Line, t_s: float) -> None:
        series = self._series
        if isinstance(line, Reading):
            self._add_reading(line, t_s)
        elif isinstance(line, Outcome):
            self._reasons[line.reason] += 1
            if line.reason != "ready":
                self._holds[line.reason].add(t_s, 0)
            if line.latency_ms is not None:
                series["released" if line.reason == "ready" else "held"].add(
                    t_s, line.latency_ms / 1000
                )
                series["budget"].add(t_s, self._starts[-1].max_latency_ms / 1000)
            if line.mode_index is not None:
                series["mode"].add(t_s, line.mode_index)
        elif isinstance(line, Session) and line.ended_by == "recovery":
            self._recoveries.append(t_s)

    def _add_reading(self, line: Reading, t_s: float) -> None:
        series = self._series
        # NaN breaks the line where a reading was unknown.
        headroom_c = math.nan if line.headroom_c is None else line.headroom_c
        series["over"].add(t_s, -headroom_c)
        series["degrees"].add(t_s, (line.limit_c or math.nan) - headroom_c)
        state = _STATES.index(line.thermal) if line.thermal in _STATES else math.nan
        series["state"].add(t_s, state)
        if line.limit_c and line.headroom_c is not None:
            series["limit"].add(t_s, line.limit_c)
        available_mib = math.nan
        if line.available_bytes is not None and self._starts[-1].source != "simulated":
            available_mib = max(min(line.available_bytes, MAX_MEMORY_BYTES), 0) / 2**20
        series["memory"].add(t_s, available_mib)
        if line.memory_pressure in ("warning", "critical"):
            series["pressure"].add(t_s, available_mib)
        if line.paused_s is not None:
            self._paused_s += max(line.paused_s - self._last_total_s, 0)
            self._last_total_s = line.paused_s
            series["paused"].add(t_s, self._paused_s)
        series["speed"].add(t_s, math.nan if line.speed is None else 100 * line.speed)

    def _draw(self) -> Figure:
        panels = [
            (self._draw_heat, 3),
            (self._draw_pauses, 1.3 if self._paused_s else 0.4),
            (self._draw_clock, 1.3 if self._has_any("speed") else 0.4),
            (self._draw_memory, 1.3 if self._has_any("memory") else 0.4),
            (self._draw_latency, 2),
            (self._draw_modes, 0.4 + 0.2 * self._starts[-1].modes),
            (self._draw_holds, 0.4 + 0.25 * len(self._holds)),
        ]
        heights = [height for _, height in panels]
        figure = Figure(figsize=(9, 3.5 + 0.65 * sum(heights)), layout="constrained")
        figure.suptitle(self.title, x=0.01, ha="left", fontsize=13, fontweight="bold")
        rows = figure.subplots(len(panels), sharex=True, height_ratios=heights)
        for (draw, _), axes in zip(panels, rows, strict=True):
            draw(axes)
        rows[-1].set(xlabel=self._unit, xlim=(0, 1.005 * self._end_s / self._unit_s or 1))
        return figure

    def _draw_heat(self, axes: Any) -> None:
        if self._has_any("degrees"):
            axes.set(title="Temperature", ylabel="\u00b0C")
            axes.plot(*self._xy("degrees"), color=_DATA_COLOR, linewidth=0.6, label="reading")
            axes.plot(
                *self._xy("limit"), "--", color=_LIMIT_COLOR, drawstyle="steps-post", label="limit"
            )
        elif self._has_any("over"):
            axes.set(title="Temperature", ylabel="\u00b0C from the limit")
            axes.plot(*self._xy("over"), color=_DATA_COLOR, linewidth=0.6, label="reading")
            axes.axhline(0, linestyle="--", color=_LIMIT_COLOR, label="limit")
        elif self._has_any("state"):
            axes.set(title="Thermal state", yticks=range(4), yticklabels=_STATES, ylim=(-0.3, 3.3))
            axes.plot(
                *self._xy("state"), color=_DATA_COLOR, drawstyle="steps-post", label="reading"
            )
            axes.axhline(1.5, linestyle="--", color=_LIMIT_COLOR, label="limit")
        else:
            monitored = any(start.heat_monitored for start in self._starts)
            _draw_placeholder(axes, "Temperature", "unknown" if monitored else "unmonitored")
            return
        _legend(axes)

    def _draw_pauses(self, axes: Any) -> None:
        title = "Paused for heat"
        totals = self._series["paused"].points
        if not self._paused_s:
            _draw_placeholder(axes, title, "never" if totals else "not in this log")
            return
        # The log has a running total of paused time, so each bin shows that total's slope.
        bins = math.ceil(min(self._end_s / _MIN_PAUSE_BIN_S, _PAUSE_BINS)) or 1
        edges_s = np.linspace(0, self._end_s or 1, bins + 1)
        times_s, totals_s = zip(*totals, strict=True)
        paused_s = np.interp(edges_s, times_s, totals_s)
        shares = 100 * np.diff(paused_s) / np.diff(edges_s)
        axes.stairs(shares, edges_s / self._unit_s, fill=True, color=_DATA_COLOR, alpha=0.6)
        total = f"{self._paused_s / self._unit_s:,.1f} {self._unit}"
        axes.set(title=f"{title}: {total}", ylabel="% of time", ylim=(0, 100))

    def _draw_clock(self, axes: Any) -> None:
        if not self._has_any("speed"):
            _draw_placeholder(axes, "Clock cap", "not controlled")
            return
        axes.plot(*self._xy("speed"), color=_DATA_COLOR, linewidth=0.6, drawstyle="steps-post")
        axes.set(title="Clock cap", ylabel="% of full", ylim=(0, 105))

    def _draw_memory(self, axes: Any) -> None:
        if not self._has_any("memory"):
            is_simulated = self._starts[-1].source == "simulated"
            _draw_placeholder(
                axes, "Available memory", "not simulated" if is_simulated else "unknown"
            )
            return
        axes.plot(*self._xy("memory"), color=_DATA_COLOR, linewidth=0.8)
        axes.set(title="Available memory", ylabel="MiB", ylim=(0, axes.dataLim.y1 * 1.12 or 1))
        if self._has_any("pressure"):
            marks = self._xy("pressure")
            axes.plot(
                *marks, "x", color=_HELD_COLOR, markersize=5, clip_on=False, label="under pressure"
            )
            _legend(axes)

    def _draw_latency(self, axes: Any) -> None:
        if not self._series["budget"].points:
            _draw_placeholder(axes, "Latency", "no call was made")
            return
        axes.plot(*self._xy("released"), ".", color=_DATA_COLOR, markersize=3, label="released")
        axes.plot(*self._xy("held"), "x", color=_HELD_COLOR, markersize=5, label="held")
        starts, budgets = self._xy("budget")
        budget_line = [0, *starts[1:], self._end_s / self._unit_s], [*budgets, budgets[-1]]
        # A default budget grows with a call's size and excludes pauses, so a call may be above it.
        is_exceeded = max(self._xy("released")[1], default=0) > max(budgets)
        label = "budget for an ordinary call, less pauses" if is_exceeded else "budget"
        axes.plot(*budget_line, "--", color=_LIMIT_COLOR, drawstyle="steps-post", label=label)
        axes.set(title="Latency", ylabel="seconds", ylim=(0, axes.dataLim.y1 * 1.12))
        _legend(axes)

    def _draw_modes(self, axes: Any) -> None:
        count = max(start.modes for start in self._starts)
        axes.plot(*self._xy("mode"), "|", color=_DATA_COLOR, markersize=9)
        labels = ["0 (best)", *map(str, range(1, count))][:count]
        axes.set(
            title="Mode in use", yticks=range(count), yticklabels=labels, ylim=(count - 0.4, -0.6)
        )
        for index, t_s in enumerate(self._recoveries):
            label = None if index else "recovery"
            axes.axvline(t_s / self._unit_s, color=_MUTED_COLOR, linestyle=":", label=label)
        if self._recoveries:
            _legend(axes)

    def _draw_holds(self, axes: Any) -> None:
        if not self._holds:
            _draw_placeholder(axes, "Holds by reason", "none")
            return
        for row, holds in enumerate(self._holds.values()):
            times = [t_s / self._unit_s for t_s, _ in holds.points]
            axes.plot(times, [row] * len(times), "|", color=_HELD_COLOR, markersize=9)
        labels = [f"{reason} ({holds.count:,})" for reason, holds in self._holds.items()]
        axes.set(title="Holds by reason", yticks=range(len(labels)), yticklabels=labels)
        axes.set_ylim(len(labels) - 0.4, -0.6)

    def _has_any(self, name: str) -> bool:
        return any(not math.isnan(value) for _, value in self._series[name].points)

    def _xy(self, name: str) -> tuple[list[float], list[float]]:
        points = self._series[name].points
        return [t_s / self._unit_s for t_s, _ in points], [value for _, value in points]


def _time_unit(duration_s: float) -> tuple[str, int]:
    """The name of the unit for the time axis, and its length in seconds."""
    if duration_s >= 3 * 3600:
        return "hours", 3600
    if duration_s >= 3 * 60:
        return "minutes", 60
    return "seconds", 1


def _draw_placeholder(axes: Any, title: str, words: str) -> None:
    axes.set(title=title, yticks=[])
    axes.text(
        0.5, 0.5, words, color=_MUTED_COLOR, ha="center", va="center", transform=axes.transAxes
    )


def _legend(axes: Any) -> None:
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, borderaxespad=0, borderpad=0.1)


# Nothing needs escaping: only fixed words, numbers and validated reason codes are filled in.
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>thermogate report</title>
<style>
body {{ font: 16px system-ui; max-width: 60em; margin: 1em auto; padding: 0 1em }}
img {{ width: 100% }}
th, td {{ padding: .2em 1.5em .2em 0; text-align: left }}
</style>
<img alt="{title}" src="data:image/svg+xml;base64,{picture}">
<table><tr><th>Reason</th><th>Inputs</th></tr>{rows}</table>
</html>
"""
