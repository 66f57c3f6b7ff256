"""Compares a model that was converted to one pass with its original, on held-out text."""

import collections
import functools
import logging

import jax
import numpy as np

from clozejax.corpus.batches import Batches
from clozejax.errors import flag
from clozejax.families import build_encoder
from clozejax.layers.architecture import Batch, Params
from clozejax.layers.basic import gather
from clozejax.layers.streams import STREAMS
from clozejax.objectives import Objective, ObjectiveSettings, build_objective
from clozejax.runs.new_words import with_vocabulary
from clozejax.runs.pretraining import CorpusValidator
from clozejax.runs.setup import TrainSetup
from clozejax.store.saved import SavedModel

log = logging.getLogger(__name__)

# The original takes a pass for each target, so these bound the work.
_MOST_SEQUENCES, _TARGETS_PER_SEQUENCE = 128, 16


@functools.partial(jax.jit, static_argnums=0)
def _summed_loss(
    objective: Objective,
    params: Params,
    sequence: Batch,
    masked_KL: jax.Array,
    targets_KT: jax.Array,
    loss_mask_KT: jax.Array,
) -> jax.Array:
    """Sums the loss over K passes of one sequence."""
    batch = jax.tree.map(lambda x: x.repeat(len(masked_KL), axis=0), sequence)
    states_KTD = objective.states_at(params, batch, masked_KL, targets_KT)
    labels_KT = gather(batch["tokens"], targets_KT)
    return objective.word_loss(params, states_KTD, labels_KT, loss_mask_KT)["words"].total


def held_out_losses(
    original: SavedModel, converted: SavedModel, valid: Batches, sequences: int = 0
) -> dict[str, float]:
    """Returns the `exact`, `strided` and `converted` loss in nats, on the same `tokens`."""
    encoder = build_encoder(converted.config.architecture)
    masked, streams = (
        functools.partial(
            _summed_loss,
            build_objective(encoder, converted.template, ObjectiveSettings(name)),
            jax.device_put(model.params, jax.local_devices()[0]),
        )
        for name, model in (("masked", original), ("streams", converted))
    )
    random, sums, tokens = np.random.default_rng(0), collections.defaultdict[str, float](float), 0
    for index in range(min(sequences or _MOST_SEQUENCES, _MOST_SEQUENCES, len(valid))):
        sequence = valid.at(0, [index])
        real_L = sequence["real"][0]
        index_L = np.arange(len(real_L))
        targets_T = np.argsort(random.random(len(real_L)) - real_L)[:_TARGETS_PER_SEQUENCE]
        loss_mask_T, targets_T1 = real_L[targets_T], targets_T[:, None]
        strided_KL = real_L & (index_L % STREAMS == np.arange(STREAMS)[:, None])
        targets_KT = np.tile(targets_T, (STREAMS, 1))
        totals = {
            "exact": masked(sequence, index_L == targets_T1, targets_T1, loss_mask_T[:, None]),
            "strided": masked(sequence, strided_KL, targets_KT, strided_KL[:, targets_T]),
            "converted": streams(sequence, strided_KL[:1], targets_T[None], loss_mask_T[None]),
        }
        tokens += int(loss_mask_T.sum())
        for name, total in totals.items():
            sums[name] += float(total)
    return {name: total / tokens for name, total in sums.items()} | {"tokens": tokens}


def report_conversion(setup: TrainSetup, original: SavedModel, converted: SavedModel) -> None:
    assert isinstance(setup.validator, CorpusValidator)
    log.info("Comparing the result with the original, which takes a pass for each token.")
    original = with_vocabulary(original, converted.tokenizer)
    valid = max(setup.validator.sources.values(), key=len)
    sequences = setup.validator.max_batches * setup.spec.train.batch_size
    losses = held_out_losses(original, converted, valid, sequences)
    log.info(
        "Loss on %(tokens)d held-out tokens: %(exact).3f for the original one token at a time, "
        "%(strided).3f for it in 3 strided passes, and %(converted).3f converted, in one pass.",
        losses,
    )
    if losses["converted"] >= losses["strided"]:
        log.warning(
            f"The original with {flag('passes', 3)} is better, and as fast. Convert on more text."
        )
