"""Fine-tuning beside `transformers` on PyTorch, with the same settings and the same batches.

    python benchmarks/finetuning.py --data DATA [--tasks sst2 wnut17] [--seeds 0 1 2]
    python benchmarks/finetuning.py --data DATA --turns 3 --model NAME [--compile]

Our run is the preset as it stands. The peer then gets its rates, schedule, decay and clipping, and
its batches cut to their longest example. It uses fused AdamW, which
has no counterpart of `optimizer.sparse`. Both are judged by our scorer, after
each epoch. Seconds are those of training steps, with compilation and without. `unsorted_seconds`
extrapolates from 150 steps on randomly drawn batches, which is what their Trainer makes by default.

With `--turns`, nothing is trained to the end: the sides take turns at the run's first few batches.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from timing import Work, ratio, summary, take_turns

from clozejax.cli.runtime import keep_freed_memory
from clozejax.devices.mesh import build_mesh, put_batch
from clozejax.io.files import find_files
from clozejax.model.predicting import batches_of, gather_answers
from clozejax.runs import run
from clozejax.runs.setup import match_pretrained, starting_point
from clozejax.runs.workdir import Workdir
from clozejax.spec.resolve import resolve
from clozejax.store.runs import read_metrics
from clozejax.tasks.reader import Reading
from clozejax.training.optimizer import build_schedule

BERT = "google/bert_uncased_L-2_H-128_A-2"
RUNS = {
    "sst2": ("glue:sst2", "glue/SST-2/train.tsv", "glue/SST-2/dev.tsv"),
    "wnut17": ("finetune:tag", "ner/wnut17/wnut17train.conll", "ner/wnut17/emerging.dev.conll"),
}


def ours(preset: str, keys: dict[str, Any], workdir: Path) -> dict[str, float]:
    flags = [f"--config.{name}={value}" for name, value in keys.items()]
    command = [sys.executable, "-m", "clozejax.main", "--config", preset, "--workdir", workdir]
    cold = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    subprocess.run([*command, *flags], check=True, stderr=subprocess.DEVNULL, env=cold)
    lines, best = read_metrics(workdir), json.loads((workdir / "run.json").read_text())["best"]
    # Every row length has been compiled by the end of the first epoch.
    first, last = next(line for line in lines if "valid_loss" in line), lines[-1]
    steady = (last["seconds"] - first["seconds"]) / (last["step"] - first["step"]) * last["step"]
    return {"metric": list(best.values())[2], "seconds": steady, "with_compiling": last["seconds"]}


def peer_logits(model: Any, batch: dict[str, np.ndarray]) -> tuple[Any, dict[str, Any]]:
    present = batch["segment_ids"] > 0
    rows, length = present[:, 0].sum(), present.sum(1).max()
    cut = {k: torch.tensor(x[:rows, :length] if x.ndim > 1 else x[:rows]) for k, x in batch.items()}
    logits = model(input_ids=cut["tokens"].long(), attention_mask=cut["segment_ids"] > 0).logits
    if "word_at" in cut:
        logits = logits[torch.arange(rows)[:, None], cut["word_at"].long()]
    return logits, cut


def peer_optimizer(model: Any, settings: Any) -> Any:
    torch.nn.init.zeros_(model.classifier.weight)
    groups: dict[tuple[float, float], list[Any]] = {}
    for name, weight in model.named_parameters():
        share = settings.head_rate / settings.learning_rate if "classifier" in name else 1.0
        groups.setdefault((share, settings.weight_decay * (weight.ndim > 1)), []).append(weight)
    listed = [{"params": w, "share": s, "weight_decay": d} for (s, d), w in groups.items()]
    return torch.optim.AdamW(listed, fused=True)


def peer_model(spec: Any, task: Any) -> Any:
    kind = "Token" if spec.task.name == "tag" else "Sequence"
    auto = getattr(transformers, f"AutoModelFor{kind}Classification")
    return auto.from_pretrained(spec.init_from.removeprefix("hf:"), num_labels=task.outputs)


def peer_step(model: Any, optimizer: Any, batch: dict[str, np.ndarray], clip: float) -> None:
    logits, cut = peer_logits(model.train(), batch)
    pair = (logits[cut["is_word"]], cut["tags"][cut["is_word"]]) if "tags" in cut else None
    logits, targets = pair or (logits, cut["target"])
    torch.nn.functional.cross_entropy(logits, targets.long()).backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), clip)
    optimizer.step()
    optimizer.zero_grad()


def in_turns(preset: str, keys: dict[str, Any], workdir: Path, arguments: Any) -> dict[str, Any]:
    start = starting_point(resolve(preset, {k: str(x) for k, x in keys.items()}), Workdir(workdir))
    spec, model = start.spec, start.model
    job = start.job(run.execution_of(spec, model.config.architecture))
    trainer = run.trainer_of(spec, job.problem, build_mesh(**vars(spec.mesh)), 1000)
    state = trainer.init(match_pretrained(trainer.abstract_state.params, model.params))
    batches = [job.batches.at(at, range(spec.train.batch_size)) for at in range(arguments.steps)]

    def our_steps() -> float:
        nonlocal state
        for batch in batches:
            rest = job.problem.hparams, np.uint32(0), np.float32(1e-5)
            state, metrics = trainer.update(state, put_batch(trainer.mesh, batch), *rest)
        metrics["loss"].block_until_ready()
        return len(batches)

    def their_steps(compiled: bool) -> Work:
        model = peer_model(spec, job.problem)
        optimizer = peer_optimizer(model, spec.optimizer)
        forward = torch.compile(model, dynamic=True) if compiled else model

        def steps() -> float:
            for batch in batches:
                peer_step(forward, optimizer, batch, spec.optimizer.clip_norm)
            return len(batches)

        return steps

    works = {"eager": their_steps(False)}
    works |= {"compiled": their_steps(True)} if arguments.compile else {}
    found = take_turns({"ours": our_steps} | works, arguments.turns)
    lengths = [(x["tokens"].shape[1], int((x["segment_ids"] > 0).sum(1).max())) for x in batches]
    return {"ours / peer": ratio(found, "ours", *works), "lengths": lengths} | summary(found)


def peer(workdir: Path, steps: int, compiled: bool) -> dict[str, float]:
    spec = resolve(str(workdir / "config.json"))
    (saved, job), size = run.prepare(spec, workdir), spec.train.batch_size
    task: Any = job.problem
    items = list(task.format.items(find_files(spec.data.valid), Reading(True)))
    instances = task.instances(saved.tokenizer, items)
    valid = batches_of(task, instances, [instance.length for instance in instances], size, None)

    torch.manual_seed(spec.seed)
    tagging = spec.task.name == "tag"
    model = peer_model(spec, task)
    optimizer = peer_optimizer(model, spec.optimizer)
    forward = torch.compile(model, dynamic=True) if compiled else model
    planned = json.loads((workdir / "run.json").read_text())["steps"]
    schedule = build_schedule(run.optimizer_settings(spec), planned)

    def answers(step: int) -> Any:
        odds = peer_logits(model, valid.at(step, range(size)))[0].softmax(-1).numpy()
        return np.dstack([odds.argmax(-1), odds.max(-1)]) if tagging else odds

    def timed_step(batch: dict[str, np.ndarray], rate: float) -> float:
        for group in optimizer.param_groups:
            group["lr"] = rate * group["share"]
        start = time.perf_counter()
        peer_step(forward, optimizer, batch, spec.optimizer.clip_norm)
        return time.perf_counter() - start

    seconds, best = [], 0.0
    for step in range(steps):
        seconds.append(timed_step(job.batches.at(step, range(size)), float(schedule(step))))
        if (step + 1) % spec.train.eval_every == 0:
            model.eval()
            with torch.no_grad():
                answered = gather_answers(valid, instances, len(items), answers)
            measured = task.measure(items, list(map(task.decode, items, answered)))
            best = max(best, measured[job.metric])

    items = list(task.format.items(find_files(spec.data.train), Reading(True)))
    instances = task.instances(saved.tokenizer, items)
    mixed = batches_of(task, instances, [spec.data.max_length] * len(instances), size, 0)
    unsorted = [timed_step(mixed.at(step, range(size)), 1e-6) for step in range(150)]
    return {
        "metric": best,
        "seconds": statistics.mean(seconds[20:]) * steps,
        "with_compiling": sum(seconds),
        "unsorted_seconds": statistics.mean(unsorted) * steps,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tasks", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--compile", action="store_true", help="give the peer torch.compile")
    parser.add_argument("--model", default=BERT, help="its name on the hub")
    parser.add_argument("--turns", type=int, default=0)
    parser.add_argument("--steps", type=int, default=8, help="in a turn")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    for name in arguments.tasks:
        preset, train, valid = RUNS[name]
        keys = {"data.train": arguments.data / train, "data.valid": arguments.data / valid}
        keys["init_from"] = f"hf:{arguments.model}"
        if arguments.turns:
            with tempfile.TemporaryDirectory() as folder:
                row = in_turns(preset, keys, Path(folder), arguments)
            print(json.dumps({"task": name} | row), flush=True)
            continue
        for seed in arguments.seeds:
            with tempfile.TemporaryDirectory() as folder:
                workdir = Path(folder)
                mine = ours(preset, keys | {"seed": seed}, workdir)
                theirs = peer(workdir, read_metrics(workdir)[-1]["step"], arguments.compile)
            lead = {"speed_ratio": theirs["seconds"] / mine["seconds"]}
            print(
                json.dumps({"task": name, "seed": seed, "ours": mine, "peer": theirs} | lead),
                flush=True,
            )


if __name__ == "__main__":
    keep_freed_memory()
    main()
