"""Prints Markdown tables, and draws plots in the style of the manual."""

import itertools
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any


def mean_and_spread(values: Sequence[float], digits: int = 3) -> str:
    """Formats the mean and, if there are several values, their standard deviation."""
    mean = f"{statistics.mean(values):.{digits}f}"
    if len(values) == 1:
        return mean
    return f"{mean} ± {statistics.stdev(values):.{digits}f}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Prints each row as soon as it is ready."""
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)


def new_axes() -> Any:
    from matplotlib.figure import Figure

    return Figure(figsize=(6.4, 3.6), layout="constrained").subplots()


def save_plot(axes: Any, path: Path) -> None:
    axes.grid(color="#e9ecf0")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    axes.figure.savefig(path, dpi=110)
