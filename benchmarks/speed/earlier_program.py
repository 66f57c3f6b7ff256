"""Compiles a step for `programs.py` with release 0.2.0, which has no `plan --device`.

It runs as a plain file, with that release on PYTHONPATH. The names below are that release's, so
they must not follow a renaming in the package.
"""

import dataclasses
import json
import sys

import jax
import numpy as np
from clozejax.runs.planning import blank_batch, problem_of

from clozejax.devices.execution import on_mesh
from clozejax.devices.kernels import kernel_for
from clozejax.devices.mesh import AXES, axis_sizes
from clozejax.devices.targets import virtual_devices
from clozejax.families import build_encoder
from clozejax.runs.run import trainer_of
from clozejax.spec.resolve import resolve


def main() -> None:
    preset, gpu, count, keys = json.loads(sys.argv[1])
    keys["train.precision"] = "float16" if gpu == "v100" else "bfloat16"
    spec, problem = problem_of(resolve(preset, keys, needs_data=False), count)
    devices, sizes = virtual_devices(gpu, count), axis_sizes(**vars(spec.mesh), devices=count)
    mesh = jax.sharding.Mesh(np.reshape(devices, list(sizes.values())), AXES)

    kernel = kernel_for(problem.encoder.execution.dtype, devices[0])
    execution = on_mesh(dataclasses.replace(problem.encoder.execution, kernel=kernel), mesh)
    encoder = build_encoder(problem.encoder.architecture, execution)
    trainer = trainer_of(spec, dataclasses.replace(problem, encoder=encoder), mesh, 1)
    batch = blank_batch(problem.layout, spec.train.batch_size, spec.length)
    if spec.objective.reverse:
        batch["reversed"] = np.zeros(spec.train.batch_size, bool)
    inputs = jax.eval_shape(lambda: (batch, problem.knobs, np.uint32(0), np.float32(0)))

    compiled = trainer.update.lower(trainer.abstract_state, *inputs).compile()
    memory = compiled.memory_analysis()
    held = memory.argument_size_in_bytes + memory.temp_size_in_bytes
    held += memory.output_size_in_bytes - memory.alias_size_in_bytes
    json.dump([compiled.as_text(), held, batch["tokens"].size, spec.train.loss_chunks], sys.stdout)


if __name__ == "__main__":
    main()
