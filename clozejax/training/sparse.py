"""Updating only the rows of the word table that a batch uses.

In fine-tuning the other rows have no gradient, yet going over them can take half of a step. The
step therefore runs on a state whose table holds the batch's rows alone.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from clozejax.devices.mesh import path_name
from clozejax.layers.architecture import Batch

TABLE = "embedding"


def _on_tables(function: Any, tree: Any, *others: Any) -> Any:
    """Maps the table, and the optimiser's arrays for it. Other leaves come from the last tree."""

    def leaf(path: Any, *arrays: jax.Array) -> jax.Array:
        return function(*arrays) if path_name(path[-1:]) == TABLE else arrays[-1]

    return jax.tree.map_with_path(leaf, tree, *others)


def narrowed(state: Any, batch: Batch) -> tuple[Any, Batch, jax.Array]:
    """The state with the batch's rows, the batch with their indices as tokens, and their ids."""
    tokens, vocabulary = batch["tokens"], len(state.params[TABLE])
    size = min(tokens.size, vocabulary)
    ids, places = jnp.unique(tokens, return_inverse=True, size=size, fill_value=vocabulary)
    narrow = _on_tables(lambda x: x.at[ids].get(mode="clip"), state)
    return narrow, {**batch, "tokens": places.reshape(tokens.shape)}, ids


def widened(state: Any, narrow: Any, ids: jax.Array) -> Any:
    """`narrow`, with its rows put back into the tables of `state`."""
    return _on_tables(lambda whole, rows: whole.at[ids].set(rows, mode="drop"), state, narrow)


class RowMoments(NamedTuple):
    steps: jax.Array
    squares: Any
    updated: Any
    """For each row, the step up to which its `squares` have decayed."""


def scale_rows(beta2: float, epsilon: float) -> optax.GradientTransformation:
    """Adam with β₁ = 0, which leaves a row without a gradient where it is.

    A row moves at once about as far as momentum would have taken it over the next steps. The
    decay of its second moment is caught up on when it is next used.
    """

    def init(params: Any) -> RowMoments:
        updated = jax.tree.map(lambda x: jnp.zeros((len(x), 1), jnp.int32), params)
        return RowMoments(jnp.zeros((), jnp.int32), optax.tree.zeros_like(params), updated)

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, RowMoments]:
        steps = state.steps + 1
        squares = jax.tree.map(
            lambda g, old, last: old * beta2 ** (steps - last) + (1 - beta2) * g**2,
            *(gradients, state.squares, state.updated),
        )
        unbias = 1 / (1 - beta2**steps)
        direction = jax.tree.map(
            lambda g, v: g / ((v * unbias) ** 0.5 + epsilon), gradients, squares
        )
        return direction, RowMoments(steps, squares, optax.tree.full_like(state.updated, steps))

    return optax.GradientTransformation(init, update)
