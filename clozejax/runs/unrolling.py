"""Decides whether a run is long enough to repay the compilation of unrolled blocks."""

import dataclasses
from typing import Any

import jax

from clozejax.corpus.balanced_batches import BalancedBatches
from clozejax.corpus.batches import Batches
from clozejax.corpus.bucketed_batches import BucketedBatches
from clozejax.families import build_encoder
from clozejax.problem import Problem
from clozejax.spec.keys import RunSpec

# On a CPU, unrolling saves as much on this many FLOPs as it adds to compiling one block once.
_BREAK_EVEN_FLOPS = 3e11


def _shapes(spec: RunSpec, batches: Batches) -> tuple[int, int, int]:
    """Returns a usual batch's sequences and their length, and how many lengths are compiled."""
    if isinstance(batches, BalancedBatches):
        packing = batches.packing
        return packing.sequences, packing.lengths[0], len(packing.lengths)
    if isinstance(batches, BucketedBatches):
        lengths = batches.padded_lengths
        return batches.batch_size, round(lengths.mean()), len(set(lengths))
    return spec.train.batch_size, spec.length, 1


def unrolled_if_it_pays(problem: Any, spec: RunSpec, batches: Batches, steps: int) -> Problem:
    """Follows `train.unroll` if that is set. On an accelerator, the gain has not been measured."""
    architecture, execution = problem.encoder.architecture, problem.encoder.execution
    if spec.train.unroll is not None or execution.unroll or jax.default_backend() != "cpu":
        return problem
    sequences, length, compilations = _shapes(spec, batches)
    flops = steps * sequences * length * problem.flops_per_token(length)
    if flops < _BREAK_EVEN_FLOPS * architecture.layers * compilations:
        return problem
    encoder = build_encoder(architecture, dataclasses.replace(execution, unroll=True))
    return dataclasses.replace(problem, encoder=encoder)
