"""Fine-tunes beside `transformers` on PyTorch. Our side is the preset as it stands.

`steps`: the sides take turns at a few batches, and a rate is the examples' tokens in a second.
`run`: each side trains once from start to end, in a process that has compiled nothing. Both load
the model, tokenise, validate after each epoch and save. Only our side has to find out how to read
the data, validates before its first step, and writes a checkpoint. No import is timed.
`again`: two calls of `clozejax.train`, with another seed and learning rate in the second.
"""

import argparse
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

import clozejax
from benchmarks import options
from benchmarks.data_sets import BANKING77, SST2, WNUT17
from benchmarks.environment import MINILM, Environment, Overrides, temporary_folder, use_empty_cache
from clozejax.cli.runtime import keep_freed_memory

TINY = "--data {env.data} --tasks sst2 --steps 2"
TASKS = {
    "banking77": ("finetune:classify", lambda data: {"data.train": str(data / BANKING77)}),
    "sst2": ("glue:sst2", SST2.overrides),
    "wnut17": ("finetune:tag", WNUT17.overrides),
}


def _set_up(preset: str, keys: Overrides) -> Any:
    from clozejax.runs.setup import set_up
    from clozejax.spec.resolve import resolve

    return set_up(resolve(preset, keys), temporary_folder())


def _examples(setup: Any) -> tuple[list[Any], list[Any]]:
    """Returns the run's training examples, and those that it validates on."""
    return setup.data.train, [x for part in setup.data.valid.values() for x in part]


def _tokens(batches: Sequence[Any]) -> int:
    return sum(int((batch["segment_ids"] > 0).sum()) for batch in batches)


def _padding(batches: Sequence[Any]) -> float:
    """Returns the share of the encoder's positions that hold no token."""
    positions = sum(len(batch["tokens"]) * batch["tokens"].shape[-1] for batch in batches)
    return round(1 - _tokens(batches) / positions, 3)


def steps(
    preset: str, keys: Overrides, arguments: argparse.Namespace, env: Environment
) -> dict[str, Any]:
    from benchmarks.speed import peers
    from benchmarks.speed.finetuning_peer import Peer, batch_at, load_model, sorted_batches
    from benchmarks.speed.timing import Work, ratio, summary, take_turns
    from clozejax.devices.mesh import build_mesh, put_batch
    from clozejax.runs.starting_model import match_pretrained

    setup, count = _set_up(preset, keys), arguments.steps
    trainer = setup.trainer(build_mesh(**vars(setup.spec.mesh)))
    state = trainer.init(match_pretrained(trainer.abstract_state.params, setup.model.params))
    ours = [setup.batches.at(step, range(trainer.batch_size)) for step in range(count)]
    # The peer's batches are spread evenly over the lengths.
    instances = setup.problem.encode(setup.model.tokenizer, _examples(setup)[0])
    by_length = sorted_batches(setup, instances, seed=None)
    spread = (np.arange(count) + 0.5) * by_length.steps_per_epoch / count
    theirs = [batch_at(by_length, int(step)) for step in spread]

    def our_steps() -> float:
        nonlocal state
        for batch in ours:
            inputs = put_batch(trainer.mesh, batch), {}, np.uint32(0), np.float32(1e-5)
            state, metrics = trainer.update(state, *inputs)
        metrics["loss"].block_until_ready()
        return _tokens(ours)

    def peer_steps(peer: Peer) -> Work:
        def work() -> float:
            for batch in theirs:
                peer.step(batch, 1e-5)
            return _tokens(theirs)

        return work

    forms = peers.forms(load_model(setup), env, dynamic=True)
    works = {x: peer_steps(Peer(setup, forms[x])) for x in forms if x not in arguments.without}
    timings = take_turns({"ours": our_steps} | works, arguments.turns)
    ratios = {f"ours / {name}": ratio(timings, "ours", name) for name in works}
    padding = {"ours": _padding(ours), "peer": _padding(theirs)}
    return ratios | {"padding": padding} | summary(timings)


def _train_peer(setup: Any) -> float:
    """Returns the best validation metric."""
    import torch
    import transformers

    from benchmarks.speed.finetuning_peer import Peer, batch_at, load_model, sorted_batches
    from clozejax.runs.setup import optimizer_settings
    from clozejax.training.optimizer import build_schedule

    (train, valid), config = _examples(setup), setup.loop_config()
    torch.manual_seed(setup.spec.seed)
    peer, best, folder = Peer(setup, load_model(setup)), -1.0, temporary_folder()
    transformers.AutoTokenizer.from_pretrained(setup.spec.init_from.removeprefix("hf:"))
    batches = sorted_batches(setup, setup.problem.encode(setup.model.tokenizer, train), seed=0)
    schedule = build_schedule(optimizer_settings(setup.spec), setup.steps)
    for step in range(1, setup.steps + 1):
        peer.step(batch_at(batches, step - 1), float(schedule(step - 1)))
        if step % config.eval_every and step < setup.steps:
            continue
        if (metric := peer.evaluate(valid)) > best:
            best = metric
            peer.model.save_pretrained(folder)
    return best


def whole_run(
    preset: str, keys: Overrides, arguments: argparse.Namespace, env: Environment
) -> dict[str, Any]:
    from benchmarks.speed.timing import clock

    start = clock()
    model = clozejax.train(preset, overrides=keys)
    our_seconds, setup = clock() - start, _set_up(preset, keys)
    name = f"valid_{setup.validator.metric}"
    ours = {"metric": max(line.get(name, 0) for line in model.history), "seconds": our_seconds}
    start = clock()
    peer = {"metric": _train_peer(setup), "seconds": clock() - start}
    return {"ours / eager": round(peer["seconds"] / our_seconds, 3), "ours": ours, "peer": peer}


def again(
    preset: str, keys: Overrides, arguments: argparse.Namespace, env: Environment
) -> dict[str, Any]:
    import jax.monitoring

    from benchmarks.speed.timing import clock

    events: list[str] = []
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
    short, result = {"train.epochs": None, "train.steps": arguments.steps}, {}
    for name, seed, learning_rate in (("first", 0, 1e-4), ("second", 1, 5e-5)):
        changes, start = {"seed": seed, "optimizer.learning_rate": learning_rate}, clock()
        events.clear()
        clozejax.train(preset, overrides={**keys, **short, **changes})
        count = sum(event.endswith("/backend_compile_duration") for event in events)
        result[name] = {"compilations": count, "seconds": round(clock() - start, 1)}
    return result


PARTS = {"steps": steps, "run": whole_run, "again": again}


def configure_process() -> None:
    use_empty_cache()
    keep_freed_memory()

    import tensorboardX  # noqa: F401
    import transformers

    import clozejax.runs.run  # noqa: F401

    transformers.logging.set_verbosity_error()
    assert transformers.BertForSequenceClassification  # Naming it imports it.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("part", nargs="?", choices=PARTS, default="steps")
    options.add_data(parser)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=["banking77", "sst2"])
    parser.add_argument("--model", default=MINILM, help="hf:NAME, or a Hugging Face folder")
    parser.add_argument("--epochs", type=float, default=1, help="of the run")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--steps", type=int, default=8, help="in a turn, or in a call of `again`")
    parser.add_argument("--without", nargs="+", default=[], metavar="PEER", help="such as compiled")


def run(arguments: argparse.Namespace, env: Environment) -> None:
    for name in arguments.tasks:
        preset, files = TASKS[name]
        keys = {"init_from": env.model(arguments.model), "train.epochs": arguments.epochs}
        keys = env.overrides(keys | files(arguments.data))
        result = PARTS[arguments.part](preset, keys, arguments, env)
        print(json.dumps({"task": name} | result), flush=True)
