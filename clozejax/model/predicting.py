"""Running a fine-tuned model on a task's items, and measuring it."""

import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from clozejax.corpus.bucketed_batches import BucketedBatches
from clozejax.corpus.packing import row_lengths
from clozejax.devices.replicas import Program
from clozejax.errors import InputError
from clozejax.layers.architecture import Batch, Params
from clozejax.model.runner import Request, Runner, refuse_nan, with_files
from clozejax.tasks import TASKS
from clozejax.tasks.reader import Columns, Item, Reading
from clozejax.tasks.task import Answered, Instance, Prediction, Task
from clozejax.text.tokenizer import Tokenizer

# How many row lengths a call compiles at most, and what they are multiples of.
_ROW_LENGTHS = 4, 16


def batches_of(
    task: Task, instances: Sequence[Instance], widths: Sequence[int], size: int, seed: int | None
) -> BucketedBatches:
    class_id = [instance.class_id for instance in instances if instance.class_id is not None]
    return BucketedBatches(
        widths, lambda at, width: task.row(instances[at].parts, width), size, seed, class_id
    )


def widths_of(task: Task, instances: Sequence[Instance], most: int, step: int = 8) -> list[int]:
    """Each one's row length. A row of several texts may be longer than any one text may be."""
    lengths = [instance.length for instance in instances]
    return row_lengths(lengths, max([task.settings.max_length, *lengths]), most, step)


def _whole(answers: Any) -> Any:
    return answers


def gather_answers(
    batches: BucketedBatches,
    instances: Sequence[Instance],
    items: int,
    run: Callable[[int], Any],
    keep: Callable[[Any], Any] = _whole,
) -> list[Answered]:
    """For each item, what `keep` takes from the rows that `run(step)` gave for it."""
    rows = {}
    for step in range(batches.steps_per_epoch):
        answers = jax.device_get(run(step))
        for row, index in enumerate(batches.members(step).tolist()):
            own = tuple(x[row] for x in answers) if type(answers) is tuple else answers[row]
            rows[index] = keep(own)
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
def _answers(task: Task, params: Params, batch: Batch) -> tuple[Any, jax.Array]:
    """Gives the answers and [B] faults: NaN unless the scores are finite, which a tree hides."""
    scores = task.logits(params, batch)
    finite = jnp.array([jnp.isfinite(x).all() for x in jax.tree.leaves(scores)]).all()
    return task.answers(scores, batch), jnp.full(
        len(batch["tokens"]), jnp.where(finite, 0, jnp.nan)
    )


@functools.partial(jax.jit, static_argnums=0)
def _packed_answers(task: Task, params: Params, batch: Batch) -> Any:
    """For each slot or, from a head that scores words, each position."""
    everywhere_BL = jnp.indices(batch["tokens"].shape)[1]
    answers, faults_B = _answers(task, params, {**batch, "word_at": everywhere_BL})
    return answers + faults_B[0]


@dataclasses.dataclass(frozen=True)
class Predictor:
    task: Task
    tokenizer: Tokenizer
    runner: Runner
    asked: Reading = dataclasses.field(default_factory=lambda: Reading(labelled=False))
    """What the user has said of the input."""

    def configured(
        self,
        *,
        text_column: str | None = None,
        pair_column: str | None = None,
        label_column: str | None = None,
        encoding: str = "utf-8",
        input_format: str = "",
        depth: int = 100,
        query_ids: str = "auto",
        max_length: int | None = None,
        null_threshold: float | None = None,
        task: str | None = None,
    ) -> "Predictor":
        """With the options of `predict` and `evaluate`. None leaves a thing as it was trained."""
        own, shape = self.task, self.task.encoder.architecture
        takers = [name for name, kind in TASKS.items() if kind.takes_one_output]
        task = None if task == own.settings.name else task
        if task and not ({task, own.settings.name} <= set(takers) and own.head.pooled):
            raise InputError(
                f"--task {task} does not apply to this model, whose task is {own.settings.name}."
            )
        chosen: Any = {"name": task, "max_length": max_length, "null_threshold": null_threshold}
        chosen = {name: value for name, value in chosen.items() if value is not None}
        settings = dataclasses.replace(own.settings, **chosen)
        if not 8 <= settings.max_length <= (shape.limit or math.inf):
            raise InputError(
                f"--max-length must be from 8 to {shape.max_positions} for this model."
            )
        if depth < 1 or query_ids not in ("auto", "number", "position"):
            raise InputError("depth must be above 0, and query_ids auto, number or position.")
        names = (str(name or "") for name in (text_column, pair_column, label_column))
        asked = Reading(
            labelled=False,
            named=Columns(*names),  # type: ignore[arg-type]
            encoding=encoding,
            kind=input_format,
            depth=depth,
            query_ids=query_ids,
        )
        changed = TASKS[settings.name](own.encoder, own.template, settings, pooling=own.pooling)
        return dataclasses.replace(self, task=changed, asked=asked)

    def reading(self, labelled: bool) -> Reading:
        """How to read the input, so that it is read as the training data was."""
        settings = self.task.settings
        return dataclasses.replace(
            self.asked,
            labelled=labelled,
            columns=settings.columns,
            multi_label=settings.multi_label,
            known=settings.labels,
            parting=settings.parting,
            markers=self.tokenizer.markers,
        )

    def predict(self, items: Sequence[Item]) -> list[Prediction]:
        return list(self.predictions(items))

    def predictions(self, items: Sequence[Item]) -> Iterator[Prediction]:
        """Each is decoded when it is asked for, since it may be far larger than its answers."""
        return map(self.task.decode, items, self._answered(items, _whole))

    def evaluate(self, parts: Mapping[str, Sequence[Item]]) -> dict[str, Any]:
        task, items = self.task, [item for items in parts.values() for item in items]
        verdicts = list(map(task.verdict, items, self._answered(items, task.gist)))
        return measure_parts(task, parts, verdicts)

    def _answered(self, items: Sequence[Item], keep: Callable[[Any], Any]) -> list[Answered]:
        instances = self.task.instances(self.tokenizer, items)
        packable = instances and self.task.packable(instances[0].parts)
        return (self._packed if packable else self._one_to_a_row)(instances, len(items), keep)

    def _packed(
        self, instances: Sequence[Instance], items: int, keep: Callable[[Any], Any]
    ) -> list[Answered]:
        task, by_word = self.task, not self.task.head.pooled
        laid_out: Any = [task.packable(instance.parts) for instance in instances]
        # An example that repeats is computed once, so rounding cannot tell its copies apart.
        copies = collections.defaultdict(list)
        for index, (example, _) in enumerate(laid_out):
            copies[example.tokens.tobytes() + example.type_ids.tobytes()].append(index)
        requests = (Request(own, laid_out[own[0]][0]) for own in copies.values())
        runner = dataclasses.replace(self.runner, max_length=task.settings.max_length)
        outputs = runner.run(Program(_packed_answers, (task,)), requests, by_word)
        rows = {
            index: keep(output[laid_out[index][1]] if by_word else output)
            for request, output in outputs
            for index in request.key
        }
        return _by_item(instances, items, rows)

    def _one_to_a_row(
        self, instances: Sequence[Instance], items: int, keep: Callable[[Any], Any]
    ) -> list[Answered]:
        task, runner = self.task, self.runner
        widths = widths_of(task, instances, *_ROW_LENGTHS)
        size = runner.batch_rows(len(instances), runner.batch_size)
        batches = batches_of(task, instances, widths, size, None)

        def run(step: int) -> Any:
            answers, faults = runner.call(Program(_answers, (task,)), batches.at(step, range(size)))
            refuse_nan(np.asarray(faults))
            return answers

        return gather_answers(batches, instances, items, run, keep)
