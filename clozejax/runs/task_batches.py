"""Decides how a task's examples become training batches: packed, or padded to a few lengths."""

import math
from collections.abc import Sequence

import numpy as np
from jax.sharding import Mesh

from clozejax.corpus.balanced_batches import BalancedBatches, Packing, packings
from clozejax.corpus.bucketed_batches import BucketedBatches
from clozejax.corpus.packing import padded_work
from clozejax.devices.mesh import batch_shards
from clozejax.errors import require
from clozejax.model.predicting import padded_batches
from clozejax.spec.keys import RunSpec
from clozejax.tasks.task import AnyTask, Instance, Task, class_ids

TaskBatches = BalancedBatches | BucketedBatches

# Without packing, a run compiles its step for at most this many sequence lengths.
_MOST_LENGTHS = 5
# Compiling the step for one more sequence length takes a CPU core about as long as so many FLOPs.
_COMPILATION_FLOPS = 1e12
# On a CPU, attention takes as long as the linear layers at a length of about so many model widths.
_WIDTHS_TO_QUADRATIC = 1.5


def choose_packing(
    spec: RunSpec, task: AnyTask, instances: Sequence[Instance], steps: float
) -> Packing | None:
    """Returns the cheapest packing or, unless `train.pack` decides, None if padding is cheaper.

    The cost is that of about so many steps, with their compilation. Long examples are often better
    padded, since attention grows with the square of the length. The devices play no part, so that
    a run has the same batches on any of them.
    """
    asked, batch_size = spec.train.pack, spec.train.batch_size
    if not (task.gains_from_packing if asked is None else asked):
        return None
    require(
        (type(task).loss, type(task).coupled_loss) == (Task.loss, Task.coupled_loss),
        "train.pack does not work for a task that has a `loss` of its own.",
    )

    def cost(sequences: int, lengths: np.ndarray) -> float:
        work = padded_work(lengths, _WIDTHS_TO_QUADRATIC * task.encoder.architecture.width).mean()
        flops = steps * sequences * work * task.flops_per_token(1)
        return flops + len(set(lengths)) * _COMPILATION_FLOPS

    options = packings([x.length for x in instances], batch_size, class_ids(instances))
    costs = {packing: cost(packing.sequences, lengths) for packing, lengths in options.items()}
    best = min(costs, key=costs.__getitem__, default=None)
    if asked:
        require(best, f"train.pack needs an even train.batch_size here, not {batch_size}.")
        return best
    lengths = padded_batches(task, instances, batch_size, _MOST_LENGTHS).padded_lengths
    return best if best and costs[best] < cost(batch_size, lengths) else None


def task_batches(
    spec: RunSpec, task: AnyTask, instances: Sequence[Instance], packing: Packing | None
) -> TaskBatches:
    batch_size, seed = spec.train.batch_size, spec.seed
    if not packing:
        return padded_batches(task, instances, batch_size, _MOST_LENGTHS, seed=seed)
    return BalancedBatches(
        [instance.length for instance in instances],
        lambda index, length: task.row(instances[index].inputs, length),
        batch_size,
        seed,
        packing,
        class_ids(instances),
    )


def batch_layout(spec: RunSpec, mesh: Mesh, packing: Packing | None) -> tuple[int, int]:
    """Returns the number of sequences in a batch on this mesh, and the number of microbatches.

    Empty sequences fill up a packed batch, so that it holds the same examples on any mesh.
    """
    if not packing:
        return spec.train.batch_size, spec.train.accumulate
    shards = batch_shards(mesh)
    per_device = math.ceil(packing.sequences / shards)
    at_once = max(per_device // spec.train.accumulate, 1)
    microbatches = math.ceil(per_device / at_once)
    return shards * at_once * microbatches, microbatches
