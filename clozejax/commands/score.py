"""Prints a JSON line for each input: its tokens, their log-probabilities, and their sum."""

import argparse
import dataclasses
import sys
from typing import Any, TextIO

from clozejax.commands import arguments as shared
from clozejax.data.streams import Stream
from clozejax.disk.paths import as_path


def add_passes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--passes",
        type=shared.positive,
        metavar="K",
        help="a masked model hides every K-th token at once (default: one token at a time)",
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    shared.add_input(parser)
    shared.add_within_word(parser)
    add_passes(parser)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--words", action="store_true", help="add each word's surprisal in bits")
    form.add_argument(
        "--html",
        nargs="?",
        const="-",
        metavar="OUT.html",
        help="in place of JSON, a page coloured by surprise (default: to stdout)",
    )


def _write_page(arguments: argparse.Namespace, texts: Stream[Any], file: TextIO) -> None:
    from clozejax.inference.scoring import Method
    from clozejax.report.proof import proof_line, proof_opening

    model, opening = shared.load_model(arguments), proof_opening()
    for group in texts.groups():
        method = Method(arguments.within_word, arguments.passes)
        scores = model._score([text for _, text in group], method, prefer=True)
        print(opening + "\n".join(map(proof_line, scores)), file=file, flush=True)
        opening = ""


def run(arguments: argparse.Namespace) -> None:
    texts = shared.checked_texts(arguments, arguments.file)
    if arguments.html == "-":
        return _write_page(arguments, texts, sys.stdout)
    if arguments.html:
        with (
            shared.replacing_file(as_path(arguments.html), ".html") as partial,
            partial.open("w", encoding="utf-8") as file,
        ):
            return _write_page(arguments, texts, file)
    model = shared.load_model(arguments)
    for group in texts.groups():
        scores = model.score(
            [text for _, text in group], within_word=arguments.within_word, passes=arguments.passes
        )
        for (record, _), score in zip(group, scores, strict=True):
            names = ("text", "tokens", "token_logprobs", "pll", "unknown")
            result: dict[str, Any] = {name: getattr(score, name) for name in names}
            if arguments.words:
                result["words"] = [dataclasses.asdict(word) for word in score.words]
                result["conditioning"] = score.conditioning
            shared.print_result(result, record, record.find([shared.text_column(arguments)]))
        sys.stdout.flush()
