"""Finds the proofreader's threshold, its token F0.5 on learners' essays, and its false alarms.

The threshold is the best on every other sentence of REALEC, and the rest are held out. A token is
flagged if a finding touches it. Each sentence is a paragraph of its own, as the corpus spaces it.
With --prose, it also counts the findings in files that are taken to have no mistakes.
"""

import argparse
import json
import re
from pathlib import Path

import numpy as np

import clozejax
from benchmarks.environment import Environment
from clozejax.cli.runtime import keep_freed_memory
from clozejax.model.model import Model
from clozejax.model.proofreading import THRESHOLD

TINY = "{env.bert} {env.data}/errors/realec.tsv {env.data}/errors/cweb-g-dev.m2"

Sentence = list[tuple[str, bool]]
"""Each token, and whether it is wrong."""


def _blocks(path: Path) -> list[list[str]]:
    return [block.split("\n") for block in re.split(r"\n{2,}", path.read_text("utf-8").strip())]


def read_marked(path: Path) -> list[Sentence]:
    rows = ([line.replace('\\"', '"').split("\t") for line in block] for block in _blocks(path))
    return [[(token, mark == "i") for token, mark in sentence] for sentence in rows]


def read_m2(path: Path) -> list[Sentence]:
    """Reads M2. As in the marked files, a missing word is the fault of the token after the gap."""
    sentences = []
    for text, *edits in _blocks(path):
        spans = [list(map(int, edit[2:].split("|||")[0].split())) for edit in edits]
        wrong = {at for start, end in spans for at in range(start, max(end, start + 1))}
        sentences.append([(token, at in wrong) for at, token in enumerate(text[2:].split())])
    return sentences


def token_odds(model: Model, sentences: list[Sentence], passes: int | None) -> np.ndarray:
    """Returns [2, tokens]: the log-odds of each token's finding or -1, and whether it is wrong."""
    prose = "\n\n".join(" ".join(token for token, _ in sentence) for sentence in sentences)
    by_character = np.full(len(prose), -1.0)
    for finding in model.proof(prose, threshold=0, passes=passes):
        by_character[finding.start : finding.end] = finding.log_odds
    odds = [by_character[slice(*token.span())].max() for token in re.finditer(r"[^ \n]+", prose)]
    return np.array([odds, [wrong for sentence in sentences for _, wrong in sentence]])


def measure(tokens: np.ndarray, threshold: float) -> dict[str, float]:
    flagged, wrong = tokens[0] >= threshold, tokens[1] > 0
    hits = (flagged & wrong).sum()
    return {
        "threshold": threshold,
        "tokens": len(wrong),
        "precision": round(hits / max(flagged.sum(), 1), 3),
        "recall": round(hits / wrong.sum(), 3),
        "f0.5": round(1.25 * hits / (flagged.sum() + 0.25 * wrong.sum()), 3),
        "false_alarms_per_1000_tokens": round(1000 * (flagged & ~wrong).mean(), 1),
    }


def configure_process() -> None:
    keep_freed_memory()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model")
    parser.add_argument("realec", type=Path, help="REALEC's marked tokens")
    parser.add_argument("cweb", type=Path, nargs="?", help="CWEB, in M2")
    parser.add_argument("--prose", type=Path, help="files of correct prose, or a glob")
    parser.add_argument("--passes", type=int)
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--every", type=int, default=1, help="take every N-th sentence of CWEB")


def run(arguments: argparse.Namespace, env: Environment) -> None:
    model = clozejax.load(arguments.model, precision=arguments.precision, batch_size=16)
    essays = read_marked(arguments.realec)
    tuning, held_out = (token_odds(model, essays[half::2], arguments.passes) for half in (0, 1))
    best = max(np.arange(0, 15, 0.5).tolist(), key=lambda at: measure(tuning, at)["f0.5"])
    parts = {"tuning half": tuning, "held-out half": held_out, "all": np.hstack([tuning, held_out])}
    if arguments.cweb:
        web = read_m2(arguments.cweb)[:: arguments.every]
        parts["cweb"] = token_odds(model, web, arguments.passes)
    print(json.dumps({"best_threshold": best, "default_threshold": THRESHOLD}))
    for threshold in sorted({best, THRESHOLD, 3.0, 8.0, 12.0}):
        for name, tokens in parts.items():
            print(json.dumps({"part": name} | measure(tokens, threshold)))
    if arguments.prose:
        proofs = model.iter_proofs(arguments.prose, passes=arguments.passes)
        flagged = [bool(finding) for x in proofs for word, finding in x.words if word.is_prose]
        print(json.dumps({"part": "prose", "tokens": len(flagged), "findings": sum(flagged)}))
