"""Prints a JSON line for each example, or the task's customary format."""

import argparse
import sys
from collections.abc import Iterator
from typing import Any

from clozejax.commands import arguments as shared
from clozejax.commands.task_arguments import add_task, predictor_of, reading_of
from clozejax.data.files import find_files
from clozejax.data.labelled.items import Item
from clozejax.data.streams import Stream
from clozejax.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    shared.add_input(parser, tasks=True)
    parser.add_argument(
        "--format",
        choices=["json", "glue", "conll", "brackets", "squad", "trec"],
        default="json",
        help="glue is for classify and regress; the others for tag, parse, qa and rank",
    )
    add_task(parser)


def run(arguments: argparse.Namespace) -> None:
    find_files(arguments.file)
    predictor = predictor_of(shared.load_model(arguments), arguments)
    task, reading = predictor.task, reading_of(predictor, arguments, labelled=False)
    if arguments.format not in (formats := ["json", *task.writers]):
        raise InputError(f"For {task.settings.name}, --format must be {' or '.join(formats)}.")
    stream = Stream(
        arguments.file,
        lambda paths: task.format.items(paths, reading),
        lambda item: sum(map(len, item.texts)),
    ).checked()

    def results() -> Iterator[tuple[Item, dict[str, Any]]]:
        for group in stream.groups():
            yield from zip(group, predictor.predict(group), strict=True)
            sys.stdout.flush()

    if arguments.format != "json":
        for line in task.writers[arguments.format](task.settings, results()):
            print(line)
        return
    for item, prediction in results():
        fields = item.record.fields
        echoed = [name for name in task.echoed if fields.get(name) == prediction[name]]
        shared.print_result(prediction, item.record, *echoed)
