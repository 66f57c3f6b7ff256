"""Hides the rest of a token's word along with the token.

A subword that sees the later subwords of its word is nearly free to predict, so the word's
probability comes out far too high (Kauf and Ivanova, 2023).
"""

import jax
import jax.numpy as jnp


def word_ends(word_starts_BL: jax.Array) -> jax.Array:
    """Returns [B, L]: the position of the last token of each token's word."""
    word_BL = jnp.cumsum(word_starts_BL, axis=1)
    return (word_BL[:, None, :] <= word_BL[:, :, None]).sum(-1) - 1


def after_word(word_ends_BL: jax.Array) -> jax.Array:
    """Returns the mask [B, L, L] in which each token sees the positions after its word."""
    return jnp.arange(word_ends_BL.shape[1]) > word_ends_BL[:, :, None]


def with_rest_of_words(marked_BL: jax.Array, word_starts_BL: jax.Array) -> jax.Array:
    """Also marks the tokens that follow a marked token within its word."""
    index_L = jnp.arange(marked_BL.shape[1])
    last_marked_BL = jax.lax.cummax(jnp.where(marked_BL, index_L, -1), 1)
    return last_marked_BL >= jax.lax.cummax(jnp.where(word_starts_BL, index_L, 0), 1)
