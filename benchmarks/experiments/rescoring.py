"""Measures word error rates after rescoring, with weights tuned on the other half of the speakers.

Seconds are for scoring the measured half, after the tuning half has compiled the model.
"""

import argparse
import json
import time

import clozejax
from benchmarks.data_sets import split_by_speaker
from benchmarks.environment import Environment
from clozejax.cli.runtime import keep_freed_memory
from clozejax.model.nbest import read_nbest
from clozejax.model.rescoring import Rescored

TINY = "{env.data}/asr-nbest/no-lm/dev_other.jsonl {env.bert}"


def configure_process() -> None:
    keep_freed_memory()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("nbest", help="LibriSpeech's n-best lists, such as a folder of ESPnet's")
    parser.add_argument("models", nargs="+")


def run(arguments: argparse.Namespace, env: Environment) -> None:
    dev, test = split_by_speaker(read_nbest(arguments.nbest))
    for name in arguments.models:
        score = clozejax.load(name).score
        weights, start = Rescored.of(dev, score, "auto").tune(), time.perf_counter()
        rescored = Rescored.of(test, score, "auto")
        line = {"model": name, "lists": len(test), "seconds": time.perf_counter() - start}
        print(json.dumps(line | weights._asdict() | rescored.error_rates(weights)), flush=True)
