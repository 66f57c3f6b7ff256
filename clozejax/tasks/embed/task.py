"""Vectors for search: texts that belong together learn to be nearer than the rest of a batch.

One sequence packs all the texts of an example, and the axis S is its slots for them.
"""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from clozejax.errors import InputError, require
from clozejax.layers.architecture import Batch, Params
from clozejax.layers.dropout import Seeds, branch, dropout
from clozejax.layers.pooling import marked_by_text, pool
from clozejax.problem import Term
from clozejax.tasks.embed.example import EmbedExample, text_key
from clozejax.tasks.embed.losses import classes_loss, grades_loss, pairs_loss
from clozejax.tasks.embed.metrics import EmbedMetrics
from clozejax.tasks.embed.reader import EmbedReader
from clozejax.tasks.heads import Head
from clozejax.tasks.labels.vocabulary import label_key
from clozejax.tasks.settings import TaskSettings
from clozejax.tasks.task import Instance, Outputs, Prediction, Task, TaskDefaults
from clozejax.text.pooling_config import PoolingConfig
from clozejax.text.template import Row, TokenSequence, stack_rows
from clozejax.text.tokenizer import Tokenizer


class NoHead(Head):
    pooled: ClassVar[bool | None] = None
    is_light: ClassVar[bool] = True
    dropout_rate: ClassVar[float] = 0.0


class _Texts(NamedTuple):
    sequences: list[tuple[TokenSequence, range]]
    """Each text's tokens, with the positions to pool."""
    fields: dict[str, Any]
    """`text_ids`, which are equal for duplicates; and a `class_id` or a `grade` if it has one."""


def _with_roles(example: EmbedExample) -> list[tuple[str, str]]:
    first, *others = example.texts
    query, document = ("query", "document") if example.has_query else ("", "")
    return [(query, first), *((document, text) for text in others)]


class Embed(Task[EmbedExample]):
    """It pools and prompts as its model's `pooling` says, and has no weights of its own."""

    reader = EmbedReader
    metrics = EmbedMetrics
    heads: ClassVar[Mapping[str, type[Head]]] = {"none": NoHead}
    defaults = TaskDefaults(keys=("task.query_prompt", "task.document_prompt"))
    coupled = True

    @classmethod
    def configure(cls, settings: TaskSettings, examples: Sequence[EmbedExample]) -> TaskSettings:
        require(not settings.frozen, "With task.frozen, embed would have nothing to train.")
        return settings

    @classmethod
    def configure_pooling(
        cls, start: PoolingConfig | None, asked: PoolingConfig, first: EmbedExample
    ) -> PoolingConfig:
        prompts = {name: text for name, text in asked.prompts.items() if text}
        start = (start or PoolingConfig(asked.max_length)).with_prompts(prompts)
        start.check()
        # Where no text is a query, all are read alike, and `embed` must read them so too.
        is_default = "query" in prompts and not first.has_query
        return dataclasses.replace(
            start,
            max_length=max(start.max_length, asked.max_length),
            normalize=True,
            default_prompt_name="query" if is_default else start.default_prompt_name,
            similarity_fn_name="cosine",
        )

    @property
    def _pooling(self) -> PoolingConfig:
        return self.pooling or PoolingConfig(self.settings.max_length)

    @property
    def num_outputs(self) -> int:
        return self._pooling.truncate_dim or self.encoder.architecture.width

    def _tokenise(
        self, tokenizer: Tokenizer, texts: Sequence[tuple[str, str]]
    ) -> dict[tuple[str, str], tuple[TokenSequence, range]]:
        """Tokenises each distinct text once for each role that it has, with that role's prompt."""
        pooling, distinct = self._pooling, dict.fromkeys(texts)
        sequences: dict[tuple[str, str], tuple[TokenSequence, range]] = {}
        pooling.check()
        for role in {role for role, _ in distinct}:
            keys = [key for key in distinct if key[0] == role]
            prompt = pooling.prompt_for(role) if role else pooling.prompt
            length = pooling.length_for(role, self.settings.max_length)
            encoded = pooling.examples(
                tokenizer, self.template, [x for _, x in keys], prompt, length
            )
            sequences |= dict(zip(keys, encoded, strict=True))
        return sequences

    def encode(self, tokenizer: Tokenizer, examples: Sequence[EmbedExample]) -> list[Instance]:
        rows = list(map(_with_roles, examples))
        tokenised = self._tokenise(tokenizer, [text for row in rows for text in row])
        text_ids: dict[str, int] = collections.defaultdict(lambda: len(text_ids) + 1)
        # Grades become their ranks, since float32 could not tell all of them apart.
        labels: list[Any] = [label_key(x.label) if len(x.texts) == 1 else x.grade for x in examples]
        ranks = {label: rank for rank, label in enumerate(sorted(set(labels) - {None}))}
        slots, instances = max(map(len, rows), default=0), []
        for index, (row, label) in enumerate(zip(rows, labels, strict=True)):
            ids = [text_ids[text_key(text)] for _, text in row] + [0] * (slots - len(row))
            fields: dict[str, Any] = {"text_ids": ids}
            if label is not None:
                fields["class_id" if len(row) == 1 else "grade"] = ranks[label]
            texts = _Texts([tokenised[text] for text in row], fields)
            length = sum(len(sequence) for sequence, _ in texts.sequences)
            instances.append(Instance(index, length, texts, fields.get("class_id")))
        return instances

    def row(self, inputs: _Texts, length: int) -> Row:
        sequences = [sequence for sequence, _ in inputs.sequences]
        row = self.template.pack(sequences, length, len(inputs.fields["text_ids"]))
        row |= {name: np.array(values, np.int32) for name, values in inputs.fields.items()}
        marked, start = np.zeros(length, bool), 0
        for sequence, pooled in inputs.sequences:
            marked[start + pooled.start : start + pooled.stop] = True
            start += len(sequence)
        return row | {"marked": marked, "used": row["text_ids"] > 0}

    def is_trainable(self, part: str) -> bool:
        return part != "pooler" and super().is_trainable(part)

    def init(self, key: jax.Array) -> Params:
        return dict(self.encoder.init(key, stack_rows([self.sample_row()]))["params"])

    def logits(self, params: Params, batch: Batch, seeds_B: Seeds = None) -> jax.Array:
        """Returns the vectors [B, S, D], of length 1. That of an empty slot is 0."""
        x_BLD = self.features(params, batch, seeds_B).tokens.astype(jnp.float32)
        x_BSD = pool(x_BLD, marked_by_text(batch), self._pooling.pool)[..., : self.num_outputs]
        x_BSD = jnp.where(batch["used"][..., None], x_BSD, 0)
        x_BSD = dropout(x_BSD, self.dropout, branch(seeds_B, 99))
        return x_BSD * jax.lax.rsqrt((x_BSD**2).sum(-1, keepdims=True) + 1e-12)

    def loss_term(self, logits: jax.Array, batch: Batch) -> Term:
        if "class_id" in batch:
            return classes_loss(logits, batch)
        return grades_loss(logits, batch) if "grade" in batch else pairs_loss(logits, batch)

    def decode(self, example: EmbedExample, outputs: Outputs) -> Prediction:
        if len(example.texts) < 2:
            raise InputError(
                f"{example.record.where}: is one text, and this model predicts how alike two are. "
                "For vectors use `embed`, and for the nearest documents `search`."
            )
        vectors_SD = outputs[0][1]
        return {"score": float(vectors_SD[0] @ vectors_SD[1])}
