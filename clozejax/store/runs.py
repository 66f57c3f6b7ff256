"""Reads a workdir: its `run.json`, its logged metrics, and the models in its checkpoints."""

import dataclasses
import json
import logging
import os
from collections.abc import Sequence
from pathlib import Path

import jax

from clozejax.corpus.balanced_batches import Packing
from clozejax.corpus.mixture import DataOrder, DataPosition
from clozejax.disk.cache import fingerprint
from clozejax.disk.checksums import file_checksum
from clozejax.disk.json_text import JsonObject
from clozejax.disk.ownership import is_run, json_object, read_our_json, run_at_step
from clozejax.disk.paths import as_path, is_remote
from clozejax.errors import InputError
from clozejax.layers.architecture import Params
from clozejax.migrations import RUN_VERSION, upgrade_run
from clozejax.objectives.streams import TEACHER
from clozejax.store.saved import (
    ModelConfig,
    SavedModel,
    has_model,
    read_json,
    read_model,
    read_weights,
)
from clozejax.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

RUN_FILE = "run.json"


@dataclasses.dataclass(frozen=True)
class RunRecord:
    """The contents of `run.json`. Its version is also that of the checkpoints beside it."""

    config: ModelConfig
    data: dict[str, str]
    """A fingerprint of the contents behind each data key."""
    steps: int
    _: dataclasses.KW_ONLY
    finished: bool = False
    best: dict[str, float] | None = None
    """For a finished task: the step of the model that was kept, and its validation metrics."""
    part_bytes: int
    """The size of the parts that its corpus is tokenised in, which the batches depend on."""
    precision: str
    """The precision that the run started in. Empty if it was not recorded."""
    tokenizer_checksum: str
    start: dict[str, float] | None = None
    """For a finished run with `init_from`: the validation metrics before its first step."""
    review: JsonObject | None = None
    """For a finished task: the kept model's mistakes in validation, which the report shows."""
    reader_version: int
    """The `READER_VERSION` that it began with, which decides its examples and their split."""
    new_head: bool
    """Whether a task's head was untrained at step 0."""
    start_checksum: str
    """The checksum of the weights of `init_from`. Empty if there is none."""
    data_order: DataOrder | None = None
    """For a corpus: which draws from its sources make up each batch."""
    warmup_steps: int | None = None
    """The length of the warm-up, which stays as it was when the run is made longer or branched."""
    decay_from: int = 0
    """The earliest step at which `wsd` decays: a branch's first, if its parent was holding."""
    wandb_id: str = ""
    packing: Packing | None = None
    """For a task: the shapes of its batches, if they are packed."""

    def to_json(self) -> JsonObject:
        fields = dataclasses.asdict(self)
        del fields["config"]
        return {"format_version": RUN_VERSION, "description": self.config.to_json()} | fields

    @classmethod
    def read(cls, workdir: Path) -> "RunRecord":
        path = workdir / RUN_FILE
        fields = upgrade_run(read_json(path), path)
        try:
            fields["config"] = ModelConfig.from_json(fields.pop("description"), path)
            if order := fields.get("data_order"):
                fields["data_order"] = DataOrder.from_json(order)
            if packing := fields.get("packing"):
                fields["packing"] = Packing(**packing | {"lengths": tuple(packing["lengths"])})
            return cls(**fields)
        except (KeyError, TypeError) as error:
            raise InputError(f"{path} does not describe a run: {error}") from None

    def position_at(self, workdir: Path, step: int) -> DataPosition:
        """Returns how far the run had read its corpus after `step` steps."""
        if self.data_order:
            return self.data_order.position_at(step)
        if self.config.task:
            return DataPosition()
        # Up to version 3, a run had one source, and began with its first sequence.
        if not (config := json_object(workdir / "config.json")):
            return DataPosition()
        logged = read_metrics(workdir)[-1:]
        key = legacy_source_key(
            self.data["data.train"], config["data"]["max_length"], config["seed"]
        )
        draws = step * config["train"]["batch_size"]
        tokens = step * logged[0]["tokens"] / logged[0]["step"] if logged else 0.0
        return DataPosition(draws, {key: draws}, tokens)

    def tokenizer(self, workdir: Path) -> Tokenizer:
        """Reads the run's tokenizer, and checks it against the stored checksum."""
        tokenizer, path = self.config.read_tokenizer(workdir), workdir / "tokenizer.json"
        if self.tokenizer_checksum not in ("", file_checksum(path)):
            raise InputError(f"{path} is damaged, or belongs to another run.")
        return tokenizer


def legacy_source_key(data: str, max_length: int, seed: int) -> str:
    """Names the one source of a run that has no `data_order`, by its fingerprint `data`."""
    return fingerprint(data, max_length, seed)


def sum_of_bits(tree: object) -> jax.Array:
    """Sums the bits of a tree's arrays, modulo 2**32, since Orbax keeps no checksum.

    Unlike a sum of floats, it is the same on any mesh and in NumPy.
    """
    sums = [x.view(f"uint{8 * x.itemsize}").sum(dtype="uint32") for x in jax.tree.leaves(tree)]
    return jax.numpy.stack(sums).sum(dtype="uint32")


def params_bit_sum(model: SavedModel) -> str:
    """Returns a checksum that depends neither on the arrays' names nor on their shapes."""
    return f"{int(sum_of_bits(model.params)):08x}"


def read_metrics(workdir: Path) -> list[JsonObject]:
    """Reads `metrics.jsonl`, without the unfinished line that a kill or a full disk can leave."""
    path = workdir / "metrics.jsonl"
    if not path.exists():
        return []
    lines = []
    for number, text in enumerate(path.read_bytes().split(b"\n")[:-1], 1):
        try:
            line = json.loads(text)
            if not all(isinstance(line[name], int | float | None) for name in dict(line)):
                raise ValueError
            lines.append(line | {"step": int(line["step"])})
        except (ValueError, TypeError, KeyError, OverflowError):
            if text.strip():
                log.warning("%s, line %d: this is no logged step, so it is left out.", path, number)
    return lines


def read_validations(workdir: Path) -> list[dict[str, float]]:
    """Returns each logged validation whose loss was finite: its `step` and its metrics."""
    return [
        {"step": line["step"]}
        | {name.removeprefix("valid_"): x for name, x in line.items() if name.startswith("valid_")}
        for line in read_metrics(workdir)
        if line.get("valid_loss") is not None
    ]


def history_of(model: str | os.PathLike[str]) -> list[JsonObject]:
    """Returns the logged steps behind a MODEL that is a workdir, one of its steps, or a sweep."""
    if at_step := run_at_step(os.fspath(model)):
        workdir, step = at_step
        return [line for line in read_metrics(workdir) if line["step"] <= step]
    folder = as_path(model)
    folder /= read_our_json(folder / "sweep.json").get("best", {}).get("workdir", "")
    return read_metrics(folder) if is_run(folder) else []


def checkpoint_steps(workdir: Path) -> list[int]:
    """Returns the steps of the finished checkpoints, oldest first.

    Locally, Orbax names a checkpoint by its step only once it is complete. In a bucket, it marks a
    complete one with a file.
    """
    pattern = "checkpoints/*/commit_success.txt" if is_remote(workdir) else "checkpoints/*"
    names = (path.relative_to(workdir).parts[1] for path in workdir.glob(pattern))
    return sorted(int(name) for name in names if name.isdigit())


def lost_best_error(workdir: Path, step: int) -> InputError:
    """Returns the error for a run that has neither its best model nor a checkpoint of it."""
    return InputError(
        f"{workdir} has lost its model/, and has no checkpoint of that best model, from step "
        f"{step}. Train again in a new workdir, or use a checkpoint that it has: WORKDIR@STEP."
    )


def check_has_checkpoint(workdir: Path, step: int | None, steps: Sequence[int]) -> None:
    """Refuses a `step` that is not among the `steps` of a run's checkpoints."""
    if not steps:
        raise InputError(f"{workdir} has no checkpoint yet.")
    if step is not None and step not in steps:
        raise InputError(
            f"{workdir} has no checkpoint at step {step}, only at {', '.join(map(str, steps))}. "
            "train.keep_every keeps more of them."
        )


def _checkpoint_weights(folder: Path) -> Params:
    """Reads the model in a checkpoint, which is the average of the weights if the run keeps one."""
    params, progress = (
        read_weights(folder / "params"),
        json_object(folder / "progress" / "metadata"),
    )
    if (folder / "average").exists():
        params |= read_weights(folder / "average")
    if progress.get("weights") not in (None, int(sum_of_bits(params))):
        raise InputError(f"{folder}: the weights are damaged. Name an earlier step: WORKDIR@STEP.")
    params.pop(TEACHER, None)
    return params


def read_run(workdir: Path, step: int | None = None, weights: bool = True) -> SavedModel:
    """Reads a run's model at a step: by default the finished one, or else the newest checkpoint."""
    record, steps = RunRecord.read(workdir), checkpoint_steps(workdir)
    if step is None and has_model(workdir / "model") and (record.finished or not steps):
        model = read_model(workdir / "model", weights)
        return dataclasses.replace(model, position=record.position_at(workdir, record.steps))
    if step is None and record.finished and record.best:
        step = int(record.best["step"])
        if step not in steps:
            raise lost_best_error(workdir, step)
    check_has_checkpoint(workdir, step, steps)
    step = step or steps[-1]
    params = _checkpoint_weights(workdir / "checkpoints" / str(step)) if weights else {}
    return SavedModel(
        record.config, record.tokenizer(workdir), params, record.position_at(workdir, step)
    )
