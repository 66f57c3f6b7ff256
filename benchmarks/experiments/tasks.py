"""Fine-tunes two small encoders on each task, pretrained and untrained, beside a baseline.

Runs are kept in --out, so the command resumes. Nothing here is timed.
"""

import argparse
import json
from pathlib import Path
from typing import Any, NamedTuple

import jax

import clozejax
from benchmarks import options
from benchmarks.data_sets import CRANFIELD, GUM, RACE, SST2, STSB, WNUT17
from benchmarks.environment import SMALL_BERT, Environment
from benchmarks.experiments.baselines import BASELINES
from benchmarks.reporting import print_table
from benchmarks.workdirs import best_score
from clozejax.io.find import find_sources
from clozejax.io.options import ReadOptions
from clozejax.objectives import build_objective
from clozejax.store.locate import open_model
from clozejax.tasks import TASKS

TINY = "--data {env.data} --out {env.out} --cloze {env.cloze} --only sst2"
# The learning rate that is chosen for trained weights would be far too low for random ones.
UNTRAINED_LEARNING_RATE = 1e-3
DEPTH = 20


class Case(NamedTuple):
    task: str
    metric: str
    overrides: dict[str, Any]
    """Shorter runs and sequences than the preset's, so that the table takes under an hour."""


CASES = {
    "sst2": Case("classify", "accuracy", {"train.steps": 600, "train.eval_every": 200}),
    "stsb": Case("regress", "pearson", {"train.epochs": 2, "data.max_length": 64}),
    "wnut17": Case("tag", "f1", {"train.epochs": 4}),
    "race": Case("choice", "accuracy", {"train.epochs": 1, "data.max_length": 64}),
    "gum": Case("parse", "f1", {"train.epochs": 1}),
    "squad": Case("qa", "f1", {"train.epochs": 1, "data.max_length": 192}),
    "cranfield": Case(
        "rank", "ndcg@20", {"train.epochs": 1, "data.max_length": 128, "data.depth": DEPTH}
    ),
}


def read_examples(task: str, source: str) -> list[Any]:
    reader = TASKS[task].reader(ReadOptions(depth=DEPTH))
    return list(reader.examples(find_sources(source)))


def answerable_questions(data: Path, out: Path) -> dict[str, str]:
    """Writes the questions of SQuAD 2.0 that have an answer, and returns their config keys."""
    keys = {}
    for key, split in (("data.train", "train"), ("data.valid", "dev")):
        examples = read_examples("qa", str(data / f"qa/squad2/{split}.json"))
        path = out / f"answerable-{split}.jsonl"
        path.write_text("".join(json.dumps(x.record.fields) + "\n" for x in examples if x.answers))
        keys[key] = str(path)
    return keys


def split_cranfield(data: Path, out: Path) -> dict[str, str]:
    """Writes the judgments of the topics up to 120 and of the rest, and returns their keys."""
    folder = data / CRANFIELD
    judgments: dict[str, list[str]] = {"train": [], "valid": []}
    for line in (folder / "cranqrel.trec.txt").read_text().splitlines(keepends=True):
        topic = int(line.split()[0])
        judgments["train" if topic <= 120 else "valid"].append(line)
    keys = {}
    for split, lines in judgments.items():
        path = out / f"{split}.qrels"
        path.write_text("".join(lines))
        keys[f"data.{split}"] = f"{folder}/cran.all.1400.xml,{folder}/cran.qry.xml,{path}"
    return keys


def prepare_data(data: Path, out: Path) -> dict[str, dict[str, str]]:
    """Returns `data.train` and `data.valid` for each case, after writing the derived files."""
    out.mkdir(parents=True, exist_ok=True)
    as_published = {"sst2": SST2, "stsb": STSB, "wnut17": WNUT17, "race": RACE, "gum": GUM}
    files = {name: splits.overrides(data) for name, splits in as_published.items()}
    return files | {
        "squad": answerable_questions(data, out),
        "cranfield": split_cranfield(data, out),
    }


def baseline_cell(task: str, files: dict[str, str]) -> str:
    name, score = BASELINES[task]
    train, valid = (read_examples(task, files[key]) for key in ("data.train", "data.valid"))
    return f"{score(train, valid):.3f} ({name})"


def untrained(source: str, folder: Path) -> str:
    """Saves the same network and tokenizer, with the weights that pretraining starts from."""
    if not folder.exists():
        saved = open_model(source)
        model = clozejax.Model(saved)
        objective = build_objective(model.module, saved.template, saved.config.objective_settings)
        params = jax.jit(objective.init)(jax.random.key(0))
        if "head" in model.params:
            # Fine-tuning drops the pretraining head.
            params["head"] = model.params["head"]
        model.with_params(params).save(folder)
    return str(folder)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    options.add_out(parser, "runs/tasks")
    parser.add_argument("--cloze", required=True, help="the workdir of a finished cloze:tiny")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--jobs", type=int, default=2, help="runs at once")


def run(arguments: argparse.Namespace, env: Environment) -> None:
    out = arguments.out
    files = prepare_data(arguments.data, out)
    starts: dict[str, dict[str, Any]] = {}
    for encoder, model in {"bert": env.model(SMALL_BERT), "cloze": arguments.cloze}.items():
        starts[encoder] = {"init_from": model}
        starts[f"{encoder}-untrained"] = {
            "init_from": untrained(model, out / f"{encoder}-untrained"),
            "optimizer.learning_rate": UNTRAINED_LEARNING_RATE,
        }

    def fine_tune(name: str, start: str) -> float:
        case = CASES[name]
        keys = starts[start] | files[name] | case.overrides
        workdir = env.train(f"finetune:{case.task}", out / f"{name}-{start}", keys)
        return best_score(workdir, case.metric)

    with env.pool(arguments.jobs) as pool:
        runs = {name: [pool.submit(fine_tune, name, x) for x in starts] for name in arguments.only}

        def table_row(name: str) -> list[str]:
            case = CASES[name]
            cells = [name, case.task, case.metric, baseline_cell(case.task, files[name])]
            return cells + [f"{future.result():.3f}" for future in runs[name]]

        header = ["data", "task", "metric", "baseline"]
        header += ["BERT", "untrained", "`cloze:tiny`", "untrained"]
        print_table(header, map(table_row, arguments.only))
