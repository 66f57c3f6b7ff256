"""The arguments that `predict` and `evaluate` share for a fine-tuned model."""

import argparse
import dataclasses
from typing import TYPE_CHECKING

from clozejax.commands.arguments import positive
from clozejax.data.labelled.items import Columns, Reading
from clozejax.errors import InputError

if TYPE_CHECKING:
    from clozejax.inference.model import Model
    from clozejax.inference.predicting import Predictor


_ONE_OUTPUT = [("regress", "linear"), ("rank", "linear")]


def add_task(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("fine-tuned models")
    group.add_argument("--pair-column", help="the field that holds a pair's second text")
    group.add_argument("--label-column", help="the field that holds the label")
    group.add_argument("--max-length", type=positive, help="tokens per row (default: as trained)")
    group.add_argument(
        "--null-threshold", type=float, help="qa: answer nothing when that wins by more than this"
    )
    group.add_argument("--depth", type=positive, default=100, help="rank: documents per query")
    group.add_argument(
        "--query-ids",
        choices=["auto", "number", "position"],
        default="auto",
        help="rank: what judgments and runs call a topic by",
    )
    group.add_argument(
        "--task", choices=["regress", "rank"], help="how to use a published head with one output"
    )


def predictor_of(model: "Model", arguments: argparse.Namespace) -> "Predictor":
    from clozejax.problems.tasks import TASKS

    predictor, shape = model._predictor, model.module.architecture
    task = predictor.task
    chosen = {
        "name": arguments.task,
        "max_length": arguments.max_length,
        "null_threshold": arguments.null_threshold,
    }
    settings = dataclasses.replace(
        task.settings, **{k: v for k, v in chosen.items() if v is not None}
    )
    if arguments.task and (task.settings.name, settings.head) not in _ONE_OUTPUT:
        raise InputError(
            f"--task does not apply to this model, whose task is {task.settings.name}."
        )
    if settings.max_length < 8 or (
        shape.positions == "learned" and settings.max_length > shape.max_positions
    ):
        raise InputError(f"--max-length must be from 8 to {shape.max_positions} for this model.")
    return dataclasses.replace(
        predictor, task=TASKS[settings.name](task.encoder, task.layout, settings)
    )


def reading_of(predictor: "Predictor", arguments: argparse.Namespace, labelled: bool) -> Reading:
    text, pair, label = arguments.text_column, arguments.pair_column, arguments.label_column
    return Reading(
        labelled=labelled,
        columns=predictor.task.settings.columns,
        named=Columns(text or "", pair or "", label or ""),
        encoding=arguments.encoding,
        kind=arguments.input_format,
        depth=arguments.depth,
        query_ids=arguments.query_ids,
    )
