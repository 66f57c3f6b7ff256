"""The two-tower cloze model of Baevski et al. (2019).

A forward tower F reads left to right and a backward tower B right to left. The combination layer
then predicts token i from F[j < i] and B[j > i], none of which has seen it.
"""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from clozejax.errors import require
from clozejax.families.char_cnn import CharacterCNN, word_multiply_adds
from clozejax.families.family import Encoder, Family, Recipe, Work, block_weights
from clozejax.families.two_tower_words import POSITIONS, TwoTowerArchitecture, TwoTowerWordHead
from clozejax.layers.architecture import Batch, Features
from clozejax.layers.attention import Attention, AttentionInputs
from clozejax.layers.basic import FeedForward, Layer, gather
from clozejax.layers.dropout import Seeds, branch, dropout, dropout_seeds
from clozejax.layers.fused import MaskSpec
from clozejax.layers.positions import absolute_sinusoids, sinusoids
from clozejax.layers.stack import Stack, StackOutput
from clozejax.layers.whole_words import after_word, word_ends

_PAPER_POOLING_SCALE = 16


def _neighbours(
    forward_BLD: jax.Array, backward_BLD: jax.Array, segment_ids_BL: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Returns F[i-1] and B[i+1] for each position i. They are zero past an example's ends."""
    same_example = (segment_ids_BL[:, 1:] == segment_ids_BL[:, :-1])[..., None]
    left = jnp.pad(jnp.where(same_example, forward_BLD[:, :-1], 0), [(0, 0), (1, 0), (0, 0)])
    right = jnp.pad(jnp.where(same_example, backward_BLD[:, 1:], 0), [(0, 0), (0, 1), (0, 0)])
    return left, right


def _hide_rest_of_word(inputs: AttentionInputs, word_ends_BL: jax.Array) -> AttentionInputs:
    """Narrows the mask over the backward tower, after which no `MaskSpec` describes it."""
    after_BLL = after_word(word_ends_BL)
    allowed_BLK = jnp.concatenate([jnp.ones_like(after_BLL), after_BLL], axis=-1)
    return inputs.replace(mask_BQK=inputs.mask_BQK & allowed_BLK, mask_spec=None)


class Combination(Layer):
    """The layer that attends to both towers. With `cloze`, it sees only F[j < i] and B[j > i].

    If the batch has `word_ends`, the backward states that it sees begin after the word of token i.
    """

    architecture: TwoTowerArchitecture

    @nn.compact
    def __call__(
        self,
        forward_BLD: jax.Array,
        backward_BLD: jax.Array,
        batch: Batch,
        cloze: bool,
        seeds_B: Seeds,
    ) -> jax.Array:
        config = self.architecture
        heads = config.combination_heads or config.heads
        residual = config.query == "residual"
        word_ends_BL = batch.get("word_ends") if cloze else None

        left, right = _neighbours(forward_BLD, backward_BLD, batch["segment_ids"])
        if word_ends_BL is not None:
            right = gather(right, word_ends_BL)
        query = left + right if config.query == "sum" else jnp.concatenate([left, right], axis=-1)
        if residual:
            query = self.dense(config.width, "merge")(query)

        rope_BLE = None
        if config.positions == "rotary":
            rope_BLE = sinusoids(batch["positions"], config.width // heads)
        orders = ("before", "after") if cloze else ("all", "all")
        attention_inputs = AttentionInputs.of(MaskSpec(batch["segment_ids"], orders), rope_BLE)
        if word_ends_BL is not None:
            attention_inputs = _hide_rest_of_word(attention_inputs, word_ends_BL)
        keys_BKD = jnp.concatenate([forward_BLD, backward_BLD], axis=1)
        attention = self.part(Attention, "attention", heads=heads, scaled=config.scale_combination)
        x_BLD = attention(query, keys_BKD, attention_inputs, branch(seeds_B, 0))
        x_BLD = dropout(x_BLD, config.dropout, branch(seeds_B, 1))
        if residual:
            x_BLD += query

        update = self.part(FeedForward, "ffn")(self.norm("ffn_norm")(x_BLD), branch(seeds_B, 2))
        x_BLD += dropout(update, config.dropout, branch(seeds_B, 3))
        return self.norm("final_norm")(x_BLD) if residual else x_BLD


class TwoTower(Encoder):
    """The two-tower encoder, as a Flax module: `TwoTower(TwoTowerConfig(vocab_size=...))`.

    To predict tokens, apply the method `cloze_logits` or `cloze_states`. The plain call gives the
    features for fine-tuning, in which each token sees itself, so it must not be trained to predict
    them.
    """

    architecture: TwoTowerArchitecture

    @nn.compact
    def __call__(
        self, batch: Batch, seeds_B: Seeds = None, all_layers: bool = False, cloze: bool = False
    ) -> Features:
        """Encodes a batch. Each position sees every token or, with `cloze`, all but its own."""
        config = self.architecture
        if config.characters:
            x_BLD = self.part(CharacterCNN, "characters")(batch["bytes"])
        else:
            x_BLD = self.table("embedding", config.vocab_size)[batch["tokens"]]
        x_BLD *= config.width**0.5
        rope_BLE = None
        if config.positions == "rotary":
            rope_BLE = sinusoids(batch["positions"], config.width // config.heads)
        else:
            x_BLD += absolute_sinusoids(batch["positions"], config.width)
        x_BLD = dropout(x_BLD.astype(self.execution.dtype), config.dropout, branch(seeds_B, 0))

        def tower(name: str, order: str, site: int) -> StackOutput:
            attention_inputs = AttentionInputs.of(
                MaskSpec(batch["segment_ids"], (order,)), rope_BLE
            )
            return self.part(Stack, name)(
                x_BLD, attention_inputs, branch(seeds_B, site), all_layers
            )

        forward_BLD, forward_NBLD, raw_forward_BLD = tower("forward", "up to", 1)
        backward_BLD, backward_NBLD, raw_backward_BLD = tower("backward", "from", 2)
        directions = _neighbours(raw_forward_BLD, raw_backward_BLD, batch["segment_ids"])

        if config.combination:
            tokens_BLD = self.part(Combination, "combination")(
                forward_BLD, backward_BLD, batch, cloze, branch(seeds_B, 3)
            )
            if config.query == "residual" and not cloze:
                # The query path was trained not to know its own word, which a task needs most.
                tokens_BLD = (tokens_BLD + forward_BLD + backward_BLD) * 3**-0.5
        else:
            tokens_BLD = (forward_BLD + backward_BLD) * 2**-0.5

        special_tokens = gather(tokens_BLD, batch["pool_positions"])
        pooled = special_tokens.reshape(*special_tokens.shape[:-2], -1)
        if config.combination and config.query != "residual":
            pooled *= _PAPER_POOLING_SCALE
        layers = None
        if forward_NBLD is not None and backward_NBLD is not None:
            layers = jnp.concatenate([(forward_NBLD + backward_NBLD) / 2, tokens_BLD[None]])
        return Features(tokens_BLD, pooled, layers, directions=directions)

    def cloze_states(self, batch: Batch, dropout_key: jax.Array | None = None) -> jax.Array:
        """Returns states [B, L, D] in which no position has seen its own token.

        `dropout_key` turns dropout on. A `bilm` model has no layer that joins its towers, so its
        states are those that it scores text with, which have seen only the earlier tokens.
        """
        seeds_B = None
        if dropout_key is not None:
            seeds_B = dropout_seeds(jax.random.split(dropout_key, len(batch["tokens"])))
        features = self(batch, seeds_B, cloze=True)
        assert features.directions is not None
        return features.tokens if self.architecture.combination else features.directions[0]

    @nn.compact
    def cloze_logits(self, batch: Batch, dropout_key: jax.Array | None = None) -> jax.Array:
        """Returns float32 logits [B, L, V] that predict each token from the other tokens.

        The label at position i is `batch["tokens"][:, i]`, with no shift.
        """
        states_BLD = self.cloze_states(batch, dropout_key)
        head = self.part(TwoTowerWordHead, "head")
        states_BLD, output = head(states_BLD, self.get_variable("params", "embedding"))
        return output.logits(states_BLD)


def make_batch(
    token_ids: ArrayLike, attention_mask: ArrayLike, word_starts: ArrayLike | None = None
) -> Batch:
    """Makes a batch for `TwoTower` from padded token ids [B, L]. It also works under `jit`.

    `attention_mask` [B, L] is true or 1 for tokens, and false or 0 for padding on either side.
    No special tokens are added. Each sequence is pooled at its first and its last token.

    `word_starts` [B, L] is true at the first token of each word. With it, `cloze_logits` and
    `cloze_states` also hide the rest of each token's word.
    """
    tokens_BL, mask_BL = jnp.asarray(token_ids), jnp.asarray(attention_mask, bool)
    require(
        tokens_BL.ndim == 2 and jnp.issubdtype(tokens_BL.dtype, jnp.integer),
        f"token_ids must be integers of the shape [batch, length], not {tokens_BL.dtype} of the "
        f"shape {tokens_BL.shape}.",
    )
    require(
        mask_BL.shape == tokens_BL.shape,
        f"attention_mask has the shape {mask_BL.shape}, but token_ids has {tokens_BL.shape}.",
    )
    count_BL, words = jnp.cumsum(mask_BL, axis=1), {}
    if word_starts is not None:
        starts_BL = jnp.asarray(word_starts, bool)
        require(
            starts_BL.shape == tokens_BL.shape,
            f"word_starts has the shape {starts_BL.shape}, but token_ids has {tokens_BL.shape}.",
        )
        words = {"word_ends": word_ends(starts_BL | ~mask_BL)}
    return words | {
        # A padding id may lie outside the vocabulary, where it would be no valid label.
        "tokens": jnp.where(mask_BL, tokens_BL, 0).astype(jnp.int32),
        "segment_ids": mask_BL.astype(jnp.int32),
        "positions": jnp.maximum(count_BL - 1, 0),
        "real": mask_BL,
        "pool_positions": jnp.stack([mask_BL.argmax(1), count_BL.argmax(1)], axis=1),
    }


def _multiply_adds(config: TwoTowerArchitecture, work: Work) -> float:
    width, block, keys = config.width, block_weights(config), work.length * config.width
    products = 2 * config.layers * (block + keys) + word_multiply_adds(config)
    if config.combination:
        # Keys and values come from both towers, and so may the query.
        extra_matrices = 2 + {"sum": 0, "concat": 1, "residual": 2}[config.query]
        products += block + extra_matrices * width**2 + 2 * keys
    start, *tails = config.clusters
    output = float((start + len(tails)) * width)
    for number, size in enumerate(tails, 1):
        # A tail counts by the share of words that Zipf's law gives it.
        share = math.log(1 + size / start) / math.log(config.vocab_size)
        output += width // 4**number * (width + share * size)
        start += size
    return products + work.targets * output


_PAPER_FINE_TUNING = {
    "optimizer.name": "adamw",
    "optimizer.weight_decay": 0.0,
    "optimizer.sparse": False,
    "model.dropout": 0.0,
    "model.attention_dropout": 0.0,
    "model.activation_dropout": 0.0,
}
# The scale of the pooled features stands in for a higher learning rate of the head.
_PAPER_GLUE = {
    "train.epochs": 3.0,
    "train.batch_size": 16,
    "task.dropout": 0.1,
    "optimizer.learning_rate": 5e-5,
    "optimizer.head_rate": None,
    "optimizer.schedule": "cosine",
    "optimizer.warmup": 0.1,
    "optimizer.final_rate": 1e-6,
}
_PAPER_NER = {"train.epochs": 25.0, "optimizer.learning_rate": 1e-5, "optimizer.head_rate": 1e-3}


def _recipe(config: TwoTowerArchitecture, task: str, head: str) -> Recipe:
    """Returns the settings of Baevski et al. (2019) for a model that has their query, or ours."""
    is_pooled = task in ("classify", "regress")
    if config.query == "residual":
        # Pretraining gives the special tokens nothing to sum up, and never shows a pair.
        return (
            Recipe({"task.head": "mean"}, description="task.head=mean") if is_pooled else Recipe()
        )
    if is_pooled:
        return Recipe(_PAPER_FINE_TUNING | _PAPER_GLUE, (3e-5, 5e-5, 1e-4))
    return Recipe(_PAPER_FINE_TUNING | _PAPER_NER) if head == "crf" else Recipe()


FAMILY = Family(
    title="two_tower",
    architecture=TwoTowerArchitecture,
    encoder=TwoTower,
    word_head=TwoTowerWordHead,
    template="cls0* A0 cls0* | cls0* A0 sep0* B1 cls1*",
    objectives=("cloze", "bilm", "triplet"),
    positions=POSITIONS,
    multiply_adds=_multiply_adds,
    keys=("model.qk_norm", "model.characters", "model.cutoffs"),
    recipe=_recipe,
)
