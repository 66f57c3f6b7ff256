"""Multiple choice: each option is paired with the context and gets a score."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax

from clozejax.layers.architecture import Batch, Features, Params
from clozejax.layers.dropout import Seeds, branch
from clozejax.problem import Term
from clozejax.tasks.choice import reader as choices
from clozejax.tasks.heads import Head, PooledHead
from clozejax.tasks.reader import Item, input_key
from clozejax.tasks.task import Answered, Instance, Prediction, Task, in_use, pieces_of
from clozejax.text.template import Row, stack_rows
from clozejax.text.tokenizer import Tokenizer


class Choice(Task):
    """A row is one question, and its arrays have a further axis O for the options."""

    format = choices.QUESTIONS
    heads: ClassVar[dict[str, type[Head]]] = {"linear": PooledHead}
    preset: ClassVar[dict[str, Any]] = {"train.batch_size": 16}

    @classmethod
    def split_keys(cls, items: Sequence[Item]) -> list[list[Hashable]]:
        """Keeps the questions about one passage together."""
        return [[input_key(item.texts[0])] for item in items]

    @property
    def outputs(self) -> int:
        return 1

    @property
    def num_texts(self) -> int:
        return 2

    def instances(self, tokenizer: Tokenizer, items: Sequence[Item]) -> list[Instance]:
        encoded = pieces_of(tokenizer, items)
        whole = [[[context, option] for option in options] for context, *options in encoded]
        most = max(map(len, whole), default=0)
        return [
            Instance(at, max(map(self.template.length, pairs)), (pairs, most, items[at].gold or 0))
            for at, pairs in enumerate(self.truncated(whole))
        ]

    def row(self, parts: Any, length: int) -> Row:
        pairs, most, target = parts
        options = [self.template.pad(self.template.lay_out(ids), length) for ids in pairs]
        return stack_rows(options, most) | {"target": np.array(target, np.int32)}

    def features(self, params: Params, batch: Batch, seeds_B: Seeds) -> Features:
        rows, options = batch["tokens"].shape[:2]
        flat = {k: x.reshape(-1, *x.shape[2:]) for k, x in batch.items() if k != "target"}
        if isinstance(seeds_B, jax.Array):
            seeds_B = jnp.ravel(branch(seeds_B[:, None], jnp.arange(options)))  # type: ignore[arg-type]
        features = super().features(params, flat, seeds_B)
        return dataclasses.replace(features, pooled=features.pooled.reshape(rows, options, -1))

    def _logits(self, scores_BO1: jax.Array, batch: Batch) -> jax.Array:
        return jnp.where(in_use(batch), scores_BO1[..., 0], -1e9)

    def loss_term(self, scores: jax.Array, batch: Batch) -> Term:
        logits_BO, asked_B = self._logits(scores, batch), in_use(batch)[:, 0]
        losses_B = optax.softmax_cross_entropy_with_integer_labels(logits_BO, batch["target"])
        return Term(jnp.where(asked_B, losses_B, 0).sum(), asked_B.sum())

    def answers(self, scores: jax.Array, batch: Batch) -> jax.Array:
        return jax.nn.softmax(self._logits(scores, batch))

    def decode(self, item: Item, answered: Answered) -> Prediction:
        odds = answered[0][1][: len(item.texts) - 1]
        return {"label": int(odds.argmax()), "probabilities": odds.tolist()}

    def cells(self, prediction: Prediction) -> Prediction:
        odds = prediction["probabilities"]
        return {"label": prediction["label"], "probability": round(max(odds), 6)}

    @property
    def metrics(self) -> tuple[str, ...]:
        return ("accuracy",)

    def measure(self, items: Sequence[Item], predictions: Sequence[Prediction]) -> dict[str, Any]:
        right = [
            item.gold == found["label"] for item, found in zip(items, predictions, strict=True)
        ]
        return {"accuracy": sum(right) / len(right)}
