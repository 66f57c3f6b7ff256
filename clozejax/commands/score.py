"""Prints a JSON line for each input: its tokens, their log-probabilities, and their sum."""

import argparse
import dataclasses
import sys
from typing import Any

from clozejax.commands import arguments as shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    shared.add_input(parser)
    parser.add_argument("--words", action="store_true", help="add each word's surprisal in bits")
    shared.add_within_word(parser)


def run(arguments: argparse.Namespace) -> None:
    texts = shared.checked_texts(arguments, arguments.file)
    model = shared.load_model(arguments)
    for group in texts.groups():
        scores = model.score([text for _, text in group], within_word=arguments.within_word)
        for (record, _), score in zip(group, scores, strict=True):
            names = ("text", "tokens", "token_logprobs", "pll", "unknown")
            result: dict[str, Any] = {name: getattr(score, name) for name in names}
            if arguments.words:
                result["words"] = [dataclasses.asdict(word) for word in score.words]
                result["conditioning"] = score.conditioning
            shared.print_result(result, record, record.find([shared.text_column(arguments)]))
        sys.stdout.flush()
