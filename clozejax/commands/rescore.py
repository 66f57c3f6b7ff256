"""Prints a JSON line for each n-best list, with its best hypothesis."""

import argparse
import functools
import json
import logging
import math
from typing import Any

from clozejax.commands import arguments as shared
from clozejax.commands.score import add_passes
from clozejax.data.records import Record
from clozejax.errors import InputError

log = logging.getLogger(__name__)

_UNTUNED_WEIGHT = 0.2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    parser.add_argument("nbest", metavar="NBEST", help="an ESPnet folder, or JSON Lines")
    parser.add_argument("--tune", metavar="DEV", help="lists with references, to tune weights on")
    parser.add_argument("--references", metavar="FILE", help="`id text` lines, or a .trn file")
    parser.add_argument("--tune-references", metavar="FILE", help="the same for DEV")
    parser.add_argument("--weight", type=float, help=f"of the model (default: {_UNTUNED_WEIGHT})")
    parser.add_argument("--length-bonus", type=float, help="added for each word (default: 0)")
    parser.add_argument(
        "--normalise",
        "--normalize",
        choices=["auto", "sentence", "lower", "none"],
        default="auto",
        help="what the model sees; auto is `sentence` for hypotheses that are all in upper case",
    )
    add_passes(parser)
    parser.add_argument("--summary", action="store_true", help="print only weights and error rates")
    parser.add_argument("--encoding", default="utf-8")


def run(arguments: argparse.Namespace) -> None:
    from clozejax.data.nbest import read_nbest
    from clozejax.inference.rescoring import Rescored, Weights

    given = [x for x in (arguments.weight, arguments.length_bonus) if x is not None]
    if (arguments.tune and given) or not all(map(math.isfinite, given)):
        raise InputError("Give either --tune, or numbers for --weight and --length-bonus.")
    lists = read_nbest(arguments.nbest, arguments.references, arguments.encoding)
    dev = arguments.tune and read_nbest(
        arguments.tune, arguments.tune_references, arguments.encoding
    )
    if dev and dev[0].reference is None:
        raise InputError(f"{arguments.tune} has no references. Add --tune-references FILE.")

    score = functools.partial(shared.load_model(arguments).score, passes=arguments.passes)
    weight = _UNTUNED_WEIGHT if arguments.weight is None else arguments.weight
    weights = Weights(weight, arguments.length_bonus or 0.0)
    if dev:
        weights = Rescored.of(dev, score, arguments.normalise).tune()
    rescored = Rescored.of(lists, score, arguments.normalise)
    summary: dict[str, Any] = {"examples": len(lists)} | weights._asdict()
    if lists[0].reference is not None:
        summary |= rescored.error_rates(weights)
    if arguments.summary:
        shared.print_json(summary)
        return
    for nbest, totals, pll in zip(lists, rescored.totals(weights), rescored.pll, strict=True):
        best = int(totals.argmax())
        result = {"id": nbest.id, "text": nbest.texts[best], "index": best, "score": totals[best]}
        result |= {"first_pass": nbest.scores[best], "pll": pll[best]}
        shared.print_result(result, Record(nbest.other_fields, ""))
    log.info("%s", json.dumps(summary))
