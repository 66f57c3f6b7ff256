"""Measures this machine's GPUs in under ten minutes, and writes one file to send us.

It runs `doctor`, times a few hundred steps of `cloze:base` and `bert:base` on all the GPUs, and
sets their time and memory beside `plan`'s. With the `reference` extra it also times BERT in
compiled PyTorch, on one GPU. It downloads nothing, and the file holds only figures, versions and
any errors. A CPU rehearses it with a few steps of one sequence.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import options
from benchmarks.environment import CLOZEJAX, Environment, config_flags
from benchmarks.reporting import print_table
from clozejax.devices.targets import GPUS, GPUS_PER_MACHINE
from clozejax.spec.keys import RunSpec
from clozejax.spec.resolve import resolve

TINY = "--out {env.out}/gpu-report.json"
PRESETS = ("cloze:base", "bert:base")
STEPS_PER_TURN = {"cpu": 1, "gpu": 20, "tpu": 20}
MOST_STEPS, MOST_SECONDS = 300, 45
# Each part has a process of its own, which frees the GPU's memory and is stopped at its limit.
# PyTorch comes last, and has all the time that is left.
DOCTOR_SECONDS, PART_SECONDS, ALL_SECONDS = 170, 160, 590


def keys_for(preset: str, devices: int, platform: str, env: Environment) -> dict[str, Any]:
    """Gives each device the sequences that it would have in a machine of eight."""
    per_device = resolve(preset, {}, needs_data=False).train.batch_size // GPUS_PER_MACHINE
    if platform == "cpu":
        per_device = 1
    return env.overrides({}) | {"train.batch_size": devices * per_device}


def spec_here(preset: str, devices: int, env: Environment) -> RunSpec:
    import jax

    return resolve(preset, keys_for(preset, devices, jax.default_backend(), env), needs_data=False)


def timed(turn: Callable[[], Any], steps_per_turn: int, env: Environment) -> dict[str, float]:
    """Times turns of several steps. The first turn compiles, and is counted apart."""
    most_steps = env.size(MOST_STEPS, tiny=2)
    seconds: list[float] = []
    while (len(seconds) - 1) * steps_per_turn < most_steps and sum(seconds[1:]) < MOST_SECONDS:
        start = time.perf_counter()
        turn()
        seconds.append(time.perf_counter() - start)
    return {
        "first_turn_seconds": seconds[0],
        "steps": (len(seconds) - 1) * steps_per_turn,
        "seconds_per_step": statistics.median(seconds[1:]) / steps_per_turn,
    }


def random_texts(spec: RunSpec, vocab_size: int) -> list[np.ndarray]:
    """Returns a batch of texts that each fill a sequence."""
    size = (spec.train.batch_size, spec.length - 2)
    return list(np.random.default_rng(0).integers(5, vocab_size, size))


def measure_ours(preset: str, env: Environment) -> dict[str, Any]:
    """Runs the preset's own step on full sequences of random tokens."""
    import dataclasses

    import jax

    from clozejax.devices.mesh import build_mesh, put_batch
    from clozejax.families import build_encoder
    from clozejax.runs.setup import execution_of, trainer_of
    from clozejax.text.template import stack_rows
    from clozejax.tools.plan import blank_batch, problem_of

    count, steps = jax.device_count(), STEPS_PER_TURN[jax.default_backend()]
    spec, problem = problem_of(spec_here(preset, count, env), count)
    architecture, template = problem.encoder.architecture, problem.template
    batch_size = spec.train.batch_size
    execution = execution_of(spec, architecture)
    problem = dataclasses.replace(problem, encoder=build_encoder(architecture, execution))
    trainer = trainer_of(spec, problem, build_mesh(**vars(spec.mesh)), MOST_STEPS)
    texts = random_texts(spec, architecture.vocab_size)
    filled = stack_rows([template.pack([template.lay_out([text])], spec.length) for text in texts])
    batch = dict(blank_batch(template, batch_size, spec.length)) | filled
    state, losses = trainer.init(), []

    def turn() -> None:
        nonlocal state
        for _ in range(steps):
            inputs = put_batch(trainer.mesh, batch), problem.hparams, np.uint32(0), np.float32(1e-4)
            state, metrics = trainer.update(state, *inputs)
        losses.append(float(metrics["loss"]))

    result: dict[str, Any] = timed(turn, steps, env)
    speed = batch_size * spec.length / result["seconds_per_step"]
    peak = trainer.peak_flops
    return result | {
        "tokens_per_second_per_device": speed / count,
        "mfu": peak and speed * problem.flops_per_token(spec.length) / peak,
        "bytes_per_device": (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use"),
        "attention": execution.kernel.name if execution.kernel else "plain",
        "losses": losses,
    }


def measure_peer(env: Environment) -> dict[str, Any]:
    """Runs `transformers`' BERT under `torch.compile`, with `bert:base`'s size and dropout."""
    import jax
    import torch

    from benchmarks.speed import step
    from clozejax.tools.plan import problem_of

    on_gpu = torch.cuda.is_available()
    if on_gpu != (jax.default_backend() == "gpu"):
        sys.exit("JAX and PyTorch do not see the same kind of device.")
    spec, problem = problem_of(spec_here("bert:base", 1, env), 1)
    batch_size, steps = spec.train.batch_size, STEPS_PER_TURN[jax.default_backend()]
    architecture, precision = problem.encoder.architecture, str(problem.encoder.execution.dtype)
    texts = random_texts(spec, architecture.vocab_size)
    workload = step.Workload(architecture, spec.length, batch_size, steps, texts)
    forms = step.peer(workload, [precision], env)
    compiled = next(work for name, work in forms.items() if name.startswith("compiled"))
    result: dict[str, Any] = timed(compiled, steps, env)
    return result | {
        "tokens_per_second_per_device": batch_size * spec.length / result["seconds_per_step"],
        "bytes_per_device": torch.cuda.max_memory_allocated() if on_gpu else None,
        "torch": torch.__version__,
    }


def result_of(command: list[str], seconds: int, **variables: str) -> dict[str, Any]:
    """Returns the JSON that a command prints last, with the end of its errors if it failed."""
    start = time.monotonic()
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=seconds, env=os.environ | variables
        )
    except subprocess.TimeoutExpired:
        return {"error": f"It was stopped after {seconds} s."}
    printed = [line for line in done.stdout.splitlines() if line.startswith("{")]
    result = json.loads(printed[-1]) if printed else {}
    if done.returncode:
        result["error"] = done.stderr[-2000:]
    return result | {"process_seconds": round(time.monotonic() - start)}


def measure_part(part: str, env: Environment) -> dict[str, Any]:
    return measure_peer(env) if part == "peer" else measure_ours(part, env)


def part_result(part: str, seconds: int, env: Environment, **variables: str) -> dict[str, Any]:
    if env.is_tiny:
        return measure_part(part, env)
    command = [sys.executable, "-m", "benchmarks", "gpu", "--part", part]
    return result_of(command, seconds, **variables)


def command_result(
    arguments: list[str], seconds: int, env: Environment, **variables: str
) -> dict[str, Any]:
    if env.is_tiny:
        return env.command(*arguments).records[-1]
    return result_of([*CLOZEJAX, *arguments], seconds, **variables)


def planned(
    preset: str, doctor: dict[str, Any], gpu: str | None, env: Environment
) -> dict[str, Any]:
    keys = keys_for(preset, doctor["devices"], doctor["platform"], env)
    if not gpu:
        keys["train.precision"] = doctor["precision"]
    command = ["plan", "--json", f"--config={preset}", f"--devices={doctor['devices']}"]
    command += config_flags(keys)
    if gpu:
        command.append(f"--device={gpu}")
    return command_result(command, PART_SECONDS, env, JAX_PLATFORMS="cpu")


def summary_row(name: str, result: dict[str, Any]) -> list[str]:
    def cell(field: str, unit: float) -> str:
        return f"{result[field] / unit:,.1f}" if result.get(field) else ""

    figures = [("seconds_per_step", 1e-3), ("bytes_per_device", 2**30), ("mfu", 0.01)]
    error = result.get("error", "").strip().rpartition("\n")[2]
    return [name, *(cell(*figure) for figure in figures), error]


def write_report(out: Path, plan_for: str | None, env: Environment) -> None:
    deadline = time.monotonic() + ALL_SECONDS
    doctor = command_result(["doctor", "--json"], DOCTOR_SECONDS, env)
    report: dict[str, Any] = {}

    def record(name: str, result: dict[str, Any]) -> None:
        """Writes the file after each part, so that an interrupted run leaves what it has."""
        report[name] = result
        out.write_text(json.dumps(report, indent=1), encoding="utf-8")

    record("doctor", doctor)
    rows = [summary_row("doctor", doctor)] if "error" in doctor else []
    if "devices" in doctor:
        gpu = plan_for or next((x for x in GPUS if x in doctor["device_kind"].lower()), None)
        # The plans take only the CPU, so they are made while the GPUs work.
        with env.pool(1) as pool:
            plans = {preset: pool.submit(planned, preset, doctor, gpu, env) for preset in PRESETS}
            for preset in PRESETS:
                measured, plan = part_result(preset, PART_SECONDS, env), plans[preset].result()
                record(preset, {"measured": measured, "plan": plan})
                rows.append(summary_row(f"`{preset}`, measured", measured))
                rows.append(summary_row(f"`{preset}`, by `plan`", plan.get("compiled", plan)))
        left = int(deadline - time.monotonic())
        peer = part_result("peer", left, env, XLA_PYTHON_CLIENT_PREALLOCATE="false")
        record("pytorch", peer)
        rows.append(summary_row("BERT in compiled PyTorch", peer))
    print_table(["", "ms a step", "GiB a device", "MFU, %", "error"], rows)
    print(f"Please send us {out}.")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_out(parser, "gpu-report.json")
    parser.add_argument("--plan-for", choices=GPUS, help="in place of this machine's GPU")
    parser.add_argument("--part", help="print only one measurement: a preset's, or the `peer`'s")


def run(arguments: argparse.Namespace, env: Environment) -> None:
    if arguments.part:
        print(json.dumps(measure_part(arguments.part, env)))
    else:
        write_report(arguments.out, arguments.plan_for, env)
