"""A workdir's record of its run, its metrics, and reading a model out of its checkpoints."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from clozejax.disk.paths import is_remote
from clozejax.errors import InputError
from clozejax.store.saved import (
    MODEL_FILE,
    Description,
    SavedModel,
    read_json,
    read_model,
    read_weights,
    without_version,
)
from clozejax.text.tokenizer import Tokenizer

RUN_VERSION = 3
RUN_FILE = "run.json"


@dataclasses.dataclass(frozen=True)
class RunRecord:
    """`run.json`. Its version is also that of the checkpoints beside it."""

    description: Description
    data: dict[str, str]
    """A fingerprint of the contents behind each data key."""
    steps: int
    finished: bool = False
    best: dict[str, float] | None = None
    """For a finished task: the step of the model that was kept, and its validation metrics."""
    part_bytes: int = 0
    """The size of the parts that its corpus is tokenised in, which the batches depend on."""

    def to_json(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self) | {"description": self.description.to_json()}
        return {"format_version": RUN_VERSION} | fields

    @classmethod
    def read(cls, workdir: Path) -> "RunRecord":
        path = workdir / RUN_FILE
        fields = without_version(read_json(path), RUN_VERSION, path)
        fields["description"] = Description.from_json(fields["description"], path)
        return cls(**fields)

    def tokenizer(self, workdir: Path) -> Tokenizer:
        return self.description.read_tokenizer(workdir)


def read_metrics(workdir: Path) -> list[dict[str, Any]]:
    """The whole lines of `metrics.jsonl`. A kill or a full disk can leave half of one."""
    path = workdir / "metrics.jsonl"
    lines = path.read_text(encoding="utf-8").split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


def checkpoint_steps(workdir: Path) -> list[int]:
    """Finished checkpoints, oldest first.

    Orbax names one by its step only once it is whole or, in a bucket, then adds a file to it.
    """
    pattern = "checkpoints/*/commit_success.txt" if is_remote(workdir) else "checkpoints/*"
    names = (path.relative_to(workdir).parts[1] for path in workdir.glob(pattern))
    return sorted(int(name) for name in names if name.isdigit())


def read_run(workdir: Path, step: int | None = None, weights: bool = True) -> SavedModel:
    """The model at a step. By default the finished model or, until then, the newest checkpoint."""
    record, steps = RunRecord.read(workdir), checkpoint_steps(workdir)
    exported = (workdir / "model" / MODEL_FILE).exists()
    if step is None and exported and (record.finished or not steps):
        return read_model(workdir / "model", weights)
    if not steps:
        raise InputError(f"{workdir} has no checkpoint yet.")
    if step is not None and step not in steps:
        raise InputError(
            f"{workdir} has no checkpoint at step {step}, only at {', '.join(map(str, steps))}. "
            "train.keep_every keeps more of them."
        )
    folder = workdir / "checkpoints" / str(step or steps[-1]) / "params"
    params = read_weights(folder) if weights else {}
    return SavedModel(record.description, record.tokenizer(workdir), params)
