"""A task in one module: how many times something happened, by Poisson regression."""

import math

import jax.numpy as jnp
import numpy as np

from clozejax.problem import Term
from clozejax.tasks.classify import reader as tables
from clozejax.tasks.pooled import PooledTask
from clozejax.tasks.task import in_use


class Count(PooledTask):
    format = tables.NUMBERS
    longest, outputs, metrics = 24, 1, ("exact",)

    def targets(self, items):
        return np.array([item.gold or 0 for item in items], np.float32)

    def loss_term(self, scores, batch):
        losses = jnp.exp(scores[:, 0]) - batch["target"] * scores[:, 0]
        return Term(jnp.where(in_use(batch), losses, 0).sum(), in_use(batch).sum())

    def decode(self, item, answered):
        return {"count": round(math.exp(answered[0][1][0]))}

    def measure(self, items, predictions):
        right = [a.gold == b["count"] for a, b in zip(items, predictions, strict=True)]
        return {"exact": sum(right) / len(right)}
