"""Fine-tunes for search and searches, beside sentence-transformers. It prints one JSON line.

Times are a process's CPU seconds. Pin it to one core, so that both sides have one thread.
"""

import argparse
import csv
import json
import random
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import clozejax
from benchmarks import options
from benchmarks.data_sets import BANKING77, CRANFIELD, STSB, cranfield_documents, read_jsonl
from benchmarks.environment import (
    MINILM,
    SMALL_BERT,
    Environment,
    temporary_folder,
    use_empty_cache,
)
from clozejax.cli.runtime import keep_freed_memory

TINY = "--data {env.data} --seeds 1"
HELD_OUT = 1000


def banking77(model_name: str, arguments: argparse.Namespace, env: Environment) -> dict[str, Any]:
    """Measures how often a held-out question's nearest training question has its intent."""
    with (arguments.data / BANKING77).open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    random.Random(0).shuffle(rows)
    count = env.size(HELD_OUT, tiny=4)
    held_out, known = rows[:count], rows[count:][: arguments.questions]

    def accuracy(model: Any) -> float:
        lines = model.search(known, held_out, 1)
        nearest = [known[line["hits"][0]["doc_id"] - 1] for line in lines]
        pairs = zip(held_out, nearest, strict=True)
        return statistics.fmean(query["category"] == hit["category"] for query, hit in pairs)

    model = clozejax.load(model_name)
    keys = env.overrides({"init_from": model_name, "data.hold_out": 0.02, "train.epochs": 1})
    start = time.process_time()
    tuned = clozejax.train("finetune:embed", model, known, overrides=keys)
    seconds = round(time.process_time() - start)
    if arguments.keep:
        tuned.save(arguments.keep, format="huggingface")
    return {"before": accuracy(model), "after": accuracy(tuned), "seconds": seconds}


def train_peer(model_name: str, records: list[dict[str, str]], setup: Any) -> Any:
    """Trains sentence-transformers' model on our batches, in a loop that beats its trainer."""
    import torch
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
    from transformers import get_linear_schedule_with_warmup

    torch.manual_seed(setup.spec.seed)
    peer = SentenceTransformer(model_name.removeprefix("hf:"), device="cpu").train()
    loss, settings, steps = MultipleNegativesRankingLoss(peer), setup.spec.optimizer, setup.steps
    groups = [
        {
            "params": [x for x in peer.parameters() if x.ndim > 1],
            "weight_decay": settings.weight_decay,
        },
        {"params": [x for x in peer.parameters() if x.ndim <= 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, settings.learning_rate, fused=True)
    schedule = get_linear_schedule_with_warmup(optimizer, round(settings.warmup * steps), steps)
    for step in range(steps):
        members = setup.batches.members(step)
        columns = zip(*(records[index].values() for index in members), strict=True)
        loss([peer.preprocess(list(texts)) for texts in columns], None).backward()
        torch.nn.utils.clip_grad_norm_(peer.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return peer


def stsb_spearman(embed: Callable[[list[str]], Any], data: Path) -> float:
    from scipy.stats import spearmanr

    with (data / STSB.valid).open(encoding="utf-8") as file:
        pairs = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    a, b = (embed([pair[column] for pair in pairs]) for column in ("sentence1", "sentence2"))
    cosines = (a * b).sum(1) / ((a * a).sum(1) * (b * b).sum(1)) ** 0.5
    return round(spearmanr(cosines, [float(pair["score"]) for pair in pairs]).statistic, 4)


def snli(model_name: str, arguments: argparse.Namespace, env: Environment) -> dict[str, Any]:
    """Trains on SNLI's triplets, and measures on STS-B. Only the first seed has to compile."""
    import orbax.checkpoint  # noqa: F401 (neither side's imports are timed)
    from sentence_transformers import SentenceTransformer

    from clozejax.runs.setup import set_up
    from clozejax.spec.resolve import resolve

    data, scratch = arguments.data, temporary_folder()
    triplets, valid = data / "pairs/snli-triplets.jsonl", scratch / "valid.json"
    records = read_jsonl(triplets)
    # A run must validate. The peer does not, so this is one batch.
    valid.write_text(json.dumps(records[:32]))
    files = {"init_from": model_name, "data.train": str(triplets), "data.valid": str(valid)}

    before = stsb_spearman(SentenceTransformer(model_name.removeprefix("hf:")).encode, data)
    rows = []
    for seed in range(arguments.seeds):
        keys = env.overrides(files | {"seed": seed, "train.epochs": arguments.epochs})
        start = time.process_time()
        ours = clozejax.train("finetune:embed", overrides=keys)
        seconds = time.process_time() - start

        setup = set_up(resolve("finetune:embed", keys), scratch / "unused", on_devices=False)
        start = time.process_time()
        peer = train_peer(model_name, records, setup)
        peer_seconds = time.process_time() - start

        row = {"ours": stsb_spearman(ours.embed, data), "seconds": round(seconds, 1)}
        row |= {"peer": stsb_spearman(peer.encode, data), "peer_seconds": round(peer_seconds, 1)}
        print(row, file=sys.stderr)
        rows.append(row)
    return {"before": before, "seeds": rows, "learning_rate": setup.spec.optimizer.learning_rate}


def cranfield(model_name: str, arguments: argparse.Namespace, env: Environment) -> dict[str, Any]:
    """Compares the first ten hits of each query with the peer's, and computes the metrics."""
    folder = arguments.data / CRANFIELD
    first = env.command("search", model_name, folder, folder)
    cached = env.command("search", model_name, folder, folder)
    metrics = env.evaluate(model_name, folder)

    # Imported only now, since its memory would count in the commands' peaks.
    from sentence_transformers import SentenceTransformer, util

    lines, documents = first.records, cranfield_documents(arguments.data)
    start = time.process_time()
    peer = SentenceTransformer(model_name.removeprefix("hf:"), device="cpu")
    queries = peer.encode_query([line["query"] for line in lines])
    expected = util.semantic_search(queries, peer.encode_document([x.text for x in documents]))
    seconds = round(time.process_time() - start, 1)

    same_order, gaps = 0, []
    for line, hits in zip(lines, expected, strict=True):
        pairs = list(zip(line["hits"], hits, strict=True))
        if all(ours["doc_id"] == documents[theirs["corpus_id"]].id for ours, theirs in pairs):
            same_order += 1
        gaps += [abs(ours["score"] - theirs["score"]) for ours, theirs in pairs]
    costs = {"first": first.cost, "cached": cached.cost, "peer_seconds": seconds}
    return {"same_order": same_order, "largest_gap": max(gaps)} | costs | metrics


# Each part's function, and its usual model.
PARTS = {
    "banking77": (banking77, MINILM),
    "snli": (snli, SMALL_BERT),
    "cranfield": (cranfield, MINILM),
}


def configure_process() -> None:
    use_empty_cache()
    keep_freed_memory()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("part", nargs="?", choices=PARTS, default="cranfield")
    options.add_data(parser)
    parser.add_argument("--model", help="hf:NAME, or a Hugging Face folder")
    parser.add_argument("--seeds", type=int, default=2, help="snli: how many")
    parser.add_argument("--epochs", type=int, default=1, help="snli: how many")
    parser.add_argument("--questions", type=int, help="banking77: to learn from (default: all)")
    parser.add_argument("--keep", type=Path, help="banking77: export the tuned model there")


def run(arguments: argparse.Namespace, env: Environment) -> None:
    measure, usual_model = PARTS[arguments.part]
    print(json.dumps(measure(env.model(arguments.model or usual_model), arguments, env)))
