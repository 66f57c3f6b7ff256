"""Draws charts as inline SVG. Captions go in the HTML, since matplotlib would parse them."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from clozejax.report.page import Markup, element

_COLOURS = "#1f6fb2 #d9701a #2a9158 #c23b4b #7b57b0 #8a5a44 #c95fa8 #666666 #98981e #17a2b0"
_MOST_POINTS, _MARKED_POINTS = 400, 30


def colour(index: int) -> str:
    return _COLOURS.split()[index % len(_COLOURS.split())]


class Series(NamedTuple):
    run: int
    x: Sequence[float] | np.ndarray
    y: Sequence[float] | np.ndarray
    spread: np.ndarray | None = None
    """Half the height of a band around the curve."""


def _downsampled(values: Sequence[float] | np.ndarray, keeps_peaks: bool = False) -> np.ndarray:
    """Shortens a long curve to the mean, or the maximum, of each run of neighbouring points."""
    parts = np.array_split(np.asarray(values, float), min(len(values), _MOST_POINTS))
    return np.array([part.max() if keeps_peaks else part.mean() for part in parts])


def chart(
    caption: str,
    x_label: str,
    series: Sequence[Series],
    dots: bool = False,
    keeps_peaks: bool = False,
) -> Markup:
    figure = Figure(figsize=(4.4, 2.7))
    figure.subplots_adjust(0.14, 0.18, 0.97, 0.93)
    axes = figure.subplots()
    for run, x, y, spread in series:
        if dots:
            axes.plot(x, y, ".", color=colour(run), alpha=0.7)
            continue
        marker = "." if len(x) <= _MARKED_POINTS else ""
        points = _downsampled(x), _downsampled(y, keeps_peaks)
        axes.plot(*points, color=colour(run), marker=marker, linewidth=1.3)
        if spread is not None:
            axes.fill_between(x, y - spread, y + spread, color=colour(run), alpha=0.15, lw=0)
    x_is_integer = all(float(x).is_integer() for curve in series for x in curve.x)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=x_is_integer, min_n_ticks=1))
    if x_is_integer:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.ticklabel_format(axis="y", scilimits=(-2, 5), useOffset=False)
    axes.set_xlabel(x_label)
    axes.grid(color="#e9ecf0")
    axes.spines[["top", "right"]].set_visible(False)
    drawing = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "clozejax"}):
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(drawing, format="svg", metadata=no_metadata)
    svg = drawing.getvalue()
    return element("figure", element("figcaption", caption), Markup(svg[svg.index("<svg") :]))
