"""Prints a JSON line for each example, a CSV row, or the task's customary format."""

import argparse
import sys
from collections.abc import Iterator
from typing import Any

from clozejax.cli import arguments as shared
from clozejax.cli.processes import add_share, share_of
from clozejax.cli.task_arguments import add_task, options_of
from clozejax.errors import InputError
from clozejax.io.files import find_files
from clozejax.io.streams import Stream
from clozejax.report.spreadsheet import csv_lines


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    shared.add_input(parser, tasks=True)
    parser.add_argument(
        "--format",
        default="json",
        help="json (default); csv, for a spreadsheet; or the task's own: glue, conll, brackets, "
        "squad or trec",
    )
    group = parser.add_argument_group("classifying with a model that was fine-tuned on entailment")
    group.add_argument("--labels", metavar="A,B,...", help="the labels to choose among")
    group.add_argument(
        "--template",
        metavar="TEXT",
        help="what each label says of a text (default: 'This example is {}.')",
    )
    add_task(parser)
    add_share(parser)


def run(arguments: argparse.Namespace) -> None:
    find_files(arguments.file)
    share = share_of(arguments)
    if share.count > 1 and arguments.format == "squad":
        raise InputError(
            "--format squad is one JSON object, which cannot be joined from several processes. "
            "Leave out --format to get a line for each question."
        )

    from clozejax.model.zero_shot import predictor_for
    from clozejax.tasks.pooled import write_glue
    from clozejax.tasks.reader import Item

    model = shared.load_model(arguments)
    predictor = predictor_for(model, arguments.labels, arguments.template, **options_of(arguments))
    task, reading = predictor.task, predictor.reading(labelled=False)
    if arguments.format not in (formats := ["json", *task.writers, "csv"]):
        raise InputError(f"For {task.settings.name}, --format must be {' or '.join(formats)}.")
    stream = Stream(
        arguments.file,
        lambda paths: task.format.items(paths, reading),
        lambda item: sum(map(len, item.texts)),
    ).checked()
    # A TREC run ranks each query's documents, so those stay in one process.
    query_of = (lambda item: item.detail[0]) if arguments.format == "trec" else None
    groups = stream.groups(share, query_of)

    def results() -> Iterator[tuple[Item, dict[str, Any]]]:
        for group in groups:
            yield from zip(group, predictor.predictions(group), strict=True)
            sys.stdout.flush()

    if arguments.format == "json":
        for item, prediction in results():
            fields = item.record.fields
            echoed = [name for name in task.echoed if fields.get(name) == prediction[name]]
            shared.print_result(prediction, item.record, *echoed)
        return
    if arguments.format == "csv":
        rows = ((item.record.fields, task.cells(found)) for item, found in results())
        # All processes need the same columns, also one that only another's records have.
        columns = (name for item in stream for name in item.record.fields)
        lines = csv_lines(rows, columns if share.count > 1 else (), with_header=share.index == 0)
    elif arguments.format == "glue":
        lines = write_glue(task.settings, results(), first=stream.count_before(share))
    else:
        lines = task.writers[arguments.format](task.settings, results())
    for line in lines:
        print(line)
