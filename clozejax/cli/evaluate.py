"""Prints one JSON object: a task's or a search's metrics, or how well a model scores text."""

import argparse
import contextlib
import re
from pathlib import Path

from clozejax.cli import arguments as shared
from clozejax.cli.output import print_json, writing
from clozejax.disk.paths import as_path
from clozejax.io.options import FLAGS

_OPTIONS = (
    *("task", "max_length", "null_threshold", "query_prompt", "document_prompt"),
    *("within_word", "passes", "pairs"),
)
_SCORED_PAIR = re.compile(rb'\{.*"pll_good": \S+, "pll_bad": \S+, "correct": (true|false)\}\r?\n')


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    shared.add_input(parser, several=True)
    shared.add_read_options(parser, "paragraphs", "context_column")
    shared.add_within_word(parser)
    shared.add_passes(parser)
    group = parser.add_argument_group("minimal pairs")
    group.add_argument("--pairs", action="store_true", help="how often the good sentence wins")
    shared.add_read_options(group, "good_column", "bad_column")
    group.add_argument(
        "--pair-scores", type=as_path, metavar="OUT.jsonl", help="write each pair with its scores"
    )
    shared.add_task(parser)
    shared.add_prompts(parser)


def _holds_scored_pairs(path: Path) -> bool:
    with path.open("rb") as file:
        return all(map(_SCORED_PAIR.fullmatch, iter(lambda: file.readline(2**24), b"")))


def run(arguments: argparse.Namespace) -> None:
    files, out = list(map(shared.existing, arguments.file)), arguments.pair_scores
    options = shared.pick(arguments, *_OPTIONS, *(name for name in FLAGS if name in arguments))
    with contextlib.ExitStack() as stack:
        if out:
            partial = stack.enter_context(writing(out, _holds_scored_pairs, *arguments.file))
        report = shared.load_model(arguments).evaluate(*files, pair_scores=bool(out), **options)
        if out:
            with partial.open("w", encoding="utf-8") as file:
                for line in report.pop("pair_scores"):
                    print_json(line, file)
    print_json(report)
