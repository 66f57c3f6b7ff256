"""Logs a run's metrics to Weights & Biases, for `train.wandb`."""

import contextlib
import importlib.util
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from clozejax.devices import hosts
from clozejax.disk.paths import absolute, is_remote
from clozejax.errors import InputError, require
from clozejax.spec.keys import RunSpec

if TYPE_CHECKING:
    import wandb


def check_wandb(workdir: Path) -> None:
    require(
        importlib.util.find_spec("wandb"),
        'train.wandb needs that library. In your clone of clozejax, run: pip install ".[wandb]"',
    )
    require(
        is_remote(workdir) or not (workdir / "wandb").is_symlink(),
        f"{workdir / 'wandb'} is a link, and writing through it could change something elsewhere.",
    )


def _start(spec: RunSpec, workdir: Path, run_id: str) -> "wandb.Run":
    import wandb

    config = {k: x if isinstance(x, int | float | None) else str(x) for k, x in spec.flat().items()}
    run = wandb.init(
        project=spec.train.wandb,
        name=absolute(workdir).name,
        id=run_id,
        resume="allow",
        config=config,
        dir=os.environ.get("WANDB_DIR") or (None if is_remote(workdir) else workdir),
        reinit="create_new",
        # Our messages may quote the user's text, which is not to be sent.
        settings=wandb.Settings(console="off"),
    )
    # A restart repeats the steps since its checkpoint, which W&B's own counter would drop.
    run.define_metric("*", step_metric="step")
    return run


@contextlib.contextmanager
def wandb_callback(
    spec: RunSpec, workdir: Path, run_id: str
) -> Iterator[Callable[[int, Mapping[str, float]], None]]:
    """Yields a callback with which the leader logs each line. All hosts must call this.

    Restarts with one `run_id` add to one W&B run.
    """
    import wandb

    run, fault = None, ""
    try:
        run = _start(spec, workdir, run_id) if hosts.is_leader() else None
    except wandb.Error as error:
        fault = f"train.wandb={spec.train.wandb} could not start: {error}"
    if fault := max(hosts.gather(fault)):
        raise InputError(fault)
    with run or contextlib.nullcontext():
        yield lambda step, metrics: run.log(dict(metrics)) if run else None
