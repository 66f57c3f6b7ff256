"""Compares a converted model with its original: loss, minimal pairs, word errors and speed.

The conversion and every score stay in --out, so the same command goes on where it was stopped.
Speed is sentences for each second of the process's CPU time, with the methods taking turns.
"""

import argparse
import functools
import itertools
import json
import math
import statistics
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import clozejax
from benchmarks import options
from benchmarks.data_sets import (
    TEXT,
    held_out_prose,
    read_jsonl,
    sample_sentences,
    split_by_speaker,
    split_sentences,
)
from benchmarks.environment import Environment
from benchmarks.reporting import new_axes, print_table, save_plot
from clozejax.cli.runtime import keep_freed_memory
from clozejax.config import load_config
from clozejax.families import family_of
from clozejax.families.family import Work
from clozejax.model.backend import Backend
from clozejax.model.nbest import read_nbest
from clozejax.model.rescoring import Rescored
from clozejax.report.charts import colour
from clozejax.runs.changed_words import ChangedSentence, change_words
from clozejax.runs.conversion import count_wins, difference
from clozejax.store.locate import open_model
from clozejax.text.tokenizer import Tokenizer

TINY = "--data {env.data} --out {env.out} --plot {env.out}/one-pass.png"
PARTS = ["loss", "blimp", "plot", "changed-words", "word-errors", "speed"]
ADAPTED = "adapted, 3 passes"
PASSES = {"exact": None, "6 passes": 6, "3 passes": 3, ADAPTED: 3, "converted": None}
# The adapted original takes as long as the original.
TIMED = ("exact", "6 passes", "3 passes", "converted")
# The original is adapted on the conversion's batches, with as much hidden as 3 passes hide.
ADAPTING = {"data.max_length": 128, "train.batch_size": 4, "objective.mask_share": 0.33}
TRAINING = {ADAPTED: ("adapt", ADAPTING), "converted": ("convert", {})}
PAIRS_OF_A_FILE, CHANGED_SENTENCES, AT_ONCE, ROUNDS = 30, 1000, 256, 3
# One text in so many is scored exactly when speed is measured.
EXACT_EVERY = 8


class Scored(NamedTuple):
    text: str
    pll: float
    tokens: int
    unreadable: float


class Methods:
    """Scores texts in each of the ways, and none of them twice."""

    def __init__(self, env: Environment, original: str, folder: Path, keys: dict[str, Any]) -> None:
        self._env = env
        self._original, self._folder, self._keys = original, folder, keys
        self._precision = keys["train.precision"]
        self._models: dict[str, Any] = {}

    def _path(self, method: str) -> str:
        """Returns the method's MODEL, and trains it if need be."""
        if method not in TRAINING:
            return self._original
        preset, changes = TRAINING[method]
        workdir = self._folder / preset
        if not (workdir / "model").exists():
            self._env.train(preset, workdir, self._keys | changes | {"init_from": self._original})
        return str(workdir / "model")

    def model(self, method: str = "exact") -> Any:
        path = self._path(method)
        if path not in self._models:
            self._models[path] = clozejax.load(path, precision=self._precision, batch_size=8)
        return self._models[path]

    def tokenizer(self) -> Tokenizer:
        return open_model(self._original).tokenizer

    def score_afresh(self, method: str, texts: Sequence[str]) -> list[Any]:
        return self.model(method).score(texts, passes=PASSES[method])

    def wins(self, method: str, sentences: Sequence[ChangedSentence]) -> np.ndarray:
        path = self._folder / f"{method}, wins of {len(sentences)} sentences.npy"
        if not path.exists():
            backend = Backend(open_model(self._path(method)), self._precision, batch_size=8)
            np.save(path, count_wins(backend.scorer(passes=PASSES[method]), sentences))
        return np.load(path)

    def score(self, method: str, texts: Sequence[str]) -> list[Scored]:
        path = self._folder / f"{method}.jsonl"
        path.touch()
        lines = path.read_text(encoding="utf-8").splitlines()
        known = {scored.text: scored for scored in (Scored(*json.loads(line)) for line in lines)}
        missing = [text for text in dict.fromkeys(texts) if text not in known]
        for start in range(0, len(missing), AT_ONCE):
            scores = self.score_afresh(method, missing[start : start + AT_ONCE])
            new = {x.text: Scored(x.text, x.pll, len(x.tokens), x.unreadable) for x in scores}
            with path.open("a", encoding="utf-8") as file:
                file.write("".join(json.dumps(scored) + "\n" for scored in new.values()))
            known |= new
        return [known[text] for text in texts]


def of_length(model: Any, texts: Sequence[str], tokens: int, count: int) -> list[str]:
    """Returns the first `count` texts that have from nine tenths of `tokens` to all of them."""
    short = (text for text in dict.fromkeys(texts) if len(text.split()) <= tokens)
    sized = (x for x in short if 0.9 * tokens <= model.tokenize(x)["real"].sum() <= tokens)
    return list(itertools.islice(sized, count))


def loss(scores: Sequence[Scored]) -> float:
    return -sum(x.pll for x in scores) / sum(x.tokens for x in scores)


def loss_gap(scores: Sequence[Scored], others: Sequence[Scored]) -> str:
    """Formats the difference in loss, with its standard error over texts."""
    gap, tokens = loss(scores) - loss(others), sum(x.tokens for x in scores)
    residuals = [y.pll - x.pll - gap * x.tokens for x, y in zip(scores, others, strict=True)]
    return f"{gap:+.3f} ± {math.hypot(*residuals) / tokens:.3f}"


def print_losses(methods: Methods, sets: dict[str, list[str]], names: Iterable[str]) -> None:
    all_texts, rows = list(itertools.chain(*sets.values())), []
    for method in names:
        losses = [f"{loss(methods.score(method, texts)):.3f}" for texts in sets.values()]
        scores = methods.score(method, all_texts)
        gaps = [loss_gap(scores, methods.score(x, all_texts)) for x in ("exact", "3 passes")]
        rows.append([method, *losses, *gaps])
    columns = []
    for name, texts in sets.items():
        tokens = sum(scored.tokens for scored in methods.score("exact", texts))
        columns.append(f"{name}, {tokens:,} tokens")
    print_table(["loss", *columns, "against exact", "against 3 passes"], rows)


def gigaflops(architecture: Any, method: str, scores: Sequence[Scored]) -> float:
    """Counts the work for each scored token. A forward pass is a third of a training step."""
    total = 0.0
    for tokens in (x.tokens for x in scores):
        length, passes = tokens + 2, min(PASSES[method] or tokens, tokens)
        work = Work(length, tokens / length / passes)
        if method == "converted":
            passes, work = 1, Work(length, tokens / length, queries=2)
        total += passes * length * family_of(architecture).flops_per_token(architecture, work) / 3
    return total / sum(x.tokens for x in scores) / 1e9


def blimp_sentences(data: Path) -> list[str]:
    """Returns each pair's good sentence, and then its bad one."""
    files = [read_jsonl(path)[:PAIRS_OF_A_FILE] for path in sorted(data.glob("blimp/*.jsonl"))]
    pairs = itertools.chain.from_iterable(zip(*files, strict=True))
    return [pair[field] for pair in pairs for field in ("sentence_good", "sentence_bad")]


def blimp_wins(methods: Methods, method: str, data: Path) -> np.ndarray:
    plls = np.array([x.pll for x in methods.score(method, blimp_sentences(data))])
    return (plls[::2] > plls[1::2]).astype(int)


def plot(methods: Methods, texts: list[str], data: Path, path: Path) -> None:
    architecture, points = methods.model().module.architecture, {}
    for method in TIMED:
        cost = gigaflops(architecture, method, methods.score(method, texts))
        points[method] = (cost, blimp_wins(methods, method, data).mean())
    axes = new_axes()
    *original, converted = points.values()
    axes.plot(*zip(*original, strict=True), "o-", color=colour(0), label="the original")
    axes.plot(*converted, "D", color=colour(1), label="converted, in one pass")
    for method, point in points.items():
        axes.annotate(method, point, xytext=(7, -10), textcoords="offset points")
    axes.set(xlabel="GFLOPs for each token scored", ylabel="accuracy on BLiMP", xscale="log")
    axes.set_xticks([0.2, 0.5, 1, 2], ["0.2", "0.5", "1", "2"])
    axes.tick_params(which="minor", labelbottom=False)
    axes.margins(0.12)
    save_plot(axes, path)


def print_accuracies(title: str, pairs: np.ndarray, wins: dict[str, np.ndarray]) -> None:
    """Takes each sentence's number of pairs, and how many of them each method gets right."""
    *_, last = wins
    rows = []
    for method, counts in wins.items():
        gain, error = difference(pairs, counts, wins[last])
        rows.append([method, f"{counts.sum() / pairs.sum():.3f}", f"{gain:+.3f} ± {error:.3f}"])
    print_table([f"{title}, {pairs.sum():,} pairs", "accuracy", f"against {last}"], rows)


def print_blimp(methods: Methods, data: Path, names: Sequence[str]) -> None:
    wins = {method: blimp_wins(methods, method, data) for method in names}
    print_accuracies("BLiMP", np.ones_like(wins[names[0]]), wins)


def print_changed_words(methods: Methods, texts: Iterable[str], names: Sequence[str]) -> None:
    """Takes the measure that a conversion ends with, to show how far it agrees with BLiMP."""
    tokenizer = methods.tokenizer()
    held_out = tokenizer.ids([x for text in texts for x in split_sentences(text)])
    sentences = list(itertools.islice(change_words(held_out, tokenizer), CHANGED_SENTENCES))
    pairs = np.array([len(sentence.copies) for sentence in sentences])
    print_accuracies("changed words", pairs, {x: methods.wins(x, sentences) for x in names})


def print_word_errors(methods: Methods, data: Path, every: int, names: Sequence[str]) -> None:
    """Rescores each half of the speakers with the weights that are best on the other."""
    lists = read_nbest(str(data / "asr-nbest" / "no-lm" / "dev_other.jsonl"))[::every]
    halves = split_by_speaker(lists)
    words = [sum(len(str(nbest.reference).split()) for nbest in half) for half in halves]
    rates = {}
    for method in names:
        score = functools.partial(methods.score, method)
        first, second = (Rescored.of(half, score, "auto") for half in halves)
        results = [first.error_rates(second.tune()), second.error_rates(first.tune())]
        rates["first pass"] = [result["first_pass_wer"] for result in results]
        rates[method] = [result["rescored_wer"] for result in results]
    rows = [
        [name, *(f"{100 * x:.2f}" for x in (*by_half, statistics.fmean(by_half, words)))]
        for name, by_half in rates.items()
    ]
    columns = [f"{len(half)} lists, {n:,} words" for half, n in zip(halves, words, strict=True)]
    print_table(["word errors, %", *columns, "both"], rows)


def speeds(methods: Methods, texts: list[str]) -> dict[str, list[float]]:
    """Returns each method's texts a second in each round, after a first round that compiles."""
    rates: dict[str, list[float]] = {method: [] for method in TIMED}
    for _, method in itertools.product(range(ROUNDS + 1), TIMED):
        sample = texts[::EXACT_EVERY] if method == "exact" else texts
        start = time.process_time()
        methods.score_afresh(method, sample)
        rates[method].append(len(sample) / (time.process_time() - start))
    return {method: rounds[1:] for method, rounds in rates.items()}


def print_speeds(env: Environment, methods: Methods, paragraphs: list[str], path: Path) -> None:
    if not path.exists():
        sentences = [sentence for text in paragraphs for sentence in split_sentences(text)]
        short, long = env.size((30, 100), tiny=(7, 14))
        by_length = {
            f"{short} tokens": speeds(methods, of_length(methods.model(), sentences, short, 32)),
            f"{long} tokens": speeds(methods, of_length(methods.model(), paragraphs, long, 8)),
        }
        path.write_text(json.dumps(by_length))
    by_length, rows = json.loads(path.read_text()), []
    for method in TIMED:
        row = [method]
        for rates in by_length.values():
            ratios = [x / y for x, y in zip(rates[method], rates["exact"], strict=True)]
            row.append(f"{statistics.median(ratios):.1f}×")
        rows.append(row)
    print_table(["speed", *by_length], rows)


def configure_process() -> None:
    keep_freed_memory()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    options.add_out(parser, "runs/one-pass")
    parser.add_argument("--model", default="hf:distilbert/distilbert-base-uncased")
    parser.add_argument("--tokens", type=int, help="to train on (default: the preset's)")
    parser.add_argument("--rate", type=float, help="the conversion's peak learning rate")
    parser.add_argument("--precision", default="float32", help="of training and scoring")
    parser.add_argument("--every", type=int, default=1, help="take one n-best list in so many")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--methods", nargs="+", choices=PASSES, default=list(PASSES))
    parser.add_argument("--plot", type=Path, default=Path("docs/images/one-pass.png"))


def run(arguments: argparse.Namespace, env: Environment) -> None:
    data, chosen = arguments.data, arguments.methods
    preset = load_config("convert", {"init_from": arguments.model}, needs_data=False)
    tokens = arguments.tokens or preset.data.max_tokens
    folder = arguments.out / f"{Path(arguments.model).name}-{tokens}-{arguments.precision}"
    folder.mkdir(parents=True, exist_ok=True)
    keys = {"data.train": data / TEXT.train, "data.max_tokens": tokens}
    keys["train.precision"] = arguments.precision
    if arguments.rate:
        keys["optimizer.learning_rate"] = arguments.rate
    keys["data.valid"] = f"{data}/text/valid/wikipedia,{data}/text/valid/novels"
    methods, prose = Methods(env, env.model(arguments.model), folder, keys), held_out_prose(data)
    sets = {name: sample_sentences(texts) for name, texts in prose.items()}

    texts = list(itertools.chain(*sets.values()))
    work = {
        "loss": lambda: print_losses(methods, sets, chosen),
        "blimp": lambda: print_blimp(methods, data, chosen),
        "plot": lambda: plot(methods, texts, data, arguments.plot),
        "changed-words": lambda: print_changed_words(
            methods, itertools.chain(*prose.values()), chosen
        ),
        "word-errors": lambda: print_word_errors(methods, data, arguments.every, chosen),
        "speed": lambda: print_speeds(env, methods, prose["Wikipedia"], folder / "speed.json"),
    }
    for part in arguments.only:
        work[part]()
        print()
