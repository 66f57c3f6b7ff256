"""Fine-tuning for search and searching, beside sentence-transformers. Prints a JSON line a part.

    python benchmarks/search.py banking77|snli|cranfield|scale

Times are a process's CPU seconds. Pin it to one core, so that both sides have one thread.
"""

import argparse
import csv
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import clozejax
from clozejax.cli import runtime

MINILM, TINY = "sentence-transformers/all-MiniLM-L6-v2", "google/bert_uncased_L-2_H-128_A-2"
HELD_OUT = 1000


def banking77(options: argparse.Namespace, scratch: Path) -> dict[str, Any]:
    """How often a held-out question's nearest training question has its intent."""
    with (options.data / "classification/banking77/train.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    random.Random(0).shuffle(rows)
    held, known = rows[:HELD_OUT], rows[HELD_OUT:][: options.questions]

    def accuracy(model: Any) -> float:
        nearest = (known[line["hits"][0]["doc_id"] - 1] for line in model.search(known, held, 1))
        return sum(
            a["category"] == b["category"] for a, b in zip(held, nearest, strict=True)
        ) / len(held)

    model, keys = clozejax.load(f"hf:{options.model or MINILM}"), {"data.hold_out": 0.02}
    start = time.process_time()
    tuned = clozejax.train("finetune:embed", model, known, overrides=keys | {"train.epochs": 1})
    seconds = round(time.process_time() - start)
    if options.keep:
        tuned.save(options.keep, format="huggingface")
    return {"before": accuracy(model), "after": accuracy(tuned), "seconds": seconds}


def _train_peer(name: str, records: list[dict[str, str]], spec: Any, batches: Any) -> Any:
    """Its model and its loss in a bare loop, which is quicker than its trainer."""
    import torch
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
    from transformers import get_linear_schedule_with_warmup

    torch.manual_seed(spec.seed)
    peer, own = SentenceTransformer(name, device="cpu").train(), spec.optimizer
    loss, steps = (
        MultipleNegativesRankingLoss(peer),
        int(spec.train.epochs * batches.steps_per_epoch),
    )
    groups = [
        {"params": [x for x in peer.parameters() if (x.ndim > 1) == decays], "weight_decay": rate}
        for decays, rate in ((True, own.weight_decay), (False, 0.0))
    ]
    optimizer = torch.optim.AdamW(groups, own.learning_rate, fused=True)
    schedule = get_linear_schedule_with_warmup(optimizer, round(own.warmup * steps), steps)
    for step in range(steps):
        columns = zip(*(records[at].values() for at in batches.members(step)), strict=True)
        loss([peer.preprocess(list(texts)) for texts in columns], None).backward()
        torch.nn.utils.clip_grad_norm_(peer.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return peer


def snli(options: argparse.Namespace, scratch: Path) -> dict[str, Any]:
    """Spearman's correlation on STS-B. Only the first seed compiles; the others read the cache."""
    import orbax.checkpoint  # noqa: F401 (neither side's imports are timed)
    from scipy.stats import spearmanr
    from sentence_transformers import SentenceTransformer

    from clozejax.runs.setup import starting_point
    from clozejax.runs.workdir import Workdir
    from clozejax.spec.resolve import resolve

    name, triplets = options.model or TINY, options.data / "pairs/snli-triplets.jsonl"
    records = list(map(json.loads, triplets.read_text(encoding="utf-8").splitlines()))
    with (options.data / "glue/STS-B/dev.tsv").open(encoding="utf-8") as file:
        pairs = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    # A run must validate. The peer does not, so this is one batch.
    (valid := scratch / "valid.json").write_text(json.dumps(records[:32]))

    def spearman(embed: Any) -> float:
        a, b = (embed([pair[column] for pair in pairs]) for column in ("sentence1", "sentence2"))
        cosines = (a * b).sum(1) / ((a * a).sum(1) * (b * b).sum(1)) ** 0.5
        return round(spearmanr(cosines, [float(pair["score"]) for pair in pairs]).statistic, 4)

    found: dict[str, Any] = {"before": spearman(SentenceTransformer(name).encode), "seeds": []}
    for seed in range(options.seeds):
        keys = {"init_from": f"hf:{name}", "data.train": str(triplets), "data.valid": str(valid)}
        keys |= {"seed": seed, "train.epochs": options.epochs}
        marks = [time.process_time()]
        ours = clozejax.train("finetune:embed", overrides=keys)
        marks.append(time.process_time())
        start = starting_point(resolve("finetune:embed", keys), Workdir(scratch / "unused"))
        batches = start.job().batches
        marks.append(time.process_time())
        peer = _train_peer(name, records, start.spec, batches)
        marks.append(time.process_time())
        row = {"ours": spearman(ours.embed), "seconds": round(marks[1] - marks[0], 1)}
        row |= {"peer": spearman(peer.encode), "peer_seconds": round(marks[3] - marks[2], 1)}
        print(row, file=sys.stderr)
        found["seeds"].append(row)
    return found | {"rate": start.spec.optimizer.learning_rate}


def command(*arguments: Any) -> tuple[list[Any], dict[str, float]]:
    """Its lines, and its cost. A child's peak starts at its parent's size, so call this early."""
    words = [sys.executable, "-m", "clozejax.main", *map(str, arguments)]
    with tempfile.TemporaryFile() as out:
        _, status, usage = os.wait4(subprocess.Popen(words, stdout=out).pid, 0)
        assert status == 0, words
        out.seek(0)
        cost = {"seconds": round(usage.ru_utime + usage.ru_stime, 1), "MiB": usage.ru_maxrss >> 10}
        return list(map(json.loads, out)), cost


def cranfield_documents(data: Path) -> list[Any]:
    from clozejax.retrieval.entries import EntryReading

    return list(EntryReading().stream(str(data / "ranking/cranfield"), "documents"))


def cranfield(options: argparse.Namespace, scratch: Path) -> dict[str, Any]:
    """The first ten hits of each query, and the metrics."""
    name, folder = options.model or MINILM, options.data / "ranking/cranfield"
    lines, first = command("search", f"hf:{name}", folder, folder)
    _, cached = command("search", f"hf:{name}", folder, folder)
    (metrics,), _ = command("evaluate", f"hf:{name}", folder)

    from sentence_transformers import SentenceTransformer, util

    documents, start = cranfield_documents(options.data), time.process_time()
    peer = SentenceTransformer(name, device="cpu")
    queries = peer.encode_query([line["query"] for line in lines])
    expected = util.semantic_search(queries, peer.encode_document([x.text for x in documents]))
    seconds, same, gaps = round(time.process_time() - start, 1), 0, []
    for line, hits in zip(lines, expected, strict=True):
        pairs = list(zip(line["hits"], hits, strict=True))
        same += all(a["doc_id"] == documents[b["corpus_id"]].id for a, b in pairs)
        gaps += [abs(a["score"] - b["score"]) for a, b in pairs]
    costs = {"first": first, "cached": cached, "peer_seconds": seconds}
    return {"same_order": same, "largest_gap": max(gaps)} | costs | metrics


def scale(options: argparse.Namespace, scratch: Path) -> dict[str, Any]:
    """Copies of Cranfield, each with its own first word, so that no text repeats."""
    documents, found = cranfield_documents(options.data), {}
    queries = options.data / "ranking/cranfield/cran.qry.xml"

    def cost(count: int, *flags: str) -> dict[str, float]:
        with (path := scratch / "documents.txt").open("w", encoding="utf-8") as file:
            for copy, at in (divmod(index, len(documents)) for index in range(count)):
                print(copy, documents[at].text, file=file)
        return command("search", f"hf:{options.model or TINY}", path, queries, *flags)[1]

    cost(len(documents), "--no-cache")  # So that no timed command has to compile everything.
    for count in (1, len(documents)):
        found[count] = cost(count, "--no-cache")
    return found | {(count := 10 * len(documents)): cost(count), "cached": cost(count)}


def main() -> None:
    parts = {part.__name__: part for part in (banking77, snli, cranfield, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--model", help="a name on the Hugging Face Hub")
    parser.add_argument("--seeds", type=int, default=2, help="snli")
    parser.add_argument("--epochs", type=int, default=1, help="snli")
    parser.add_argument("--questions", type=int, help="banking77: to learn from (default: all)")
    parser.add_argument("--keep", type=Path, help="banking77: export the tuned model there")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CLOZEJAX_CACHE"] = scratch
        runtime.cache_compilations()
        runtime.keep_freed_memory()
        print(json.dumps(parts[options.part](options, Path(scratch))))


if __name__ == "__main__":
    main()
