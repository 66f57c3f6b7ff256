"""The arguments that `predict` and `evaluate` share for a fine-tuned model."""

import argparse
from typing import Any

from clozejax.cli.arguments import positive

_OPTIONS = (
    *("text_column", "pair_column", "label_column", "encoding", "input_format", "depth"),
    *("query_ids", "max_length", "null_threshold", "task"),
)


def add_task(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("fine-tuned models")
    group.add_argument("--pair-column", help="the field that holds a pair's second text")
    group.add_argument("--label-column", help="the field that holds the label")
    group.add_argument("--max-length", type=positive, help="tokens per row (default: as trained)")
    group.add_argument(
        "--null-threshold", type=float, help="qa: answer nothing when that wins by more than this"
    )
    group.add_argument(
        "--depth", type=positive, default=100, help="a collection: documents per query"
    )
    group.add_argument(
        "--query-ids",
        choices=["auto", "number", "position"],
        default="auto",
        help="a collection: what judgments and runs call a topic by",
    )
    group.add_argument(
        "--task",
        help="regress or rank: how to use a published head's one output; embed: use no head",
    )


def add_prompts(parser: argparse.ArgumentParser) -> None:
    for role in ("query", "document"):
        parser.add_argument(
            f"--{role}-prompt",
            metavar="TEXT",
            help=f"put this before each {role} (default: the embedding model's own)",
        )


def options_of(arguments: argparse.Namespace) -> dict[str, Any]:
    """The flags, as `model.predict` and `model.evaluate` take them."""
    return {name: getattr(arguments, name) for name in _OPTIONS}
