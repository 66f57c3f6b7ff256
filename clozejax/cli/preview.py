"""Shows what a run would read: columns, first records, labels, lengths, and what was skipped."""

import argparse
import collections
import json
from typing import Any

import clozejax
from clozejax.cli import arguments as shared
from clozejax.cli.output import print_json
from clozejax.errors import printable

_LABELS_SHOWN, _RECORD_WIDTH = 30, 400


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_config(parser)
    parser.add_argument("--json", action="store_true")


def _source_line(source: dict[str, Any]) -> str:
    if source["tokens"] is None:
        return f"{source['name']}: its first file is too large to estimate from. Run prepare."
    line = f"{source['name']}: about {source['tokens']:,} tokens"
    if source["epochs"] is None:
        return line
    return f"{line}, {source['share']:.1%} of the run, {source['epochs']:.3g} epochs"


def _sections(preview: dict[str, Any]) -> dict[str, list[str]]:
    counts = collections.Counter(preview["labels"]).most_common(_LABELS_SHOWN)
    labels = [f"{n:>{len(f'{counts[0][1]:,}')},}  {label}" for label, n in counts]
    if more := len(preview["labels"]) - len(labels):
        labels.append(f"and {more:,} rarer ones")
    records = (json.dumps(record, ensure_ascii=False) for record in preview["records"])
    return {
        "Examples": [f"{preview['examples']:,}{'' if preview['complete'] else ' or more'}"],
        "Sources": list(map(_source_line, preview.get("sources", ()))),
        "Formats": [
            f"{n:,} read as {'plain text' if name == 'lines' else name}"
            for name, n in preview["formats"].items()
        ],
        "Skipped": [f"{n:,} that {reason}" for reason, n in preview["skipped_by_reason"].items()],
        "Columns": [f"{role}: {name!r}" for role, name in preview["columns"].items()],
        "Labels": labels,
        "Lengths": [
            "{min:,} to {max:,} {0}; median {median:,}, 95% at most {p95:,}".format(unit, **marks)
            for unit, marks in preview["lengths"].items()
        ],
        "Records": [x if len(x) <= _RECORD_WIDTH else f"{x[:_RECORD_WIDTH]}…" for x in records],
        "Notes": preview["notes"],
    }


def run(arguments: argparse.Namespace) -> None:
    preview = clozejax.preview(arguments.config, overrides=arguments.overrides)
    if arguments.json:
        print_json(preview)
        return
    for title, lines in _sections(preview).items():
        for index, line in enumerate(lines):
            print(printable(f"{'' if index else title:<10}{line}"))
