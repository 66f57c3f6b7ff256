"""Prints one JSON object: a task's metrics, the loss on text, or the accuracy on minimal pairs."""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from clozejax.commands import arguments as shared
from clozejax.commands.score import add_passes
from clozejax.commands.task_arguments import add_task, predictor_of, reading_of
from clozejax.data.corpus import Corpus
from clozejax.data.files import find_files
from clozejax.data.records import read_records
from clozejax.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    shared.add_input(parser, several=True, tasks=True)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--pairs", action="store_true", help="minimal pairs in BLiMP's format")
    mode.add_argument(
        "--paragraphs", action="store_true", help="read paragraphs, as training does, not lines"
    )
    shared.add_within_word(parser)
    add_passes(parser)
    add_task(parser)


def _texts(arguments: argparse.Namespace, path: Path) -> Iterable[str]:
    texts = shared.checked_texts(arguments, str(path))
    if arguments.paragraphs:
        column, kind = shared.text_column(arguments), arguments.input_format
        corpus = Corpus(str(path), column, arguments.encoding, kind=kind)
        return (passage.text for passage in corpus)
    return (text for _, text in texts)


def _pairs(arguments: argparse.Namespace, path: Path) -> list[Any]:
    from clozejax.inference.evaluation import MinimalPair

    kind = arguments.input_format or ("" if path.suffix.lower() in (".csv", ".tsv") else "jsonl")
    records = read_records(path, ["sentence_good"], arguments.encoding, kind)
    if pairs := list(map(MinimalPair.of, records)):
        return pairs
    raise InputError(f"{path} holds no pairs.")


def run(arguments: argparse.Namespace) -> None:
    paths = [path for source in arguments.file for path in find_files(source)]

    from clozejax.inference.evaluation import pair_accuracy, text_loss
    from clozejax.inference.scoring import Method

    model = shared.load_model(arguments)
    if model._saved.description.task and not (arguments.pairs or arguments.paragraphs):
        predictor = predictor_of(model, arguments)
        reading = reading_of(predictor, arguments, labelled=True)
        shared.print_json(predictor.evaluate(predictor.task.format.read(paths, reading)))
        return
    read, measure = (_pairs, pair_accuracy) if arguments.pairs else (_texts, text_loss)
    files: Any = {str(path): read(arguments, path) for path in paths}
    shared.print_json(measure(model, files, Method(arguments.within_word, arguments.passes)))
