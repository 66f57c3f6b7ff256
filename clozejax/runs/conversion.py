"""What a conversion to one pass needs of a model, and what it has cost that model in loss."""

import collections
import functools
import logging

import jax
import numpy as np

from clozejax.corpus.batches import Batches
from clozejax.errors import require
from clozejax.families import build_encoder
from clozejax.layers.architecture import Batch, Params
from clozejax.layers.basic import gather
from clozejax.layers.streams import STREAMS
from clozejax.objectives import Objective, ObjectiveSettings, build_objective
from clozejax.store.saved import ModelConfig, SavedModel

log = logging.getLogger(__name__)

# The original takes a pass for each target, so these bound the work.
_MOST_ROWS, _TARGETS_IN_A_ROW = 128, 16


def check_convertible(start: ModelConfig) -> None:
    require(
        start.objective is not None,
        "This model has no trained head that predicts words, so there is nothing to convert. "
        "Use the pretrained model that it came from.",
    )


@functools.partial(jax.jit, static_argnums=0)
def _summed_loss(
    objective: Objective,
    params: Params,
    row: Batch,
    hidden_KL: jax.Array,
    targets_KT: jax.Array,
    counted_KT: jax.Array,
) -> jax.Array:
    """Over K passes of one row."""
    batch = jax.tree.map(lambda x: x.repeat(len(hidden_KL), axis=0), row)
    states_KTD = objective.states_at(params, batch, hidden_KL, targets_KT)
    labels_KT = gather(batch["tokens"], targets_KT)
    return objective.word_loss(params, states_KTD, labels_KT, counted_KT)["words"].total


def held_out_losses(
    original: SavedModel, converted: SavedModel, valid: Batches, rows: int = 0
) -> dict[str, float]:
    """Nats per token, on the same `tokens` of so many rows: `exact`, `strided` and `converted`."""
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
    for index in range(min(rows or _MOST_ROWS, _MOST_ROWS, len(valid))):
        row = valid.at(0, [index])
        real_L = row["real"][0]
        index_L = np.arange(len(real_L))
        targets_T = np.argsort(random.random(len(real_L)) - real_L)[:_TARGETS_IN_A_ROW]
        counted_T, targets_T1 = real_L[targets_T], targets_T[:, None]
        strided_KL = real_L & (index_L % STREAMS == np.arange(STREAMS)[:, None])
        targets_KT = np.tile(targets_T, (STREAMS, 1))
        totals = {
            "exact": masked(row, index_L == targets_T1, targets_T1, counted_T[:, None]),
            "strided": masked(row, strided_KL, targets_KT, strided_KL[:, targets_T]),
            "converted": streams(row, strided_KL[:1], targets_T[None], counted_T[None]),
        }
        tokens += int(counted_T.sum())
        for name, total in totals.items():
            sums[name] += float(total)
    return {name: total / tokens for name, total in sums.items()} | {"tokens": tokens}


def report_conversion(
    original: SavedModel, converted: SavedModel, valid: Batches, rows: int = 0
) -> None:
    log.info("Comparing the result with the original, which takes a pass for each token.")
    losses = held_out_losses(original, converted, valid, rows)
    log.info(
        "Loss on %(tokens)d held-out tokens: %(exact).3f for the original one token at a time, "
        "%(strided).3f for it in 3 strided passes, and %(converted).3f converted, in one pass.",
        losses,
    )
    if losses["converted"] >= losses["strided"]:
        log.warning("The original with --passes 3 is better, and as fast. Convert on more text.")
