"""Runs a benchmark with `--tiny`, and reads what it prints."""

import json
import math
import re

from benchmarks.__main__ import main


def run_tiny(capsys, *arguments):
    capsys.readouterr()
    assert main([*map(str, arguments), "--tiny"]) == 0
    printed = capsys.readouterr()
    assert printed.err.count("the figures mean nothing") == 1
    assert not re.search(r"(?i)\b(nan|inf|infinity)\b", printed.out)
    return printed.out


def tables(output):
    """Gives each Markdown table as a list of its rows, without the header."""
    lines = [line[1:-1].split("|") for line in output.splitlines() if line.startswith("|")]
    rows = [[cell.strip() for cell in line] for line in lines]
    starts = [at - 1 for at, row in enumerate(rows) if row[0] == "---"]
    parts = [rows[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]
    assert all(len(row) == len(part[0]) for part in parts for row in part)
    return [part[2:] for part in parts]


def json_lines(output):
    """A peer's libraries may print a line of their own when they are imported."""
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]


def number(cell):
    """Gives the figure that a cell starts with."""
    return float(re.match(r"[-+]?[\d.]+", cell.replace(",", ""))[0])


def are_positive(values):
    values = [number(value) if isinstance(value, str) else value for value in values]
    return bool(values) and all(0 < value < math.inf for value in values)


def are_shares(values):
    values = [number(value) if isinstance(value, str) else value for value in values]
    return bool(values) and all(0 <= value <= 1 for value in values)
