"""Ranking documents for a query: a cross-encoder, or kernel pooling over frozen features."""

import collections
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from clozejax.errors import InputError
from clozejax.layers.architecture import Batch, Features
from clozejax.layers.basic import einsum
from clozejax.layers.dropout import Seeds
from clozejax.problem import Term
from clozejax.retrieval.metrics import ranking_metrics
from clozejax.tasks.heads import Head, PooledHead
from clozejax.tasks.rank import reader as candidates
from clozejax.tasks.reader import Item, input_key
from clozejax.tasks.settings import TaskSettings
from clozejax.tasks.task import (
    Answered,
    Instance,
    Prediction,
    Task,
    Writer,
    in_use,
    pieces_of,
)
from clozejax.text.template import Row
from clozejax.text.tokenizer import Tokenizer

# One narrow kernel for near-identical vectors, and ten that tile the range of a cosine.
_CENTRES = np.array([1.0, *np.linspace(0.9, -0.9, 10)], np.float32)
_WIDTHS = np.array([0.02] + [0.1] * 10, np.float32)
_LONGEST_QUERY = 64


class KernelPooling(Head):
    """Counts, for each token of the query, the document's tokens at each level of similarity."""

    frozen: ClassVar[bool] = True

    @nn.compact
    def __call__(self, features: Features, batch: Batch, seeds_B: Seeds) -> jax.Array:
        x_BLD = self.tokens(features).astype(jnp.float32)
        x_BLD *= jax.lax.rsqrt((x_BLD**2).sum(-1, keepdims=True) + 1e-12)
        in_query_BL, in_document_BL = (batch["real"] & (batch["segment_ids"] == n) for n in (1, 2))
        asked = min(x_BLD.shape[1], _LONGEST_QUERY + 2)
        cosines_B1QK = einsum("bqd,bkd->bqk", x_BLD[:, :asked], x_BLD)[:, None]
        near_BCQK = jnp.exp(
            -0.5 * ((cosines_B1QK - _CENTRES[:, None, None]) / _WIDTHS[:, None, None]) ** 2
        )
        counts_BCQ = jnp.where(in_document_BL[:, None, None], near_BCQK, 0).sum(-1)
        pooled_BC = jnp.where(in_query_BL[:, None, :asked], jnp.log1p(counts_BCQ), 0).sum(-1)
        pooled_BC /= jnp.maximum(in_query_BL.sum(-1, keepdims=True), 1)
        # The features are small and few, so they would learn slowly at a head's usual rate.
        return self.classifier(10 * (pooled_BC - pooled_BC.mean(-1, keepdims=True)), None)


def write_trec(_: TaskSettings, results: Iterable[tuple[Item, Prediction]]) -> Iterator[str]:
    run: dict[str, dict[str, float]] = collections.defaultdict(dict)
    for item, prediction in results:
        query, document, _ = item.detail
        if not re.fullmatch(r"\S+ \S+", f"{query} {document}"):
            raise InputError(f"{item.record.where}: a run needs a query_id and a doc_id, unspaced.")
        run[query][document] = prediction["score"]
    for query, scores in run.items():
        for rank, document in enumerate(candidates.trec_order(scores), 1):
            yield f"{query} Q0 {document} {rank} {scores[document]:.9g} clozejax"


class Rank(Task):
    """The score is the log-odds that the document is relevant."""

    format = candidates.CANDIDATES
    heads: ClassVar[dict[str, type[Head]]] = {"linear": PooledHead, "kernels": KernelPooling}
    writers: ClassVar[dict[str, Writer]] = {"trec": write_trec}
    echoed = ("query_id", "doc_id")
    takes_one_output = True
    preset: ClassVar[dict[str, Any]] = {"train.batch_size": 16, "data.depth": 30}

    @classmethod
    def fit(cls, settings: TaskSettings, items: Sequence[Item]) -> TaskSettings:
        if len({item.gold > 0 for item in items}) < 2:
            raise InputError("data.train needs both relevant documents and others (label 0).")
        return settings

    @classmethod
    def split_keys(cls, items: Sequence[Item]) -> list[list[Hashable]]:
        """Keeps a query's documents together."""
        return [[input_key(item.texts[0]), ("id", item.detail.query_id)] for item in items]

    @property
    def outputs(self) -> int:
        return 1

    @property
    def num_texts(self) -> int:
        return 2

    def instances(self, tokenizer: Tokenizer, items: Sequence[Item]) -> list[Instance]:
        pairs = [[ids] for ids in pieces_of(tokenizer, items)]
        # Apart, the two texts have one more marker than a pair has, at most.
        spare = int(self.settings.head == "kernels")
        return [
            Instance(at, self.template.length(ids) + spare, (ids, (items[at].gold or 0) > 0))
            for at, (ids,) in enumerate(self.truncated(pairs, spare))
        ]

    def row(self, parts: Any, length: int) -> Row:
        (query, document), relevant = parts
        if self.settings.head == "kernels":
            apart = [self.template.lay_out([ids]) for ids in (query[:_LONGEST_QUERY], document)]
            row = self.template.pack(apart, length)
        else:
            row = self.template.pad(self.template.lay_out([query, document]), length)
        return row | {"target": np.array(relevant, np.float32)}

    def loss_term(self, scores: jax.Array, batch: Batch) -> Term:
        losses_B = optax.sigmoid_binary_cross_entropy(scores[:, 0], batch["target"])
        return Term(jnp.where(in_use(batch), losses_B, 0).sum(), in_use(batch).sum())

    def decode(self, item: Item, answered: Answered) -> Prediction:
        ids = {name: item.record.fields.get(item.record.find([name]) or "") for name in self.echoed}
        return ids | {"score": self.activated(float(answered[0][1][0]))}

    @property
    def metrics(self) -> tuple[str, ...]:
        return "ndcg@20", "map", "mrr"

    def measure(self, items: Sequence[Item], predictions: Sequence[Prediction]) -> dict[str, Any]:
        run, first_stage, judgments = (collections.defaultdict(dict) for _ in range(3))  # type: ignore[var-annotated]
        for item, prediction in zip(items, predictions, strict=True):
            # Files that are measured together may each have a query 1.
            (name, document, grades), text = item.detail, item.texts[0]
            query = f"{name}\t{text}"
            run[query][document] = prediction["score"]
            if grades is None:
                judgments[query][document] = item.gold
            else:
                judgments[query] = grades
                first_stage[query][document] = item.record.fields["first_stage"]
        before = {"first_stage": ranking_metrics(first_stage, judgments)} if first_stage else {}
        return {"queries": len(run)} | ranking_metrics(run, judgments) | before
