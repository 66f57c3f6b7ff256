"""The package's functions. The commands of the same names call them, or what they call.

Each imports its work when it is called, so that no function waits for another's libraries.
"""

import contextlib
import logging
import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from clozejax.disk.paths import absolute, as_path
from clozejax.errors import InputError, Stopped, config_key, flag, require
from clozejax.io.find import as_data
from clozejax.logs import logging_to_stderr
from clozejax.spec.reading import Config, default_workdir, typed_values

if TYPE_CHECKING:
    from clozejax.model.model import Model
    from clozejax.model.texts import Records
    from clozejax.runs.callbacks import Callback
    from clozejax.spec.keys import RunSpec
    from clozejax.store.saved import SavedModel

log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]
Overrides = Mapping[str, object] | None
"""Config keys with their values, such as `{"train.epochs": 3}`."""


def load(model: PathLike, *, precision: str = "float32", batch_size: int = 32) -> "Model":
    """Loads any MODEL: a workdir, `WORKDIR@STEP`, a model's folder, or `hf:NAME[@REVISION]`."""
    from clozejax.model.model import Model
    from clozejax.store.locate import open_model
    from clozejax.store.runs import history_of

    return Model(
        open_model(model), precision=precision, batch_size=batch_size, history=history_of(model)
    )


def _typed(overrides: Overrides) -> dict[str, object]:
    """Checks the overrides, which refuses a mistyped key before JAX is imported."""
    if not hasattr(overrides or {}, "items"):
        raise InputError(f"`overrides` takes a dict of keys and values, not {overrides!r:.60}.")
    return typed_values(overrides or {})


def _start_from(
    init_from: "PathLike | Model | None", overrides: Overrides
) -> "tuple[SavedModel | None, dict[str, object]]":
    """Returns the starting model if it is a loaded one, and the overrides with `init_from`."""
    changes = _typed(overrides)
    if isinstance(init_from, str | os.PathLike | None):
        return None, changes | ({"init_from": init_from} if init_from else {})

    from clozejax.model.model import Model, saved_model_of
    from clozejax.store.runs import params_bit_sum

    require(isinstance(init_from, Model), f"init_from={init_from!r:.40} is no MODEL.")
    loaded = saved_model_of(init_from)
    # A restart compares this name, and so the weights.
    return loaded, changes | {"init_from": f"<a loaded model, {params_bit_sum(loaded)}>"}


def _resolve(
    config: Config,
    overrides: Mapping[str, object],
    train: "Records | None",
    valid: "Records | None",
    **options: Any,
) -> "RunSpec":
    from clozejax.spec.resolve import resolve

    data = {"train": train, "valid": valid}
    sources = {f"data.{name}": as_data(x, name) for name, x in data.items() if x is not None}
    return resolve(config, overrides, sources=sources, **options)


@contextlib.contextmanager
def _scratch_folder() -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="clozejax-") as folder:
        try:
            yield folder
        except Stopped:
            raise KeyboardInterrupt("Stopped. A run needs a workdir to resume.") from None


@logging_to_stderr()
def train(
    config: Config,
    init_from: "PathLike | Model | None" = None,
    train: "Records | None" = None,
    valid: "Records | None" = None,
    workdir: PathLike | None = None,
    overrides: Overrides = None,
    *,
    callbacks: "Sequence[Callback]" = (),
) -> "Model":
    """Trains a model, or resumes the run in `workdir`. Without one, nothing stays on disk.

    `config` is any CONFIG or a `ConfigDict`, and `overrides` sets its keys: `{"train.epochs": 3}`.
    `train` and `valid` are a path, strings or dicts, a DataFrame or a `datasets.Dataset`.
    Each of `callbacks` is called as `f(step, metrics)` after each logged line.
    """
    loaded, changes = _start_from(init_from, overrides)
    if not (isinstance(callbacks, Sequence) and all(map(callable, callbacks))):
        raise InputError(f"`callbacks` takes a list of functions, not {callbacks!r:.60}.")

    from clozejax.runs import run
    from clozejax.runs.workdir import Workdir

    if workdir is not None:
        path = as_path(workdir)
        spec = _resolve(config, changes, train, valid, stored=Workdir(path).stored_values())
        run.train(spec, path, loaded=loaded, callbacks=callbacks)
        return load(path)
    spec = _resolve(config, changes, train, valid)
    with _scratch_folder() as scratch:
        spec = spec.changed({"data.cache": spec.data.cache or scratch, "train.checkpoint_every": 0})
        run.train(spec, Path(scratch, "run"), loaded=loaded, is_temporary=True, callbacks=callbacks)
        return load(Path(scratch, "run"))


@logging_to_stderr()
def sweep(
    config: Config,
    init_from: "PathLike | Model | None" = None,
    train: "Records | None" = None,
    valid: "Records | None" = None,
    workdir: PathLike | None = None,
    overrides: Overrides = None,
    *,
    rates: Sequence[float] = (),
    seeds: Sequence[int] = (0, 1, 2),
) -> dict[str, Any]:
    """Trains once for each learning rate and seed, and returns what `sweep.json` holds.

    The first arguments are those of `train`, but the runs always stay on disk: by default in
    `runs/<preset>-sweep`. `load(workdir)` gives the best model, and the same call resumes.
    `glue:all` sweeps each task in a GLUE folder, and returns the table that the command prints.
    """
    loaded, changes = _start_from(init_from, overrides)

    from clozejax.runs import glue, sweep

    if workdir is None:
        default = absolute(default_workdir(config))
        workdir = default.with_name(f"{default.name}-sweep")

    def run_sweep(config: Config, train: "Records | None", path: Path) -> dict[str, Any]:
        spec = _resolve(config, changes, train, valid, stored=sweep.stored_values(path))
        return sweep.sweep(spec, path, rates, seeds, loaded)

    if not (isinstance(config, str) and re.search(r"(^|/)glue(\.py)?:all$", config)):
        return run_sweep(config, train, as_path(workdir))
    folder = changes.pop("data.train", None) if train is None else train
    if not isinstance(folder, str | os.PathLike) or valid or changes.get("data.valid"):
        raise InputError(
            f"glue:all takes the folder of GLUE's tasks as {config_key('data.train')}, and "
            "validates each on its own dev set."
        )
    prefix = config.removesuffix("all")
    return glue.sweep_all(
        as_path(folder), as_path(workdir), lambda task, *rest: run_sweep(prefix + task, *rest)
    )


@logging_to_stderr()
def preview(
    config: Config,
    train: "Records | None" = None,
    valid: "Records | None" = None,
    overrides: Overrides = None,
) -> dict[str, Any]:
    """Returns what a run would read, as `preview --json` prints it. It needs no model."""
    spec = _resolve(config, _typed(overrides), train, valid, needs_model=False)

    from clozejax.tools.preview import preview

    return preview(spec)


@logging_to_stderr()
def plan(
    config: Config,
    overrides: Overrides = None,
    *,
    devices: int | None = None,
    memory: float | None = None,
    device: str | None = None,
    program: PathLike | None = None,
) -> dict[str, Any]:
    """Returns a run's parameters, FLOPs and memory, as `plan --json` prints them.

    `memory` is one device's, in GiB. `device` compiles the step for a `v100`, an `a100` or an
    `h100`, and `program` is then a file for the compiler's text.
    """
    if devices is not None and not (isinstance(devices, int) and devices > 0):
        raise InputError(f"{flag('devices')} must be a whole number above 0, not {devices!r}.")
    if memory is not None and not (isinstance(memory, int | float) and 0 < memory < 2**20):
        raise InputError(f"{flag('memory')} must be a size in GB, not {memory!r}.")
    require(device or not program, f"{flag('program')} needs {flag('device')}, to compile for.")
    spec = _resolve(config, _typed(overrides), None, None, needs_data=False)

    from clozejax.tools import gpu_plan, plan

    if device:
        out = as_path(program) if program else None
        result = gpu_plan.report(spec, device, devices, memory, out)
    else:
        result = plan.report(spec, devices, memory)
    if not spec.pretrains and not (device and spec.data.train):
        log.info("The task's head is not counted, since the data decides its size.")
    if memory and not result["fit"]:
        log.warning(
            f"Not one sequence fits {memory:g} GB. Try more {flag('devices')}, mesh.tensor or "
            "train.loss_chunks, or a lower data.max_length."
        )
    return result
