"""Transformer-XL's memory, carried from each step to the next.

Each sequence advances through the text by `reuse` tokens a step, and the states of those tokens
become memory. They must not see the rest of the sequence, which holds the next step's targets.
"""

from typing import Any

import jax
import jax.numpy as jnp

from clozejax.families.xlnet import Memory
from clozejax.layers.architecture import Batch, Features, Params
from clozejax.layers.dropout import Seeds
from clozejax.objectives.objective import Objective
from clozejax.problem import Carry


class RecurrentObjective(Objective):
    """An objective that keeps a memory if its settings ask for one."""

    def init_carry(self, batch_size: int) -> Carry:
        if not self.settings.memory:
            return ()
        config = self.encoder.architecture
        size = (batch_size, config.layers, self.settings.memory, config.width)
        return {"memory": jnp.zeros(size, self.encoder.execution.dtype)}

    def encode(
        self, params: Params, carry: Carry, batch: Batch, seeds_B: Seeds, **streams: Any
    ) -> tuple[Features, Carry]:
        """Runs the encoder. `streams` are XLNet's order and targets."""
        size, reuse = self.settings.memory, self.settings.reuse
        if not size:
            features: Any = self.encoder.apply({"params": params}, batch, seeds_B, **streams)
            return features, carry

        later_L = jnp.arange(batch["tokens"].shape[1]) >= reuse
        streams.setdefault("precedes_BLL", (later_L[:, None] >= later_L)[None])
        filled_BM = jnp.arange(size, 0, -1) <= batch["history"][:, None]
        memory = Memory(carry["memory"], filled_BM)
        features = self.encoder.apply(
            {"params": params}, batch, seeds_B, all_layers=True, memory=memory, **streams
        )
        reused_BNMD = features.layers[:-1, :, :reuse].swapaxes(0, 1)
        states_BNMD = jnp.concatenate([carry["memory"], reused_BNMD], axis=2)[:, :, -size:]
        return features, {"memory": jax.lax.stop_gradient(states_BNMD)}
