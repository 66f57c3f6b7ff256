"""Running a fine-tuned model on a task's examples, and measuring it."""

import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from clozejax.corpus.bucketed_batches import BucketedBatches
from clozejax.corpus.packing import bucket_lengths
from clozejax.devices.replicas import Program
from clozejax.errors import InputError, flag, require
from clozejax.io.csv_output import csv_lines
from clozejax.io.options import ReadOptions
from clozejax.io.record import merge_fields
from clozejax.io.shares import Share
from clozejax.io.source import Data
from clozejax.io.streams import Stream
from clozejax.layers.architecture import Batch, Params, PyTree
from clozejax.model.runner import Request, Runner, refuse_nan
from clozejax.tasks import TASKS
from clozejax.tasks.metrics import Report
from clozejax.tasks.reader import AnyReader, Example
from clozejax.tasks.task import AnyTask, Instance, Outputs, Prediction, class_ids
from clozejax.text.tokenizer import Tokenizer

# A call compiles at most this many sequence lengths, which are multiples of that.
_MOST_LENGTHS, _LENGTH_STEP = 4, 16


def padded_batches(
    task: AnyTask,
    instances: Sequence[Instance],
    batch_size: int,
    most_lengths: int,
    length_step: int = 8,
    seed: int | None = None,
) -> BucketedBatches:
    """Pads the instances to a few sequence lengths. With a seed, the batches are for training."""
    lengths = [instance.length for instance in instances]
    # A sequence of several texts may be longer than any one text may be.
    longest = max([task.settings.max_length, *lengths])
    return BucketedBatches(
        bucket_lengths(lengths, longest, most_lengths, length_step),
        lambda index, length: task.row(instances[index].inputs, length),
        batch_size,
        seed,
        class_ids(instances),
    )


def split_rows(indices: Sequence[int], outputs: PyTree) -> Iterator[tuple[int, Any]]:
    """Yields each instance's index with its row of a batch's `Task.outputs`."""
    for row, index in enumerate(indices):
        yield index, tuple(x[row] for x in outputs) if type(outputs) is tuple else outputs[row]


def by_example(
    instances: Sequence[Instance],
    count: int,
    rows: Iterable[tuple[int, Any]],
    keep: Callable[[int, Outputs], Any] = lambda example, outputs: outputs,
) -> list[Any]:
    """Gathers the instances' outputs, which come in any order, for each of `count` examples.

    As soon as an example has all of them, only what `keep` makes of them is held.
    """
    wanted = collections.Counter(instance.example for instance in instances)
    kept = [None if wanted[example] else keep(example, []) for example in range(count)]
    waiting: dict[int, dict[int, Any]] = collections.defaultdict(dict)
    for index, row in rows:
        example = instances[index].example
        waiting[example][index] = row
        if len(waiting[example]) == wanted[example]:
            in_order = sorted(waiting.pop(example).items())
            kept[example] = keep(example, [(instances[at], output) for at, output in in_order])
    return kept


def with_by_file(report: Report, by_file: Report) -> Report:
    return report | {"by_file": by_file} if len(by_file) > 1 else report


def compute_metrics(
    task: AnyTask, parts: Mapping[str, Sequence[Example]], predictions: Sequence[Prediction]
) -> Report:
    """Returns the metrics of all the parts together and, if there are several, of each."""

    def report(examples: Sequence[Example], predictions: Iterable[Prediction]) -> Report:
        metrics = task.metrics(task).compute(examples, list(predictions))
        return {"examples": len(examples)} | metrics

    overall = report([example for part in parts.values() for example in part], predictions)
    if len(parts) > 1:
        waiting = iter(predictions)
        overall["by_file"] = {
            name: report(part, itertools.islice(waiting, len(part))) for name, part in parts.items()
        }
    return overall


def check_can_be_joined(format: str) -> None:
    """Refuses a format of any task in which the outputs of several processes do not make one."""
    writers = (task.writers[format] for task in TASKS.values() if format in task.writers)
    require(
        all(writer.can_be_joined for writer in writers),
        f"{flag('format', format)} is one JSON object, which cannot be joined from several "
        f"processes. Leave out {flag('format')} to get a line for each question.",
    )


@functools.partial(jax.jit, static_argnums=0)
def _outputs(task: AnyTask, params: Params, batch: Batch) -> tuple[Any, jax.Array]:
    """Also returns [B] NaNs if any logit is not finite, which an argmax or a tree would hide."""
    logits = task.logits(params, batch)
    is_finite = jnp.array([jnp.isfinite(x).all() for x in jax.tree.leaves(logits)]).all()
    faults_B = jnp.full(len(batch["tokens"]), jnp.where(is_finite, 0, jnp.nan))
    return task.outputs(logits, batch), faults_B


@functools.partial(jax.jit, static_argnums=0)
def _packed_outputs(task: AnyTask, params: Params, batch: Batch) -> jax.Array:
    """Returns an output for each slot or, from a head that scores words, for each position."""
    everywhere_BL = jnp.indices(batch["tokens"].shape)[1]
    outputs, faults_B = _outputs(task, params, {**batch, "word_at": everywhere_BL})
    return outputs + faults_B[0]


@dataclasses.dataclass(frozen=True)
class Predictor:
    task: AnyTask
    tokenizer: Tokenizer
    runner: Runner

    def changed(
        self,
        task: str | None = None,
        max_length: int | None = None,
        null_threshold: float | None = None,
    ) -> "Predictor":
        """Returns it with these options of `predict` and `evaluate`. None leaves one as trained."""
        old, config = self.task, self.task.encoder.architecture
        if task and task != old.settings.name:
            takes_it = task in TASKS and TASKS[task].takes_one_output
            require(
                takes_it and old.takes_one_output and old.head.pooled,
                f"{flag('task', task)} does not apply to this model, whose task is "
                f"{old.settings.name}.",
            )
        changes: Any = {"name": task, "max_length": max_length, "null_threshold": null_threshold}
        changes = {name: value for name, value in changes.items() if value is not None}
        settings = dataclasses.replace(old.settings, **changes)
        require(
            8 <= settings.max_length <= (config.limit or math.inf),
            f"{flag('max_length')} must be from 8 to {config.max_positions} for this model.",
        )
        new = TASKS[settings.name](old.encoder, old.template, settings, pooling=old.pooling)
        require(
            new.num_texts == old.num_texts or not old.head.pools_by_mean,
            f"{flag('task', task)} does not apply to this model, whose head reads "
            f"{'pairs' if old.num_texts == 2 else 'single texts'}.",
        )
        return dataclasses.replace(self, task=new)

    def reader(self, options: ReadOptions, labelled: bool) -> AnyReader:
        """Returns a reader that reads the input as the training data was read."""
        settings = self.task.settings
        return self.task.reader(
            options,
            labelled,
            columns=settings.columns,
            known_labels=settings.labels,
            multi_label=settings.multi_label,
            splitter=settings.parting,
            markers=self.tokenizer.markers,
        )

    def predict(self, examples: Sequence[Example]) -> Iterator[Prediction]:
        """Decodes each when it is asked for, since it may be far larger than its output."""
        return map(self.task.decode, examples, self.outputs(examples))

    def evaluate(self, parts: Mapping[str, Sequence[Example]]) -> Report:
        metrics = self.task.metrics(self.task)
        examples = [example for part in parts.values() for example in part]
        predictions = self.outputs(examples, lambda at, x: metrics.decode(examples[at], x))
        report = compute_metrics(self.task, parts, predictions)
        return report | metrics.uncertainty(examples, predictions)

    def outputs(
        self,
        examples: Sequence[Example],
        keep: Callable[[int, Outputs], Any] = lambda example, outputs: outputs,
    ) -> list[Any]:
        """Returns each example's `Outputs`, or what `keep` makes of its index and those."""
        instances = self.task.encode(self.tokenizer, examples)
        is_packable = instances and self.task.packable(instances[0].inputs)
        rows = self._run_packed(instances) if is_packable else self._run_padded(instances)
        return by_example(instances, len(examples), rows, keep)

    def _run_packed(self, instances: Sequence[Instance]) -> Iterator[tuple[int, np.ndarray]]:
        task, by_word = self.task, not self.task.head.pooled
        inputs: Any = [task.packable(instance.inputs) for instance in instances]
        # An input that repeats is computed once, so rounding cannot tell its copies apart.
        copies = collections.defaultdict(list)
        for index, (sequence, _) in enumerate(inputs):
            copies[sequence.tokens.tobytes() + sequence.type_ids.tobytes()].append(index)
        requests = (Request(indices, inputs[indices[0]][0]) for indices in copies.values())
        runner = dataclasses.replace(self.runner, max_length=task.settings.max_length)
        for request, output in runner.run_packed(
            Program(_packed_outputs, (task,)), requests, by_word
        ):
            for index in request.key:
                yield index, output[inputs[index][1]] if by_word else output

    def _run_padded(self, instances: Sequence[Instance]) -> Iterator[tuple[int, Any]]:
        size = self.runner.batch_size_for(len(instances), self.runner.batch_size)
        batches = padded_batches(self.task, instances, size, _MOST_LENGTHS, _LENGTH_STEP)
        program = Program(_outputs, (self.task,))
        for indices, (outputs, faults) in self.runner.run_padded(program, batches):
            refuse_nan(faults)
            yield from split_rows(indices, outputs)

    # From the user's data to what `predict` prints.

    def _read(self, data: Data, options: ReadOptions) -> Stream[Example]:
        read = self.reader(options, labelled=False).examples
        return Stream.of(data, options, read, lambda example: example.characters).checked()

    def _results(self, groups: Iterable[list[Example]]) -> Iterator[tuple[Example, Prediction]]:
        return (pair for group in groups for pair in zip(group, self.predict(group), strict=True))

    def records(self, data: Data, options: ReadOptions, share: Share) -> Iterator[Prediction]:
        """Yields each prediction, with its record's other fields."""
        for example, prediction in self._results(self._read(data, options).groups(share)):
            fields = example.record.fields
            echoed = [name for name in self.task.echoed if fields.get(name) == prediction[name]]
            yield merge_fields(prediction, fields, *echoed)

    def lines(self, format: str, data: Data, options: ReadOptions, share: Share) -> Iterator[str]:
        """Returns the lines of a CSV file, or of the task's customary format."""
        task = self.task
        if format not in (formats := [*task.writers, "csv"]):
            raise InputError(
                f"For {task.settings.name}, {flag('format')} must be json or "
                f"{' or '.join(formats)}."
            )
        if format == "csv":
            stream = self._read(data, options)
            results = self._results(stream.groups(share))
            rows = ((x.record.fields, task.csv_cells(prediction)) for x, prediction in results)
            # All processes need the same columns, also one that only another's records have.
            columns = (name for x in stream for name in x.record.fields) if share.count > 1 else ()
            return csv_lines(rows, columns, with_header=share.index == 0)
        writer = task.writers[format]
        stream = self._read(data, options)
        results = self._results(stream.groups(share, writer.together))
        return writer.lines(task.settings, results, stream.count_before(share))
