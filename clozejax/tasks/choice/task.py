"""Multiple choice: each option is paired with the context and gets a score."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from clozejax.layers.architecture import Batch, Features, Params
from clozejax.layers.dropout import Seeds, branch
from clozejax.problem import Term
from clozejax.tasks.choice.reader import ChoiceExample, ChoiceReader
from clozejax.tasks.heads import Head, PooledHead
from clozejax.tasks.metrics import Metrics, Report
from clozejax.tasks.packing import slots_of
from clozejax.tasks.task import (
    Instance,
    Outputs,
    Prediction,
    Task,
    TaskDefaults,
    is_example,
    sum_losses,
    token_ids,
    truncate,
)
from clozejax.text.template import Row, stack_rows
from clozejax.text.tokenizer import Tokenizer


class ChoiceMetrics(Metrics["Choice", ChoiceExample]):
    names = ("accuracy",)

    def compute(
        self, examples: Sequence[ChoiceExample], predictions: Sequence[Prediction]
    ) -> Report:
        pairs = zip(examples, predictions, strict=True)
        return {"accuracy": sum(a.label == b["label"] for a, b in pairs) / len(examples)}


class _Question(NamedTuple):
    pairs: list[list[np.ndarray]]
    """The context's tokens with those of each option."""
    most_options: int
    target: int


def _option_logits(logits_BO1: jax.Array, batch: Batch) -> jax.Array:
    return jnp.where(is_example(batch), logits_BO1[..., 0], -1e9)


class Choice(Task[ChoiceExample]):
    """A row of a batch is one question, and its arrays have a further axis O for the options."""

    reader = ChoiceReader
    metrics = ChoiceMetrics
    heads: ClassVar[Mapping[str, type[Head]]] = {"linear": PooledHead}
    defaults = TaskDefaults(preset={"train.batch_size": 16})
    num_outputs, num_texts = 1, 2

    def encode(self, tokenizer: Tokenizer, examples: Sequence[ChoiceExample]) -> list[Instance]:
        encoded = token_ids(tokenizer, examples)
        whole = [[[context, option] for option in options] for context, *options in encoded]
        most, instances = max(map(len, whole), default=0), []
        for index, pairs in enumerate(truncate(self.template, whole, self.settings.max_length)):
            question = _Question(pairs, most, examples[index].label or 0)
            instances.append(Instance(index, max(map(self.template.length, pairs)), question))
        return instances

    def row(self, inputs: _Question, length: int) -> Row:
        options = [self.template.pad(self.template.lay_out(ids), length) for ids in inputs.pairs]
        target = np.array(inputs.target, np.int32)
        return stack_rows(options, inputs.most_options) | {"target": target}

    def features(self, params: Params, batch: Batch, seeds_B: Seeds) -> Features:
        """Encodes each option as a row. With packing, a sequence has one option of each slot."""
        (rows, options), slots = batch["tokens"].shape[:2], slots_of(batch)

        def flat(x_BO: jax.Array) -> jax.Array:
            x_RSO = x_BO.reshape(-1, slots, *x_BO.shape[1:])
            return x_RSO.swapaxes(1, 2).reshape(-1, *x_BO.shape[2:])

        by_option = {k: flat(x) for k, x in batch.items() if k not in ("target", "packed")}
        if "packed" in batch:
            by_option["packed"] = jnp.repeat(batch["packed"], options, 0)
        if isinstance(seeds_B, jax.Array):
            seeds_B = flat(branch(seeds_B[:, None], jnp.arange(options)))  # type: ignore[arg-type]
        features = super().features(params, by_option, seeds_B)
        pooled_ROSD = features.pooled.reshape(rows // slots, options, slots, -1)
        return features.replace(pooled=pooled_ROSD.swapaxes(1, 2).reshape(rows, options, -1))

    def loss_term(self, logits: jax.Array, batch: Batch) -> Term:
        logits_BO = _option_logits(logits, batch)
        losses_B = optax.softmax_cross_entropy_with_integer_labels(logits_BO, batch["target"])
        return sum_losses(losses_B, is_example(batch)[:, 0])

    def outputs(self, logits: jax.Array, batch: Batch) -> jax.Array:
        return jax.nn.softmax(_option_logits(logits, batch))

    def decode(self, example: ChoiceExample, outputs: Outputs) -> Prediction:
        probabilities = outputs[0][1][: len(example.texts) - 1]
        return {"label": int(probabilities.argmax()), "probabilities": probabilities.tolist()}

    def csv_cells(self, prediction: Prediction) -> Prediction:
        probability = round(max(prediction["probabilities"]), 6)
        return {"label": prediction["label"], "probability": probability}
