"""Checks that a run could start or resume on some number of devices, before they are paid for.

It opens no data, no `init_from` and no device.
"""

import dataclasses
import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from jax.sharding import AbstractMesh, Mesh

from clozejax.devices.mesh import axis_sizes, check_batch
from clozejax.disk.paths import is_remote
from clozejax.errors import is_from_the_cloud
from clozejax.runs.starting_model import spec_for_restart
from clozejax.runs.workdir import Workdir
from clozejax.spec.keys import RunSpec
from clozejax.spec.reading import Config
from clozejax.spec.resolve import resolve
from clozejax.store.runs import checkpoint_steps

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class CheckedRun:
    batch_size: int
    mesh: dict[str, int]
    step: int | None
    """That of the newest checkpoint: 0 if there is none, and None if the bucket is out of reach."""


def _on_devices(spec: RunSpec, devices: int | None, step: int | None) -> CheckedRun:
    axes = vars(spec.mesh)
    sizes = axis_sizes(**axes, devices=devices or abs(math.prod(axes.values())))
    mesh = cast(Mesh, AbstractMesh(tuple(sizes.values()), tuple(sizes)))
    check_batch(mesh, spec.train.batch_size, spec.train.accumulate)
    return CheckedRun(spec.train.batch_size, sizes, step)


def check_run(
    config: Config, overrides: Mapping[str, Any], path: Path, devices: int | None
) -> CheckedRun:
    """Raises what `train` would for this config, workdir and devices. It writes nothing."""
    workdir = Workdir(path)
    try:
        resumed, stored = workdir.run_to_resume(), workdir.stored_values()
        step = max(checkpoint_steps(path), default=0)
    except Exception as error:
        # The machines may have access to a bucket that this one does not.
        if not (is_remote(path) and (isinstance(error, OSError) or is_from_the_cloud(error))):
            raise
        log.warning("Cannot read %s, so this checks a new run. (%.200s)", path, error)
        return _on_devices(resolve(config, overrides), devices, None)
    spec = resolve(config, overrides, stored=stored)
    if resumed:
        # The stored data stands in for today's, which is not opened.
        workdir.check_restart(spec_for_restart(spec, workdir, resumed), resumed.data, resumed)
    return _on_devices(spec, devices, step)
