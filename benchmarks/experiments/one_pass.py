"""A converted model beside its original: loss, BLiMP, word errors, speed, and a plot.

    python benchmarks/one_pass.py --data DATA --results FOLDER [--model hf:NAME] [--only loss ...]

The conversion and every score stay in FOLDER, so the same command goes on where it was stopped.
Speed is sentences for each second of the process's CPU time, with the methods taking turns.
"""

import argparse
import functools
import itertools
import json
import math
import random
import statistics
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure
from runs import print_table, train

import clozejax
from clozejax.cli.runtime import keep_freed_memory
from clozejax.families import family_of
from clozejax.families.family import Work
from clozejax.model.nbest import read_nbest
from clozejax.model.rescoring import Rescored
from clozejax.report.charts import colour
from clozejax.text.sentences import sentence_ends

PASSES = {"exact": None, "6 passes": 6, "3 passes": 3, "2 passes": 2, "converted": None}
COMPARED = ("exact", "3 passes", "converted")
HELD_OUT, PAIRS_OF_A_FILE, AT_ONCE, ROUNDS = 100, 30, 256, 3


class Scored(NamedTuple):
    text: str
    pll: float
    tokens: int
    unreadable: float


class Methods:
    """Scores texts in each of the ways, and none of them twice."""

    def __init__(self, original: str, folder: Path, keys: dict[str, Any]) -> None:
        self._original, self._folder, self._keys = original, folder, keys

    @functools.cached_property
    def original(self) -> Any:
        return clozejax.load(self._original, batch_size=4)

    @functools.cached_property
    def converted(self) -> Any:
        workdir = self._folder / "converted"
        if not (workdir / "model").exists():
            train("convert", workdir, self._keys | {"init_from": self._original})
        return clozejax.load(workdir / "model", batch_size=4)

    def afresh(self, method: str, texts: Sequence[str]) -> list[Any]:
        model = self.converted if method == "converted" else self.original
        return model.score(texts, passes=PASSES[method])

    def score(self, method: str, texts: Sequence[str]) -> list[Scored]:
        path = self._folder / f"{method}.jsonl"
        path.touch()
        lines = path.read_text(encoding="utf-8").splitlines()
        known = {scored.text: scored for scored in (Scored(*json.loads(line)) for line in lines)}
        missing = [text for text in dict.fromkeys(texts) if text not in known]
        for start in range(0, len(missing), AT_ONCE):
            found = self.afresh(method, missing[start : start + AT_ONCE])
            new = {x.text: Scored(x.text, x.pll, len(x.tokens), x.unreadable) for x in found}
            with path.open("a", encoding="utf-8") as file:
                file.write("".join(json.dumps(scored) + "\n" for scored in new.values()))
            known |= new
        return [known[text] for text in texts]


def split(text: str) -> list[str]:
    text = " ".join(text.split())
    bounds = [0, *sentence_ends(text), len(text)]
    return [text[start:end].strip() for start, end in itertools.pairwise(bounds)]


def records(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def prose(data: Path) -> dict[str, list[str]]:
    """The held-out articles' paragraphs, and the held-out novels."""
    valid = data / "text" / "valid"
    articles = (x["text"] for path in sorted(valid.glob("wikipedia/*")) for x in records(path))
    return {
        "Wikipedia": [x for text in articles for x in text.splitlines() if x.endswith(".")],
        "novels": [path.read_text(encoding="utf-8") for path in sorted(valid.glob("novels/*"))],
    }


def held_out(texts: Iterable[str]) -> list[str]:
    found = [x for text in texts for x in split(text) if 6 <= len(x.split()) <= 40]
    return random.Random(0).sample(found, HELD_OUT)


def of_length(model: Any, texts: Sequence[str], tokens: int, count: int) -> list[str]:
    """The first so many that have at most that many tokens, and at least nine tenths of it."""
    short = (text for text in dict.fromkeys(texts) if len(text.split()) <= tokens)
    sized = (x for x in short if 0.9 * tokens <= model.tokenize(x)["real"].sum() <= tokens)
    return list(itertools.islice(sized, count))


def loss(scores: Sequence[Scored]) -> float:
    return -sum(x.pll for x in scores) / sum(x.tokens for x in scores)


def loss_gap(scores: Sequence[Scored], others: Sequence[Scored]) -> str:
    """With the standard error of the difference, over texts."""
    gap, tokens = loss(scores) - loss(others), sum(x.tokens for x in scores)
    rests = [y.pll - x.pll - gap * x.tokens for x, y in zip(scores, others, strict=True)]
    return f"{gap:+.3f} ± {math.hypot(*rests) / tokens:.3f}"


def print_losses(methods: Methods, sets: dict[str, list[str]], names: Iterable[str]) -> None:
    texts, rows = [text for own in sets.values() for text in own], []
    for method in names:
        losses = [f"{loss(methods.score(method, own)):.3f}" for own in sets.values()]
        gaps = [
            loss_gap(methods.score(method, texts), methods.score(x, texts)) for x in COMPARED[:2]
        ]
        rows.append([method, *losses, *gaps])
    sizes = {name: sum(x.tokens for x in methods.score("exact", own)) for name, own in sets.items()}
    columns = [f"{name}, {size:,} tokens" for name, size in sizes.items()]
    print_table(["loss", *columns, "against exact", "against 3 passes"], rows)


def gigaflops(shape: Any, method: str, scores: Sequence[Scored]) -> float:
    """Counted, for each token that is scored. A forward pass is a third of a training step."""
    total = 0.0
    for tokens in (x.tokens for x in scores):
        length, passes = tokens + 2, min(PASSES[method] or tokens, tokens)
        work = Work(length, tokens / length / passes)
        if method == "converted":
            passes, work = 1, Work(length, tokens / length, queries=2)
        total += passes * length * family_of(shape).flops_per_token(shape, work) / 3
    return total / sum(x.tokens for x in scores) / 1e9


def plot(methods: Methods, texts: list[str], path: Path) -> None:
    shape, points = methods.original.module.architecture, {}
    for method in PASSES:
        scores = methods.score(method, texts)
        points[method] = (gigaflops(shape, method, scores), loss(scores))
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    *original, converted = points.values()
    axes.plot(*zip(*original, strict=True), "o-", color=colour(0), label="the original")
    axes.plot(*converted, "D", color=colour(1), label="converted, in one pass")
    for method, point in points.items():
        axes.annotate(method, point, xytext=(7, 5), textcoords="offset points")
    axes.set(xlabel="GFLOPs for each token scored", ylabel="held-out loss, nats", xscale="log")
    axes.set_xticks([0.2, 0.5, 1, 2], ["0.2", "0.5", "1", "2"])
    axes.tick_params(which="minor", labelbottom=False)
    axes.margins(0.12)
    axes.grid(color="#e9ecf0")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def print_blimp(methods: Methods, data: Path, names: Sequence[str]) -> None:
    files = [records(path)[:PAIRS_OF_A_FILE] for path in sorted(data.glob("blimp/*.jsonl"))]
    pairs = itertools.chain.from_iterable(zip(*files, strict=True))
    texts = [pair[field] for pair in pairs for field in ("sentence_good", "sentence_bad")]
    right, rows = {}, []
    for method in names:
        scores = methods.score(method, texts)
        right[method] = [x.pll > y.pll for x, y in zip(scores[::2], scores[1::2], strict=True)]
    for method, own in right.items():
        gains = [x - y for x, y in zip(own, right[names[-1]], strict=True)]
        error = statistics.stdev(gains) / len(gains) ** 0.5
        rows.append(
            [method, f"{statistics.mean(own):.3f}", f"{statistics.mean(gains):+.3f} ± {error:.3f}"]
        )
    print_table([f"BLiMP, {len(texts) // 2:,} pairs", "accuracy", f"against {names[-1]}"], rows)


def print_word_errors(methods: Methods, data: Path, every: int, names: Sequence[str]) -> None:
    """Each half of the speakers is rescored with the weights that are best on the other."""
    lists = read_nbest(str(data / "asr-nbest" / "no-lm" / "dev_other.jsonl"))[::every]
    speakers = sorted({nbest.id.split("-")[0] for nbest in lists})
    halves = [[x for x in lists if x.id.split("-")[0] in speakers[at::2]] for at in (0, 1)]
    words = [sum(len(str(nbest.reference).split()) for nbest in half) for half in halves]
    rates = {}
    for method in names:
        score = functools.partial(methods.score, method)
        first, second = (Rescored.of(half, score, "auto") for half in halves)
        found = [first.error_rates(second.tune()), second.error_rates(first.tune())]
        rates["first pass"] = [own["first_pass_wer"] for own in found]
        rates[method] = [own["rescored_wer"] for own in found]
    rows = [
        [name, *(f"{100 * x:.2f}" for x in (*own, statistics.fmean(own, words)))]
        for name, own in rates.items()
    ]
    columns = [f"{len(half)} lists, {n:,} words" for half, n in zip(halves, words, strict=True)]
    print_table(["word errors, %", *columns, "both"], rows)


def speeds(methods: Methods, texts: list[str], share: int) -> dict[str, list[float]]:
    """Exact scoring gets one text in `share`. A first round compiles, and is left out."""
    rates: dict[str, list[float]] = {method: [] for method in COMPARED}
    for _, method in itertools.product(range(ROUNDS + 1), COMPARED):
        own, start = texts[::share] if method == "exact" else texts, time.process_time()
        methods.afresh(method, own)
        rates[method].append(len(own) / (time.process_time() - start))
    return {method: own[1:] for method, own in rates.items()}


def print_speeds(methods: Methods, paragraphs: list[str], path: Path) -> None:
    if not path.exists():
        sentences = [sentence for text in paragraphs for sentence in split(text)]
        found = {
            "30 tokens": speeds(methods, of_length(methods.original, sentences, 30, 32), 8),
            "100 tokens": speeds(methods, of_length(methods.original, paragraphs, 100, 8), 8),
        }
        path.write_text(json.dumps(found))
    found, rows = json.loads(path.read_text()), []
    for method in COMPARED:
        ratios = [
            [x / y for x, y in zip(own[method], own["exact"], strict=True)]
            for own in found.values()
        ]
        rows.append([method, *(f"{statistics.median(own):.1f}×" for own in ratios)])
    print_table(["speed", *found], rows)


def main() -> None:
    parts = ["loss", "plot", "paragraphs", "blimp", "words", "speed"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--results", type=Path, required=True)
    parser.add_argument("--model", default="hf:distilbert/distilbert-base-uncased")
    parser.add_argument("--steps", type=int, default=200, help="of the conversion, 512 tokens each")
    parser.add_argument("--rate", type=float, help="the conversion's peak rate, if not its own")
    parser.add_argument("--every", type=int, default=1, help="take one n-best list in so many")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--methods", nargs="+", choices=PASSES, help="fewer than a part's own")
    parser.add_argument("--plot", type=Path, default=Path("docs/images/one-pass.png"))
    arguments = parser.parse_args()
    keep_freed_memory()
    data, chosen = arguments.data, arguments.methods
    folder = arguments.results / f"{Path(arguments.model).name}-{arguments.steps}"
    folder.mkdir(parents=True, exist_ok=True)
    keys = {"data.train": data / "text" / "train", "train.steps": arguments.steps}
    if arguments.rate:
        keys["optimizer.learning_rate"] = arguments.rate
    keys["data.valid"] = f"{data}/text/valid/wikipedia,{data}/text/valid/novels"
    methods, texts = Methods(arguments.model, folder, keys), prose(data)
    sets = {name: held_out(own) for name, own in texts.items()}

    def paragraphs() -> None:
        longer = {"paragraphs": of_length(methods.original, texts["Wikipedia"], 126, 6)}
        print_losses(methods, longer, chosen or COMPARED)

    work = {
        "loss": lambda: print_losses(methods, sets, chosen or PASSES),
        "plot": lambda: plot(methods, [x for own in sets.values() for x in own], arguments.plot),
        "paragraphs": paragraphs,
        "blimp": lambda: print_blimp(methods, data, chosen or COMPARED),
        "words": lambda: print_word_errors(methods, data, arguments.every, chosen or COMPARED[1:]),
        "speed": lambda: print_speeds(methods, texts["Wikipedia"], folder / "speed.json"),
    }
    for part in arguments.only:
        work[part]()
        print()


if __name__ == "__main__":
    main()
