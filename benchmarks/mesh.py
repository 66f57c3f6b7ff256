"""Compiles each paper-size preset for 128 virtual devices, and gives its memory on one of them.

    python benchmarks/mesh.py [PRESET ...]

The mesh is 16 machines of 8 V100s, in float16, with fsdp within each machine. Nothing is allocated.
The buffers are those of XLA's CPU compiler, so for a GPU they are an estimate.
"""

import os
import sys
import time

# Optimising the machine code would take longer and move no buffer.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
os.environ |= {"JAX_NUM_CPU_DEVICES": "128", "JAX_PLATFORMS": "cpu"}

import jax
import numpy as np
from runs import print_table

from clozejax.devices.mesh import build_mesh
from clozejax.runs.planning import blank_batch, plan, problem_of
from clozejax.runs.run import trainer_of
from clozejax.spec.resolve import resolve

PRESETS = [f"cloze_paper:{name}" for name in ("cnn_base", "cnn_large", "bpe_large")]
PRESETS += [f"{name}:{size}" for name in ("cloze", "bert", "xlnet") for size in ("base", "large")]
KEYS = {"mesh.fsdp": 8, "train.precision": "float16"}


def row(preset: str) -> list[str]:
    config = resolve(preset, KEYS, needs_data=False)
    config, problem = problem_of(config, jax.device_count())
    trainer = trainer_of(config, problem, build_mesh(**vars(config.mesh)), 1)
    batch = blank_batch(problem.layout, config.train.batch_size, config.data.max_length)
    if config.objective.reverse:
        batch["reversed"] = np.zeros(config.train.batch_size, bool)
    inputs = (trainer.abstract_state, batch, problem.knobs, np.uint32(0), np.float32(0))
    start, traced = time.perf_counter(), trainer.update.trace(*inputs)
    memory = traced.lower().compile().memory_analysis()
    seconds = time.perf_counter() - start
    for platform in ("cuda", "tpu"):
        traced.lower(lowering_platforms=(platform,))
    used = memory.argument_size_in_bytes + memory.temp_size_in_bytes
    used += memory.output_size_in_bytes - memory.alias_size_in_bytes
    planned = plan(config, jax.device_count())
    held = planned.bytes_by_kind["parameters"] / (4 * planned.parameters)
    sizes = [f"{size / 2**30:.1f}" for size in (used, planned.bytes_per_device)]
    return [
        f"`{preset}`",
        f"{planned.parameters / 1e6:.0f}M",
        *sizes,
        f"{held:.1%}",
        f"{seconds:.0f}",
    ]


if __name__ == "__main__":
    header = ["preset", "parameters", "GiB, compiled", "GiB, `plan`", "of the weights", "seconds"]
    print_table(header, map(row, sys.argv[1:] or PRESETS))
