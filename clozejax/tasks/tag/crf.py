"""A linear-chain CRF over one sentence: W positions, of which the first are words, and C tags.

`transitions[a, b]` scores tag b after tag a. Index C stands for the sentence's edge, so the last
row scores the first tag, and the last column the last one.
"""

import jax
import jax.numpy as jnp


def path_score(
    emissions_WC: jax.Array, transitions: jax.Array, is_word_W: jax.Array, tags_W: jax.Array
) -> jax.Array:
    edge = emissions_WC.shape[-1]
    path = jnp.pad(jnp.where(is_word_W, tags_W, edge), 1, constant_values=edge)
    moves = transitions[path[:-1], path[1:]]
    emitted_W = jnp.take_along_axis(emissions_WC, tags_W[:, None], -1)[:, 0]
    moved = jnp.where(jnp.arange(len(moves)) <= is_word_W.sum(), moves, 0)
    return jnp.where(is_word_W, emitted_W, 0).sum() + moved.sum()


def log_partition(
    emissions_WC: jax.Array, transitions: jax.Array, is_word_W: jax.Array
) -> jax.Array:
    """The log of the summed exp(score) of all paths. There must be at least one word."""

    def advance(totals_C: jax.Array, word: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        onward_C = jax.nn.logsumexp(totals_C[:, None] + transitions[:-1, :-1], axis=0) + word[0]
        return jnp.where(word[1], onward_C, totals_C), None

    first_C = transitions[-1, :-1] + emissions_WC[0]
    totals_C, _ = jax.lax.scan(advance, first_C, (emissions_WC[1:], is_word_W[1:]))
    return jax.nn.logsumexp(totals_C + transitions[:-1, -1])


def viterbi(emissions_WC: jax.Array, transitions: jax.Array, is_word_W: jax.Array) -> jax.Array:
    """[W]: the tags of the best path."""
    staying_C = jnp.arange(emissions_WC.shape[-1])

    def advance(
        best_C: jax.Array, word: tuple[jax.Array, jax.Array]
    ) -> tuple[jax.Array, jax.Array]:
        moves_CC = best_C[:, None] + transitions[:-1, :-1]
        onward_C = jnp.where(word[1], moves_CC.max(0) + word[0], best_C)
        return onward_C, jnp.where(word[1], moves_CC.argmax(0), staying_C)

    first_C = transitions[-1, :-1] + emissions_WC[0]
    best_C, came_from = jax.lax.scan(advance, first_C, (emissions_WC[1:], is_word_W[1:]))
    last = (best_C + transitions[:-1, -1]).argmax()
    first, rest = jax.lax.scan(lambda tag, back: (back[tag], tag), last, came_from, reverse=True)
    return jnp.concatenate([first[None], rest])
