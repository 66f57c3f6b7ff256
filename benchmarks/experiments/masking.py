"""GP-TS against random arms and fixed masking shares, in continued pretraining of a small BERT.

    python benchmarks/masking.py --data DATA [--out runs/masking]

The bandit's rewards come from one held-out novel. Every final model is then judged on another,
under the same masks. The time of a decision among 1,000 arms is measured first.
"""

import argparse
import itertools
import statistics
import time
from pathlib import Path

import numpy as np
from runs import SMALL_BERT, mean_and_spread, print_table, side_by_side, train

from clozejax.devices.mesh import build_mesh
from clozejax.runs import run
from clozejax.runs.setup import match_pretrained
from clozejax.spec.resolve import resolve
from clozejax.store.locate import open_model
from clozejax.store.runs import read_metrics
from clozejax.training.tuning.bandit import Bandit, grid_arms

SEEDS, INTERACTIONS, UPDATES = (0, 1, 2), 50, 20
POLICIES = {name: {"tuner.name": name} for name in ("gp_ts", "random")}
POLICIES |= {f"fixed-{share}": {"objective.mask_share": share} for share in (0.05, 0.15, 0.4)}


def decision_seconds(interactions: int) -> float:
    random = np.random.default_rng(0)
    played, times = random.integers(1000, size=interactions).tolist(), []
    for _ in range(5):
        rewards, start = random.normal(size=interactions).tolist(), time.perf_counter()
        Bandit(grid_arms(3)).choose(played, rewards)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("runs/masking"))
    arguments = parser.parse_args()
    for count in (100, 2000):
        print(f"A decision among 1,000 arms, after {count}: {decision_seconds(count):.2f} s")

    rewarding, judging = sorted((arguments.data / "text/valid/novels").glob("*.txt"))
    text = {"init_from": SMALL_BERT, "data.train": arguments.data / "text/train/novels"}
    text["data.max_length"] = 64
    keys = text | {"data.valid": rewarding, "train.batch_size": 4, "train.eval_batches": 16}
    keys |= {"train.steps": INTERACTIONS * UPDATES, "tuner.every": UPDATES}
    keys |= {"train.eval_every": 0, "train.checkpoint_every": 0, "train.loss_chunks": 2}

    def adapt(case: tuple[str, int]) -> Path:
        workdir = arguments.out / "-".join(map(str, case))
        return train("adapt", workdir, keys | POLICIES[case[0]] | {"seed": case[1]})

    cases = list(itertools.product(POLICIES, SEEDS))
    workdirs = dict(zip(cases, side_by_side(adapt, cases), strict=True))

    config = resolve("adapt", text | {"data.valid": judging, "train.eval_batches": 25})
    _, job = run.prepare(config, arguments.out / "judge")
    judge = run.trainer_of(config, job.problem, build_mesh(-1, 1, 1), 1)

    def loss(model: str | Path) -> float:
        params = match_pretrained(judge.abstract_state.params, open_model(model).params)
        return job.validate(judge, params).metrics["loss"]

    rows = [["none", f"{loss(SMALL_BERT):.4f}", ""]]
    for name in POLICIES:
        own = [workdirs[name, seed] for seed in SEEDS]
        played = [[x["mask_share"] for x in read_metrics(run) if "reward" in x] for run in own]
        late = [f"{statistics.mean(arms[len(arms) // 2 :]):.2f}" for arms in played if arms]
        rows.append([name, mean_and_spread(list(map(loss, own)), 4), ", ".join(late)])
    print_table(["masking", "loss with 15% masked", "mean ρ in the second half"], rows)


if __name__ == "__main__":
    main()
