"""The table of tasks: each from two small encoders, pretrained and untrained, beside a baseline.

    python benchmarks/tasks.py --data DATA --cloze WORKDIR --out runs/tasks [--only TASK ...]

DATA has the layout that docs/results.md gives, and WORKDIR is a finished `cloze:tiny`. Runs are
kept in --out, so the command resumes. Nothing here is timed.
"""

import argparse
import collections
import concurrent.futures
import dataclasses
import json
from pathlib import Path
from typing import Any

import jax
from clozejax.tasks.tag.entities import entity_f1
from runs import SMALL_BERT, best, train

import clozejax
from clozejax.io.files import find_files
from clozejax.retrieval.metrics import ranking_metrics
from clozejax.tasks import TASKS
from clozejax.tasks.parse.evalb import bracket_f1
from clozejax.tasks.qa.task import answer_scores
from clozejax.tasks.reader import Item, Reading
from clozejax.text.trees import Span

# The rate that is chosen for trained weights would be far too low for random ones.
UNTRAINED_RATE = 1e-3
DEPTH = 20


@dataclasses.dataclass(frozen=True)
class Row:
    task: str
    train: str
    valid: str
    metric: str
    keys: dict[str, Any]
    """Shorter runs and rows than the preset's, so that the table takes under an hour."""


CRANFIELD = "{data}/ranking/cranfield/cran.all.1400.xml,{data}/ranking/cranfield/cran.qry.xml"
ROWS = {
    "sst2": Row(
        "classify",
        "{data}/glue/SST-2/train.tsv",
        "{data}/glue/SST-2/dev.tsv",
        "accuracy",
        {"train.steps": 600, "train.eval_every": 200},
    ),
    "stsb": Row(
        "regress",
        "{data}/glue/STS-B/train.tsv",
        "{data}/glue/STS-B/dev.tsv",
        "pearson",
        {"train.epochs": 2, "data.max_length": 64},
    ),
    "wnut17": Row(
        "tag",
        "{data}/ner/wnut17/wnut17train.conll",
        "{data}/ner/wnut17/emerging.dev.conll",
        "f1",
        {"train.epochs": 4},
    ),
    "race": Row(
        "choice",
        "{data}/multiple-choice/race/train",
        "{data}/multiple-choice/race/dev",
        "accuracy",
        {"train.epochs": 1, "data.max_length": 64},
    ),
    "gum": Row(
        "parse",
        "{data}/trees/gum/train.ptb",
        "{data}/trees/gum/dev.ptb",
        "f1",
        {"train.epochs": 1},
    ),
    "squad": Row(
        "qa",
        "{out}/answerable-train.jsonl",
        "{out}/answerable-dev.jsonl",
        "f1",
        {"train.epochs": 1, "data.max_length": 192},
    ),
    "cranfield": Row(
        "rank",
        CRANFIELD + ",{out}/train.qrels",
        CRANFIELD + ",{out}/valid.qrels",
        "ndcg@20",
        {"train.epochs": 1, "data.max_length": 128, "data.depth": DEPTH},
    ),
}


def read(task: str, source: str) -> list[Item]:
    return list(TASKS[task].format.items(find_files(source), Reading(True, depth=DEPTH)))


def derive_files(data: Path, out: Path) -> None:
    """Cranfield's topics parted at 120, and SQuAD 2.0's questions that have an answer."""
    lines = (data / "ranking/cranfield/cranqrel.trec.txt").read_text().splitlines(keepends=True)
    for name, held in (("train", False), ("valid", True)):
        own = (line for line in lines if (int(line.split()[0]) > 120) == held)
        (out / f"{name}.qrels").write_text("".join(own))
    for name in ("train", "dev"):
        items = read("qa", str(data / f"qa/squad2/{name}.json"))
        own = (json.dumps(item.record.fields) + "\n" for item in items if item.gold)
        (out / f"answerable-{name}.jsonl").write_text("".join(own))


def baseline(task: str, train: list[Item], valid: list[Item]) -> tuple[str, float]:
    if task in ("classify", "choice"):
        commonest = collections.Counter(item.gold for item in train).most_common(1)[0][0]
        return "commonest label", sum(item.gold == commonest for item in valid) / len(valid)
    if task == "regress":
        from scipy import stats

        pairs = ([set(text.lower().split()) for text in item.texts] for item in valid)
        overlaps = [len(a & b) / len(a | b) for a, b in pairs]
        return "word overlap", stats.pearsonr(overlaps, [item.gold for item in valid]).statistic
    if task == "tag":
        seen = collections.defaultdict(collections.Counter)
        for item in train:
            for word, tag in zip(item.texts, item.gold, strict=True):
                seen[word][tag] += 1
        tags = {word: counts.most_common(1)[0][0] for word, counts in seen.items()}
        sentences = ((item.gold, [tags.get(word, "O") for word in item.texts]) for item in valid)
        return "word's commonest tag", entity_f1(sentences)["f1"]
    if task == "parse":
        flat = [dataclasses.replace(i.gold, spans=(Span(0, len(i.texts), "S"),)) for i in valid]
        return "one S", bracket_f1(zip((item.gold for item in valid), flat, strict=True))["f1"]
    if task == "qa":
        scores = [answer_scores(i.texts[1], (a.text for a in i.gold))[1] for i in valid]
        return "whole context", sum(scores) / len(scores)
    run = collections.defaultdict(dict)
    for item in valid:
        run[item.detail.query_id][item.detail.doc_id] = item.record.fields["first_stage"]
    judgments = {item.detail.query_id: item.detail.judgments for item in valid}
    return "BM25", ranking_metrics(run, judgments)["ndcg@20"]


def untrained(source: str, folder: Path) -> str:
    """The same network and tokenizer, with the weights that pretraining starts from."""
    if not folder.exists():
        model = clozejax.load(source)
        fresh = jax.jit(model._objective.init)(jax.random.key(0))
        # Fine-tuning drops the pretraining head.
        model.with_params(fresh | {k: x for k, x in model.params.items() if k == "head"}).save(
            folder
        )
    return str(folder)


def fine_tune(row: Row, start: str, workdir: Path) -> float:
    keys = {"init_from": start, "data.train": row.train, "data.valid": row.valid} | row.keys
    if "untrained" in workdir.name:
        keys["optimizer.learning_rate"] = UNTRAINED_RATE
    return best(train(f"finetune:{row.task}", workdir, keys), row.metric)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--cloze", required=True)
    parser.add_argument("--out", type=Path, default=Path("runs/tasks"))
    parser.add_argument("--only", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--jobs", type=int, default=2, help="runs at once")
    arguments = parser.parse_args()
    out = arguments.out
    out.mkdir(parents=True, exist_ok=True)
    derive_files(arguments.data, out)
    starts = {"bert": SMALL_BERT, "cloze": arguments.cloze}
    starts |= {f"{k}-untrained": untrained(v, out / f"{k}-untrained") for k, v in starts.items()}

    print("| data | task | metric | baseline | BERT | untrained | `cloze:tiny` | untrained |")
    print("|---" * 8 + "|")
    with concurrent.futures.ThreadPoolExecutor(arguments.jobs) as pool:
        rows, runs = {}, {}
        for name in arguments.only:
            paths = {
                k: getattr(ROWS[name], k).format(**vars(arguments)) for k in ("train", "valid")
            }
            rows[name] = row = dataclasses.replace(ROWS[name], **paths)
            runs[name] = [
                pool.submit(fine_tune, row, starts[s], out / f"{name}-{s}") for s in starts
            ]
        for name, row in rows.items():
            how, floor = baseline(row.task, read(row.task, row.train), read(row.task, row.valid))
            cells = [name, row.task, row.metric, f"{floor:.3f} ({how})"]
            cells += [f"{run.result():.3f}" for run in (*runs[name][::2], *runs[name][1::2])]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
