"""Word error rates and times for rescoring, tuned on every other speaker and measured on the rest.

    python benchmarks/rescoring.py ESPNET_FOLDER MODEL...

Seconds are for scoring the measured half, after the tuning half has compiled the model.
"""

import argparse
import json
import time

import clozejax
from clozejax.cli.runtime import keep_freed_memory
from clozejax.model.nbest import read_nbest
from clozejax.model.rescoring import Rescored


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nbest")
    parser.add_argument("models", nargs="+")
    arguments = parser.parse_args()
    keep_freed_memory()
    lists = read_nbest(arguments.nbest)
    speakers = sorted({nbest.id.split("-")[0] for nbest in lists})
    dev, test = ([n for n in lists if n.id.split("-")[0] in speakers[half::2]] for half in (0, 1))
    for name in arguments.models:
        score = clozejax.load(name).score
        weights, start = Rescored.of(dev, score, "auto").tune(), time.perf_counter()
        rescored = Rescored.of(test, score, "auto")
        line = {"model": name, "lists": len(test), "seconds": time.perf_counter() - start}
        print(json.dumps(line | weights._asdict() | rescored.error_rates(weights)), flush=True)


if __name__ == "__main__":
    main()
