"""DeBERTa-v2 and v3 (He et al., 2021): BERT, in whose attention a query's and a key's content are
each also scored against a vector for the distance between them."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from clozejax.families.bert import BertArchitecture, BertWordHead
from clozejax.families.deberta_names import DEBERTA
from clozejax.families.family import Encoder, Family, Work, bert_multiply_adds
from clozejax.layers.architecture import Batch, Features
from clozejax.layers.attention import DisentangledPositions
from clozejax.layers.basic import ACTIVATIONS, Layer, Pooler, einsum
from clozejax.layers.dropout import Seeds, branch, dropout
from clozejax.layers.positions import by_distance
from clozejax.layers.stack import Stack
from clozejax.layers.streams import attention_inputs_of, positions_of


@dataclasses.dataclass(frozen=True)
class DebertaArchitecture(BertArchitecture):
    """DeBERTa's settings, with the defaults of v3."""

    token_types: int = 0
    pooler_activation: str = "gelu"
    absolute: bool = False
    """Whether learned absolute positions are also added to the embeddings."""
    relative: bool = True
    terms: str = "c2p p2c"
    buckets: int = 256
    """The buckets of distances in each direction. With 0, each distance has its own vector."""
    max_distance: int = 512
    distance_norm: bool = True
    shared_keys: bool = True
    """Whether the distances go through the same projections as the content."""
    convolution: int = 0
    """The kernel size of v2's convolution, whose output is added to the first block's."""
    convolution_activation: str = "tanh"

    @property
    def limit(self) -> int | None:
        return self.max_positions if self.absolute else None

    @property
    def attention_score_terms(self) -> int:
        return 1 + len(self.terms.split())

    @property
    def span(self) -> int:
        """Half the number of rows in the table of distances."""
        return self.buckets or self.max_distance


def _distance_indices(config: DebertaArchitecture, length: int) -> np.ndarray:
    """Returns the table's row for each distance that a sequence of this length can have."""
    farthest = 2 * max(config.max_distance, config.span)
    if not jax.export.is_symbolic_dim(length):
        farthest = min(farthest, length - 1)
    distances = np.arange(-farthest, farthest + 1)
    if exact := config.buckets // 2:
        log_ratio = np.log(np.maximum(abs(distances), exact) / exact)
        far = exact + np.ceil(log_ratio / np.log((config.max_distance - 1) / exact) * (exact - 1))
        distances = np.where(abs(distances) <= exact, distances, np.sign(distances) * far)
    return (distances.astype(int) + config.span).clip(0, 2 * config.span - 1)


class Convolution(Layer):
    """A 1-D convolution that obeys the attention mask, so it works with packing and streams."""

    architecture: DebertaArchitecture

    @nn.compact
    def __call__(self, x_BLD: jax.Array, mask_BLL: jax.Array, positions_BL: jax.Array) -> jax.Array:
        size, width = self.architecture.convolution, self.architecture.width
        kernel_SDD = self.param("kernel", nn.initializers.normal(0.02), (size, width, width))
        offsets_BLL = positions_BL[:, None] - positions_BL[:, :, None] + size // 2
        neighbours_BSLL = mask_BLL[:, None] & (
            offsets_BLL[:, None] == jnp.arange(size)[:, None, None]
        )
        windows_BLSD = einsum("bsqk,bkd->bqsd", neighbours_BSLL.astype(x_BLD.dtype), x_BLD)
        y_BLD = einsum("bqsd,sde->bqe", windows_BLSD, kernel_SDD.astype(x_BLD.dtype))
        return y_BLD + self.param("bias", nn.initializers.zeros, (width,)).astype(x_BLD.dtype)


class Deberta(Encoder):
    architecture: DebertaArchitecture

    @nn.compact
    def __call__(self, batch: Batch, seeds_B: Seeds = None, all_layers: bool = False) -> Features:
        config, positions_BL = self.architecture, positions_of(batch)
        x_BLD = self.embed(batch, config.absolute)
        if config.embedding_width:
            x_BLD = self.dense(config.width, "embedding_projection", bias=False)(x_BLD)
        x_BLD = dropout(self.norm("embedding_norm")(x_BLD), config.dropout, branch(seeds_B, 0))

        attention_inputs, after_first = attention_inputs_of(batch, None), None
        if config.relative:
            distances = self._distances(positions_BL, consecutive="stream_mask" not in batch)
            attention_inputs = attention_inputs.replace(disentangled=distances)
        if config.convolution:
            local_BLD = self.part(Convolution, "convolution")(
                x_BLD, attention_inputs.mask_BQK, positions_BL
            )
            local_BLD = dropout(local_BLD, config.dropout, branch(seeds_B, 2))
            norm = self.norm("convolution_norm")

            def after_first(first_BLD: jax.Array) -> jax.Array:
                return norm(first_BLD + ACTIVATIONS[config.convolution_activation](local_BLD))

        x_BLD, layers, _ = self.part(Stack, "stack")(
            x_BLD, attention_inputs, branch(seeds_B, 1), all_layers, after_first=after_first
        )
        return Features(x_BLD, self.part(Pooler, "pooler")(x_BLD, batch["pool_positions"]), layers)

    @nn.nowrap
    def _distances(self, positions_BL: jax.Array, consecutive: bool) -> DisentangledPositions:
        """Builds the relative position embeddings.

        They have no dropout, since a mask that the whole batch shares would depend on the mesh.
        """
        config = self.architecture
        indices = _distance_indices(config, positions_BL.shape[1])
        # For a short sequence, projecting the whole table would cost more than the tokens do.
        table_RD = self.table("distance_embedding", 2 * config.span)[
            indices.min() : indices.max() + 1
        ]
        if config.distance_norm:
            table_RD = self.norm("distance_embedding_norm")(table_RD)
        indices_BQK = by_distance(indices - indices.min(), positions_BL)
        return DisentangledPositions(
            table_RD, indices_BQK, tuple(config.terms.split()), not config.shared_keys, consecutive
        )


def _multiply_adds(config: DebertaArchitecture, work: Work) -> float:
    """Counts a token's multiply-adds, without the projection of distances that a batch shares."""
    distances = 0
    if config.relative:
        distances = (config.attention_score_terms - 1) * 2 * min(config.span, work.length)
    extra = config.layers * distances * config.width + config.convolution * config.width**2
    return bert_multiply_adds(config, work, work.keys) + (1 + work.queries) * extra


FAMILY = Family(
    title="DeBERTa",
    architecture=DebertaArchitecture,
    encoder=Deberta,
    word_head=BertWordHead,
    template=DEBERTA.template,
    objectives=("masked", "streams"),
    positions=("relative",),
    multiply_adds=_multiply_adds,
    published={"deberta-v2": DEBERTA},
)
