"""The best binary tree over one sentence's spans. P counts the fenceposts round its words."""

import jax
import jax.numpy as jnp


def _best_splits(scores_PP: jax.Array, longest: jax.Array) -> jax.Array:
    """[P, P]: where the best subtree over each span divides."""
    posts_P = jnp.arange(len(scores_PP))
    length_PP = posts_P - posts_P[:, None]

    def widen(length: jax.Array, charts: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, ...]:
        best_PP, splits_PP = charts
        # [start, split]. A split outside the span meets an entry that is still -inf.
        totals_PP = best_PP + best_PP.T[jnp.minimum(posts_P + length, posts_P[-1])]
        now_PP = length_PP == length
        best_PP = jnp.where(now_PP, scores_PP + totals_PP.max(1, keepdims=True), best_PP)
        return best_PP, jnp.where(now_PP, totals_PP.argmax(1, keepdims=True), splits_PP)

    words_PP = jnp.where(length_PP == 1, scores_PP, -jnp.inf)
    return jax.lax.fori_loop(2, longest + 1, widen, (words_PP, jnp.zeros_like(length_PP)))[1]


def best_tree(scores_PP: jax.Array, words: jax.Array, longest: jax.Array) -> jax.Array:
    """[2P, 2]: the start and end of the tree's 2 × words - 1 spans, followed by zeros.

    `longest`, which is at least `words`, is the same for a whole batch.
    """
    splits_PP = _best_splits(scores_PP, longest)

    def divide(index: jax.Array, queue: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, ...]:
        spans, count = queue
        start, end = spans[index]
        split, divides = splits_PP[start, end], end - start > 1
        children = jnp.array([[start, split], [split, end]]) * divides
        return jax.lax.dynamic_update_slice(spans, children, (count, 0)), count + 2 * divides

    spans = jnp.zeros((2 * len(scores_PP), 2), int).at[0, 1].set(words)
    return jax.lax.fori_loop(0, 2 * longest - 1, divide, (spans, 1))[0]


def best_trees(scores_BPP: jax.Array, words_B: jax.Array) -> jax.Array:
    return jax.vmap(best_tree, (0, 0, None))(scores_BPP, words_B, words_B.max())
