"""Prints one JSON object: a task's or a search's metrics, or how well a model scores text."""

import argparse
import contextlib
import re
from pathlib import Path

from clozejax.cli import arguments as shared
from clozejax.cli import scoring_arguments as scoring
from clozejax.cli.task_arguments import add_prompts, add_task, options_of
from clozejax.disk.paths import as_path
from clozejax.io.files import find_files

_OPTIONS = (
    *("pairs", "good_column", "bad_column", "paragraphs", "context_column", "within_word"),
    *("passes", "query_prompt", "document_prompt"),
)
_SCORED_PAIR = re.compile(rb'\{.*"pll_good": \S+, "pll_bad": \S+, "correct": (true|false)\}\r?\n')


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    shared.add_input(parser, several=True, tasks=True)
    scoring.add_reading(parser)
    shared.add_within_word(parser)
    scoring.add_passes(parser)
    group = parser.add_argument_group("minimal pairs")
    group.add_argument("--pairs", action="store_true", help="how often the good sentence wins")
    group.add_argument("--good-column", metavar="NAME", help="default: sentence_good")
    group.add_argument("--bad-column", metavar="NAME", help="default: sentence_bad")
    group.add_argument(
        "--pair-scores", type=as_path, metavar="OUT.jsonl", help="write each pair with its scores"
    )
    add_task(parser)
    add_prompts(parser)


def _holds_scored_pairs(path: Path) -> bool:
    with path.open("rb") as file:
        return all(map(_SCORED_PAIR.fullmatch, iter(lambda: file.readline(2**24), b"")))


def run(arguments: argparse.Namespace) -> None:
    for source in arguments.file:
        find_files(source)
    own = {name: getattr(arguments, name) for name in _OPTIONS}
    with contextlib.ExitStack() as stack:
        if out := arguments.pair_scores:
            partial = stack.enter_context(shared.writing(out, _holds_scored_pairs, *arguments.file))
        model, options = shared.load_model(arguments), options_of(arguments)
        result = model.evaluate(*arguments.file, pair_scores=bool(out), **options | own)
        if out:
            with partial.open("w", encoding="utf-8") as file, contextlib.redirect_stdout(file):
                for line in result.pop("pair_scores"):
                    shared.print_json(line)
    shared.print_json(result)
