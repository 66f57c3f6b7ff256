"""Sparse updates, which touch only the rows of the embedding table that a batch uses.

In fine-tuning the other rows have no gradient, yet updating them can take half of a step. The step
therefore runs on a state whose table holds the batch's rows alone.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from clozejax.devices.mesh import path_name
from clozejax.layers.architecture import Batch, PyTree

TABLE = "embedding"


def _map_tables(function: Callable[..., jax.Array], tree: PyTree, *others: PyTree) -> PyTree:
    """Maps the table and the optimiser's arrays for it. Other leaves come from the last tree."""

    def leaf(path: Any, *arrays: jax.Array) -> jax.Array:
        return function(*arrays) if path_name(path[-1:]) == TABLE else arrays[-1]

    return jax.tree.map_with_path(leaf, tree, *others)


def gather_rows(state: PyTree, batch: Batch) -> tuple[PyTree, Batch, jax.Array]:
    """Cuts the state's tables down to the batch's tokens.

    Returns that state, the batch with its tokens renumbered to match, and the tokens' real ids.
    """
    tokens, vocabulary = batch["tokens"], len(state.params[TABLE])
    # The slots of a packed sequence hold one row's worth of tokens, and two kinds of padding.
    most = tokens[:, 0].size + 2 if "packed" in batch else tokens.size
    size = min(most, vocabulary)
    ids, indices = jnp.unique(tokens, return_inverse=True, size=size, fill_value=vocabulary)
    small_state = _map_tables(lambda x: x.at[ids].get(mode="clip"), state)
    return small_state, {**batch, "tokens": indices.reshape(tokens.shape)}, ids


def scatter_rows(state: PyTree, small_state: PyTree, ids: jax.Array) -> PyTree:
    """Returns `small_state`, with its rows written back into the full tables of `state`."""
    return _map_tables(lambda table, rows: table.at[ids].set(rows, mode="drop"), state, small_state)


class RowMoments(NamedTuple):
    steps: jax.Array
    squares: PyTree
    updated: PyTree
    """For each row, the step up to which its `squares` have decayed."""


def scale_rows(beta2: float, epsilon: float) -> optax.GradientTransformation:
    """Builds Adam with β₁ = 0, which leaves a row without a gradient where it is.

    A row moves at once about as far as momentum would have taken it over the next steps. The decay
    of its second moment is applied when the row is next used.
    """

    def init(params: Any) -> RowMoments:
        updated = jax.tree.map(lambda x: jnp.zeros((len(x), 1), jnp.int32), params)
        return RowMoments(jnp.zeros((), jnp.int32), optax.tree.zeros_like(params), updated)

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, RowMoments]:
        steps = state.steps + 1
        squares = jax.tree.map(
            lambda g, old, last: old * beta2 ** (steps - last) + (1 - beta2) * g**2,
            gradients,
            state.squares,
            state.updated,
        )
        bias_correction = 1 / (1 - beta2**steps)
        direction = jax.tree.map(
            lambda g, v: g / ((v * bias_correction) ** 0.5 + epsilon), gradients, squares
        )
        return direction, RowMoments(steps, squares, optax.tree.full_like(state.updated, steps))

    return optax.GradientTransformation(init, update)
