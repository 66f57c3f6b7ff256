"""Measures the CPU time and the memory of `search` on 1, 1,400 and 14,000 documents.

The documents are copies of Cranfield's, each with its own first word, so that no text repeats.
"""

import argparse
import json

from benchmarks import options
from benchmarks.data_sets import CRANFIELD, cranfield_documents
from benchmarks.environment import SMALL_BERT, Environment, temporary_folder, use_empty_cache

TINY = "--data {env.data}"


def configure_process() -> None:
    use_empty_cache()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    parser.add_argument("--model", default=SMALL_BERT)


def run(arguments: argparse.Namespace, env: Environment) -> None:
    documents, path = cranfield_documents(arguments.data), temporary_folder() / "documents.txt"
    model, queries = env.model(arguments.model), arguments.data / CRANFIELD / "cran.qry.xml"

    def cost(count: int, *flags: str) -> dict[str, float]:
        with path.open("w", encoding="utf-8") as file:
            for number in range(count):
                copy, index = divmod(number, len(documents))
                print(copy, documents[index].text, file=file)
        return env.command("search", model, path, queries, *flags).cost

    size = len(documents)
    cost(size, "--no-cache")  # So that no timed command has to compile everything.
    costs = {str(count): cost(count, "--no-cache") for count in (1, size)}
    costs[str(10 * size)] = cost(10 * size)
    costs["cached"] = cost(10 * size)
    print(json.dumps(costs))
