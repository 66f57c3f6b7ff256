"""Shows what a run would read: columns, first records, labels, lengths, and what was skipped."""

import argparse
import collections
import json

from clozejax.cli import arguments as shared
from clozejax.cli.output import print_json
from clozejax.errors import printable

_LABELS_SHOWN, _RECORD_WIDTH = 30, 400


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_config(parser)
    parser.add_argument("--json", action="store_true")


def run(arguments: argparse.Namespace) -> None:
    from clozejax.spec.resolve import resolve

    spec = resolve(arguments.config, arguments.overrides, needs_model=False)

    from clozejax.tools.preview import preview

    found = preview(spec)
    if arguments.json:
        print_json(found)
        return
    labels = collections.Counter(found["labels"]).most_common(_LABELS_SHOWN)
    more = len(found["labels"]) - len(labels)
    records = (json.dumps(record, ensure_ascii=False) for record in found["records"])
    sections = {
        "Examples": [f"{found['examples']:,}{' or more' * (not found['complete'])}"],
        "Formats": [f"{n:,} read as {name}" for name, n in found["formats"].items()],
        "Skipped": [f"{n:,} that {reason}" for reason, n in found["skipped_by_reason"].items()],
        "Columns": [f"{role}: {name!r}" for role, name in found["columns"].items()],
        "Labels": [f"{n:>{len(f'{labels[0][1]:,}')},}  {label}" for label, n in labels]
        + [f"and {more:,} rarer ones"] * (more > 0),
        "Lengths": [
            "{min:,} to {max:,} {0}; median {median:,}, 95% at most {p95:,}".format(unit, **marks)
            for unit, marks in found["lengths"].items()
        ],
        "Records": [line[:_RECORD_WIDTH] + "…" * (len(line) > _RECORD_WIDTH) for line in records],
        "Notes": found["notes"],
    }
    for title, lines in sections.items():
        for index, line in enumerate(lines):
            print(printable(f"{'' if index else title:<10}{line}"))
