"""What the experiments share: their data, their tables, and runs of the real command."""

import concurrent.futures
import itertools
import json
import os
import queue
import random
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from clozejax.corpus.corpus import Corpus
from clozejax.store.runs import read_metrics
from clozejax.text.sentences import sentence_ends

SMALL_BERT = "hf:google/bert_uncased_L-2_H-128_A-2"
COMMAND = [sys.executable, "-m", "clozejax.main"]


def train(preset: str, workdir: Path, keys: Mapping[str, Any], command: str = "train") -> Path:
    flags = [f"--config.{name}={value}" for name, value in keys.items()]
    arguments = [command, "--config", preset, "--workdir", str(workdir), *flags]
    subprocess.run([*COMMAND, *arguments], check=True, stdout=sys.stderr)
    return workdir


def evaluate(model: Path | str, *arguments: Path | str) -> dict[str, Any]:
    command = [*COMMAND, "evaluate", model, *arguments]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def best(workdir: Path, metric: str) -> float:
    return json.loads((workdir / "run.json").read_text())["best"][metric]


def tokens_per_second(workdir: Path) -> float:
    """The first logged line is left out, since it includes compilation."""
    return statistics.median(line["tokens_per_second"] for line in read_metrics(workdir)[1:])


def corpus_keys(data: Path, part: str = "") -> dict[str, Any]:
    return {f"data.{split}": data / "text" / split / part for split in ("train", "valid")}


def sentences(data: Path, count: int) -> list[str]:
    """The first so many of a fixed shuffle of the held-out novels' and articles' sentences."""
    found = []
    for text, _ in Corpus(f"{data}/text/valid/novels,{data}/text/valid/wikipedia"):
        bounds = [0, *sentence_ends(text), len(text)]
        found += [text[start:end].strip() for start, end in itertools.pairwise(bounds)]
    found = [text for text in dict.fromkeys(found) if 3 <= len(text.split()) <= 60]
    return random.Random(0).sample(found, len(found))[:count]


def held_out_file(data: Path, folder: Path) -> Path:
    """On this, `evaluate` gives the loss of one hidden token, which all models share."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "held-out.txt").write_text("\n".join(sentences(data, 500)), encoding="utf-8")
    return folder / "held-out.txt"


def side_by_side(work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """For untimed work. Small runs get more done with a core each than with all cores in turn."""
    cores: queue.Queue[int] = queue.Queue()
    for core in os.sched_getaffinity(0):
        cores.put(core)

    def pin() -> None:
        os.sched_setaffinity(0, {cores.get()})

    with concurrent.futures.ThreadPoolExecutor(cores.qsize(), initializer=pin) as pool:
        return list(pool.map(work, items))


def mean_and_spread(values: Sequence[float], digits: int = 3) -> str:
    return f"{statistics.mean(values):.{digits}f} ± {statistics.stdev(values):.{digits}f}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
