"""Prints a JSON line for each input: its tokens, their log-probabilities, and their sum."""

import argparse
import dataclasses
import sys
from typing import Any

from clozejax.cli import arguments as shared
from clozejax.cli import scoring_arguments as scoring
from clozejax.cli.processes import add_share, share_of
from clozejax.errors import require
from clozejax.model.texts import TextReading


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    shared.add_input(parser)
    scoring.add_reading(parser.add_mutually_exclusive_group())
    shared.add_within_word(parser)
    scoring.add_passes(parser)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--words", action="store_true", help="add each word's surprisal in bits")
    scoring.add_html(form)
    parser.add_argument(
        "--split-punctuation", action="store_true", help="--words, with each mark a word of its own"
    )
    add_share(parser)


def run(arguments: argparse.Namespace) -> None:
    names = [field.name for field in dataclasses.fields(TextReading)]
    reading = TextReading(**{name: getattr(arguments, name) for name in names})
    share = share_of(arguments)
    require(
        share.count == 1 or arguments.html in (None, "-"),
        "Each process has only part of the page. Give --html no file, and join what they print.",
    )
    groups = reading.stream(arguments.file).checked().groups(share)
    with scoring.page_or_stdout(arguments.html, arguments.file) as out:
        from clozejax.report.proof import scored_line, surprise_opening

        scorer = shared.load_model(arguments)._scorer(arguments.within_word, arguments.passes)
        opening = surprise_opening() if share.index == 0 else ""
        for group in groups:
            _, own, contexts = zip(*group, strict=True)
            scores = scorer.score(own, contexts, prefer=1 if arguments.html else 0)
            if arguments.html:
                print(opening + "\n".join(map(scored_line, scores)), file=out, flush=True)
                opening = ""
                continue
            for (record, *_), score in zip(group, scores, strict=True):
                shared.print_result(
                    _fields(score, arguments), record, record.find([reading.column])
                )
            sys.stdout.flush()


def _fields(score: Any, arguments: argparse.Namespace) -> dict[str, Any]:
    names = ("text", "tokens", "token_logprobs", "pll", "mean", "per_character", "unknown")
    result = {name: getattr(score, name) for name in names}
    if arguments.words or arguments.split_punctuation:
        words = dataclasses.replace(score, split_punctuation=arguments.split_punctuation).words
        result |= {
            "words": list(map(dataclasses.asdict, words)),
            "conditioning": score.conditioning,
        }
    return result
