"""Classification of a text or a pair, with one label or several."""

import dataclasses
import functools
import logging
import math
import re
from collections.abc import Sequence
from typing import Self

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpy.typing import ArrayLike

from clozejax.errors import InputError
from clozejax.layers.architecture import Batch, Params
from clozejax.problem import Term
from clozejax.tasks.classify.calibration import to_probabilities
from clozejax.tasks.classify.example import ClassExample
from clozejax.tasks.classify.metrics import ClassifyMetrics
from clozejax.tasks.classify.reader import ClassifyReader
from clozejax.tasks.labels.vocabulary import LabelVocabulary, distinct
from clozejax.tasks.pooled import PooledTask
from clozejax.tasks.settings import TaskSettings
from clozejax.tasks.task import (
    Instance,
    Outputs,
    Prediction,
    TaskDefaults,
    is_example,
    sum_losses,
    token_ids,
)
from clozejax.text.tokenizer import Tokenizer
from clozejax.text.windows import covering_starts

log = logging.getLogger(__name__)

_MOST_LABELS = 10_000


@dataclasses.dataclass(frozen=True)
class Classify(PooledTask[ClassExample]):
    class_weights: tuple[float, ...] = ()

    reader = ClassifyReader
    metrics = ClassifyMetrics
    defaults = TaskDefaults(keys=("task.multi_label", "task.class_weights"))

    @classmethod
    def configure(cls, settings: TaskSettings, examples: Sequence[ClassExample]) -> TaskSettings:
        several = settings.multi_label or any(isinstance(x.label, list) for x in examples)
        every_label = [label for example in examples for label in example.labels]
        labels = settings.columns.labels or distinct(every_label)
        if not (1 if several else 2) <= len(labels) <= _MOST_LABELS:
            raise InputError(
                f"The column {examples[0].columns.label!r} holds {len(labels):,} distinct "
                f"label(s), and a classifier takes 2 to {_MOST_LABELS:,}. Check data.label_column; "
                "for numbers, use finetune:regress."
            )
        share = min(max(len(every_label), 1) / len(examples) / len(labels), 0.5) if several else 0.5
        return dataclasses.replace(
            settings, labels=labels, multi_label=several, share=share, windows=True
        )

    @classmethod
    def difficulty(cls, settings: TaskSettings) -> float:
        """It grows with the bits in a label, from 1 for four labels to 4 for 32."""
        return min(max(math.log2(len(settings.labels)) - 1 + settings.multi_label, 1.0), 4.0)

    @classmethod
    def can_reuse_head(cls, old: TaskSettings, new: TaskSettings) -> bool:
        return super().can_reuse_head(old, new) and len(new.labels) == len(old.labels)

    def with_class_weights(self, setting: str, examples: Sequence[ClassExample]) -> Self:
        """Reads `balanced`, or `label=weight,...`, in which a missing label weighs 1."""
        weights = [1.0] * self.num_outputs
        if setting == "balanced":
            indices = [index for target in self.targets(examples) for index in target]
            counts = np.bincount(np.array(indices, int), minlength=self.num_outputs).tolist()
            weights = [sum(counts) / len(counts) / max(count, 1) for count in counts]
        else:
            for part in setting.split(","):
                label, _, weight = part.rpartition("=")
                if not label or not re.fullmatch(r"[0-9]*\.?[0-9]+", weight.strip()):
                    raise InputError(
                        "task.class_weights must be balanced, or like spam=3,ham=1; not "
                        f"{setting!r}."
                    )
                weights[self._vocabulary.index(label.strip(), "task.class_weights")] = float(weight)
        return dataclasses.replace(self, class_weights=tuple(weights))

    @functools.cached_property
    def _vocabulary(self) -> LabelVocabulary:
        return LabelVocabulary(self.settings.labels, self.settings.numbered)

    @property
    def num_outputs(self) -> int:
        return len(self.settings.labels)

    def targets(self, examples: Sequence[ClassExample]) -> list[list[int]]:
        """Returns the indices of each example's labels."""
        for example in examples:
            if isinstance(example.label, list) and not self.settings.multi_label:
                raise InputError(
                    f"{example.record.where}: expected a label, found {example.label!r:.40}."
                )
        return [
            sorted({self._vocabulary.index(label, x.record.where) for label in x.labels})
            for x in examples
        ]

    def flags(self, examples: Sequence[ClassExample]) -> np.ndarray:
        """Returns [examples, labels], which is 1 where the example has the label."""
        flags_NC = np.zeros((len(examples), self.num_outputs), np.float32)
        for row, target in enumerate(self.targets(examples)):
            flags_NC[row, target] = 1
        return flags_NC

    def _windows(self, texts: list[np.ndarray]) -> list[list[np.ndarray]]:
        """Covers a text with windows. Of a pair, it is the longer, and the other goes with each."""
        kept = self.template.truncate(texts, self.settings.max_length)
        longer = int(len(texts[-1]) > len(texts[0]))
        ids, room = texts[longer], len(kept[longer])
        return [
            [*kept[:longer], ids[start : start + room], *kept[longer + 1 :]]
            for start in covering_starts(len(ids), room)
        ]

    def encode(self, tokenizer: Tokenizer, examples: Sequence[ClassExample]) -> list[Instance]:
        """Each window of a long text is trained towards the text's labels."""
        if not self.settings.windows:
            return super().encode(tokenizer, examples)
        targets, instances = self.targets(examples), list[Instance]()
        every_text = token_ids(tokenizer, examples)
        for index, texts in enumerate(every_text):
            for window in self._windows(texts):
                length = self.template.length(window)
                instances.append(Instance(index, length, (window, targets[index])))
        half = self.template.room(self.settings.max_length, 2) // 2
        if cut := sum(len(texts) > 1 and min(map(len, texts)) > half for texts in every_text):
            log.warning("The shorter text of %d pair(s) was cut to %d tokens.", cut, half)
        return instances

    def target_array(self, target: ArrayLike) -> np.ndarray:
        """Returns an index or, with several labels, a flag for each label."""
        indices = np.asarray(target, np.int32)
        if self.settings.multi_label:
            return np.bincount(indices, minlength=self.num_outputs).astype(np.int32)
        return np.array(indices[0] if len(indices) else 0, np.int32)

    def init(self, key: jax.Array) -> Params:
        """Starts from the labels' frequency, or the encoder would first learn that most are off."""
        params, share = super().init(key), self.settings.share
        params["head"]["classifier"]["bias"] += math.log(share / (1 - share))
        return params

    def loss_term(self, logits: jax.Array, batch: Batch) -> Term:
        weights_C = jnp.array(self.class_weights or [1.0] * self.num_outputs)
        target = batch["target"]
        if self.settings.multi_label:
            chex.assert_equal_shape([logits, target])
            losses_BC = optax.sigmoid_binary_cross_entropy(logits, target)
            losses_B = (losses_BC * jnp.where(target, weights_C, 1)).mean(-1)
        else:
            losses_B = optax.softmax_cross_entropy_with_integer_labels(logits, target)
            losses_B *= weights_C[target]
        return sum_losses(losses_B, is_example(batch))

    def join_windows(self, outputs: Outputs) -> np.ndarray:
        """Returns a text's logits: for each label, the highest that any of its windows has."""
        if len(outputs) == 1:
            return outputs[0][1]
        logits_WC = np.array([logits for _, logits in outputs])
        if not self.settings.multi_label:
            # A softmax ignores what a window adds to all labels alike.
            logits_WC -= logits_WC.mean(-1, keepdims=True)
        return logits_WC.max(0)

    def probabilities(self, logits_C: np.ndarray) -> np.ndarray:
        return to_probabilities(logits_C / self.settings.temperature, self.settings.multi_label)

    def choose(self, probabilities: np.ndarray) -> list[int]:
        """Returns the indices of the labels that these probabilities predict."""
        if self.settings.multi_label:
            return np.flatnonzero(probabilities > 0.5).tolist()
        return [int(probabilities.argmax())]

    def decode(self, example: ClassExample, outputs: Outputs) -> Prediction:
        if not any(text.strip() for text in example.texts):
            nothing: Prediction = {"labels": []} if self.settings.multi_label else {"label": None}
            return nothing | {"probabilities": {}}
        labels, probabilities = self.settings.labels, self.probabilities(self.join_windows(outputs))
        by_label = dict(zip(map(str, labels), probabilities.tolist(), strict=True))
        chosen = [labels[index] for index in self.choose(probabilities)]
        if self.settings.multi_label:
            return {"labels": chosen, "probabilities": by_label}
        return {"label": chosen[0], "probabilities": by_label}

    def csv_cells(self, prediction: Prediction) -> Prediction:
        if not prediction["probabilities"]:
            several = self.settings.multi_label
            return dict.fromkeys(
                ("labels", "probabilities") if several else ("label", "probability"), ""
            )
        labels = prediction["labels"] if self.settings.multi_label else [prediction["label"]]
        probabilities = [round(prediction["probabilities"][str(label)], 6) for label in labels]
        if not self.settings.multi_label:
            return {"label": labels[0], "probability": probabilities[0]}
        # As `task.multi_label` reads a cell again, where a blank is unlabelled and `[]` is none.
        is_plain = labels and not any(re.search("[,;|]", str(label)) for label in labels)
        listed = "; ".join(map(str, labels)) if is_plain else labels
        return {"labels": listed, "probabilities": "; ".join(map(str, probabilities))}
