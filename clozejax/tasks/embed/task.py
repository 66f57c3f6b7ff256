"""Vectors for search: texts that belong together learn to be nearer than the rest of a batch.

A row packs the texts of one example, and the axis S is its slots. The data's form picks the loss.
"""

import collections
import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from clozejax.errors import InputError, require
from clozejax.layers.architecture import Batch, Params
from clozejax.layers.basic import einsum
from clozejax.layers.dropout import Seeds, branch, dropout
from clozejax.layers.pooling import pool_marked
from clozejax.problem import Term
from clozejax.retrieval.metrics import ranking_metrics
from clozejax.retrieval.neighbours import Nearest
from clozejax.tasks.embed import reader as related
from clozejax.tasks.embed.reader import form_of, text_key
from clozejax.tasks.heads import Head
from clozejax.tasks.labels.spellings import label_key
from clozejax.tasks.reader import Columns, Item, input_key
from clozejax.tasks.regress import correlations
from clozejax.tasks.settings import TaskSettings
from clozejax.tasks.task import Answered, Instance, Prediction, Task
from clozejax.text.pooling_config import PoolingConfig
from clozejax.text.template import Row, stack_rows
from clozejax.text.tokenizer import Tokenizer

# Cosines are multiplied by this to make logits.
_SCALE = 20.0
_NEVER = -1e9
_DEPTH = 100
_METRICS = {
    "pairs": ("ndcg@10", "mrr", "recall"),
    "grades": ("spearman", "pearson"),
    "classes": ("accuracy",),
}


class NoHead(Head):
    pooled: ClassVar[bool | None] = None
    dropout_rate: ClassVar[float] = 0.0


def _contrast(logits_BC: jax.Array, wanted_BC: jax.Array, rivals_BC: jax.Array) -> Term:
    """A softmax of each wanted candidate against the row's rivals. A row counts once."""
    rivals_B1 = jax.nn.logsumexp(jnp.where(rivals_BC, logits_BC, _NEVER), 1, keepdims=True)
    losses_B = jnp.where(wanted_BC, jax.nn.softplus(rivals_B1 - logits_BC), 0).sum(1)
    return Term((losses_B / jnp.maximum(wanted_BC.sum(1), 1)).sum(), wanted_BC.any(1).sum())


def _pairs_term(vectors_BSD: jax.Array, batch: Batch) -> Term:
    """Each anchor picks its positive from all the positives and negatives of the batch."""
    ids_BS, (rows, slots, width) = batch["text_ids"], vectors_BSD.shape
    anchors_B1, ids_C = ids_BS[:, :1], ids_BS[:, 1:].ravel()
    logits_BC = einsum("bd,cd->bc", vectors_BSD[:, 0], vectors_BSD[:, 1:].reshape(-1, width))
    own_BC = (jnp.arange(rows)[:, None] * (slots - 1) == jnp.arange(len(ids_C))) & (anchors_B1 > 0)
    # No rival is the anchor again, or a copy of a positive that any row gives this anchor.
    same_BB, copies_BC = (
        x.astype(float) for x in (anchors_B1 == anchors_B1.T, ids_BS[:, 1:2] == ids_C)
    )
    friends_BC = (einsum("ab,bc->ac", same_BB, copies_BC) > 0) | (anchors_B1 == ids_C)
    return _contrast(_SCALE * logits_BC, own_BC, (ids_C > 0) & ~friends_BC)


def _classes_term(vectors_BSD: jax.Array, batch: Batch) -> Term:
    """Each text picks every other of its class from among those of the other classes."""
    ids_B, vectors_BD = batch["text_ids"][:, 0], vectors_BSD[:, 0]
    others_BB = (ids_B[:, None] != ids_B) & (ids_B[:, None] > 0) & (ids_B > 0)
    alike_BB = batch["kin"][:, None] == batch["kin"]
    logits_BB = _SCALE * einsum("ad,bd->ab", vectors_BD, vectors_BD)
    return _contrast(logits_BB, others_BB & alike_BB, others_BB & ~alike_BB)


def _grades_term(vectors_BSD: jax.Array, batch: Batch) -> Term:
    """CoSENT: a pair should have a higher cosine than each pair with a lower grade."""
    logits_B = _SCALE * (vectors_BSD[:, 0] * vectors_BSD[:, 1]).sum(-1)
    used_B = batch["used"][:, 0]
    lower_BB = (batch["grade"] < batch["grade"][:, None]) & used_B & used_B[:, None]
    faults_BB = jnp.where(lower_BB, logits_B - logits_B[:, None], _NEVER)
    return Term(jax.nn.softplus(jax.nn.logsumexp(faults_BB)) * used_B.sum(), used_B.sum())


class Embed(Task):
    """It pools and prompts as its model's `pooling` says, and has no weights of its own."""

    format = related.RELATED
    heads: ClassVar[dict[str, type[Head]]] = {"none": NoHead}
    keys = ("task.query_prompt", "task.document_prompt")
    coupled = True
    fewest_held_out = 8

    @classmethod
    def pooling_of(
        cls, start: PoolingConfig | None, asked: PoolingConfig, first: Item
    ) -> PoolingConfig:
        prompts = {name: text for name, text in asked.prompts.items() if text}
        start = (start or PoolingConfig(asked.max_length)).with_prompts(prompts)
        start.check()
        # Where no text is a query, all are read alike, and `embed` must read them so too.
        is_default = "query" in prompts and not related.asks(first)
        return dataclasses.replace(
            start,
            max_length=max(start.max_length, asked.max_length),
            normalize=True,
            default_prompt_name="query" if is_default else start.default_prompt_name,
            similarity_fn_name="cosine",
        )

    @classmethod
    def fit(cls, settings: TaskSettings, items: Sequence[Item]) -> TaskSettings:
        require(not settings.frozen, "With task.frozen, embed would have nothing to train.")
        return settings

    @classmethod
    def columns_of(cls, items: Sequence[Item]) -> Columns:
        return items[0].detail

    @classmethod
    def split_keys(cls, items: Sequence[Item]) -> list[list[Hashable]]:
        """Keeps an anchor's examples together, and a pair with its reverse.

        Texts with classes go in twos of one class, so that each has a neighbour to find.
        """
        anchors = [input_key(item.texts[0]) for item in items]
        others: list[Hashable] = []
        if form_of(items) == "classes":
            seen: dict[str, dict[str, int]] = collections.defaultdict(dict)
            for item, anchor in zip(items, anchors, strict=True):
                texts = seen[label := label_key(item.gold)]
                others.append((label, texts.setdefault(anchor, len(texts)) // 2))
        else:
            others += [frozenset(map(input_key, item.texts[:2])) for item in items]
        return [[anchor, other] for anchor, other in zip(anchors, others, strict=True)]

    @property
    def _pooling(self) -> PoolingConfig:
        return self.pooling or PoolingConfig(self.settings.max_length)

    def instances(self, tokenizer: Tokenizer, items: Sequence[Item]) -> list[Instance]:
        pooling, length = self._pooling, self.settings.max_length
        pooling.check()

        def with_roles(item: Item) -> list[tuple[str, str]]:
            roles = ("query", "document") if related.asks(item) else ("", "")
            return [(roles[at > 0], text) for at, text in enumerate(item.texts)]

        rows = list(map(with_roles, items))
        laid_out: dict[tuple[str, str], Any] = {}
        distinct = dict.fromkeys(text for row in rows for text in row)
        for role in {role for role, _ in distinct}:
            texts = [text for its_role, text in distinct if its_role == role]
            prompt = pooling.prompt_for(role) if role else pooling.prompt
            cut_to = pooling.length_for(role, length)
            examples = pooling.examples(tokenizer, self.template, texts, prompt, cut_to)
            laid_out |= {(role, text): x for text, x in zip(texts, examples, strict=True)}

        numbers: dict[str, int] = collections.defaultdict(lambda: len(numbers) + 1)
        # Ranks, since float32 could not tell all grades apart.
        golds = [label_key(x.gold) if len(x.texts) == 1 else x.gold for x in items]
        ranks = {gold: at for at, gold in enumerate(sorted(set(golds) - {None}))}
        slots, instances = max(map(len, rows), default=0), []
        for at, (row, gold) in enumerate(zip(rows, golds, strict=True)):
            ids = [numbers[text_key(text)] for _, text in row] + [0] * (slots - len(row))
            fields: dict[str, Any] = {"text_ids": ids}
            if gold is not None:
                fields["kin" if len(row) == 1 else "grade"] = ranks[gold]
            parts = [laid_out[text] for text in row]
            size = sum(len(example) for example, _ in parts)
            instances.append(Instance(at, size, (parts, fields), fields.get("kin")))
        return instances

    def row(self, parts: Any, length: int) -> Row:
        texts, fields = parts
        row = self.template.pack([example for example, _ in texts], length, len(fields["text_ids"]))
        row |= {name: np.array(x, np.int32) for name, x in fields.items()}
        marked, start = np.zeros(length, bool), 0
        for example, pooled in texts:
            marked[start + pooled.start : start + pooled.stop] = True
            start += len(example)
        return row | {"marked": marked, "used": row["text_ids"] > 0}

    @property
    def outputs(self) -> int:
        return self._pooling.truncate_dim or self.encoder.architecture.width

    def is_trainable(self, part: str) -> bool:
        return part != "pooler" and super().is_trainable(part)

    def init(self, key: jax.Array) -> Params:
        return dict(self.encoder.init(key, stack_rows([self.sample()]))["params"])

    def logits(self, params: Params, batch: Batch, seeds_B: Seeds = None) -> jax.Array:
        """[B, S, D], of length 1. An empty slot is 0."""
        x_BLD = self.features(params, batch, seeds_B).tokens.astype(jnp.float32)
        x_BSD = pool_marked(x_BLD, batch, self._pooling.pool)[..., : self.outputs]
        x_BSD = jnp.where(batch["used"][..., None], x_BSD, 0)
        x_BSD = dropout(x_BSD, self.dropout, branch(seeds_B, 99))
        return x_BSD * jax.lax.rsqrt((x_BSD**2).sum(-1, keepdims=True) + 1e-12)

    def loss_term(self, scores: jax.Array, batch: Batch) -> Term:
        if "kin" in batch:
            return _classes_term(scores, batch)
        return (_grades_term if "grade" in batch else _pairs_term)(scores, batch)

    def decode(self, item: Item, answered: Answered) -> Prediction:
        if len(item.texts) < 2:
            raise InputError(
                f"{item.record.where}: is one text, and this model predicts how alike two are. "
                "For vectors use `embed`, and for the nearest documents `search`."
            )
        vectors_SD = answered[0][1]
        return {"score": float(vectors_SD[0] @ vectors_SD[1])}

    def verdict(self, item: Item, answered: Answered) -> Prediction:
        return {"vectors": answered[0][1][: len(item.texts)]}

    @property
    def metrics(self) -> tuple[str, ...]:
        return tuple(name for names in _METRICS.values() for name in names)

    def metrics_of(self, items: Sequence[Item]) -> tuple[str, ...]:
        return _METRICS[form_of(items)]

    def measure(self, items: Sequence[Item], predictions: Sequence[Prediction]) -> dict[str, Any]:
        vectors, form = [found["vectors"] for found in predictions], form_of(items)
        if form == "grades":
            return correlations([item.gold for item in items], [a @ b for a, b in vectors])
        return (_retrieval if form == "pairs" else _neighbours)(items, vectors)


def _retrieval(items: Sequence[Item], vectors: Sequence[np.ndarray]) -> dict[str, Any]:
    """Each anchor searches all the positives and negatives, but for its own text."""
    queries: dict[str, np.ndarray] = {}
    documents: dict[str, np.ndarray] = {}
    judgments: dict[str, dict[str, int]] = collections.defaultdict(dict)
    for item, own in zip(items, vectors, strict=True):
        anchor, *others = map(text_key, item.texts)
        queries[anchor], judgments[anchor][others[0]] = own[0], 1
        documents |= dict(zip(others, own[1:], strict=True))
    names, run = list(documents), {}
    best = Nearest(np.stack([*queries.values()]), _DEPTH).add(np.stack([*documents.values()]))
    for query, scores, indices in zip(queries, best.scores_QK, best.indices_QK, strict=True):
        run[query] = {names[at]: x for at, x in zip(indices, scores.tolist(), strict=True)}
        if query not in judgments[query]:
            run[query].pop(query, None)
    return {"queries": len(run)} | ranking_metrics(run, judgments, first_stage=True)


def _neighbours(items: Sequence[Item], vectors: Sequence[np.ndarray]) -> dict[str, Any]:
    """Of the texts that are not alone in their class: how often the nearest other is in it too."""
    distinct = {
        text_key(x.texts[0]): (label_key(x.gold), v[0]) for x, v in zip(items, vectors, strict=True)
    }
    labels, texts_ND = map(np.array, zip(*distinct.values(), strict=True))
    _, classes_N, counts = np.unique(labels, return_inverse=True, return_counts=True)
    asked_Q = np.flatnonzero(counts[classes_N] > 1)
    found_QK = Nearest(texts_ND[asked_Q], 2).add(texts_ND).indices_QK
    right = [
        classes_N[a if a != at else b] == classes_N[at]
        for at, (a, b) in zip(asked_Q, found_QK, strict=True)
    ]
    return {"queries": len(right), "accuracy": float(sum(right) / max(len(right), 1))}
