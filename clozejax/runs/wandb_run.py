"""Logs a run's metrics to Weights & Biases, for `train.wandb`."""

import contextlib
import importlib.util
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from clozejax.disk.paths import absolute, is_remote
from clozejax.errors import InputError, require
from clozejax.spec.keys import RunSpec


def check_wandb(workdir: Path) -> None:
    require(
        importlib.util.find_spec("wandb"),
        'train.wandb needs that library. In your clone of clozejax, run: pip install ".[wandb]"',
    )
    require(
        is_remote(workdir) or not (workdir / "wandb").is_symlink(),
        f"{workdir / 'wandb'} is a link, and writing through it could change something elsewhere.",
    )


@contextlib.contextmanager
def wandb_callback(
    spec: RunSpec, workdir: Path, run_id: str
) -> Iterator[Callable[[int, Mapping[str, float]], None]]:
    """Yields a callback that logs each line. Restarts with one `run_id` add to one W&B run."""
    import wandb

    try:
        run = wandb.init(
            project=spec.train.wandb,
            name=absolute(workdir).name,
            id=run_id,
            resume="allow",
            config={
                name: x if isinstance(x, int | float | None) else str(x)
                for name, x in spec.flat().items()
            },
            dir=os.environ.get("WANDB_DIR") or (None if is_remote(workdir) else workdir),
            reinit="create_new",
            # Our messages may quote the user's text, which is not to be sent.
            settings=wandb.Settings(console="off"),
        )
    except wandb.Error as error:
        raise InputError(f"train.wandb={spec.train.wandb} could not start: {error}") from None
    with run:
        # A restart repeats the steps since its checkpoint, which W&B's own counter would drop.
        run.define_metric("*", step_metric="step")
        yield lambda step, metrics: run.log(dict(metrics))
