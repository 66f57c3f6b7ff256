"""Fine-tunes beside `transformers` on PyTorch, with the same settings and the same batches.

Our run is the preset as it stands. The peer then gets its learning rates, schedule, decay and
clipping, and its batches cut to their longest example. It uses fused AdamW, which has no
counterpart of `optimizer.sparse`. Both are judged by our scorer, after each epoch. Seconds are
those of training steps, with compilation and without. `unsorted_seconds` extrapolates from 150
steps on randomly drawn batches, which is what their Trainer makes by default.

With `--turns`, nothing is trained to the end: the sides take turns at the run's first few batches.
"""

import argparse
import json
import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from benchmarks import options
from benchmarks.data_sets import SST2, WNUT17
from benchmarks.environment import SMALL_BERT, Environment, Overrides, temporary_folder
from benchmarks.speed import peers
from benchmarks.speed.timing import Work, ratio, summary, take_turns
from benchmarks.workdirs import best_score
from clozejax.cli.runtime import keep_freed_memory
from clozejax.corpus.bucketed_batches import BucketedBatches
from clozejax.devices.mesh import build_mesh, put_batch
from clozejax.model.predicting import by_example, split_rows
from clozejax.runs.finetuning import task_data_of
from clozejax.runs.setup import TrainSetup, optimizer_settings, set_up, trainer_of
from clozejax.runs.starting_model import match_pretrained
from clozejax.spec.resolve import resolve
from clozejax.store.runs import read_metrics
from clozejax.tasks.reader import Example
from clozejax.tasks.task import Instance
from clozejax.training.optimizer import build_schedule

TINY = "--data {env.data} --tasks sst2 --steps 2"
TASKS = {"sst2": ("glue:sst2", SST2), "wnut17": ("finetune:tag", WNUT17)}
WARM_UP_STEPS, UNSORTED_STEPS = 20, 150

Batch = dict[str, np.ndarray]


class Peer:
    """`transformers`' model and its optimiser, with the settings of one of our runs."""

    def __init__(self, setup: TrainSetup, env: Environment, compiled: bool) -> None:
        self._setup, spec = setup, setup.spec
        self._task: Any = setup.problem
        self._is_tagger = spec.task.name == "tag"
        auto: Any = transformers.AutoModelForSequenceClassification
        if self._is_tagger:
            auto = transformers.AutoModelForTokenClassification
        name = spec.init_from.removeprefix("hf:")
        self._model = auto.from_pretrained(name, num_labels=self._task.num_outputs)
        torch.nn.init.zeros_(self._model.classifier.weight)
        self._optimizer = self._build_optimizer(spec.optimizer)
        self._forward = self._model
        if compiled:
            self._forward = peers.compile_model(self._model, env, dynamic=True)

    def _build_optimizer(self, settings: Any) -> torch.optim.Optimizer:
        weights: dict[tuple[float, float], list[Any]] = {}
        for name, weight in self._model.named_parameters():
            multiplier = (
                settings.head_rate / settings.learning_rate if "classifier" in name else 1.0
            )
            decay = settings.weight_decay if weight.ndim > 1 else 0.0
            weights.setdefault((multiplier, decay), []).append(weight)
        groups = [
            {"params": params, "lr_multiplier": multiplier, "weight_decay": decay}
            for (multiplier, decay), params in weights.items()
        ]
        return torch.optim.AdamW(groups, fused=True)

    def _logits(self, model: Any, batch: Batch) -> tuple[Any, dict[str, Any]]:
        """Returns the logits, and the batch as tensors without its spare padding."""
        mask = batch["segment_ids"] > 0
        size, length = mask[:, 0].sum(), mask.sum(1).max()
        tensors = {
            name: torch.tensor(x[:size, :length] if x.ndim > 1 else x[:size])
            for name, x in batch.items()
        }
        input_ids, attention_mask = tensors["tokens"].long(), tensors["segment_ids"] > 0
        logits = model(input_ids=input_ids, attention_mask=attention_mask).logits
        if self._is_tagger:
            logits = logits[torch.arange(size)[:, None], tensors["word_at"].long()]
        return logits, tensors

    def step(self, batch: Batch) -> None:
        logits, tensors = self._logits(self._forward.train(), batch)
        if self._is_tagger:
            logits, targets = logits[tensors["is_word"]], tensors["tags"][tensors["is_word"]]
        else:
            targets = tensors["target"]
        torch.nn.functional.cross_entropy(logits, targets.long()).backward()
        clip_norm = self._setup.spec.optimizer.clip_norm
        torch.nn.utils.clip_grad_norm_(self._model.parameters(), clip_norm)
        self._optimizer.step()
        self._optimizer.zero_grad()

    def timed_step(self, batch: Batch, learning_rate: float) -> float:
        for group in self._optimizer.param_groups:
            group["lr"] = learning_rate * group["lr_multiplier"]
        start = time.perf_counter()
        self.step(batch)
        return time.perf_counter() - start

    @torch.no_grad()
    def evaluate(self, examples: Sequence[Example]) -> float:
        """Returns the run's metric, as our task decodes and scores the peer's outputs."""
        task, rows = self._task, dict[int, Any]()
        metrics = task.metrics(task)
        instances = task.encode(self._setup.model.tokenizer, examples)
        batches = batches_of(self._setup, instances, [x.length for x in instances], seed=None)
        for step in range(batches.steps_per_epoch):
            logits, _ = self._logits(
                self._model.eval(), batches.at(step, range(batches.batch_size))
            )
            outputs = logits.numpy()
            if self._is_tagger:
                outputs = logits.softmax(-1).numpy()
                outputs = np.dstack([outputs.argmax(-1), outputs.max(-1)])
            rows.update(split_rows(batches.members(step).tolist(), outputs))
        by_row = by_example(instances, len(examples), rows.items())
        predictions = list(map(metrics.decode, examples, by_row))
        return metrics.compute(examples, predictions)[self._setup.validator.metric]


def batches_of(
    setup: TrainSetup, instances: Sequence[Instance], lengths: Sequence[int], seed: int | None
) -> BucketedBatches:
    """Batches the instances by these lengths, where a run would round them to a few."""
    task: Any = setup.problem

    def make_sequence(index: int, length: int) -> Batch:
        return task.row(instances[index].inputs, length)

    return BucketedBatches(lengths, make_sequence, setup.spec.train.batch_size, seed)


def our_figures(workdir: Path, metric: str) -> dict[str, float]:
    lines = read_metrics(workdir)
    # Every sequence length has been compiled by the end of the first epoch.
    first = next(line for line in lines if "valid_loss" in line and line["step"] > 0)
    last = lines[-1]
    seconds_per_step = (last["seconds"] - first["seconds"]) / (last["step"] - first["step"])
    return {
        "metric": best_score(workdir, metric),
        "seconds": seconds_per_step * last["step"],
        "with_compiling": last["seconds"],
    }


def train_peer(setup: TrainSetup, steps: int, env: Environment, compiled: bool) -> dict[str, float]:
    """Trains the peer for as many steps as our run took, which may have stopped early."""
    spec, data = setup.spec, task_data_of(setup.spec)
    valid = [example for part in data.valid.values() for example in part]
    rows, eval_every = range(spec.train.batch_size), setup.loop_config().eval_every
    torch.manual_seed(spec.seed)
    peer = Peer(setup, env, compiled)
    schedule = build_schedule(optimizer_settings(spec), setup.steps)

    seconds, best = [], 0.0
    for step in range(steps):
        seconds.append(peer.timed_step(setup.batches.at(step, rows), float(schedule(step))))
        if (step + 1) % eval_every == 0:
            best = max(best, peer.evaluate(valid))

    task: Any = setup.problem
    instances = task.encode(setup.model.tokenizer, data.train)
    # With one length for all, the batches are drawn at random.
    unsorted = batches_of(setup, instances, [spec.length] * len(instances), seed=0)
    unsorted_seconds = [
        peer.timed_step(unsorted.at(step, rows), 1e-6)
        for step in range(env.size(UNSORTED_STEPS, tiny=2))
    ]
    return {
        "metric": best,
        "seconds": statistics.mean(seconds[env.size(WARM_UP_STEPS, tiny=1) :]) * steps,
        "with_compiling": sum(seconds),
        "unsorted_seconds": statistics.mean(unsorted_seconds) * steps,
    }


def to_the_end(
    preset: str, keys: Overrides, arguments: argparse.Namespace, env: Environment
) -> dict[str, Any]:
    folder = temporary_folder()
    workdir = env.train(preset, folder / "run", keys, JAX_ENABLE_COMPILATION_CACHE="false")
    setup = set_up(resolve(preset, env.overrides(keys)), folder / "unused", on_devices=False)
    assert setup.validator.metric
    ours = our_figures(workdir, setup.validator.metric)
    peer = train_peer(setup, read_metrics(workdir)[-1]["step"], env, arguments.compile)
    return {"ours": ours, "peer": peer, "speed_ratio": peer["seconds"] / ours["seconds"]}


def in_turns(
    preset: str, keys: Overrides, arguments: argparse.Namespace, env: Environment
) -> dict[str, Any]:
    setup = set_up(resolve(preset, env.overrides(keys)), temporary_folder())
    spec, problem = setup.spec, setup.problem
    trainer = trainer_of(spec, problem, build_mesh(**vars(spec.mesh)), 1000)
    state = trainer.init(match_pretrained(trainer.abstract_state.params, setup.model.params))
    rows = range(spec.train.batch_size)
    batches = [setup.batches.at(step, rows) for step in range(arguments.steps)]

    def our_steps() -> float:
        nonlocal state
        for batch in batches:
            inputs = put_batch(trainer.mesh, batch), problem.hparams, np.uint32(0), np.float32(1e-5)
            state, metrics = trainer.update(state, *inputs)
        metrics["loss"].block_until_ready()
        return len(batches)

    def peer_steps(compiled: bool) -> Work:
        peer = Peer(setup, env, compiled)

        def steps() -> float:
            for batch in batches:
                peer.step(batch)
            return len(batches)

        return steps

    works = {"eager": peer_steps(compiled=False)}
    if arguments.compile:
        works["compiled"] = peer_steps(compiled=True)
    timings = take_turns({"ours": our_steps} | works, arguments.turns)
    lengths = [(x["tokens"].shape[1], int((x["segment_ids"] > 0).sum(1).max())) for x in batches]
    return {"ours / peer": ratio(timings, "ours", *works), "lengths": lengths} | summary(timings)


def configure_process() -> None:
    keep_freed_memory()
    transformers.logging.set_verbosity_error()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--compile", action="store_true", help="give the peer torch.compile")
    parser.add_argument("--model", default=SMALL_BERT, help="hf:NAME, or a Hugging Face folder")
    parser.add_argument("--turns", type=int, default=0)
    parser.add_argument("--steps", type=int, default=8, help="in a turn")


def run(arguments: argparse.Namespace, env: Environment) -> None:
    for name in arguments.tasks:
        preset, splits = TASKS[name]
        keys = splits.overrides(arguments.data) | {"init_from": env.model(arguments.model)}
        if arguments.turns:
            print(json.dumps({"task": name} | in_turns(preset, keys, arguments, env)), flush=True)
            continue
        for seed in arguments.seeds:
            result = to_the_end(preset, keys | {"seed": seed}, arguments, env)
            print(json.dumps({"task": name, "seed": seed} | result), flush=True)
