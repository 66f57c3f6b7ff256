"""Running a fine-tuned model on a task's items, and measuring it."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from clozejax.data.buckets import Buckets
from clozejax.data.labelled.items import Item
from clozejax.inference.batching import Request, Runner, batch_rows, refuse_nan, with_files
from clozejax.layers.architecture import Batch, Params
from clozejax.problems.tasks.task import Answered, Instance, Prediction, Task
from clozejax.text.layout import bucket
from clozejax.text.tokenizer import Tokenizer


def batches_of(
    task: Task, instances: Sequence[Instance], widths: Sequence[int], size: int, seed: int | None
) -> Buckets:
    return Buckets(widths, lambda at, width: task.row(instances[at].parts, width), size, seed)


def gather_answers(
    batches: Buckets, instances: Sequence[Instance], items: int, run: Callable[[int], Any]
) -> list[Answered]:
    """For each item, what `run(step)` gave for its rows."""
    rows = {}
    for step in range(batches.steps_per_epoch):
        answers = jax.device_get(run(step))
        for row, index in enumerate(batches.members(step).tolist()):
            rows[index] = tuple(x[row] for x in answers) if type(answers) is tuple else answers[row]
    return _by_item(instances, items, rows)


def _by_item(instances: Sequence[Instance], items: int, rows: Mapping[int, Any]) -> list[Answered]:
    answered: list[Any] = [[] for _ in range(items)]
    for index, instance in enumerate(instances):
        answered[instance.item].append((instance, rows[index]))
    return answered


def measure_parts(
    task: Task, parts: Mapping[str, Sequence[Item]], predictions: Sequence[Prediction]
) -> dict[str, Any]:
    """The metrics of all the parts together, and of each."""

    def summary(items: Sequence[Item], found: Sequence[Prediction]) -> dict[str, Any]:
        return {"examples": len(items)} | task.measure(items, found)

    pooled = summary([item for items in parts.values() for item in items], predictions)
    waiting, apart = iter(predictions), parts.items() if len(parts) > 1 else []
    by_file = {name: summary(its, list(itertools.islice(waiting, len(its)))) for name, its in apart}
    return with_files(pooled, by_file)


@functools.partial(jax.jit, static_argnums=0)
def _answers(task: Task, params: Params, batch: Batch) -> Any:
    return task.answers(task.scores(params, batch), batch)


@functools.partial(jax.jit, static_argnums=0)
def _packed_answers(task: Task, params: Params, batch: Batch) -> Any:
    """For each slot or, from a head that scores words, each position."""
    everywhere_BL = jnp.indices(batch["tokens"].shape)[1]
    return _answers(task, params, {**batch, "word_at": everywhere_BL})


@dataclasses.dataclass(frozen=True)
class Predictor:
    task: Task
    tokenizer: Tokenizer
    runner: Runner

    def predict(self, items: Sequence[Item]) -> list[Prediction]:
        instances = self.task.instances(self.tokenizer, items)
        packable = instances and self.task.packable(instances[0].parts)
        answered = (self._packed if packable else self._one_to_a_row)(instances, len(items))
        return list(map(self.task.decode, items, answered))

    def _packed(self, instances: Sequence[Instance], items: int) -> list[Answered]:
        task, by_word = self.task, not self.task.head.pooled
        laid_out: Any = [task.packable(instance.parts) for instance in instances]
        # An example that repeats is computed once, so rounding cannot tell its copies apart.
        keys = [example.tokens.tobytes() + example.type_ids.tobytes() for example, _ in laid_out]
        requests = {key: Request(key, own[0]) for key, own in zip(keys, laid_out, strict=True)}
        runner = dataclasses.replace(self.runner, max_length=task.settings.max_length)
        outputs = runner.run(functools.partial(_packed_answers, task), requests.values(), by_word)
        found = {request.key: own for request, own in outputs}
        rows = {
            index: found[key][laid_out[index][1]] if by_word else found[key]
            for index, key in enumerate(keys)
        }
        return _by_item(instances, items, rows)

    def _one_to_a_row(self, instances: Sequence[Instance], items: int) -> list[Answered]:
        task, params = self.task, self.runner.params
        widths = [bucket(instance.length, task.settings.max_length) for instance in instances]
        size = batch_rows(len(instances), self.runner.batch_size)
        batches = batches_of(task, instances, widths, size, None)
        answered = gather_answers(
            batches,
            instances,
            items,
            lambda step: _answers(task, params, batches.at(step, range(size))),
        )
        jax.tree.map(refuse_nan, [answers for own in answered for _, answers in own])
        return answered

    def evaluate(self, parts: Mapping[str, Sequence[Item]]) -> dict[str, Any]:
        predictions = self.predict([item for items in parts.values() for item in items])
        return measure_parts(self.task, parts, predictions)
