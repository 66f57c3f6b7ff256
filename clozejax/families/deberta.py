"""DeBERTa-v2 and v3 (He et al., 2021): BERT, in whose attention a query's and a key's content are
each also scored against a vector for the distance between them."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from clozejax.families.bert import BertArchitecture, BertWords
from clozejax.families.deberta_names import DEBERTA
from clozejax.families.family import Encoder, Family, Work, plain_products
from clozejax.layers.architecture import Batch, Features
from clozejax.layers.attention import Disentangled
from clozejax.layers.basic import ACTIVATIONS, Layer, Pooler, einsum
from clozejax.layers.dropout import Seeds, branch, dropout
from clozejax.layers.positions import by_distance
from clozejax.layers.stack import Stack
from clozejax.layers.streams import geometry_of, places_of


@dataclasses.dataclass(frozen=True)
class DebertaArchitecture(BertArchitecture):
    """The defaults are v3's."""

    token_types: int = 0
    pooler_activation: str = "gelu"
    absolute: bool = False
    """Learned positions are added to the embeddings too."""
    relative: bool = True
    terms: str = "c2p p2c"
    buckets: int = 256
    """In each direction. With 0, every distance below `max_distance` has its own vector."""
    max_distance: int = 512
    distance_norm: bool = True
    shared_keys: bool = True
    """The distances go through the same projections as the content."""
    convolution: int = 0
    """The positions in v2's convolution over the embeddings, which joins the first block's."""
    convolution_activation: str = "tanh"

    @property
    def limit(self) -> int | None:
        return self.max_positions if self.absolute else None

    @property
    def score_terms(self) -> int:
        return 1 + len(self.terms.split())

    @property
    def span(self) -> int:
        """Half of the rows in the table of distances."""
        return self.buckets or self.max_distance


def _rows(shape: DebertaArchitecture, length: Any) -> np.ndarray:
    """The table's row for each distance that a row of this length can have."""
    farthest = 2 * max(shape.max_distance, shape.span)
    if not jax.export.is_symbolic_dim(length):
        farthest = min(farthest, length - 1)
    distances = np.arange(-farthest, farthest + 1)
    if exact := shape.buckets // 2:
        octaves = np.log(np.maximum(abs(distances), exact) / exact)
        far = exact + np.ceil(octaves / np.log((shape.max_distance - 1) / exact) * (exact - 1))
        distances = np.where(abs(distances) <= exact, distances, np.sign(distances) * far)
    return (distances.astype(int) + shape.span).clip(0, 2 * shape.span - 1)


class Convolution(Layer):
    """Its neighbours are those that a position may attend to, so packing and streams hold."""

    architecture: DebertaArchitecture

    @nn.compact
    def __call__(self, x_BLD: jax.Array, visible_BLL: jax.Array, places_BL: jax.Array) -> jax.Array:
        size, width = self.architecture.convolution, self.architecture.width
        kernel_SDD = self.param("kernel", nn.initializers.normal(0.02), (size, width, width))
        offsets_BLL = places_BL[:, None] - places_BL[:, :, None] + size // 2
        picks_BSLL = visible_BLL[:, None] & (
            offsets_BLL[:, None] == jnp.arange(size)[:, None, None]
        )
        around_BLSD = einsum("bsqk,bkd->bqsd", picks_BSLL.astype(x_BLD.dtype), x_BLD)
        y_BLD = einsum("bqsd,sde->bqe", around_BLSD, kernel_SDD.astype(x_BLD.dtype))
        return y_BLD + self.param("bias", nn.initializers.zeros, (width,)).astype(x_BLD.dtype)


class Deberta(Encoder):
    architecture: DebertaArchitecture

    @nn.compact
    def __call__(self, batch: Batch, seeds_B: Seeds = None, all_layers: bool = False) -> Features:
        shape, places_BL = self.architecture, places_of(batch)
        x_BLD = self.embedded(batch, shape.absolute)
        if shape.embedding_width:
            x_BLD = self.dense(shape.width, "embedding_projection", bias=False)(x_BLD)
        x_BLD = dropout(self.norm("embedding_norm")(x_BLD), shape.dropout, branch(seeds_B, 0))

        geometry, after_first = geometry_of(batch, None), None
        if shape.relative:
            geometry = geometry.replace(disentangled=self._distances(places_BL))
        if shape.convolution:
            local_BLD = self.part(Convolution, "convolution")(
                x_BLD, geometry.visible_BQK, places_BL
            )
            local_BLD = dropout(local_BLD, shape.dropout, branch(seeds_B, 2))
            norm = self.norm("convolution_norm")

            def after_first(first_BLD: jax.Array) -> jax.Array:
                return norm(first_BLD + ACTIVATIONS[shape.convolution_activation](local_BLD))

        x_BLD, layers, _ = self.part(Stack, "stack")(
            x_BLD, geometry, branch(seeds_B, 1), all_layers, after_first=after_first
        )
        return Features(x_BLD, self.part(Pooler, "pooler")(x_BLD, batch["pool_positions"]), layers)

    @nn.nowrap
    def _distances(self, places_BL: jax.Array) -> Disentangled:
        """The vectors have no dropout, since a mask that rows share would depend on the mesh."""
        shape = self.architecture
        rows = _rows(shape, places_BL.shape[1])
        # In a short row, projecting the whole table would cost more than the tokens do.
        table_RD = self.table("distance_embedding", 2 * shape.span)[rows.min() : rows.max() + 1]
        if shape.distance_norm:
            table_RD = self.norm("distance_embedding_norm")(table_RD)
        rows_BQK = by_distance(rows - rows.min(), places_BL)
        return Disentangled(table_RD, rows_BQK, tuple(shape.terms.split()), not shape.shared_keys)


def _products(shape: DebertaArchitecture, work: Work) -> float:
    """Projecting the distances is left out: a batch does that once, whatever its rows."""
    distances = shape.relative * (shape.score_terms - 1) * 2 * min(shape.span, work.length)
    extra = shape.layers * distances * shape.width + shape.convolution * shape.width**2
    return plain_products(shape, work, work.keys) + (1 + work.queries) * extra


FAMILY = Family(
    title="DeBERTa",
    shape=DebertaArchitecture,
    encoder=Deberta,
    word_head=BertWords,
    template=DEBERTA.template,
    objectives=("masked", "streams"),
    positions=("relative",),
    products=_products,
    published={"deberta-v2": DEBERTA},
)
