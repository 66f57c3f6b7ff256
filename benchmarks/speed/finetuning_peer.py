"""Fine-tunes `transformers`' model on PyTorch, with the settings of one of our runs.

The peer gets our learning rates, schedule, dropout, decay and clipping. Its batches are sorted by
length and cut to their longest example, which is faster than its Trainer's random ones. It uses
fused AdamW, which has no counterpart of `optimizer.sparse`. Our scorer judges its outputs.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers

from clozejax.corpus.bucketed_batches import BucketedBatches
from clozejax.model.predicting import by_example, split_rows
from clozejax.runs.setup import TrainSetup
from clozejax.tasks.reader import Example
from clozejax.tasks.task import Instance

Batch = dict[str, np.ndarray]


def load_model(setup: TrainSetup) -> Any:
    task: Any = setup.problem
    auto: Any = transformers.AutoModelForSequenceClassification
    if setup.spec.task.name == "tag":
        auto = transformers.AutoModelForTokenClassification
    config = transformers.AutoConfig.from_pretrained(
        name := setup.spec.init_from.removeprefix("hf:")
    )
    config.num_labels = task.num_outputs
    config.attention_probs_dropout_prob = task.encoder.architecture.attention_dropout
    model = auto.from_pretrained(name, config=config)
    torch.nn.init.zeros_(model.classifier.weight)
    return model


def sorted_batches(
    setup: TrainSetup, instances: Sequence[Instance], seed: int | None
) -> BucketedBatches:
    """Batches the instances by their exact lengths."""
    task: Any = setup.problem
    return BucketedBatches(
        [instance.length for instance in instances],
        lambda index, length: task.row(instances[index].inputs, length),
        setup.spec.train.batch_size,
        seed,
    )


def batch_at(batches: BucketedBatches, step: int) -> Batch:
    """Returns the step's batch, with no row that is only padding."""
    return batches.at(step, range(len(batches.members(step))))


class Peer:
    """A model of `load_model`, or a compiled form of it, with its optimiser."""

    def __init__(self, setup: TrainSetup, model: Any) -> None:
        self._setup, self.model, settings = setup, model, setup.spec.optimizer
        self._is_tagger = setup.spec.task.name == "tag"
        weights: dict[tuple[float, float], list[Any]] = {}
        for name, weight in model.named_parameters():
            multiplier = settings.head_rate / settings.learning_rate if "classifier" in name else 1
            decay = settings.weight_decay if weight.ndim > 1 else 0.0
            weights.setdefault((multiplier, decay), []).append(weight)
        groups = [
            {"params": params, "lr_multiplier": multiplier, "weight_decay": decay}
            for (multiplier, decay), params in weights.items()
        ]
        self._optimizer = torch.optim.AdamW(groups, fused=True)

    def _logits(self, batch: Batch) -> Any:
        input_ids, mask = torch.tensor(batch["tokens"]).long(), torch.tensor(batch["segment_ids"])
        logits = self.model(input_ids=input_ids, attention_mask=mask > 0).logits
        if not self._is_tagger:
            return logits
        return logits[torch.arange(len(logits))[:, None], torch.tensor(batch["word_at"]).long()]

    def step(self, batch: Batch, learning_rate: float) -> None:
        for group in self._optimizer.param_groups:
            group["lr"] = learning_rate * group["lr_multiplier"]
        self.model.train()
        logits, targets = self._logits(batch), batch.get("target")
        if self._is_tagger:
            logits, targets = (
                logits[torch.tensor(batch["is_word"])],
                batch["tags"][batch["is_word"]],
            )
        torch.nn.functional.cross_entropy(logits, torch.tensor(targets).long()).backward()
        clip_norm = self._setup.spec.optimizer.clip_norm
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), clip_norm)
        self._optimizer.step()
        self._optimizer.zero_grad()

    @torch.no_grad()
    def evaluate(self, examples: Sequence[Example]) -> float:
        """Returns the run's metric, as our task decodes and scores the peer's outputs."""
        task: Any = self._setup.problem
        metrics, rows = task.metrics(task), dict[int, Any]()
        instances = task.encode(self._setup.model.tokenizer, examples)
        batches = sorted_batches(self._setup, instances, seed=None)
        self.model.eval()
        for step in range(batches.steps_per_epoch):
            logits = self._logits(batch_at(batches, step))
            outputs = logits.numpy()
            if self._is_tagger:
                outputs = logits.softmax(-1).numpy()
                outputs = np.dstack([outputs.argmax(-1), outputs.max(-1)])
            rows.update(split_rows(batches.members(step).tolist(), outputs))
        by_row = by_example(instances, len(examples), rows.items())
        predictions = list(map(metrics.decode, examples, by_row))
        return metrics.compute(examples, predictions)[self._setup.validator.metric]
