"""Compares GP-TS with random arms and fixed masking shares, in continued pretraining of a BERT.

The bandit's rewards come from one held-out novel. Every final model is then judged on another,
under the same masks. The time of a decision among 1,000 arms is measured first.
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import options
from benchmarks.environment import SMALL_BERT, Environment, Overrides
from benchmarks.reporting import mean_and_spread, print_table
from clozejax.devices.mesh import build_mesh
from clozejax.runs.setup import set_up, trainer_of
from clozejax.runs.starting_model import match_pretrained
from clozejax.spec.resolve import resolve
from clozejax.store.locate import open_model
from clozejax.store.runs import read_metrics
from clozejax.training.tuning.bandit import Bandit, grid_arms

TINY = "--data {env.data} --out {env.out}"
SEEDS, INTERACTIONS, UPDATES = (0, 1, 2), 50, 20
POLICIES: dict[str, dict[str, Any]] = {name: {"tuner.name": name} for name in ("gp_ts", "random")}
POLICIES |= {f"fixed-{share}": {"objective.mask_share": share} for share in (0.05, 0.15, 0.4)}


def decision_seconds(interactions: int, repeats: int) -> float:
    random = np.random.default_rng(0)
    played, times = random.integers(1000, size=interactions).tolist(), []
    for _ in range(repeats):
        rewards, start = random.normal(size=interactions).tolist(), time.perf_counter()
        Bandit(grid_arms(3)).choose(played, rewards)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def make_judge(overrides: Overrides, workdir: Path) -> Callable[[str | Path], float]:
    """Returns a function that gives a model's validation loss, under the same masks for all."""
    spec = resolve("adapt", overrides)
    setup = set_up(spec, workdir, on_devices=False)
    trainer = trainer_of(setup.spec, setup.problem, build_mesh(-1, 1, 1), 1)

    def loss(model: str | Path) -> float:
        params = match_pretrained(trainer.abstract_state.params, open_model(model).params)
        return setup.validator(trainer, params).metrics["loss"]

    return loss


def late_shares(workdirs: list[Path]) -> str:
    """Lists each tuned run's mean masking share in the second half of its decisions."""
    means = []
    for workdir in workdirs:
        if shares := [line["mask_share"] for line in read_metrics(workdir) if "reward" in line]:
            means.append(f"{statistics.mean(shares[len(shares) // 2 :]):.2f}")
    return ", ".join(means)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    options.add_out(parser, "runs/masking")


def run(arguments: argparse.Namespace, env: Environment) -> None:
    for count in env.cases((100, 2000), tiny=1):
        seconds = decision_seconds(count, repeats=env.size(5, tiny=1))
        print(f"A decision among 1,000 arms, after {count}: {seconds:.2f} s")

    rewarding, judging = sorted((arguments.data / "text/valid/novels").glob("*.txt"))
    original = env.model(SMALL_BERT)
    text = {"init_from": original, "data.train": arguments.data / "text/train/novels"}
    text["data.max_length"] = 64
    keys = text | {"data.valid": rewarding, "train.batch_size": 4, "train.eval_batches": 16}
    keys |= {"train.steps": INTERACTIONS * UPDATES, "tuner.every": env.size(UPDATES, tiny=2)}
    keys |= {"train.eval_every": 0, "train.checkpoint_every": 0, "train.loss_chunks": 2}

    def adapt(case: tuple[str, int]) -> Path:
        policy, seed = case
        workdir = arguments.out / f"{policy}-{seed}"
        return env.train("adapt", workdir, keys | POLICIES[policy] | {"seed": seed})

    policies, seeds = env.cases(POLICIES, tiny=1), env.cases(SEEDS, tiny=1)
    cases = list(itertools.product(policies, seeds))
    workdirs = dict(zip(cases, env.map_on_cores(adapt, cases), strict=True))

    judge_keys = env.overrides(text | {"data.valid": judging, "train.eval_batches": 25})
    loss = make_judge(judge_keys, arguments.out / "judge")
    rows = [["none", f"{loss(original):.4f}", ""]]
    for policy in policies:
        runs = [workdirs[policy, seed] for seed in seeds]
        rows.append([policy, mean_and_spread(list(map(loss, runs)), 4), late_shares(runs)])
    print_table(["masking", "loss with 15% masked", "mean ρ in the second half"], rows)
