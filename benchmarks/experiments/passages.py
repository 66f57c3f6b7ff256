"""Searches long files for an answer, and a catalogue for a part number, with and without --hybrid.

Each file joins six paragraphs from different articles of SQuAD, so its start says nothing of the
rest. The catalogues are made up. Many of their parts differ in little but the number.
"""

import argparse
import itertools
import json
import random
import statistics
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import clozejax
from benchmarks import options
from benchmarks.environment import MINILM, Environment, temporary_folder, use_empty_cache
from benchmarks.reporting import print_table

TINY = "--data {env.data}"
FILES, PARAGRAPHS_A_FILE, QUESTIONS_A_PARAGRAPH, PART_QUERIES = 60, 6, 3, 200
SQUAD = ("qa/squad2/train.json", "qa/squad2/dev.json")
LAYOUTS = {"blank lines": "\n\n", "no blank lines": "\n"}
PARTS = ["hex bolt", "ball bearing", "oil filter", "drive belt", "gasket", "relay", "hose clamp"]
MATERIALS = ["steel", "brass", "nylon", "rubber"]
# In each, # is a digit and @ a letter.
NUMBERS = ["XK-####", "@@-###-@", "E####", "##-##-##", "@@###@", "#.###.###"]
ASKING = {
    "the number": "{number}",
    "in a question": "Do you have part {number} in stock?",
    "with its name": "{name} {number}",
}


def first_hits(model: Any, documents: Any, queries: Sequence[str], **how: Any) -> list[Any]:
    lines = model.search(documents, queries, 1, cache=False, **how)
    return [line["hits"][0]["doc_id"] for line in lines]


def both_ways(model: Any, documents: Any, queries: Sequence[str], ids: Sequence[Any]) -> list[str]:
    """Returns how often the right document comes first, without and with BM25."""
    found = (first_hits(model, documents, queries, hybrid=hybrid) for hybrid in (False, True))
    rates = (statistics.fmean(x == y for x, y in zip(hits, ids, strict=True)) for hits in found)
    return [f"{rate:.3f}" for rate in rates]


def write_files(data: Path, folder: Path, separator: str) -> tuple[list[str], list[str]]:
    """Writes hard-wrapped files. Returns the questions, and the file that answers each."""
    articles = [x for name in SQUAD for x in json.loads((data / name).read_bytes())["data"]]
    paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]]
    random.Random(0).shuffle(paragraphs)
    questions, files = list[str](), list[str]()
    for start in range(0, len(paragraphs), PARAGRAPHS_A_FILE)[:FILES]:
        group, path = paragraphs[start : start + PARAGRAPHS_A_FILE], folder / f"{start}.txt"
        wrapped = (textwrap.fill(paragraph["context"], 72) for paragraph in group)
        path.write_text(separator.join(wrapped), encoding="utf-8")
        for paragraph in group:
            answerable = [qa["question"] for qa in paragraph["qas"] if qa["answers"]]
            questions += answerable[:QUESTIONS_A_PARAGRAPH]
        files += [str(path)] * (len(questions) - len(files))
    return questions, files


def file_rows(model: Any, data: Path, sizes: Sequence[int]) -> Iterator[list[Any]]:
    for (layout, separator), size in itertools.product(LAYOUTS.items(), sizes):
        folder = temporary_folder()
        questions, files = write_files(data, folder, separator)
        with mock.patch("clozejax.retrieval.passages.SHORT_PASSAGE", size):
            yield [layout, size, len(questions), *both_ways(model, folder, questions, files)]


def catalogue(size: int) -> dict[str, str]:
    """Returns each part's name by its number."""
    draw, names = random.Random(0), dict[str, str]()
    choices = {"#": "0123456789", "@": "ABCKMX"}
    while len(names) < size:
        number = "".join(draw.choice(choices.get(x, x)) for x in draw.choice(NUMBERS))
        names[number] = f"{draw.choice(MATERIALS)} {draw.choice(PARTS)}"
    return names


def part_rows(model: Any, sizes: Sequence[int]) -> Iterator[list[Any]]:
    for size, (way, wording) in itertools.product(sizes, ASKING.items()):
        names = catalogue(size)
        records = [
            {"id": number, "text": f"The {name}, part {number}, ships in two days."}
            for number, name in names.items()
        ]
        asked = list(names)[:PART_QUERIES]
        queries = [wording.format(number=number, name=names[number]) for number in asked]
        yield [size, way, len(asked), *both_ways(model, records, queries, asked)]


def configure_process() -> None:
    use_empty_cache()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    parser.add_argument("--model", default=MINILM)


def run(arguments: argparse.Namespace, env: Environment) -> None:
    model, ways = clozejax.load(env.model(arguments.model)), ["by meaning", "hybrid"]
    rows = file_rows(model, arguments.data, env.cases([64, 128, 256], tiny=1))
    print_table(["files", "tokens in a passage", "questions", *ways], rows)
    print()
    rows = part_rows(model, env.cases([60, 2000], tiny=1))
    print_table(["parts", "query", "queries", *ways], rows)
